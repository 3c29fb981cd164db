/* A resize goes across and then down. The reference is augment/ops/resize.py.
 *
 * Going down, an output row is a weighted sum of whole rows, which vectorises as it is. To go across in the same way,
 * LANES rows at a time are transposed, so that each vector holds one column of them. */
#pragma once

#include "geometry.h"

/* Output i of an axis is the sum over k of weights[k * count + i] times the pixel at starts[i] + k. */
typedef struct {
    Index side, count, taps;
    double scale, stretch, reach;
    int32_t *starts;
    float *weights;
} Axis;

static Axis plan_axis(Index side, Index count, int filter, int flags) {
    double scale = (double)side / count, stretch = flags & ANTIALIAS ? MAX(scale, 1) : 1;
    double reach = (filter == BICUBIC ? 2 : 1) * stretch;
    return (Axis){side, count, MIN((Index)ceil(2 * reach), side), scale, stretch, reach, NULL, NULL};
}

INLINE double cubic(double distance, double a) {
    double near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    double far = (((distance - 5) * distance + 8) * distance - 4) * a;
    return distance < 1 ? near : distance < 2 ? far : 0;
}

/* `exact` has room for (taps + 1) * count numbers. */
static void weigh(const Axis *axis, int filter, int flags, double gain, double *restrict exact) {
    int count = axis->count, taps = axis->taps, last = axis->side - taps;
    double scale = axis->scale, reach = axis->reach, shrink = 1 / axis->stretch;
    int32_t *restrict starts = axis->starts;
    double *restrict totals = exact + (Index)taps * count;
    for (int i = 0; i < count; i++) {
        int start = (i + 0.5) * scale - reach + 0.5;
        starts[i] = MIN(MAX(start, 0), last), totals[i] = 0;
    }
    if (filter == BICUBIC && !(flags & ANTIALIAS)) {
        /* This filter alone repeats the edge pixel for taps outside the box, where the others drop them. */
        memset(exact, 0, (Index)taps * count * sizeof *exact);
        for (int i = 0; i < count; i++) {
            double centre = (i + 0.5) * scale - 0.5;
            for (int place = (int)floor(centre) - 1, k = 0; k < 4; k++, place++)
                exact[(Index)MIN(MAX(place - starts[i], 0), taps - 1) * count + i] +=
                    cubic(fabs(place - centre), -0.75);
            totals[i] = 1;
        }
    } else {
        for (Index k = 0; k < taps; k++)
            for (int i = 0; i < count; i++) {
                double distance = fabs((starts[i] + (int)k - (i + 0.5) * scale + 0.5) * shrink);
                totals[i] += exact[k * count + i] = filter == BICUBIC ? cubic(distance, -0.5) : MAX(1 - distance, 0);
            }
    }
    for (Index k = 0; k < taps; k++)
        for (int i = 0; i < count; i++) exact[k * count + i] /= totals[i];

    Index size = (Index)taps * count;
    if (!(flags & LEVELS)) {
        for (Index i = 0; i < size; i++) axis->weights[i] = exact[i] * gain;
        return;
    }
    /* torch resizes uint8 with weights of 16 bits, as fine as the largest of them allows. */
    double largest = 0, unit = 1;
    for (Index i = 0; i < size; i++) largest = MAX(largest, exact[i]);
    while (unit < 1 << 22 && 0.5 + 2 * unit * largest < 1 << 15) unit *= 2;
    for (Index i = 0; i < size; i++)
        axis->weights[i] = (int)(exact[i] * unit + (exact[i] < 0 ? -0.5 : 0.5)) * (float)(1 / unit);
}

/* Returns the weighted sum of `taps` vectors. With LEVELS it is rounded to a level, as torch does after each pass. */
INLINE Floats weighted(const float *in, Index in_step, const float *weights, Index step, Index taps, int flags) {
    Floats sum = load(in) * weights[0];
    for (Index k = 1; k < taps; k++) sum = multiply_add(load(in + k * in_step), all(weights[k * step]), sum);
    return flags & LEVELS ? to_floats(truncated(lesser(all(255), greater(sum + 0.5f, all(0))))) : sum;
}

INLINE void resize_across(const float *columns, Axis axis, Index taps, int flags, float *out, Index row) {
    for (Index x = 0; x < axis.count; x += 4) {
        Floats v[4];
        UNROLL for (int j = 0; j < 4; j++) {
            Index i = MIN(x + j, axis.count - 1);
            v[j] = weighted(columns + axis.starts[i] * LANES, LANES, axis.weights + i, axis.count, taps, flags);
        }
        transpose_floats(v);
        UNROLL for (int j = 0; j < 4; j++) store_halves(out + j * row + x, 4 * row * sizeof *out, (Bytes)v[j]);
    }
}

/* `in` begins with the first row that any of the wanted `rows` needs. */
INLINE void resize_down(const float *in, Index row, Axis axis, Index taps, int flags, Rows rows, float *restrict out,
                        Index width) {
    for (Index y = rows.first; y < rows.first + rows.count; y++, out += width) {
        const float *first = in + (axis.starts[y] - axis.starts[rows.first]) * row;
        for (Index x = 0; x < width; x += LANES) {
            Floats v = weighted(first + x, row, axis.weights + y, axis.count, taps, flags);
            store(out + x, flags & CLAMP ? clamp(v, 0, 1) : v);
        }
    }
}

/* The usual numbers of taps get loops of their own, which the compiler unrolls. */
#define WITH_TAPS(axis, call)                                                                                          \
    switch (axis.taps) {                                                                                               \
    case 2: {                                                                                                          \
        const Index taps = 2;                                                                                          \
        call;                                                                                                          \
        break;                                                                                                         \
    }                                                                                                                  \
    case 3: {                                                                                                          \
        const Index taps = 3;                                                                                          \
        call;                                                                                                          \
        break;                                                                                                         \
    }                                                                                                                  \
    default: {                                                                                                         \
        const Index taps = axis.taps;                                                                                  \
        call;                                                                                                          \
    }                                                                                                                  \
    }

static Status resize_smoothly(Sample *sample, Index height, Index width, int filter, int flags, float gain) {
    Sample from = *sample;
    Rows wanted = wanted_rows(sample, height);
    TRY(renew(sample, wanted.count, width));
    Axis across = plan_axis(from.width, width, filter, flags), down = plan_axis(from.height, height, filter, flags);
    Index band_row = ROUND_UP(from.width, LANES), row = ROUND_UP(width, LANES);
    Index table = MAX((across.taps + 1) * width, (down.taps + 1) * height),
          halfway = ROUND_UP(from.height, LANES) * row;
    if (halfway > MAX_VALUES) return BAD_SHAPE;
    float *memory = reserve(from.scratch, WORK_AREA, 2 * LANES * band_row + halfway + 4 * table + 8 * 16);
    if (!memory) return NO_MEMORY;
    float *band = carve(&memory, LANES * band_row), *columns = carve(&memory, LANES * band_row);
    float *narrowed = carve(&memory, halfway);
    across.starts = (int32_t *)carve(&memory, width), across.weights = carve(&memory, across.taps * width);
    down.starts = (int32_t *)carve(&memory, height), down.weights = carve(&memory, down.taps * height);
    if (!wanted.first) { /* The later strips of a sample find its weights still there. */
        weigh(&across, filter, flags, 1, (double *)memory);
        weigh(&down, filter, flags, gain, (double *)memory);
    }
    Index top = down.starts[wanted.first], bottom = down.starts[wanted.first + wanted.count - 1] + down.taps;
    narrow_to(&from, top, 0, bottom - top, from.width);

    for (Index c = 0; c < from.channels; c++) {
        if (width == from.width) read_plane(&from, c, AS_THEY_ARE, narrowed, row);
        for (Index y = 0; y < from.height && width != from.width; y += LANES) {
            Sample rows = from;
            narrow_to(&rows, y, 0, MIN(LANES, from.height - y), from.width);
            read_plane(&rows, c, AS_THEY_ARE, band, band_row);
            for (Index x = 0; x < from.width; x += 4) load_columns(band + x, band_row, (Floats *)(columns + x * LANES));
            WITH_TAPS(across, resize_across(columns, across, taps, flags, narrowed + y * row, row))
        }
        WITH_TAPS(down, resize_down(narrowed, row, down, taps, flags, wanted, sample->own + c * sample->plane, width))
    }
    return DONE;
}

/* Finds the nearest source pixels in float32, as torch does. */
static void nearest_places(int32_t *places, Index side, Index count, int filter) {
    float scale = (float)side / count, half = filter == NEAREST_EXACT ? 0.5f : 0;
    for (int i = 0; i < count; i++) places[i] = MIN((int32_t)((i + half) * scale), (int32_t)side - 1);
}

static Status resize(Sample *sample, Index height, Index width, int filter, int flags, float gain) {
    if (height == sample->height && width == sample->width && gain == 1 && !(flags & CLAMP)) return DONE;
    if (filter == BILINEAR || filter == BICUBIC) return resize_smoothly(sample, height, width, filter, flags, gain);
    int32_t *places = reserve_places(sample, height, width);
    if (!places) return NO_MEMORY;
    nearest_places(places, sample->height, height, filter);
    nearest_places(places + height, sample->width, width, filter);
    return take(sample, places, places + height, height, width);
}
