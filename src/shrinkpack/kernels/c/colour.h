/* These steps change values in place. The reference is augment/ops/colour.py. */
#pragma once

#include "sample.h"

static const float LUMA[3] = {0.2989f, 0.587f, 0.114f};

/* Returns the mean of the values, each held between low and high. Short runs are added as doubles, to lose no bits. */
static double mean_of(const float *plane, Index count, float low, float high) {
    double total = 0;
    for (Index i = 0; i < count;) {
        Floats sums[4] = {0};
        Index end = MIN(count, i + 4096);
        for (; i + 4 * LANES <= end; i += 4 * LANES)
            UNROLL for (int j = 0; j < 4; j++) sums[j] += clamp(load(plane + i + j * LANES), low, high);
        for (; i < end; i += LANES)
            sums[0] += where(lane_numbers() < (float)(end - i), clamp(load(plane + i), low, high), all(0));
        Floats sum = sums[0] + sums[1] + (sums[2] + sums[3]);
        for (int lane = 0; lane < LANES; lane++) total += sum[lane];
    }
    return total / count;
}

/* Returns the mean gray of a sample's own planes, as it is after a change of brightness. */
static float gray_of(const Sample *s, float gain, bool clamps) {
    float gray = 0;
    for (Index c = 0; c < s->channels; c++) {
        double mean =
            mean_of(s->own + c * s->plane, s->height * s->width, clamps ? 0 : -INFINITY, clamps ? 1 / gain : INFINITY);
        gray += gain * mean * (s->channels == 3 ? LUMA[c] : 1.0 / s->channels);
    }
    return gray;
}

/* Changes the brightness by `gain`, and then the contrast. Neither is negative, so their two clamps come to one. */
static Status change_tone(Sample *s, float gain, float contrast, int flags) {
    bool clamps = flags & CLAMP, measures = flags & CONTRAST && !s->gray;
    if (measures || s->type != FLOAT32) TRY(make_own(s));
    float gray = 0;
    if (flags & CONTRAST) gray = measures ? gray_of(s, gain, clamps) : *s->gray;
    float offset = gray * (1 - contrast);
    Floats ends = clamps ? clamp(lane_numbers() * contrast + offset, 0, 1) : lane_numbers(); /* 0 and 1 become these. */
    s->tone = (Tone){gain * contrast, offset, ends[0], ends[1]}, s->type = TONED, s->own = NULL;
    return DONE;
}

/* Returns the luma for three channels, and the mean for any other number. */
INLINE Floats gray_at(const float *p, Index channels, Index plane) {
    if (channels == 3)
        return multiply_add(load(p + 2 * plane), all(LUMA[2]),
                            multiply_add(load(p + plane), all(LUMA[1]), load(p) * LUMA[0]));
    Floats sum = load(p);
    for (Index c = 1; c < channels; c++) sum += load(p + c * plane);
    return sum / (float)channels;
}

INLINE void saturate(Sample *s, Index channels, float factor) {
    Index plane = s->plane;
    for (float *p = s->own, *end = p + s->height * s->width; p < end; p += LANES) {
        Floats offset = gray_at(p, channels, plane) * (1 - factor);
        for (Index c = 0; c < channels; c++)
            store(p + c * plane, clamp(multiply_add(load(p + c * plane), all(factor), offset), 0, 1));
    }
}

/* Applies a gain and an offset, holds the result between 0 and 1, and raises that to a power. */
static Status apply_curve(Sample *s, float gain, float offset, float power) {
    TRY(make_own(s));
    if (power == 1) {
        s->tone = (Tone){gain, offset, 0, 1}, s->type = TONED, s->own = NULL;
        return DONE;
    }
    EACH_VECTOR(s, p) store(p, raised(clamp(multiply_add(load(p), all(gain), all(offset)), 0, 1), power));
    return DONE;
}

/* The reference explains the method. Hues are in sixths of a turn. With `shifts_all`, the arguments after the hue's
 * are added to the saturation and the value. */
INLINE void shift_hsv(Sample *s, const float *arguments, bool shifts_all) {
    Index plane = s->plane;
    float sixths = arguments[0] * 6, saturation = shifts_all ? arguments[1] : 0, lift = shifts_all ? arguments[2] : 0;
    for (float *p = s->own, *end = p + s->height * s->width; p < end; p += LANES) {
        Floats red = load(p), green = load(p + plane), blue = load(p + 2 * plane);
        Floats value = greater(greater(red, green), blue), chroma = value - lesser(lesser(red, green), blue);
        Floats way = (green + blue - 2 * value + 2 * chroma + value - red) / greater(all(1e-12f), chroma);
        Floats hue = (Floats)((Ints)magnitude(way) | ((Ints)(green - blue) & INT32_MIN)) + sixths;
        if (shifts_all) {
            Floats share = clamp(chroma / greater(all(1e-12f), value) + saturation, 0, 1);
            value = clamp(value + lift, 0, 1);
            chroma = where(chroma > LEAST_CHROMA, share * value, all(0));
        }
        UNROLL for (int c = 0; c < 3; c++) {
            Floats away = c == 0 ? hue : c == 1 ? hue - 2 : hue + 2;
            away = magnitude(multiply_add(rounded(away * (1.0f / 6)), all(-6), away));
            store(p + c * plane, clamp(multiply_add(clamp(away - 1, 0, 1), -chroma, value), 0, 1));
        }
    }
}

/* Makes one gray plane, which the view then shows as each of `channels`. */
static Status make_gray(Sample *s, Index channels) {
    if (s->channels > 1) {
        TRY(make_own(s));
        for (float *p = s->own, *end = p + s->height * s->width; p < end; p += LANES)
            store(p, gray_at(p, s->channels, s->plane));
    }
    s->channels = channels;
    if (channels > 1) s->plane = 0, s->own = NULL;
    return DONE;
}
