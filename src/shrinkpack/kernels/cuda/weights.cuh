/* The table of a resize has the weights of the CPU kernel's resize.h, which works them out in float64.
 *
 * Most GPUs are slow at float64. But every weight is a ratio of whole numbers, so 64-bit integers give it exactly. */
#pragma once

#include "block.cuh"

/* A table starts with this. An entry for each band of ROWS rows follows, and then one for each column. Entries leave
 * out the padding round the resized image, so the first one is for band `first_band` or for column `first_column`. */
struct alignas(16) Weights {
    int first_band, bands, band_words;
    int down_bits; /* With LEVELS, the weights are integers that add up to 2 to this power. Otherwise they are floats.
                    */
    int first_column, columns, taps, across_bits;
};

/* These source rows lie under a band. For each of them, `RowWeights` follow. */
struct alignas(16) Band {
    int first_row, rows;
};

template <class Number> struct alignas(16) RowWeights {
    Number of_row[ROWS];
};

static_assert(sizeof(Band) == sizeof(RowWeights<int>), "a band's entry is counted in these");

DEVICE int band_place(const Weights &table, int band) { return sizeof(Weights) / 4 + band * table.band_words; }

/* Returns the place of the columns' first source pixels. A row of weights for each tap follows. */
DEVICE int columns_place(const Weights &table) { return band_place(table, table.bands); }

/* Returns how many source pixels lie under one result, unless the image shrinks. */
DEVICE int filter_width(int filter) { return filter == BICUBIC ? 4 : filter == BILINEAR ? 2 : 1; }

/* Returns the words that any table of this resize fits in. `table_words` in program.py has the same sum. */
DEVICE int table_words(int from_height, int from_width, int height, int width, int filter) {
    return ((filter_width(filter) + 3) * (from_height + from_width + height + width) + 8 * from_height + 19) / 4 * 4;
}

/* Finds the nearest source pixel in float32, as torch does. */
DEVICE int nearest_place(int i, int side, int count, int filter) {
    return min((int)((i + (filter == NEAREST_EXACT ? 0.5f : 0)) * ((float)side / count)), side - 1);
}

/* Converting from 64 bits at once is as slow as float64. */
DEVICE float roughly(u64 x) { return fmaf((u32)(x >> 32), 0x1p32f, (u32)x); }

/* Rounds down, given an estimate that is off by a few at most. Only the dividend's last 64 bits are needed. */
DEVICE int quotient(u64 dividend, i64 divisor, float estimate) {
    int whole = estimate;
    i64 rest = dividend - (u64)whole * divisor;
    ROLLED for (; rest < 0; rest += divisor) whole--;
    ROLLED for (; rest >= divisor; rest -= divisor) whole++;
    return whole;
}

/* Resizes `side` pixels to `count`. Distances are in units of which a source pixel has 2 x count. */
struct Filter1D {
    int side, count, filter, taps;
    int unit;          /* A bilinear weight ends at this distance. */
    int shift;         /* A cubic drops these bits so that its sums fit, and none below some 20,000 pixels. */
    bool repeats_edge; /* Only plain bicubic does. The other filters drop the taps outside. */
};

DEVICE Filter1D filter_for(int side, int count, int filter, int flags) {
    int width = filter_width(filter), longer = flags & ANTIALIAS && width > 1 ? max(side, count) : count;
    float total = 16.0f * longer * longer * longer * 2 * longer / count;
    int taps = min((width * longer + count - 1) / count, side), power = (__float_as_uint(total) >> 23) - 127;
    return {side, count, filter, taps, 2 * longer, max(power - 57, 0), filter == BICUBIC && !(flags & ANTIALIAS)};
}

/* Returns the first source pixel of result `i`. */
DEVICE int first_tap(const Filter1D &axis, int i) {
    if (axis.filter < BILINEAR) return nearest_place(i, axis.side, axis.count, axis.filter);
    i64 edge = (i64)(2 * i + 1) * axis.side - filter_width(axis.filter) / 2 * axis.unit + axis.count;
    if (edge < 0) return 0;
    return min(quotient(edge, 2 * axis.count, roughly(edge) / (2 * axis.count)), axis.side - axis.taps);
}

/* Returns Keys's cubic times 4 x unit^3. It is torch's, with a = -0.75, or else Pillow's, with a = -0.5. */
DEVICE i64 cubic(const Filter1D &axis, int distance) {
    int quarters = axis.repeats_edge ? 3 : 2, unit = axis.unit, left = 2 * unit - distance;
    if (left <= 0) return 0;
    i64 near = (i64)4 * unit * (unit + distance) - (i64)(8 - quarters) * distance * distance;
    return ((distance < unit ? near : (i64)quarters * left * left) >> axis.shift) * (unit - distance);
}

/* The taps of one result have weights that are whole numbers, to be divided by their total. */
struct Taps {
    int first, distance; /* The first tap lies this far from the result's middle. */
    i64 total, largest;
};

DEVICE i64 weight_of(const Filter1D &axis, const Taps &taps, int k) {
    int step = 2 * axis.count, distance = taps.distance + k * step;
    if (axis.filter != BICUBIC) return axis.filter == BILINEAR ? max(axis.unit - abs(distance), 0) : 1;
    i64 sum = 0;
    int last = 2 * (axis.repeats_edge && k == axis.taps - 1);
    ROLLED for (int i = -2 * (axis.repeats_edge && !k); i <= last; i++) sum += cubic(axis, abs(distance + i * step));
    return sum;
}

DEVICE Taps taps_of(const Filter1D &axis, int i) {
    int first = first_tap(axis, i);
    Taps taps = {first, (int)((i64)(2 * first + 1) * axis.count - (i64)(2 * i + 1) * axis.side)};
    ROLLED for (int k = 0; k < axis.taps; k++) {
        i64 weight = weight_of(axis, taps, k);
        taps.total += weight, taps.largest = weight > taps.largest ? weight : taps.largest;
    }
    return taps;
}

/* torch resizes uint8 with weights of 16 bits, as fine as the largest allows. The whole block must call this. */
DEVICE int weight_bits(const Filter1D &axis) {
    float largest = 0;
    EACH(i, axis.count) {
        Taps taps = taps_of(axis, i);
        largest = fmaxf(largest, roughly(taps.largest) / roughly(taps.total));
    }
    largest = over_block(largest, MOST);
    int bits = 22;
    ROLLED while (bits > 1 && largest * (1 << bits) >= 32767.5f) bits--;
    return bits;
}

/* Writes the weights of a result, `step` words apart: as integers that have `bits`, or else as floats times `gain`. */
DEVICE void write_taps(const Filter1D &axis, const Taps &taps, int bits, float gain, int *out, int step) {
    float total = roughly(taps.total);
    ROLLED for (int k = 0; k < axis.taps; k++, out += step) {
        i64 weight = weight_of(axis, taps, k);
        u64 size = weight < 0 ? -weight : weight;
        float share = roughly(size) / total;
        if (bits) {
            int whole = quotient((size << (bits + 1)) + taps.total, 2 * taps.total, fmaf(share, 1 << bits, 0.5f));
            *out = weight < 0 ? -whole : whole;
        } else {
            *out = __float_as_uint((weight < 0 ? -share : share) * gain);
        }
    }
}

/* Along one axis, `length` places are wanted of a resize from `side` pixels to `count`. They may reach outside. */
struct Stretch {
    int side, count;
    Axis places;
    int length;
};

DEVICE int resized_place(const Stretch &axis, int i) { return clamp(gathered(axis.places, i), 0, axis.count - 1); }

/* Returns how many places are padding before the first that shows the image. */
DEVICE int padding_before(const Stretch &axis) {
    return clamp(axis.places.step > 0 ? -axis.places.start : axis.places.start - axis.count + 1, 0, axis.length - 1);
}

/* Fills a table. `gain` is for floats alone. The whole block must call this. */
CALLED void weigh(Stretch rows, Stretch columns, int filter, int flags, float gain, int *words) {
    Weights table;
    ROLLED for (int is_across = 0; is_across < 2; is_across++) {
        Stretch wanted = is_across ? columns : rows;
        Filter1D axis = filter_for(wanted.side, wanted.count, filter, flags);
        int bits = flags & LEVELS ? weight_bits(axis) : 0, first = padding_before(wanted), entries;
        if (is_across) {
            table.first_column = first, table.taps = axis.taps, table.across_bits = bits;
            entries = table.columns = min(wanted.length - first, axis.count);
        } else {
            table.first_band = first / ROWS, table.down_bits = bits;
            table.bands = min((wanted.length + ROWS - 1) / ROWS - table.first_band, axis.count / ROWS + 2);
            table.band_words = ROWS * (1 + min(axis.taps + (ROWS - 1) * axis.side / axis.count + 1, axis.side));
            first = table.first_band * ROWS, entries = table.bands * ROWS;
        }
        EACH(i, entries) {
            Taps taps = taps_of(axis, resized_place(wanted, first + i));
            int *out = words + columns_place(table) + i, step = entries;
            if (is_across) {
                *out = taps.first, out += step;
            } else {
                int top = first + i - i % ROWS, *entry = words + band_place(table, i / ROWS);
                int one_end = first_tap(axis, resized_place(wanted, top));
                int other_end = first_tap(axis, resized_place(wanted, top + ROWS - 1));
                Band band = {min(one_end, other_end), abs(one_end - other_end) + axis.taps};
                if (i % ROWS == 0) entry[0] = band.first_row, entry[1] = band.rows;
                step = ROWS, out = entry + ROWS + i % ROWS;
                ROLLED for (int row = 0; row < band.rows; row++) out[row * ROWS] = 0;
                out += (taps.first - band.first_row) * ROWS;
            }
            write_taps(axis, taps, bits, is_across ? 1 : gain, out, step);
        }
    }
    if (!threadIdx.x) *(Weights *)words = table;
}
