/* This file resizes by a table of weights: across, and then down. With LEVELS, the sums are integers that are rounded
 * to a level after each axis, which is how torch resizes uint8. */
#pragma once

#include "pixels.cuh"
#include "weights.cuh"

DEVICE int add_product(int sum, int x, int weight) { return sum + x * weight; }
DEVICE float add_product(float sum, float x, float weight) { return fmaf(x, weight, sum); }

/* Only a bicubic sum can leave the range. */
template <bool IS_GENTLE> DEVICE int finished(int sum, int bits) {
    return IS_GENTLE ? sum >> bits : clamp(sum >> bits, 0, 255);
}
template <bool IS_GENTLE> DEVICE float finished(float sum, int) { return sum; }

/* Makes the band of rows that starts at `y`. Each source row under it is filtered across once, for all of them.
 *
 * The usual resizing is gentle: bilinear, from left to right, with LEVELS, and with two or three TAPS across. For any
 * other, TAPS is 0.
 */
template <class Item, class Sum, int TAPS, int C, class Value>
DEVICE void filter_band(const Pixels &from, const Weights &table, const int *words, int y, int x, Value (&v)[C][ROWS]) {
    const int *entry = words + band_place(table, clamp(y / ROWS - table.first_band, 0, table.bands - 1));
    const int *column = words + (columns_place(table) + clamp(x - table.first_column, 0, table.columns - 1));
    const RowWeights<Sum> *down = (const RowWeights<Sum> *)entry + 1;
    const Sum *across = (const Sum *)column;
    Band band = *(const Band *)entry;
    Sum sums[C][ROWS], own_taps[TAPS + 1], half = (1 << table.across_bits) >> 1;
    UNROLL for (int k = 0; k < TAPS; k++) own_taps[k] = across[(k + 1) * table.columns];
    EACH_VALUE(c, j) sums[c][j] = (1 << table.down_bits) >> 1;
    int at = place_of(from, band.first_row, *column);
    ROLLED for (int left = band.rows; left; left--, at += from.row) {
        Sum line[C];
        UNROLL for (int c = 0; c < C; c++) {
            line[c] = half;
            const Item *items = item_at<Item>(from, c, at);
            UNROLL for (int k = 0; k < TAPS; k++) line[c] = add_product(line[c], (Sum)items[k], own_taps[k]);
        }
        ROLLED for (int k = 0; !TAPS && k < table.taps; k++) {
            Sum weight = across[(k + 1) * table.columns];
            UNROLL for (int c = 0; c < C; c++) line[c] =
                add_product(line[c], (Sum)*item_at<Item>(from, c, at + k * from.column), weight);
        }
        RowWeights<Sum> weights = *down++;
        UNROLL for (int c = 0; c < C; c++) line[c] = finished<TAPS != 0>(line[c], table.across_bits);
        EACH_VALUE(c, j) { /* A NaN must not reach the rows that do not use it. */
            if (sizeof(Item) < 4 || weights.of_row[j]) sums[c][j] = add_product(sums[c][j], line[c], weights.of_row[j]);
        }
    }
    EACH_VALUE(c, j) v[c][j] = finished<TAPS != 0>(sums[c][j], table.down_bits);
}

/* Filters uint8 with LEVELS. */
template <int C, class Value>
DEVICE void filter_levels(const Pixels &from, const Weights &table, const int *words, int filter, int y, int x,
                          Value (&v)[C][ROWS]) {
    /* The rounded weights of very many rows may add up to more than a half level too much. */
    bool is_gentle = filter == BILINEAR && from.column == 1 && table.band_words <= 32 * ROWS;
    if (is_gentle && table.taps == 2)
        filter_band<u8, int, 2>(from, table, words, y, x, v);
    else if (is_gentle && table.taps == 3)
        filter_band<u8, int, 3>(from, table, words, y, x, v);
    else
        filter_band<u8, int, 0>(from, table, words, y, x, v);
}

template <int C>
DEVICE void filter_pixels(const Pixels &from, const Weights &table, const int *words, int filter, int flags, int y,
                          int x, float (&v)[C][ROWS]) {
    if (flags & LEVELS) {
        if (from.type == UINT8) return filter_levels(from, table, words, filter, y, x, v);
        return filter_band<float, int, 0>(from, table, words, y, x, v);
    }
    if (from.type == UINT8)
        filter_band<u8, float, 0>(from, table, words, y, x, v);
    else if (from.type == UINT16)
        filter_band<u16, float, 0>(from, table, words, y, x, v);
    else
        filter_band<float, float, 0>(from, table, words, y, x, v);
    if (flags & CLAMP)
        EACH_VALUE(c, j) v[c][j] = unit(v[c][j]);
}
