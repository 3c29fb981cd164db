/* This file has contrast-limited adaptive histogram equalisation, and the Lab colours in which a colour image gets it.
 * The reference is augment/libraries/albumentations/clahe.py. */
#pragma once

#include "work.cuh"

struct Colour {
    float first, second, third;
};

/* Raises a number from 0 to 1 to a positive power. */
CALLED float raised(float x, float power) { return exp2f(log2f(x) * power); }

DEVICE float mixed_channels(const float (&weights)[3], const float (&v)[3]) {
    return fmaf(v[2], weights[2], fmaf(v[1], weights[1], v[0] * weights[0]));
}

/* Rounds linear light as OpenCV's tables do. */
DEVICE float in_steps(float light) { return rintf(light * 2040) * (1.0f / 2040); }

/* Returns L / 100, a / 500 and b / 200. */
CALLED Colour to_lab(Colour rgb) {
    const float matrix[3][3] = RGB_TO_XYZ;
    float linear[3] = {unit(rgb.first), unit(rgb.second), unit(rgb.third)}, roots[3];
    UNROLL for (int c = 0; c < 3; c++) {
        float v = linear[c];
        linear[c] = in_steps(v > 0.04045f ? raised((v + 0.055f) * (1 / 1.055f), 2.4f) : v * (1 / 12.92f));
    }
    UNROLL for (int c = 0; c < 3; c++) {
        float v = in_steps(mixed_channels(matrix[c], linear));
        roots[c] = v > 0.008856f ? raised(v, 1.0f / 3) : v * 7.787f + 16.0f / 116;
    }
    return {roots[1] * (296.0f / 255) - 0.16f, roots[0] - roots[1], roots[1] - roots[2]};
}

CALLED Colour from_lab(Colour lab) {
    const float matrix[3][3] = XYZ_TO_RGB;
    float light = (lab.first + 0.16f) * (1 / 1.16f), xyz[3] = {light + lab.second, light, light - lab.third}, rgb[3];
    UNROLL for (int c = 0; c < 3; c++) {
        float root = xyz[c];
        xyz[c] = root > 0.206893f ? root * root * root : (root - 16.0f / 116) * (1 / 7.787f);
    }
    UNROLL for (int c = 0; c < 3; c++) {
        float v = unit(mixed_channels(matrix[c], xyz));
        rgb[c] = v > 0.0031308f ? raised(v, 1 / 2.4f) * 1.055f - 0.055f : v * 12.92f;
    }
    return {rgb[0], rgb[1], rgb[2]};
}

/* The tiles may reach into the mirror image beyond the bottom and the right edge. */
struct Grid {
    int rows, columns, tile_height, tile_width;
};

DEVICE Grid grid_of(const Pass &pass) {
    int rows = pass.arguments[1], columns = pass.arguments[2], is_padded = pass.height % rows || pass.width % columns;
    return {rows, columns, pass.height / rows + is_padded, pass.width / columns + is_padded};
}

DEVICE int nearest_level(float x) { return rintf(fminf(fmaxf(x * 255, 0), 255)); }

/* Counts the levels of the first channel in one tile of the grid. */
DEVICE void count_levels(const Grid &grid, int tile, u32 *counts) {
    const Pixels &from = work().from;
    int top = tile / grid.columns * grid.tile_height, left = tile % grid.columns * grid.tile_width;
    EACH(i, (grid.tile_height + ROWS - 1) / ROWS * grid.tile_width) {
        int y = i / grid.tile_width * ROWS, x = fold(left + i % grid.tile_width, from.width, REFLECT), at[ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_of(from, fold(top + y + j, from.height, REFLECT), x);
        float v[1][ROWS];
        fetch(from, at, v);
        UNROLL for (int j = 0; j < ROWS; j++) if (y + j < grid.tile_height)
            atomicAdd(counts + nearest_level(v[0][j]), 1);
    }
}

/* Writes the level that each level becomes, for this block's share of the grid. The whole block must call this.
 *
 * Counts above the limit are shared out evenly. The sums go by groups of 16 levels, so that no thread adds many.
 */
CALLED void make_tile_tables() {
    const Pass &pass = work().pass;
    Grid grid = grid_of(pass);
    u32 area = grid.tile_height * grid.tile_width, *counts = shared().counts[0], *groups = shared().counts[1];
    u32 limit = fminf(fmaxf(pass.arguments[0] * area * (1.0f / 256), 1), area);
    ROLLED for (int tile = work().tile; tile < grid.rows * grid.columns; tile += work().program->tiles) {
        EACH(level, 256) counts[level] = 0;
        __syncthreads();
        count_levels(grid, tile, counts);
        __syncthreads();
        EACH(group, 16) {
            u32 sum = 0;
            for (int level = 16 * group; level < 16 * group + 16; level++)
                counts[level] = sum += counts[level] < limit ? counts[level] : limit;
            groups[group] = sum;
        }
        __syncthreads();
        EACH(level, 256) {
            u32 below = counts[level], cut_off = area;
            for (int group = 0; group < 16; group++)
                cut_off -= groups[group], below += group < level / 16 ? groups[group] : 0;
            int rest = cut_off % 256, step = 256 / max(rest, 1);
            below += cut_off / 256 * (level + 1) + min(rest, level / step + 1);
            ((u8 *)weights_of(pass))[tile * 256 + level] = (int)rintf(below * (255.0f / area));
        }
        __syncthreads();
    }
}

/* Finds the two tiles along an axis between whose middles a pixel lies, and returns the share of the second. */
DEVICE float between_tiles(int pixel, int tile_side, int count, int &first, int &second) {
    float place = pixel * (1.0f / tile_side) - 0.5f, before = floorf(place);
    first = clamp(before, 0, count - 1), second = min((int)before + 1, count - 1);
    return place - before;
}

/* Blends what the four nearest tables make of the first channel. The other channels stay as they are. */
template <int C>
DEVICE void look_up_in_tiles(const Pass &pass, const Pixels &from, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    int at[ROWS], left, right;
    UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_of(from, y[j], x);
    fetch(from, at, v);
    if (work().channel) return;
    Grid grid = grid_of(pass);
    float across = between_tiles(x, grid.tile_width, grid.columns, left, right);
    UNROLL for (int j = 0; j < ROWS; j++) {
        int rows[2];
        float down = between_tiles(y[j], grid.tile_height, grid.rows, rows[0], rows[1]), blended[2];
        UNROLL for (int i = 0; i < 2; i++) {
            const u8 *entries = (const u8 *)weights_of(pass) + rows[i] * grid.columns * 256 + nearest_level(v[0][j]);
            blended[i] = entries[left * 256] * (1 - across) + entries[right * 256] * across;
        }
        v[0][j] = rintf(blended[0] * (1 - down) + blended[1] * down) * (1.0f / 255);
        if (pass.from.shape.channels == 1) v[C / 2][j] = v[C - 1][j] = v[0][j];
    }
}
