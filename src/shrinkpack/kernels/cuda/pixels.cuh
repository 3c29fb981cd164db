/* This file finds and reads the pixels of an image in memory, of any type and in any layout. */
#pragma once

#include "block.cuh"

/* These are the addresses of the channels that a thread holds.
 *
 * The size of an item is there once for each. An address then takes one instruction, where the compiler would otherwise
 * share the product among the channels and take two for the sum. */
struct Planes {
    char *starts[3];
    u32 item_bytes[3];
    int type;
};

DEVICE Planes planes_of(char *image, int type, int channel, int step) {
    u32 size = item_bytes(type);
    Planes planes = {{}, {size, size, size}, type};
    UNROLL for (int c = 0; c < 3; c++) planes.starts[c] = image + (i64)(channel + c) * step * size;
    return planes;
}

template <class Item> DEVICE Item *item_at(const Planes &planes, int c, u32 place) {
    return (Item *)(planes.starts[c] + (u64)place * planes.item_bytes[c]);
}

/* This is a view that is ready to be read. */
struct alignas(16) Pixels : Planes {
    int start, row, column, height, width;
    float gain;
};

DEVICE Pixels pixels_of(char *image, const View &view, int channel) {
    Planes planes = planes_of(image, view.type, channel, view.plane);
    return {planes, view.start, view.row, view.column, view.shape.height, view.shape.width, view.gain};
}

DEVICE int place_of(const Pixels &from, int y, int x) { return y * from.row + (x * from.column + from.start); }

DEVICE int place_nearest(const Pixels &from, int y, int x) {
    return place_of(from, clamp(y, 0, from.height - 1), clamp(x, 0, from.width - 1));
}

CALLED int fold_outside(int place, int side, int mode) {
    if (mode == EDGE || side == 1) return clamp(place, 0, side - 1);
    int period = mode == REFLECT ? 2 * side - 2 : 2 * side;
    place = place < 0 ? -place - (mode == SYMMETRIC) : place;
    if (place >= period) place %= period;
    return min(place, period - (mode == SYMMETRIC) - place);
}

/* Returns the pixel that a padding mode shows at a place, however far outside it lies. */
DEVICE int fold(int place, int side, int mode) {
    return is_below(place, side) ? place : fold_outside(place, side, mode);
}

/* Reads the items at these places as floats. A mask's ids travel as the bits of those, and are never computed with. */
template <int C> DEVICE void fetch_as_stored(const Pixels &from, const int (&at)[ROWS], float (&v)[C][ROWS]) {
    if (from.type == FLOAT32) {
        EACH_VALUE(c, j) v[c][j] = *item_at<float>(from, c, at[j]);
    } else if (from.type == UINT8) {
        EACH_VALUE(c, j) v[c][j] = *item_at<u8>(from, c, at[j]);
    } else if (from.type == UINT16) {
        EACH_VALUE(c, j) v[c][j] = *item_at<u16>(from, c, at[j]);
    } else {
        EACH_VALUE(c, j) { /* The low bytes of an id come first. */
            const u8 *id = item_at<u8>(from, c, at[j]);
            v[c][j] = __uint_as_float(from.type == ID8 ? *id : from.type == ID16 ? *(const u16 *)id : *(const u32 *)id);
        }
    }
}

template <int C> DEVICE void fetch(const Pixels &from, const int (&at)[ROWS], float (&v)[C][ROWS]) {
    fetch_as_stored(from, at, v);
    if (from.gain != 1)
        EACH_VALUE(c, j) v[c][j] *= from.gain;
}
