/* These are the steps of the augmentation policies, which take values from 0 to 1. The references are levels.py and
 * policies.py in augment/ops/. */
#pragma once

#include "sample.h"

static Status solarize(Sample *s, float threshold) {
    TRY(make_own(s));
    EACH_VECTOR(s, p) store(p, where(load(p) >= threshold, 1 - load(p), load(p)));
    return DONE;
}

static Status lift(Sample *s, float threshold, float amount) {
    TRY(make_own(s));
    EACH_VECTOR(s, p) store(p, where(load(p) < threshold, clamp(load(p) + amount, 0, 1), load(p)));
    return DONE;
}

static Status permute(Sample *sample, const float *sources) {
    if (sample->channels != 3) return BAD_SHAPE;
    Sample from = *sample;
    TRY(renew(sample, from.height, from.width));
    for (Index c = 0; c < 3; c++)
        read_plane(&from, MIN(MAX(whole(sources[c]), 0), 2), AS_THEY_ARE, sample->own + c * sample->plane, from.width);
    return DONE;
}

/* Rounds down to a whole number from 0 to `most`. NaN becomes 0. */
INLINE Ints step_of(Floats v, float most) { return truncated(lesser(all(most), where(v > 0, v, all(0)))); }

/* `steps` is a gain and an offset that give the number of a value's step, the last number, and a step's height. */
static Status posterize(Sample *s, const float *steps) {
    float gain = steps[0], offset = steps[1], most = steps[2] >= 0 && steps[2] < 256 ? steps[2] : 0, height = steps[3];
    TRY(make_own(s));
    EACH_VECTOR(s, p) store(p, to_floats(step_of(load(p) * gain + offset, most)) * height);
    return DONE;
}

static Status autocontrast(Sample *s) {
    TRY(make_own(s));
    Index count = s->height * s->width;
    for (float *plane = s->own, *end = plane + s->channels * s->plane; plane < end; plane += s->plane) {
        Floats least = all(plane[0]), most = least;
        store(plane + count, least);
        for (Index i = 0; i < count; i += LANES)
            least = lesser(load(plane + i), least), most = greater(load(plane + i), most);
        float low = least[0], high = most[0];
        for (int i = 1; i < LANES; i++) low = MIN(low, least[i]), high = MAX(high, most[i]);
        float gain = high > low ? 1 / (high - low) : 1;
        if (!(high > low)) low = 0;
        for (Index i = 0; i < count; i += LANES) store(plane + i, clamp((load(plane + i) - low) * gain, 0, 1));
    }
    return DONE;
}

static Status equalize(Sample *s) {
    TRY(make_own(s));
    Index count = s->height * s->width;
    for (float *plane = s->own, *end = plane + s->channels * s->plane; plane < end; plane += s->plane) {
        for (Index i = 0; i < count; i += LANES) store(plane + i, (Floats)step_of(load(plane + i) * 255.999f, 255));
        /* Neighbours are often equal, and one counter would make each wait for the last. */
        uint32_t counts[4][256] = {0}, last = 0;
        for (Index i = 0; i < count; i++) counts[i & 3][READ(int32_t, plane + i)]++;
        for (int level = 0; level < 256; level++)
            if ((counts[0][level] += counts[1][level] + counts[2][level] + counts[3][level])) last = counts[0][level];
        uint32_t step = (count - last) / 255, below = step / 2;
        float table[256];
        for (int level = 0; level < 256; below += counts[0][level++])
            table[level] = (step ? MIN(below / step, 255) : (uint32_t)level) * (1.0f / 255);
        for (Index i = 0; i < count; i++) plane[i] = table[READ(int32_t, plane + i)];
        store(plane + count, all(0)); /* Whole numbers are denormal floats, which would slow the next step. */
    }
    return DONE;
}

/* Moves each pixel away from, or towards, a mean of 3 x 3 pixels in which the middle counts five times. The border
 * stays. */
static Status sharpen(Sample *sample, float factor) {
    Index height = sample->height, width = sample->width;
    if (height < 3 || width < 3) return DONE;
    TRY(make_upright(sample));
    Sample from = *sample;
    TRY(renew(sample, height, width));
    for (Index c = 0; c < from.channels; c++) {
        const float *in = from.own + c * from.plane;
        float *out = sample->own + c * sample->plane;
        for (Index i = width + 1; i < (height - 1) * width - 1; i += LANES) {
            Floats middle = load(in + i), sum = middle * 4;
            UNROLL for (int y = -1; y <= 1; y++) {
                const float *row = in + i + y * width;
                sum += load(row - 1) + load(row) + load(row + 1);
            }
            store(out + i, clamp(multiply_add(sum * (1.0f / 13) - middle, all(1 - factor), middle), 0, 1));
        }
        for (Index y = 0; y < height; y++)
            for (Index x = 0; x < width; x += y && y < height - 1 ? width - 1 : 1)
                out[y * width + x] = clamp(all(in[y * width + x]), 0, 1)[0];
    }
    return DONE;
}

/* This serves AugMix. KEEP sets the sample aside, and starts a weighted sum with it. Each MIX adds the sample to the
 * sum, and then goes back to the one that was kept or, if it is the last, on with the sum. */
static Status mix(Sample *s, float weight, bool is_first, bool is_last) {
    TRY(make_upright(s));
    if (is_first) s->kept = (Shape){s->channels, s->height, s->width};
    if (s->kept.channels != s->channels || s->kept.height != s->height || s->kept.width != s->width) return BAD_SHAPE;
    Index count = s->channels * plane_floats(s->height, s->width);
    float *kept = reserve(s->scratch, KEPT_AREA, count), *sum = reserve(s->scratch, SUM_AREA, count);
    if (!kept || !sum) return NO_MEMORY;
    EACH_VECTOR(s, p) {
        Index at = p - s->own;
        Floats total = multiply_add(load(p), all(weight), is_first ? all(0) : load(sum + at));
        store(sum + at, total);
        store(is_first ? kept + at : p, is_first ? load(p) : is_last ? total : load(kept + at));
    }
    return DONE;
}
