/* These steps crop, pad, flip and transpose. The references are crop.py and flip.py in augment/ops/. */
#pragma once

#include "sample.h"

/* Returns the pixel that a padding mode shows at a place, however far outside it lies. */
static Index fold(Index place, Index side, int mode) {
    if (mode == EDGE || side == 1) return MIN(MAX(place, 0), side - 1);
    Index period = mode == REFLECT ? 2 * side - 2 : 2 * side;
    place = (place % period + period) % period;
    return MIN(place, period - (mode == SYMMETRIC) - place);
}

/* Pixel (y, x) of each plane becomes the one at (rows[y], columns[x]). */
static Status take(Sample *sample, const int32_t *rows, const int32_t *columns, Index height, Index width) {
    Sample from = *sample;
    TRY(renew(sample, height, width));
    float *line = (float *)columns + width;
    for (Index c = 0; c < from.channels; c++)
        for (Index y = 0; y < height; y++) {
            float *out = sample->own + c * sample->plane + y * width;
            if (y && rows[y] == rows[y - 1]) {
                memcpy(out, out - width, width * sizeof *out);
                continue;
            }
            Sample row = from;
            narrow_to(&row, rows[y], 0, 1, from.width);
            read_plane(&row, c, AS_THEY_ARE, line, from.width);
            for (Index x = 0; x < width; x++) out[x] = line[columns[x]];
        }
    return DONE;
}

/* Reserves room for the rows and the columns of `take`, and after them for one line of the sample. */
static int32_t *reserve_places(Sample *sample, Index height, Index width) {
    return (int32_t *)reserve(sample->scratch, WORK_AREA, height + width + sample->width);
}

/* Crops to a window that may reach outside the sample. */
static Status crop(Sample *sample, Index top, Index left, Index height, Index width, int mode, PerChannel fill) {
    if (is_within(sample, top, left, height, width)) return narrow_to(sample, top, left, height, width), DONE;
    if (mode != CONSTANT) {
        int32_t *places = reserve_places(sample, height, width);
        if (!places) return NO_MEMORY;
        for (Index y = 0; y < height; y++) places[y] = fold(top + y, sample->height, mode);
        for (Index x = 0; x < width; x++) places[height + x] = fold(left + x, sample->width, mode);
        return take(sample, places, places + height, height, width);
    }
    Sample from = *sample;
    TRY(renew(sample, height, width));
    Index y = MAX(-top, 0), rows = MIN(height, from.height - top) - y;
    Index x = MAX(-left, 0), columns = MIN(width, from.width - left) - x;
    Index start = y * width + x, end = start + (rows - 1) * width + columns;
    if (rows > 0 && columns > 0) narrow_to(&from, top + y, left + x, rows, columns);
    /* Where the rows keep their length, they are read as one run. The padding then covers what lay between them. */
    if (from.row == width && !from.backwards) from.width = end - start, from.height = 1;
    for (Index c = 0; c < from.channels; c++) {
        float *plane = sample->own + c * sample->plane;
        Floats value = all(of_channel(fill, c));
        if (rows <= 0 || columns <= 0) {
            fill_run(plane, height * width, value);
            continue;
        }
        read_plane(&from, c, AS_THEY_ARE, plane + start, width);
        fill_run(plane, start, value);
        for (Index at = start + columns; at < end && columns < width; at += width)
            fill_run(plane + at, width - columns, value);
        fill_run(plane + end, height * width - end, value);
    }
    return DONE;
}

static void flip_across(Sample *sample) {
    sample->data = address(sample, 0, 0, sample->width - 1), sample->backwards ^= true;
}

static void flip_down(Sample *sample) {
    sample->data = address(sample, 0, sample->height - 1, 0), sample->row = -sample->row;
}

/* Loads four columns of LANES rows, each column as a vector. */
INLINE void load_columns(const float *in, Index row, Floats columns[4]) {
    UNROLL for (int i = 0; i < 4; i++) columns[i] = (Floats)load_halves(in + i * row, 4 * row * sizeof *in);
    transpose_floats(columns);
}

static Status transpose(Sample *sample) {
    TRY(make_upright(sample));
    Sample from = *sample;
    TRY(renew(sample, from.width, from.height));
    Index height = from.height, width = from.width, block_rows = height - height % LANES;
    for (Index c = 0; c < from.channels; c++) {
        const float *in = from.own + c * from.plane;
        float *out = sample->own + c * sample->plane;
        for (Index y = 0; y < block_rows; y += LANES)
            for (Index x = 0; x < width; x += 4) {
                Floats columns[4];
                load_columns(in + y * width + x, width, columns);
                UNROLL for (int i = 0; i < 4; i++) if (x + i < width) store(out + (x + i) * height + y, columns[i]);
            }
        for (Index y = block_rows; y < height; y++)
            for (Index x = 0; x < width; x++) out[x * height + y] = in[y * width + x];
    }
    return DONE;
}
