/* Smooth resizing, by the weights and with the rounding of the CPU kernel's resize.h, and so to its very levels. */
#pragma once

#include "block.cuh"
#include "program.cuh"

/* Resizes `side` pixels to `count`. Its table holds each output's first source pixel, and then `taps` rows of weights.
 */
struct Filter1D {
    int side, count, taps;
};

DEVICE int filter_reach(int filter) { return filter == BICUBIC ? 2 : 1; }

DEVICE Filter1D filter_for(int side, int count, int filter, int flags) {
    int width = 2 * filter_reach(filter);
    int taps = flags & ANTIALIAS && side > count ? (width * side + count - 1) / count : width;
    return {side, count, min(taps, side)};
}

DEVICE int table_words(Filter1D axis) { return (1 + axis.taps) * axis.count; }

DEVICE double cubic(double distance, double a) {
    double near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    double far = (((distance - 5) * distance + 8) * distance - 4) * a;
    return distance < 1 ? near : distance < 2 ? far : 0;
}

/* The taps of one output pixel. */
struct Taps {
    int start, count, filter;
    bool repeats_edge; /* plain bicubic alone does, where the others drop the taps outside */
    double middle, shrink, total;
};

DEVICE double weight_of(const Taps &taps, int k) {
    if (!taps.repeats_edge) {
        double distance = fabs((taps.start + k - taps.middle + 0.5) * taps.shrink);
        return (taps.filter == BICUBIC ? cubic(distance, -0.5) : fmax(1 - distance, 0.0)) / taps.total;
    }
    double centre = taps.middle - 0.5, sum = 0;
    int first = (int)floor(centre) - 1;
    ROLLED for (int place = first; place < first + 4; place++) if (clamp(place - taps.start, 0, taps.count - 1) == k)
        sum += cubic(fabs(place - centre), -0.75);
    return sum;
}

DEVICE Taps taps_of(Filter1D axis, int i, int filter, int flags) {
    double scale = (double)axis.side / axis.count, stretch = flags & ANTIALIAS ? fmax(scale, 1.0) : 1;
    double middle = (i + 0.5) * scale, total = 0;
    int start = clamp((int)(middle - filter_reach(filter) * stretch + 0.5), 0, axis.side - axis.taps);
    Taps taps = {start, axis.taps, filter, filter == BICUBIC && !(flags & ANTIALIAS), middle, 1 / stretch, 1};
    ROLLED for (int k = 0; k < axis.taps && !taps.repeats_edge; k++) total += weight_of(taps, k);
    taps.total = total;
    return taps;
}

/* With LEVELS, the weights have 16 bits, as fine as the largest of them allows. That is how torch resizes uint8. */
DEVICE int weight_bits(Filter1D axis, int filter, int flags) {
    int bits = 22;
    EACH(i, axis.count) {
        Taps taps = taps_of(axis, i, filter, flags);
        double largest = 0;
        ROLLED for (int k = 0; k < axis.taps; k++) largest = fmax(largest, weight_of(taps, k));
        while (bits > 0 && 0.5 + (1 << bits) * largest >= 1 << 15) bits--;
    }
    return (int)over_block(bits, LEAST);
}

/* Fills the table of the outputs from `first` on, `count` of them. The whole block must call this. */
DEVICE void weigh(Filter1D axis, int first, int count, int filter, int flags, float gain, float *table) {
    double steps = flags & LEVELS ? 1 << weight_bits(axis, filter, flags) : 0;
    EACH(i, count) {
        Taps taps = taps_of(axis, clamp(first + i, 0, axis.count - 1), filter, flags);
        table[i] = __uint_as_float(taps.start);
        ROLLED for (int k = 0; k < axis.taps; k++) {
            double exact = weight_of(taps, k);
            double weight = steps ? (int)(exact * steps + (exact < 0 ? -0.5 : 0.5)) / steps : exact * gain;
            table[(1 + k) * count + i] = weight;
        }
    }
}

/* A filled table, which has `count` outputs. */
struct Weights {
    const float *table;
    int count, taps;
};

DEVICE int start_of(Weights weights, int i) { return __float_as_uint(weights.table[i]); }
DEVICE float tap_of(Weights weights, int i, int k) { return weights.table[(u32)((1 + k) * weights.count + i)]; }

/* With LEVELS, each sum starts at a half, and so is rounded by this. Only a bicubic one can leave the range. */
template <bool IS_GENTLE> DEVICE float to_level(float sum) {
    return floorf(IS_GENTLE ? sum : fminf(fmaxf(sum, 0), 255));
}

/* Goes across first. The rows of a thread's pixels are neighbours, so each source row is filtered once for all.
 *
 * A gentle filter is the usual one: bilinear, from left to right, with LEVELS, and with two or three taps across.
 */
template <bool IS_GENTLE, int C, class Item>
DEVICE void filter_pixels(const Item *items, const View &view, Weights down, Weights across, int flags,
                          const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    bool is_levels = IS_GENTLE || flags & LEVELS;
    float half = is_levels ? 0.5f : 0, own_taps[3];
    int starts[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) starts[j] = start_of(down, y[j]);
    UNROLL for (int k = 0; k < 3 && IS_GENTLE; k++) own_taps[k] = k < across.taps ? tap_of(across, x, k) : 0;
    EACH_VALUE(c, j) v[c][j] = half;
    int first = min(starts[0], starts[ROWS - 1]), end = max(starts[0], starts[ROWS - 1]) + down.taps;
    items += start_of(across, x) * view.column + first * view.row;
    ROLLED for (int row = first; row < end; row++) {
        const Item *line = items + (row - first) * view.row;
        float sums[C];
        UNROLL for (int c = 0; c < C; c++) sums[c] = half;
        UNROLL for (int k = 0; k < 3 && IS_GENTLE; k++) {
            if (k == 2 && across.taps == 2) break;
            UNROLL for (int c = 0; c < C; c++) sums[c] = fmaf((line + (u32)(c * view.plane))[k], own_taps[k], sums[c]);
        }
        ROLLED for (int k = 0; k < across.taps && !IS_GENTLE; k++) {
            float weight = tap_of(across, x, k);
            UNROLL for (int c = 0; c < C; c++) sums[c] = fmaf(line[k * view.column + c * view.plane], weight, sums[c]);
        }
        UNROLL for (int c = 0; c < C; c++) sums[c] = is_levels ? to_level<IS_GENTLE>(sums[c]) : sums[c] * view.gain;
        UNROLL for (int j = 0; j < ROWS; j++) {
            if (!is_below(row - starts[j], down.taps)) continue;
            float weight = tap_of(down, y[j], row - starts[j]);
            UNROLL for (int c = 0; c < C; c++) v[c][j] = fmaf(sums[c], weight, v[c][j]);
        }
    }
    if (is_levels)
        EACH_VALUE(c, j) v[c][j] = to_level<IS_GENTLE>(v[c][j]);
    else if (flags & CLAMP)
        EACH_VALUE(c, j) v[c][j] = unit(v[c][j]);
}

/* `filter` is BILINEAR or BICUBIC. */
template <int C>
DEVICE void filter_bytes(const u8 *items, const View &view, Weights down, Weights across, int filter, int flags,
                         const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    if (filter == BILINEAR && flags & LEVELS && view.column == 1 && is_below(across.taps - 2, 2) && down.taps <= 8)
        filter_pixels<true>(items, view, down, across, flags, y, x, v);
    else
        filter_pixels<false>(items, view, down, across, flags, y, x, v);
}

/* In float32, as torch has it. */
DEVICE int nearest_place(int i, int side, int count, int filter) {
    return min((int)((i + (filter == NEAREST_EXACT ? 0.5f : 0)) * ((float)side / count)), side - 1);
}
