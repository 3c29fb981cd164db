/* This file turns a PNG's inflated rows into its pixels, or straight into the means of boxes of them.
 *
 * A filter predicts each byte from those to its left, above and above left, so one row cannot be vectorised. A band of
 * rows can, with one row in each lane: each row runs a little behind the one above, and so finds the byte above it in
 * the next lane of an earlier step. Each band is reduced while it is in the cache, and the whole image is never held.
 *
 * The reference is imaging/decoders/png.py followed by Pillow's paste, convert and reduce. The bytes are the same. */
#pragma once

#include "vectors.h"

enum { FILTER_SUB = 1, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH };

/* Returns the bytes by which a row runs behind the one above. With only one, each step would wait for the change of
 * lanes. */
INLINE Index lag(Index pixel) { return MAX(pixel, 2); }

/* A band has WIDTH rows after the last row of the band before. Each has a margin on both sides for the lanes that
 * have not yet started, which is zero, and for those that have finished. */
static Index margin(const Png *png) { return WIDTH * lag(png->bands * png->depth); }
static Index row_bytes(const Png *png) { return png->width * png->bands * png->depth; }
static uint8_t *band_row(const Png *png, Index row) { return png->band + (row + 1) * png->stride + margin(png); }

/* Paeth picks whichever of a, b and c is nearest to a + b - c. With `up` and `down` as the distances from c to the
 * greater and the lesser of a and b, that is the greater if 2 down <= up, and the lesser if 2 up <= down. */
INLINE Bytes paeth(Bytes a, Bytes b, Bytes c) {
    Bytes up = excess(max_bytes(a, b), c), down = excess(c, min_bytes(a, b));
    Bytes rises = (Bytes)(excess(down, excess(up, down)) == 0), falls = (Bytes)(excess(up, excess(down, up)) == 0);
    return c + (up & rises) - (down & falls);
}

/* A `plain` band has neither Average nor Paeth. Some writers use Sub for every row. */
INLINE void unfilter_band(const Png *png, Index pixel, bool plain) {
    /* None, Sub and Up are Paeth with some of its inputs zeroed. */
    Bytes filter = READ(Bytes, png->filters), is_paeth = (Bytes)(filter == FILTER_PAETH);
    Bytes takes_left = is_paeth | (Bytes)(filter == FILTER_SUB), takes_above = is_paeth | (Bytes)(filter == FILTER_UP);
    Bytes is_average = (Bytes)(filter == FILTER_AVERAGE);

    /* Step s is at [8 + s], after the last eight steps of the block before: a pixel has at most 8 bytes. */
    Bytes results[24] = {0}, aboves[24] = {0};
    uint8_t *first = band_row(png, 0), *top = band_row(png, -1);
    Index skew = png->stride - lag(pixel), end = row_bytes(png) + (png->band_rows - 1) * lag(pixel);
    for (Index x = 0; x < end; x += 16) {
        Bytes block[16];
        UNROLL for (int i = 0; i < 16; i++) block[i] = load_halves(first + x + i * skew, 16 * skew);
        transpose_bytes(block);
        UNROLL for (int s = 0; s < 16; s++) {
            Bytes a = results[8 + s - pixel], c = aboves[8 + s - pixel];
            Bytes b = shifted_in(results[8 + s - lag(pixel)], top[x + s]);
            Bytes average = mean_rounded_up(a, b) - ((a ^ b) & 1);
            a &= takes_left;
            block[s] +=
                plain ? a + (b & takes_above) : (average & is_average) + paeth(a, b & takes_above, c & is_paeth);
            results[8 + s] = block[s], aboves[8 + s] = b;
        }
        for (Index s = 8 - lag(pixel); s < 8; s++) results[s] = results[16 + s], aboves[s] = aboves[16 + s];
        transpose_bytes(block);
        UNROLL for (int i = 0; i < 16; i++) store_halves(first + x + i * skew, 16 * skew, block[i]);
    }
}

INLINE uint16_t big_endian(const uint8_t *row, Index i) { return __builtin_bswap16(READ(uint16_t, row + 2 * i)); }

/* Divides each value by 257, rounded, without leaving 16 bits. Returns the largest value that is not alpha. */
static uint16_t narrow_row(const uint8_t *row, uint8_t *levels, Index count, bool has_alpha) {
    Words peaks = {0}, is_colour = (Words)((Pairs){0} + (UINT64_MAX >> 16 * has_alpha)), places;
    for (int i = 0; i < WIDTH / 2; i++) places[i] = i;
    for (Index i = 0; i < count; i += WIDTH / 2) {
        Words values = READ(Words, row + 2 * i);
        values = values << 8 | values >> 8;
        if (i + WIDTH / 2 > count) values &= (Words)(places < (uint16_t)(count - i));
        peaks += word_excess(values & is_colour, peaks);
        values = ~word_excess(~values, (Words){0} + 128); /* This adds 128, up to 65535. */
        HalfBytes narrowed = __builtin_convertvector((values - (values >> 8)) >> 8, HalfBytes);
        memcpy(levels + i, &narrowed, sizeof narrowed);
    }
    uint16_t peak = 0;
    for (int i = 0; i < WIDTH / 2; i++) peak = MAX(peak, peaks[i]);
    return peak;
}

/* The next loops are plain enough for the compiler to vectorise. */

/* Divides two 16-bit numbers by 255, rounded. */
INLINE uint32_t by_255(uint32_t pair) {
    pair += 0x00800080;
    return (pair + (pair >> 8 & 0x00ff00ff)) >> 8 & 0x00ff00ff;
}

static void put_on_background(const uint8_t *restrict row, uint8_t *restrict levels, Index width, const uint8_t *rgb) {
    uint32_t red_and_blue = rgb[0] | (uint32_t)rgb[2] << 16, green = rgb[1];
    for (Index x = 0; x < width; x++) {
        uint32_t pixel = READ(uint32_t, row + 4 * x), alpha = pixel >> 24;
        pixel = by_255((pixel & 0x00ff00ff) * alpha + red_and_blue * (255 - alpha)) |
                by_255((pixel >> 8 & 0xff) * alpha + green * (255 - alpha)) << 8;
        memcpy(levels + 4 * x, &pixel, 4);
    }
}

INLINE void to_luma(const uint8_t *restrict row, uint8_t *restrict levels, Index width, Index bands) {
    for (Index x = 0; x < width; x++, row += bands)
        levels[x] = (row[0] * 19595u + row[1] * 38470u + row[2] * 7471u + 0x8000) >> 16;
}

/* Overwrites a row with 8-bit levels in its final colours. RGBA keeps a fourth byte, which means nothing. */
static void convert_row(Png *png, uint8_t *row) {
    Index width = png->width, count = width * png->bands;
    uint8_t *from = row, *to = png->levels, *done;
#define NEXT_STEP (done = to, to = from, from = done)
    if (png->table) {
        const uint8_t *table = png->table;
        for (Index i = 0; i < count && png->depth == 1; i++) to[i] = table[from[i]];
        for (Index i = 0; i < count && png->depth == 2; i++) to[i] = table[big_endian(from, i)];
        NEXT_STEP;
    } else if (png->depth == 2) {
        uint16_t peak = narrow_row(from, to, count, png->bands == 4);
        png->peak = MAX(png->peak, peak), NEXT_STEP;
    }
    if (png->bands == 4) put_on_background(from, to, width, png->background), NEXT_STEP;
    if (png->channels == 1 && png->bands == 3) to_luma(from, to, width, 3), NEXT_STEP;
    if (png->channels == 1 && png->bands == 4) to_luma(from, to, width, 4), NEXT_STEP;
    if (from != row) memcpy(row, from, count);
}

/* Returns how many sums one row of pixels has. */
static Index columns_of(const Png *png) { return png->width * (png->channels == 1 ? 1 : png->bands); }

/* Adds some rows of the band to the sum of each column. A band's levels add up within 16 bits. */
static void add_rows(Png *png, Index first, Index count) {
    Index columns = columns_of(png), stride = png->stride;
    uint32_t *restrict sums = png->sums;
    const uint8_t *row = band_row(png, first);
    if (png->wide) {
        for (; count--; row += stride)
            for (Index x = 0; x < columns; x++) sums[x] += big_endian(row, x);
        return;
    }
    for (Index y = 0; y < count; y++) convert_row(png, band_row(png, first + y));
    for (Index x = 0; x < columns; x += WIDTH) {
        Words totals[2] = {0};
        for (Index y = 0; y < count; y++)
            UNROLL for (int i = 0; i < 2; i++) totals[i] += load_words(row + y * stride + x + i * WIDTH / 2);
        UNROLL for (int i = 0; i < 4; i++) {
            Ints sum = READ(Ints, sums + x + i * LANES) + load_uint16((uint16_t *)totals + i * LANES);
            memcpy(sums + x + i * LANES, &sum, WIDTH);
        }
    }
}

/* Turns the sums of `rows` rows into one row of means, with Pillow's rounding. */
static void write_means(Png *png, Index rows) {
    Index channels = png->channels, step = channels == 1 ? 1 : png->bands, across = png->across;
    Index at = png->row / png->down * ((png->width + across - 1) / across) * channels;
    uint32_t area = 0, multiplier = 0;
    for (Index x = 0; x < png->width; x += across) {
        Index columns = MIN(across, png->width - x);
        if (area != rows * columns) area = rows * columns, multiplier = 0x1p32f / (float)(area << 8);
        for (Index channel = 0; channel < channels; channel++, at++) {
            const uint32_t *sums = png->sums + x * step + channel;
            uint64_t total = 0;
            for (Index i = 0; i < columns; i++) {
                total += sums[i * step];
                __asm__("" : "+r"(total)); /* This keeps so short a loop from being vectorised. */
            }
            if (png->wide)
                ((float *)png->out)[at] = total * (1.0 / area);
            else
                ((uint8_t *)png->out)[at] = ((uint32_t)total + area / 2) * multiplier >> 24;
        }
    }
    memset(png->sums, 0, columns_of(png) * sizeof *png->sums);
}

/* The usual sizes of a pixel get loops of their own, which keep their last steps in registers. */
static void unfilter(const Png *png) {
    bool plain = true;
    for (Index i = 0; i < png->band_rows; i++) plain &= png->filters[i] <= FILTER_UP;
#define UNFILTER(pixel) (plain ? unfilter_band(png, pixel, true) : unfilter_band(png, pixel, false))
    switch (png->bands * png->depth) {
    case 1: return UNFILTER(1);
    case 2: return UNFILTER(2);
    case 3: return UNFILTER(3);
    case 4: return UNFILTER(4);
    default: return unfilter_band(png, png->bands * png->depth, false);
    }
}

static void finish_band(Png *png) {
    unfilter(png);
    memcpy(band_row(png, -1), band_row(png, png->band_rows - 1), row_bytes(png));
    Index count = png->width * png->bands;
    for (Index i = 0, rows = 1; i < png->band_rows; i += rows, png->row += rows) {
        const uint8_t *row = band_row(png, i);
        if (png->down) {
            Index before = png->row % png->down;
            add_rows(png, i, rows = MIN(png->down - before, png->band_rows - i));
            if (before + rows == png->down || png->row + rows == png->height) write_means(png, before + rows);
        } else if (png->depth == 1) {
            memcpy((uint8_t *)png->out + png->row * count, row, count);
        } else {
            uint16_t *restrict values = (uint16_t *)png->out + png->row * count;
            for (Index x = 0; x < count; x++) values[x] = big_endian(row, x);
        }
    }
    png->band_rows = 0;
}

/* Takes the next inflated bytes, in pieces of any length. The caller frees `band`, `levels` and `sums`. */
static Status feed_png(Png *png, const uint8_t *data, Index length) {
    if (!png->band) {
        /* The stride is an odd number of cache lines, so that the rows of a band do not compete for the same few. */
        png->stride = ROUND_UP(row_bytes(png) + 2 * margin(png) + 16, 64) | 64;
        png->band = calloc(WIDTH + 1, png->stride);
        png->levels = malloc(row_bytes(png) + WIDTH);
        png->sums = calloc(ROUND_UP(columns_of(png), WIDTH), sizeof *png->sums);
        if (!png->band || !png->levels || !png->sums) return NO_MEMORY;
    }
    while (length && png->row < png->height) {
        if (!png->filled) {
            if (*data > FILTER_PAETH) return BAD_FILTER;
            png->filters[png->band_rows] = *data++;
            png->filled = 1, length--;
        }
        Index taken = MIN(length, row_bytes(png) + 1 - png->filled);
        memcpy(band_row(png, png->band_rows) + png->filled - 1, data, taken);
        data += taken, length -= taken, png->filled += taken;
        if (png->filled > row_bytes(png)) {
            png->filled = 0;
            if (++png->band_rows == WIDTH || png->row + png->band_rows == png->height) finish_band(png);
        }
    }
    return DONE;
}
