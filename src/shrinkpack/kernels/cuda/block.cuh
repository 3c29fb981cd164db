/* The threads of a block work together through what this file has. */
#pragma once

#include "program.cuh"

/* A thread holds this many pixels of one column. Neighbouring threads hold neighbouring columns, so every load and
 * store of a warp is one run of memory, whatever the width and the alignment of the image. */
enum { ROWS = PIXEL_ROWS };

#define EACH_VALUE(c, j) UNROLL for (int c = 0; c < C; c++) UNROLL for (int j = 0; j < ROWS; j++)

/* A block's shared memory starts with this. */
struct alignas(16) Shared {
    float values[THREADS], parts[16]; /* `over_block` uses these. */
    union {
        float seen[6][THREADS]; /* Each thread keeps a sum, or each channel's least and greatest value. */
        u32 counts[3][256];     /* These count the levels in this tile. */
    };
    u32 tables[3][256]; /* These say what each level becomes. */
    u32 steps[4];       /* This count raises a level by one. */
    float low[4], gain[4];
};

DEVICE Shared &shared() { return *(Shared *)shared_bytes; }

enum Reduction { TOTAL, LEAST, MOST };

DEVICE float join(float a, float b, Reduction how) {
    return how == TOTAL ? a + b : how == LEAST ? fminf(a, b) : fmaxf(a, b);
}

/* Joins one value of each thread, for all of them. The order is fixed, so that a seed repeats to the bit. */
CALLED float over_block(float value, Reduction how) {
    int threads = blockDim.x, parts = min(threads, 16);
    shared().values[threadIdx.x] = value;
    __syncthreads();
    if ((int)threadIdx.x < parts) {
        ROLLED for (int other = threadIdx.x + parts; other < threads; other += parts) value =
            join(value, shared().values[other], how);
        shared().parts[threadIdx.x] = value;
    }
    __syncthreads();
    if (!threadIdx.x) {
        ROLLED for (int part = 1; part < parts; part++) value = join(value, shared().parts[part], how);
        shared().parts[0] = value;
    }
    __syncthreads();
    return shared().parts[0];
}
