/* This file resizes an 8-bit image exactly as Pillow does: across and then down, with weights of 22 bits and rounding
 * after each.
 *
 * Blending whole rows fills every lane. So to blend columns, each strip of WIDTH rows is transposed, and back again. */
#pragma once

#include "vectors.h"

typedef uint32_t Unsigned __attribute__((vector_size(WIDTH)));

/* Makes one output vector. `taps` is a row of the table, and the vectors that it names are `step` bytes apart. */
INLINE Bytes blend_lines(const uint8_t *lines, Index step, const int32_t *taps) {
    Unsigned sums[4], result = {0};
    UNROLL for (int byte = 0; byte < 4; byte++) sums[byte] = result + (1 << 21);
    for (Index i = 0; i < taps[1]; i++) {
        Unsigned values = READ(Unsigned, lines + (taps[0] + i) * step);
        UNROLL for (int byte = 0; byte < 4; byte++) sums[byte] += (values >> 8 * byte & 255) * (uint32_t)taps[2 + i];
    }
    UNROLL for (int byte = 0; byte < 4; byte++) {
        Ints level = (Ints)sums[byte] >> 22;
        result |= (Unsigned)(((level & (level > 0)) | (level > 255)) & 255) << 8 * byte;
    }
    return (Bytes)result;
}

static Status resample(const uint8_t *pixels, Shape from, Taps across, Taps down, uint8_t *out) {
    Index bands = from.channels, row = from.width * bands, out_row = across.count * bands;
    Index stride = ROUND_UP(row, 16), middle_stride = ROUND_UP(out_row, WIDTH);
    uint8_t *strip = calloc(WIDTH, 2 * stride), *middle = malloc(ROUND_UP(from.height, WIDTH) * middle_stride);
    if (!strip || !middle) return free(strip), free(middle), NO_MEMORY;
    uint8_t *columns = strip + WIDTH * stride;
    for (Index top = 0; top < from.height; top += WIDTH) {
        Bytes v[16];
        for (Index y = 0; y < MIN(WIDTH, from.height - top); y++)
            memcpy(strip + y * stride, pixels + (top + y) * row, row);
        for (Index x = 0; x < row; x += 16) {
            UNROLL for (int y = 0; y < 16; y++) v[y] = load_halves(strip + y * stride + x, 16 * stride);
            transpose_bytes(v);
            memcpy(columns + x * WIDTH, v, sizeof v);
        }
        for (Index x = 0, pixel = 0, band = 0; x < middle_stride; x += 16) {
            for (int i = 0; i < 16 && pixel < across.count; i++) {
                v[i] = blend_lines(columns + band * WIDTH, bands * WIDTH, across.table + pixel * across.step);
                if (++band == bands) band = 0, pixel++;
            }
            transpose_bytes(v);
            UNROLL for (int y = 0; y < 16; y++)
                store_halves(middle + (top + y) * middle_stride + x, 16 * middle_stride, v[y]);
        }
    }
    for (Index y = 0; y < down.count; y++)
        for (Index x = 0; x < out_row; x += WIDTH) {
            Bytes blended = blend_lines(middle + x, middle_stride, down.table + y * down.step);
            memcpy(out + y * out_row + x, &blended, x + WIDTH <= out_row ? WIDTH : out_row - x);
        }
    return free(strip), free(middle), DONE;
}
