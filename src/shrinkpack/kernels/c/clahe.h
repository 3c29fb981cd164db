/* This file has contrast-limited adaptive histogram equalisation, and the Lab colours in which a colour image gets it.
 * The reference is augment/libraries/albumentations/clahe.py. */
#pragma once

#include "geometry.h"

enum { MOST_CLAHE_TILES = 1 << 12 };

INLINE Floats mixed_channels(const float weights[3], const Floats v[3]) {
    return multiply_add(v[2], all(weights[2]), multiply_add(v[1], all(weights[1]), v[0] * weights[0]));
}

/* Rounds linear light as OpenCV's tables do. */
INLINE Floats in_steps(Floats light) { return rounded(light * 2040) * (1.0f / 2040); }

/* The planes become L / 100, a / 500 and b / 200. */
static void to_lab(Sample *s) {
    static const float MATRIX[3][3] = RGB_TO_XYZ;
    Index plane = s->plane;
    for (float *p = s->own, *end = p + s->height * s->width; p < end; p += LANES) {
        Floats linear[3], roots[3];
        UNROLL for (int c = 0; c < 3; c++) {
            Floats v = clamp(load(p + c * plane), 0, 1);
            linear[c] = in_steps(where(v > 0.04045f, raised((v + 0.055f) * (1 / 1.055f), 2.4f), v * (1 / 12.92f)));
        }
        UNROLL for (int c = 0; c < 3; c++) {
            Floats v = in_steps(mixed_channels(MATRIX[c], linear));
            roots[c] = where(v > 0.008856f, raised(v, 1.0f / 3), v * 7.787f + 16.0f / 116);
        }
        store(p, roots[1] * (296.0f / 255) - 0.16f);
        store(p + plane, roots[0] - roots[1]);
        store(p + 2 * plane, roots[1] - roots[2]);
    }
}

static void from_lab(Sample *s) {
    static const float MATRIX[3][3] = XYZ_TO_RGB;
    Index plane = s->plane;
    for (float *p = s->own, *end = p + s->height * s->width; p < end; p += LANES) {
        Floats light = (load(p) + 0.16f) * (1 / 1.16f);
        Floats xyz[3] = {light + load(p + plane), light, light - load(p + 2 * plane)};
        UNROLL for (int c = 0; c < 3; c++) {
            Floats root = xyz[c];
            xyz[c] = where(root > 0.206893f, root * root * root, (root - 16.0f / 116) * (1 / 7.787f));
        }
        UNROLL for (int c = 0; c < 3; c++) {
            Floats v = clamp(mixed_channels(MATRIX[c], xyz), 0, 1);
            store(p + c * plane, where(v > 0.0031308f, raised(v, 1 / 2.4f) * 1.055f - 0.055f, v * 12.92f));
        }
    }
}

/* Counts the levels in a tile, which may reach into the mirror image beyond the bottom and the right edge. */
static void count_levels(const Sample *s, Index top, Index left, Index height, Index width, int32_t counts[256]) {
    int32_t odd[256] = {0}; /* Neighbours are often equal, and one counter would make each wait for the last. */
    memset(counts, 0, sizeof odd);
    Index end = left + width, inside = MIN(end, s->width);
    for (Index y = top; y < top + height; y++) {
        const int32_t *row = (const int32_t *)s->own + (y < s->height ? y : fold(y, s->height, REFLECT)) * s->width;
        Index x = left;
        for (; x + 2 <= inside; x += 2) counts[row[x]]++, odd[row[x + 1]]++;
        for (; x < end; x++) counts[row[x < inside ? x : fold(x, s->width, REFLECT)]]++;
    }
    for (int level = 0; level < 256; level++) counts[level] += odd[level];
}

/* Turns a tile's counts into the level that each level becomes. What lies above the limit is shared out evenly. */
static void make_table(int32_t counts[256], int32_t area, int32_t limit) {
    int32_t cut_off = area;
    for (int level = 0; level < 256; level++) cut_off -= counts[level] = MIN(counts[level], limit);
    int32_t each = cut_off / 256, rest = cut_off % 256, step = 256 / MAX(rest, 1), below = 0;
    for (int i = 0; i < rest; i++) counts[i * step]++;
    for (int level = 0; level < 256; level++) counts[level] = below += counts[level] + each;
    for (int level = 0; level < 256; level += LANES) {
        Floats scaled = to_floats(READ(Ints, counts + level)) * (255.0f / area);
        store((float *)counts + level, (Floats)truncated(rounded(scaled)));
    }
}

/* For each gap between the tiles of two rows, packs the entries of the four tables round it into one word. */
static void pack_tables(const uint32_t *upper, const uint32_t *lower, Index columns, uint32_t *restrict packed) {
    for (Index gap = 0; gap <= columns; gap++) {
        Index left = MAX(gap - 1, 0) * 256, right = MIN(gap, columns - 1) * 256;
        for (Index i = 0; i < 256; i++)
            packed[gap * 256 + i] =
                upper[left + i] | upper[right + i] << 8 | lower[left + i] << 16 | lower[right + i] << 24;
    }
}

/* Equalises the first channel, in a grid of `rows` by `columns` tiles. */
static Status clahe(Sample *s, float clip_limit, Index rows, Index columns) {
    Index height = s->height, width = s->width, is_padded = height % rows || width % columns;
    Index tile_height = height / rows + is_padded, tile_width = width / columns + is_padded;
    Index area = tile_height * tile_width;
    if (rows * columns > MOST_CLAHE_TILES || area > MAX_VALUES) return BAD_SHAPE;
    TRY(make_upright(s));
    float *memory = reserve(s->scratch, WORK_AREA, (rows * columns + columns + 1) * 256 + 2 * (width + 16));
    if (!memory) return NO_MEMORY;
    int32_t *tables = (int32_t *)carve(&memory, rows * columns * 256), *gaps = (int32_t *)carve(&memory, width);
    uint32_t *packed = (uint32_t *)carve(&memory, (columns + 1) * 256);
    float *shares = carve(&memory, width);

    for (float *p = s->own, *end = p + height * width; p < end; p += LANES)
        store(p, (Floats)truncated(rounded(lesser(all(255), where(load(p) > 0, load(p) * 255, all(0))))));
    store(s->own + height * width, all(0));
    float most = clip_limit * area * (1.0f / 256);
    int32_t limit = most >= 1 ? MIN(most, area) : 1;
    for (Index tile = 0; tile < rows * columns; tile++) {
        int32_t *table = tables + tile * 256;
        count_levels(s, tile / columns * tile_height, tile % columns * tile_width, tile_height, tile_width, table);
        make_table(table, area, limit);
    }

    for (Index x = 0; x < ROUND_UP(width, LANES); x++) {
        float place = MIN(x, width - 1) * (1.0f / tile_width) - 0.5f;
        gaps[x] = MIN((Index)floorf(place) + 1, columns) * 256, shares[x] = place - floorf(place);
    }
    for (Index y = 0, last_gap = -1; y < height; y++) {
        float place = y * (1.0f / tile_height) - 0.5f, down = place - floorf(place), *row = s->own + y * width;
        Index gap = MIN((Index)floorf(place) + 1, rows);
        const uint32_t *upper = (uint32_t *)tables + MAX(gap - 1, 0) * columns * 256;
        if (gap != last_gap)
            pack_tables(upper, (uint32_t *)tables + MIN(gap, rows - 1) * columns * 256, columns, packed);
        last_gap = gap;
        for (Index x = 0; x < width; x += LANES) {
            Ints index = READ(Ints, row + x) + READ(Ints, gaps + x), four;
            UNROLL for (int i = 0; i < LANES; i++) four[i] = packed[index[i]];
            Floats right = load(shares + x), left = 1 - right;
            Floats above = to_floats(four & 255) * left + to_floats(four >> 8 & 255) * right;
            Floats below = to_floats(four >> 16 & 255) * left + to_floats(four >> 24 & 255) * right;
            Floats v = rounded(above * (1 - down) + below * down) * (1.0f / 255);
            store(row + x, where(lane_numbers() < (float)(width - x), v, load(row + x)));
        }
    }
    return DONE;
}
