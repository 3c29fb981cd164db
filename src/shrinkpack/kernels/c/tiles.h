/* A mosaic shows four samples that meet at one point. The reference is augment/ops/mosaic.py.
 *
 * Its rows are put together only when they are read, so a warp that follows needs no copy of the whole mosaic.
 */
#pragma once

#include "sample.h"

/* A tile's rows are too short for the processor to fetch ahead by itself. */
enum { ROWS_AHEAD = 4 };

typedef struct Tiles {
    Sample samples[4];  /* These are at the top left, the top right, the bottom left and the bottom right. */
    Index shifts[4][2]; /* Each sample's pixels move this far down and across. */
    Index centre_y, centre_x;
    PerChannel fill;
} Tiles;

/* Writes one channel of row `y` to `out`, after which there must be room for a vector. */
static void read_tiled_row(const Tiles *tiles, Index channel, Index y, float *out) {
    Floats fill = all(of_channel(tiles->fill, channel));
    for (int is_right = 0; is_right < 2; is_right++) {
        int number = 2 * (y >= tiles->centre_y) + is_right;
        Sample tile = tiles->samples[number];
        Index row = y - tiles->shifts[number][0], across = tiles->shifts[number][1];
        Index start = is_right ? tiles->centre_x : 0, end = is_right ? tile.width : tiles->centre_x;
        Index left = MAX(start, across), right = MIN(end, across + tile.width);
        if (row < 0 || row >= tile.height || left >= right) left = right = end;
        fill_run(out + start, left - start, fill);
        fill_run(out + right, end - right, fill);
        if (left == right) continue;
        const char *later = address(&tile, channel, MIN(row + ROWS_AHEAD, tile.height - 1), left - across);
        for (Index at = 0; at < (right - left) * ITEM_BYTES[tile.type]; at += 64) __builtin_prefetch(later + at);
        narrow_to(&tile, row, left - across, 1, right - left);
        read_plane(&tile, channel, AS_THEY_ARE, out + left, right - left);
    }
}

/* Turns a mosaic into an ordinary sample. */
static Status lay_tiles(Sample *sample) {
    const Tiles *tiles = sample->tiles;
    Rows rows = wanted_rows(sample, sample->height);
    TRY(renew(sample, rows.count, sample->width));
    for (Index c = 0; c < sample->channels; c++)
        for (Index y = 0; y < rows.count; y++)
            read_tiled_row(tiles, c, rows.first + y, sample->own + c * sample->plane + y * sample->width);
    return DONE;
}
