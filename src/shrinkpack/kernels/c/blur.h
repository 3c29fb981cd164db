/* A Gaussian blur goes down and then across, two rows at a time. The reference is augment/ops/blur.py. */
#pragma once

#include "geometry.h"

/* Each sample takes only the taps that its own sigma needs. Returns how many lie on either side of the middle. */
static Index weigh_taps(float sigma, Index most, float gain, float *weights) {
    float reach = sigma * BLUR_REACH;
    Index radius = reach < most ? (Index)reach : most;
    double total = weights[0] = 1;
    for (Index k = 1; k <= radius; k++) total += 2 * (weights[k] = expf(-0.5f * (k / sigma) * (k / sigma)));
    for (Index k = 0; k <= radius; k++) weights[k] *= gain / total;
    return radius;
}

/* In both directions, taps k and -k have one weight, so their values are added first. Each loop reads and writes up to
 * a vector past the end of a row. */

/* Blurs two rows at once, since the values of one are those of the other a tap later. */
INLINE void blur_down(const float *const *rows, const float *weights, Index radius, Index x, int count, float *out[2]) {
    Floats upper[2], lower[2], above[2], below[2];
    UNROLL for (int j = 0; j < count; j++) {
        above[j] = load(rows[0] + x + j * LANES), below[j] = load(rows[1] + x + j * LANES);
        upper[j] = above[j] * weights[0], lower[j] = below[j] * weights[0];
    }
    for (Index k = 1; k <= radius; k++) UNROLL for (int j = 0; j < count; j++) {
            Floats higher = load(rows[-k] + x + j * LANES), deeper = load(rows[k + 1] + x + j * LANES);
            upper[j] = multiply_add(higher + below[j], all(weights[k]), upper[j]);
            lower[j] = multiply_add(above[j] + deeper, all(weights[k]), lower[j]);
            above[j] = higher, below[j] = deeper;
        }
    UNROLL for (int j = 0; j < count; j++) store(out[0] + x + j * LANES, upper[j]),
        store(out[1] + x + j * LANES, lower[j]);
}

INLINE void blur_across(const float *line, const float *weights, Index radius, int count, float *out) {
    Floats sums[4];
    UNROLL for (int j = 0; j < count; j++) sums[j] = load(line + j * LANES) * weights[0];
    for (Index k = 1; k <= radius; k++) UNROLL for (int j = 0; j < count; j++) {
            Floats pair = load(line + j * LANES - k) + load(line + j * LANES + k);
            sums[j] = multiply_add(pair, all(weights[k]), sums[j]);
        }
    UNROLL for (int j = 0; j < count; j++) store(out + j * LANES, sums[j]);
}

/* `size` has the height and the width of the whole kernel, which are odd. */
static Status blur(Sample *sample, float sigma, Shape size, float gain) {
    if (!(sigma > 0) || size.height % 2 == 0 || size.width % 2 == 0) return BAD_SHAPE;
    Sample from = *sample;
    Index height = from.height, width = from.width, margin = ROUND_UP(size.width / 2, 16);
    TRY(renew(sample, height, width));
    Index row_count = height + size.height, line_floats = margin + width + margin + LANES;
    Index needed = 2 * row_count + size.height + 2 * size.width + 2 * line_floats + sample->plane;
    float *memory = reserve(from.scratch, WORK_AREA, needed + 8 * 16);
    if (!memory) return NO_MEMORY;
    const float **rows = (const float **)carve(&memory, 2 * row_count) + size.height / 2;
    float *down_weights = carve(&memory, size.height), *across_weights = carve(&memory, size.width);
    int32_t *mirrored = (int32_t *)carve(&memory, size.width) + size.width / 2;
    float *lines[2], *plane = carve(&memory, sample->plane);
    for (int i = 0; i < 2; i++) lines[i] = carve(&memory, line_floats) + margin;

    Index down = weigh_taps(sigma, size.height / 2, gain, down_weights);
    Index across = weigh_taps(sigma, size.width / 2, 1, across_weights);
    for (Index y = -down; y <= height + down; y++)
        rows[y] = plane + (y >= 0 && y < height ? y : fold(y, height, REFLECT)) * width;
    for (Index k = -across; k <= across; k++) mirrored[k] = fold(k < 0 ? k : width - 1 + k, width, REFLECT);

    for (Index c = 0; c < from.channels; c++) {
        read_plane(&from, c, AS_THEY_ARE, plane, width);
        for (Index y = 0, x; y < height; y += 2) {
            for (x = 0; x + 2 * LANES <= width; x += 2 * LANES) blur_down(rows + y, down_weights, down, x, 2, lines);
            for (; x < width; x += LANES) blur_down(rows + y, down_weights, down, x, 1, lines);
            for (int i = 0; i < 2; i++)
                for (Index k = 1; k <= across; k++)
                    lines[i][-k] = lines[i][mirrored[-k]], lines[i][width - 1 + k] = lines[i][mirrored[k]];
            for (int i = 0; i < 2 && y + i < height; i++) {
                float *out = sample->own + c * sample->plane + (y + i) * width;
                for (x = 0; x + 4 * LANES <= width; x += 4 * LANES)
                    blur_across(lines[i] + x, across_weights, across, 4, out + x);
                for (; x < width; x += LANES) blur_across(lines[i] + x, across_weights, across, 1, out + x);
            }
        }
    }
    return DONE;
}
