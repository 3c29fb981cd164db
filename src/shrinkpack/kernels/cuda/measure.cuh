/* This file measures what contrast, autocontrast and equalising need to know of a whole image. The reference is
 * augment/ops/levels.py.
 *
 * Each tile of one pass writes down what it has seen. Each tile of the next joins all those notes, in a fixed order. */
#pragma once

#include "work.cuh"

DEVICE float luma(float red, float green, float blue) { return fmaf(blue, 0.114f, fmaf(green, 0.587f, red * 0.2989f)); }

/* Rounds down to a whole number from 0 to `most`. NaN becomes 0. */
DEVICE int step_of(float x, float most) { return fminf(fmaxf(x, 0), most); }

DEVICE int level_of(float x) { return step_of(x * 255.999f, 255); }

/* Returns the place of a tile's notes on a channel. */
DEVICE i64 notes_at(int measure, int channel, int tile, int tiles) {
    return ((i64)channel * tiles + tile) * (measure == COUNTS ? 256 : 2);
}

/* These hold what this thread has seen: the least and the greatest value of a channel, or else one sum for all
 * channels. */
DEVICE float &least_seen(int c) { return shared().seen[2 * c][threadIdx.x]; }
DEVICE float &most_seen(int c) { return shared().seen[2 * c + 1][threadIdx.x]; }
DEVICE float &sum_seen() { return shared().seen[0][threadIdx.x]; }

template <int C> DEVICE void start_measuring(const Pass &pass, int channel) {
    float infinity = __uint_as_float(0x7f800000);
    if (pass.measures == GRAY_SUM && !channel) sum_seen() = 0;
    if (pass.measures == EXTREMES) {
        UNROLL for (int c = 0; c < C; c++) least_seen(c) = infinity, most_seen(c) = -infinity;
    }
    if (pass.measures == COUNTS) {
        EACH(i, C * 256) shared().counts[i / 256][i % 256] = 0;
        __syncthreads();
    }
}

/* Of a thread's pixels, only the first `rows` are in the image. */
template <int C> DEVICE void see(const Pass &pass, const float (&v)[C][ROWS], int rows) {
    if (pass.measures == GRAY_SUM) {
        float sum = sum_seen(), bright[C][ROWS];
        if (pass.clamps && work().is_finite) {
            EACH_VALUE(c, j) bright[c][j] = unit<true>(v[c][j] * pass.brightness);
        } else {
            EACH_VALUE(c, j) bright[c][j] = v[c][j] * pass.brightness;
            if (pass.clamps)
                EACH_VALUE(c, j) bright[c][j] = unit(bright[c][j]);
        }
        UNROLL for (int j = 0; j < ROWS; j++) {
            float gray =
                pass.shape.channels == 3 ? luma(bright[0][j], bright[C / 2][j], bright[C - 1][j]) : bright[0][j];
            if (!j || j < rows) sum += gray;
        }
        sum_seen() = sum;
    } else if (pass.measures == EXTREMES) {
        UNROLL for (int c = 0; c < C; c++) {
            float least = least_seen(c), most = most_seen(c);
            UNROLL for (int j = 0; j < ROWS; j++) if (!j || j < rows) least = fminf(least, v[c][j]),
                                                                      most = fmaxf(most, v[c][j]);
            least_seen(c) = least, most_seen(c) = most;
        }
    } else {
        EACH_VALUE(c, j)
            if (j < rows) atomicAdd(&shared().counts[c][level_of(v[c][j])], 1);
    }
}

template <int C> DEVICE void write_notes(const Pass &pass, int channel, int tile, int tiles, float *notes) {
    Shape shape = pass.shape;
    int channels = min(C, shape.channels);
    if (pass.measures == GRAY_SUM && channel + C >= shape.channels) {
        float sum = over_block(sum_seen(), TOTAL);
        if (!threadIdx.x) notes[tile] = sum / (shape.height * shape.width) / (shape.channels == 3 ? 1 : shape.channels);
    }
    if (pass.measures == EXTREMES) {
        ROLLED for (int c = 0; c < channels; c++) {
            float low = over_block(least_seen(c), LEAST), high = over_block(most_seen(c), MOST);
            float *own = notes + notes_at(EXTREMES, channel + c, tile, tiles);
            if (!threadIdx.x) own[0] = low, own[1] = high;
        }
    }
    if (pass.measures == COUNTS) {
        __syncthreads();
        EACH(i, channels * 256) {
            float *own = notes + notes_at(COUNTS, channel + i / 256, tile, tiles);
            own[i % 256] = __uint_as_float(shared().counts[i / 256][i % 256]);
        }
    }
}

DEVICE void join_extremes(const float *notes, int tiles, int c) {
    float low = notes[0], high = notes[1];
    for (int tile = 1; tile < tiles; tile++) low = fminf(low, notes[2 * tile]), high = fmaxf(high, notes[2 * tile + 1]);
    shared().low[c] = high > low ? low : 0;
    shared().gain[c] = high > low ? 1 / (high - low) : 1;
}

/* As Pillow does, this spreads the levels by their counts, leaving out the count of the brightest. */
template <int C> DEVICE void join_counts(const float *notes, int channel, int last_channel, int tiles) {
    EACH(i, C * 256) {
        const float *own = notes + notes_at(COUNTS, min(channel + i / 256, last_channel), 0, tiles) + i % 256;
        u32 count = 0;
        for (int tile = 0; tile < tiles; tile++) count += __float_as_uint(own[tile * 256]);
        shared().tables[i / 256][i % 256] = count;
    }
    __syncthreads();
    EACH(c, C) {
        u32 below = 0, brightest = 0;
        for (int level = 0; level < 256; level++) {
            u32 count = shared().tables[c][level];
            shared().tables[c][level] = below;
            below += count, brightest = count ? count : brightest;
        }
        shared().steps[c] = (below - brightest) / 255;
    }
    __syncthreads();
    EACH(i, C * 256) {
        u32 step = shared().steps[i / 256], &entry = shared().tables[i / 256][i % 256];
        entry = __float_as_uint((step ? min((int)((entry + step / 2) / step), 255) : i % 256) * (1.0f / 255));
    }
}

/* Puts in shared memory what this pass needs of the one `before` it. The mean gray goes in low[0]. */
template <int C> DEVICE void read_notes(const Pass &before, int channel, int tiles, const float *notes) {
    int last_channel = before.shape.channels - 1;
    if (before.measures == GRAY_SUM && !threadIdx.x) {
        float gray = 0;
        for (int tile = 0; tile < tiles; tile++) gray += notes[tile];
        shared().low[0] = gray;
    }
    if (before.measures == EXTREMES)
        EACH(c, C) join_extremes(notes + notes_at(EXTREMES, min(channel + c, last_channel), 0, tiles), tiles, c);
    if (before.measures == COUNTS) join_counts<C>(notes, channel, last_channel, tiles);
    __syncthreads();
}
