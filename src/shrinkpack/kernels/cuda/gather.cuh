/* A pass starts with an instruction that needs other pixels than its own.
 *
 * The references are the CPU kernel's geometry.h, warp.h, levels.h and blur.h, and the transforms that those name. */
#pragma once

#include "clahe.cuh"
#include "resize.cuh"
#include "work.cuh"

/* Returns the source of a row or a column, for the gathers that take them whole. */
DEVICE int source_of(const Pass &pass, int place, int side, int count, float corner) {
    return pass.gather == FOLD ? fold((int)corner + place, side, pass.mode)
                               : nearest_place(place, side, count, pass.mode);
}

/* Returns the place in memory of a pixel of a mosaic, or -1 where that shows its fill. */
DEVICE int place_in_tiles(const Pass &pass, const Pixels &from, int y, int x) {
    const float *arguments = floats_at(*work().program, pass.tiles);
    const float *own = arguments + 2 + 3 * (2 * (y >= arguments[0]) + (x >= arguments[1]));
    int row = y - (int)own[1], column = x - (int)own[2], sample = (int)own[0] - first_tile(arguments);
    if (!is_below(row, from.height) || !is_below(column, from.width)) return -1;
    return place_of(from, sample * pass.from.shape.channels * from.height + row, column);
}

template <int C>
DEVICE void fetch_from_tiles(const Pass &pass, const Pixels &from, const int (&places)[ROWS], float (&v)[C][ROWS]) {
    int at[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) at[j] = max(places[j], 0);
    fetch(from, at, v);
    EACH_VALUE(c, j)
        if (places[j] < 0) v[c][j] = of_channel(*work().program, pass.tile_fill, work().channel + c);
}

/* Brings a place, counted from the middle, to the one within the sample that a border repeats there. */
DEVICE float fold_source(float source, float middle, int border) {
    if (border != EDGE) {
        float mirror = middle + (border == SYMMETRIC ? 0.5f : 0), period = fmaxf(4 * mirror, 1);
        source += mirror;
        source = fabsf(source - rintf(source * (1 / period)) * period) - mirror;
    }
    return fminf(fmaxf(source, -middle), middle);
}

/* Finds where a pixel of a warp comes from, in pixels from the middle. */
DEVICE void warp_source(const Pass &pass, int y, int x, float &source_y, float &source_x) {
    const float *m = pass.arguments;
    float down = y - (pass.height - 1) / 2.0f, across = x - (pass.width - 1) / 2.0f;
    /* The order of these sums is the reference's, so that a tie between two pixels falls the same way. */
    source_x = across * m[0] + (m[1] * down + m[2]);
    source_y = across * m[3] + (m[4] * down + m[5]);
    if (pass.mode == PERSPECTIVE) {
        float depth = across * m[6] + (m[7] * down + m[8]);
        source_x = depth ? source_x / depth : 1e6f;
        source_y = depth ? source_y / depth : 1e6f;
    }
    if (int border = BORDER_OF(pass.flags)) {
        source_x = fold_source(source_x, (pass.width - 1) / 2.0f, border);
        source_y = fold_source(source_y, (pass.height - 1) / 2.0f, border);
    }
}

/* Returns a coordinate from -1 to `side`, which stand for all that lies outside. NaN goes there too. */
DEVICE float into_frame(float from_middle, int side) { return fminf(fmaxf(from_middle + (side - 1) / 2.0f, -1), side); }

template <int C>
DEVICE void warp_nearest(const Pass &pass, const Pixels &from, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    int at[ROWS];
    bool is_inside[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) {
        float source_y, source_x;
        warp_source(pass, y[j], x, source_y, source_x);
        int row = rintf(into_frame(source_y, pass.height)), column = rintf(into_frame(source_x, pass.width));
        is_inside[j] = is_below(row, pass.height) && is_below(column, pass.width);
        at[j] = place_nearest(from, row, column);
    }
    fetch(from, at, v);
    EACH_VALUE(c, j)
        if (!is_inside[j]) v[c][j] = work().fill[c];
}

template <int C>
DEVICE void warp_smoothly(const Pass &pass, const Pixels &from, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    float rows[ROWS], columns[ROWS], cover[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) {
        float source_y, source_x;
        warp_source(pass, y[j], x, source_y, source_x);
        rows[j] = into_frame(source_y, pass.height), columns[j] = into_frame(source_x, pass.width);
        /* This share of the pixel comes from inside. torchvision fades it by that share again. */
        cover[j] = unit((pass.width + 1) / 2.0f - fabsf(source_x)) * unit((pass.height + 1) / 2.0f - fabsf(source_y));
    }
    EACH_VALUE(c, j) v[c][j] = 0;
    ROLLED for (int corner = 0; corner < 4; corner++) {
        int at[ROWS];
        float weights[ROWS], tap[C][ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) {
            float row = floorf(rows[j]) + corner / 2, column = floorf(columns[j]) + corner % 2;
            bool is_inside = is_below(row, pass.height) && is_below(column, pass.width);
            weights[j] = is_inside ? (1 - fabsf(rows[j] - row)) * (1 - fabsf(columns[j] - column)) : 0;
            at[j] = pass.tiles ? place_in_tiles(pass, from, row, column) : place_nearest(from, row, column);
        }
        if (pass.tiles)
            fetch_from_tiles(pass, from, at, tap);
        else
            fetch(from, at, tap);
        EACH_VALUE(c, j)
            if (weights[j]) v[c][j] = fmaf(tap[c][j], weights[j], v[c][j]);
    }
    EACH_VALUE(c, j) {
        float fill = work().fill[c], inside = v[c][j] * pass.gain;
        v[c][j] = pass.flags & UNFADED ? fmaf(fill, 1 - cover[j], inside) : fmaf(inside - fill, cover[j], fill);
    }
}

/* Returns the weight of a pixel this far from a place. Pillow's cubic is the one with a = -1. */
DEVICE float pillow_weight(float distance, bool is_bicubic) {
    float d = fabsf(distance);
    if (!is_bicubic) return 1 - d;
    return d < 1 ? (d - 2) * d * d + 1 : ((5 - d) * d - 8) * d + 4;
}

template <int C>
DEVICE void warp_as_pillow(const Pass &pass, const Pixels &from, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    float rows[ROWS], columns[ROWS], half_y = pass.height / 2.0f, half_x = pass.width / 2.0f;
    bool is_inside[ROWS], is_bicubic = pass.mode == BICUBIC;
    UNROLL for (int j = 0; j < ROWS; j++) {
        float source_y, source_x;
        warp_source(pass, y[j], x, source_y, source_x);
        is_inside[j] = source_y >= -half_y && source_y < half_y && source_x >= -half_x && source_x < half_x;
        rows[j] = into_frame(source_y, pass.height), columns[j] = into_frame(source_x, pass.width);
    }
    EACH_VALUE(c, j) v[c][j] = 0;
    int bits = 1 + is_bicubic; /* An axis has 2 to this power of taps. */
    ROLLED for (int k = 0; k < 1 << 2 * bits; k++) {
        int at[ROWS], down = (k >> bits) - is_bicubic, across = (k & ((1 << bits) - 1)) - is_bicubic;
        float weights[ROWS], tap[C][ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) {
            float row = floorf(rows[j]) + down, column = floorf(columns[j]) + across;
            weights[j] = pillow_weight(rows[j] - row, is_bicubic) * pillow_weight(columns[j] - column, is_bicubic);
            at[j] = place_nearest(from, row, column);
        }
        fetch(from, at, tap);
        EACH_VALUE(c, j) v[c][j] = fmaf(tap[c][j], weights[j], v[c][j]);
    }
    EACH_VALUE(c, j) {
        float value = pass.flags & CLAMP ? unit(v[c][j]) : v[c][j];
        v[c][j] = is_inside[j] ? value : work().fill[c];
    }
}

/* Moves each pixel away from, or towards, a mean of 3 x 3 pixels in which the middle counts five times. The border
 * stays. */
template <int C>
DEVICE void sharpen(const Pass &pass, const Pixels &from, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    float sums[C][ROWS] = {};
    ROLLED for (int k = 5; k < 14; k++) { /* The middle comes last, and so stays in v. */
        int at[ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_nearest(from, y[j] + k / 3 % 3 - 1, x + k % 3 - 1);
        fetch(from, at, v);
        EACH_VALUE(c, j) sums[c][j] += v[c][j];
    }
    EACH_VALUE(c, j) {
        float mean = fmaf(v[c][j], 4, sums[c][j]) * (1.0f / 13);
        bool is_inner = is_below(y[j] - 1, pass.height - 2) && is_below(x - 1, pass.width - 2);
        v[c][j] = unit(is_inner ? fmaf(mean - v[c][j], 1 - pass.arguments[0], v[c][j]) : v[c][j]);
    }
}

/* Blurs along one axis. The pass's mode is the radius that this sample's sigma needs. */
template <int C>
DEVICE void blur(const Pass &pass, const Pixels &pixels, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    const float LOG2_E = 1.44269504f;
    const Pixels from = pixels; /* The copy stays in registers for all the taps. */
    float total = 0, falloff = -0.5f * LOG2_E / (pass.arguments[0] * pass.arguments[0]);
    bool goes_down = pass.gather == BLUR_DOWN;
    EACH_VALUE(c, j) v[c][j] = 0;
    int radius = pass.mode, step = goes_down ? from.row : from.column, middles[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) middles[j] = place_of(from, y[j], x);
    int nearest = goes_down ? min(y[0], y[ROWS - 1]) : x, farthest = goes_down ? max(y[0], y[ROWS - 1]) : x;
    int room_before = -nearest, room_after = (goes_down ? from.height : from.width) - 1 - farthest;
    ROLLED for (int k = -radius; k <= radius; k++) {
        int at[ROWS];
        if (k >= room_before && k <= room_after) {
            UNROLL for (int j = 0; j < ROWS; j++) at[j] = middles[j] + k * step;
        } else if (goes_down) {
            UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_of(from, fold(y[j] + k, from.height, REFLECT), x);
        } else {
            int column = fold(x + k, from.width, REFLECT);
            UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_of(from, y[j], column);
        }
        float weight = exp2f(falloff * k * k), tap[C][ROWS];
        total += weight;
        fetch_as_stored(from, at, tap);
        EACH_VALUE(c, j) v[c][j] = fmaf(tap[c][j], weight, v[c][j]);
    }
    total = pass.gain * from.gain / total;
    EACH_VALUE(c, j) v[c][j] *= total;
}

/* Changes the saturation, or makes gray, for a number of channels that a thread does not hold at once. Gray is then
 * their mean. */
template <int C> DEVICE void blend_with_mean(const Pass &pass, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    int channels = pass.from.shape.channels, channel = work().channel, at[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_of(work().from, y[j], x);
    float mean[ROWS] = {}, own[ROWS] = {}, factor = pass.arguments[0];
    ROLLED for (int other = 0; other < channels; other++) {
        float tap[1][ROWS];
        fetch(pixels_of(work().images[pass.from.image], pass.from, other), at, tap);
        UNROLL for (int j = 0; j < ROWS; j++) mean[j] += tap[0][j], own[j] = other == channel ? tap[0][j] : own[j];
    }
    UNROLL for (int j = 0; j < ROWS; j++) mean[j] /= channels;
    EACH_VALUE(c, j) v[c][j] = pass.mode == GRAY ? mean[j] : unit(fmaf(own[j], factor, mean[j] * (1 - factor)));
}

/* Makes the pass's pixels in column `x` and in the rows from `y` on. Padding gets the nearest pixel for now. */
template <int C> DEVICE void gather(int y, int x, float (&v)[C][ROWS]) {
    const Pass &pass = work().pass;
    const Pixels &from = work().from;
    int kind = pass.gather, rows[ROWS], at[ROWS];
    if (kind == FILTER) return filter_pixels(from, work().weights, work().weight_words, pass.mode, pass.flags, y, x, v);
    UNROLL for (int j = 0; j < ROWS; j++) rows[j] = clamp(gathered(pass.y, y + j), pass.least_y, pass.most_y);
    x = clamp(gathered(pass.x, x), 0, pass.width - 1);
    if (kind == READ) {
        UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_of(from, rows[j], x);
        return fetch(from, at, v);
    }
    switch (kind) {
    case TILED:
        UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_in_tiles(pass, from, rows[j], x);
        return fetch_from_tiles(pass, from, at, v);
    case WARP_NEAREST: return warp_nearest(pass, from, rows, x, v);
    case WARP_SMOOTH: return warp_smoothly(pass, from, rows, x, v);
    case WARP_AS_PILLOW: return warp_as_pillow(pass, from, rows, x, v);
    case SHARPENED: return sharpen(pass, from, rows, x, v);
    case BLUR_DOWN:
    case BLUR_ACROSS: return blur(pass, from, rows, x, v);
    case MEAN: return blend_with_mean(pass, rows, x, v);
    case TILE_LOOKUP: return look_up_in_tiles(pass, from, rows, x, v);
    case CLASS:
        EACH_VALUE(c, j) v[c][j] = *item_at<i64>(from, 0, 0) == x;
        return;
    default:
        x = source_of(pass, x, from.width, pass.width, pass.arguments[1]);
        UNROLL for (int j = 0; j < ROWS; j++) at[j] =
            place_of(from, source_of(pass, rows[j], from.height, pass.height, pass.arguments[0]), x);
        fetch(from, at, v);
    }
}
