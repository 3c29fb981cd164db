/* Steps that move pixels. The references are crop.py, flip.py and affine.py in augment/ops/. */
#pragma once

#include "tiles.h"

/* The pixel that a padding mode shows at a place, however far outside it lies. */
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

/* Room for the rows and the columns of `take`, and after them for one line of the sample. */
static int32_t *reserve_places(Sample *sample, Index height, Index width) {
    return (int32_t *)reserve(sample->scratch, WORK_AREA, height + width + sample->width);
}

/* A window that may reach outside the sample. */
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

/* Four columns of LANES rows, each column as a vector. */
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

/* A coordinate from -1 to `side`, which lie in the frame. NaN goes there too. */
INLINE Floats into_frame(Floats place, Index side) { return lesser(all(side), where(place > -1, place, all(-1))); }

/* Brings a place, counted from the middle, to the one within the sample that a border repeats there. */
INLINE Floats fold_source(Floats source, float middle, int border) {
    if (border == CONSTANT) return source;
    if (border != EDGE) {
        float mirror = middle + (border == SYMMETRIC ? 0.5f : 0), period = MAX(4 * mirror, 1);
        source += mirror;
        source = magnitude(source - rounded(source * (1 / period)) * period) - mirror;
    }
    return clamp(source, -middle, middle);
}

/* `cover` is the share of a smooth pixel that comes from inside. torchvision then fades it by that share again. */
INLINE Floats over_fill(Floats inside, Floats cover, Floats fill, int flags) {
    return flags & UNFADED ? multiply_add(fill, 1 - cover, inside) : multiply_add(inside - fill, cover, fill);
}

/* Between the float at each index and its right-hand neighbour. They are read as one. */
INLINE Floats blend_pairs(const float *plane, const int32_t *index, Floats share) {
    Pairs first, last;
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        first[i] = READ(uint64_t, plane + index[i / 2 * 4 + i % 2]);
        last[i] = READ(uint64_t, plane + index[i / 2 * 4 + i % 2 + 2]);
    }
    Floats left = evens((Floats)first, (Floats)last), right = odds((Floats)first, (Floats)last);
    return multiply_add(right - left, share, left);
}

/* Each pixel comes from where a 2 x 3 matrix says, in pixels from the middle. A frame round the sample stands for
 * all that lies outside it, so no read needs a test. */
INLINE Status warp(Sample *sample, const float *matrix, bool has_depth, bool smooth, int flags, float gain,
                   PerChannel fill) {
    Index height = sample->height, width = sample->width, row = width + 3;
    TRY(crop(sample, -1, -1, height + 3, row, CONSTANT, smooth ? (PerChannel){(const float[]){0}, 1} : fill));
    Sample from = *sample;
    TRY(renew(sample, height, width));
    float middle_x = (width - 1) / 2.0f, middle_y = (height - 1) / 2.0f, m[9] = {0};
    memcpy(m, matrix, (has_depth ? 9 : 6) * sizeof(float));
    for (Index y = 0; y < height; y++) {
        /* The order of these sums is the reference's, so that a tie between two pixels falls the same way. */
        float shift_x = m[1] * (y - middle_y) + m[2], shift_y = m[4] * (y - middle_y) + m[5];
        for (Index x = 0; x < width; x += LANES) {
            Floats across = lane_numbers() + (x - middle_x);
            Floats source_x = across * m[0] + shift_x, source_y = across * m[3] + shift_y;
            if (has_depth) {
                Floats depth = across * m[6] + (m[7] * (y - middle_y) + m[8]);
                source_x = where(depth != 0, source_x / depth, all(1e6f)),
                source_y = where(depth != 0, source_y / depth, all(1e6f));
            }
            source_x = fold_source(source_x, middle_x, BORDER_OF(flags));
            source_y = fold_source(source_y, middle_y, BORDER_OF(flags));
            Floats at_x = into_frame(source_x + middle_x, width), at_y = into_frame(source_y + middle_y, height);
            Ints left = truncated((smooth ? at_x : rounded(at_x)) + 1),
                 top = truncated((smooth ? at_y : rounded(at_y)) + 1);
            int32_t index[LANES];
            memcpy(index, (Ints[]){top * (int32_t)row + left}, sizeof index);
            Floats share_x = at_x - to_floats(left - 1), share_y = at_y - to_floats(top - 1);
            Floats cover =
                clamp(middle_x + 1 - magnitude(source_x), 0, 1) * clamp(middle_y + 1 - magnitude(source_y), 0, 1);
            for (Index c = 0; c < from.channels; c++) {
                const float *plane = from.own + c * from.plane;
                Floats v;
                if (smooth) {
                    Floats upper = blend_pairs(plane, index, share_x), lower = blend_pairs(plane + row, index, share_x);
                    v = multiply_add(lower - upper, share_y, upper) * gain;
                    v = over_fill(v, cover, all(of_channel(fill, c)), flags);
                } else {
                    UNROLL for (int i = 0; i < LANES; i++) v[i] = plane[index[i]];
                }
                store(sample->own + c * sample->plane + y * width + x, v);
            }
        }
    }
    return DONE;
}

/* Where the pixels of one axis come from: after `first` in the framed sample, and how much of each lies inside. */
typedef struct {
    int32_t *first;
    float *share, *cover;
} Places;

static Places place_along(float **memory, Index side, float scale, float shift, int border) {
    Places places = {(int32_t *)carve(memory, side), carve(memory, side), carve(memory, side)};
    float middle = (side - 1) / 2.0f;
    for (Index i = 0; i < side; i += LANES) {
        Floats source = fold_source((lane_numbers() + (i - middle)) * scale + shift, middle, border);
        Floats at = into_frame(source + middle, side);
        Ints first = truncated(at + 1);
        memcpy(places.first + i, &first, sizeof first);
        store(places.share + i, at - to_floats(first - 1));
        store(places.cover + i, clamp(middle + 1 - magnitude(source), 0, 1));
    }
    return places;
}

/* One row of the framed sample, blended across. `line` has the frame's zeros at its ends. */
static void blend_row(const Sample *from, Index channel, Index framed_row, Places across, float *line, float *out) {
    if (framed_row < 1 || framed_row > from->height) {
        memset(out, 0, ROUND_UP(from->width, LANES) * sizeof *out);
        return;
    }
    if (from->tiles) {
        read_tiled_row(from->tiles, channel, framed_row - 1, line + 1);
    } else {
        Sample row = *from;
        narrow_to(&row, framed_row - 1, 0, 1, from->width);
        read_plane(&row, channel, AS_THEY_ARE, line + 1, from->width);
    }
    for (Index x = 0; x < from->width; x += LANES)
        store(out + x, blend_pairs(line, across.first + x, load(across.share + x)));
}

/* The smooth `warp` for a matrix that only scales and shifts. Its values are the same, but it blends each row across
 * just once, and makes no framed copy. */
static Status warp_upright(Sample *sample, const float *m, int flags, float gain, PerChannel fill) {
    Sample from = *sample;
    Index height = from.height, width = from.width;
    Rows rows = wanted_rows(sample, height);
    TRY(renew(sample, rows.count, width));
    float *memory = reserve(from.scratch, WORK_AREA, 6 * (width + 19) + 3 * (height + 16));
    if (!memory) return NO_MEMORY;
    Places across = place_along(&memory, width, m[0], m[2], BORDER_OF(flags));
    Places down = place_along(&memory, height, m[4], m[5], BORDER_OF(flags));
    float *line = carve(&memory, width + 3), *blended[2] = {carve(&memory, width), carve(&memory, width)};
    line[0] = line[width + 1] = line[width + 2] = 0;
    for (Index c = 0; c < from.channels; c++) {
        Index held[2] = {-1, -1}; /* the even and the odd row that `blended` has */
        Floats outside = all(of_channel(fill, c));
        for (Index y = rows.first; y < rows.first + rows.count; y++) {
            Index top = down.first[y];
            for (Index row = top; row < top + 2; row++)
                if (held[row & 1] != row) blend_row(&from, c, held[row & 1] = row, across, line, blended[row & 1]);
            const float *uppers = blended[top & 1], *lowers = blended[~top & 1];
            float *out = sample->own + c * sample->plane + (y - rows.first) * width;
            Floats share = all(down.share[y]), cover = all(down.cover[y]);
            for (Index x = 0; x < width; x += LANES) {
                Floats upper = load(uppers + x), v = multiply_add(load(lowers + x) - upper, share, upper);
                store(out + x, over_fill(v * gain, load(across.cover + x) * cover, outside, flags));
            }
        }
    }
    return DONE;
}

/* The edge pixels, repeated `margin` times all round. */
static Status repeat_edges(Sample *sample, Index margin) {
    Sample from = *sample;
    Index width = from.width, row = width + 2 * margin;
    TRY(renew(sample, from.height + 2 * margin, row));
    for (Index c = 0; c < from.channels; c++) {
        float *first = sample->own + c * sample->plane + margin * row, *last = first + (from.height - 1) * row;
        read_plane(&from, c, AS_THEY_ARE, first + margin, row);
        for (float *line = first; line <= last; line += row)
            for (Index x = 0; x < margin; x++) line[x] = line[margin], line[row - 1 - x] = line[row - 1 - margin];
        for (Index y = 1; y <= margin; y++) {
            memcpy(first - y * row, first, row * sizeof *first);
            memcpy(last + y * row, last, row * sizeof *last);
        }
    }
    return DONE;
}

/* Of the four pixels round a place that lies `t` beyond the second. */
INLINE void cubic_weights(Floats t, Floats weights[4]) {
    Floats u = 1 - t, both = t * u;
    weights[0] = -both * u, weights[1] = multiply_add(both, u, u);
    weights[2] = multiply_add(both, t, t), weights[3] = -both * t;
}

/* The weighted sum of the four floats from each index on. */
INLINE Floats blend_fours(const float *plane, const int32_t *index, const Floats weights[4]) {
    Floats taps[4];
    UNROLL for (int i = 0; i < 4; i++) taps[i] =
        (Floats)load_halves(plane + index[i], (index[(i + 4) % LANES] - index[i]) * (Index)sizeof *plane);
    transpose_floats(taps);
    Floats sum = taps[0] * weights[0];
    UNROLL for (int i = 1; i < 4; i++) sum = multiply_add(taps[i], weights[i], sum);
    return sum;
}

INLINE Status warp_as_pillow(Sample *sample, const float *m, bool is_bicubic, bool clamps, PerChannel fill) {
    enum { MARGIN = 3 };
    Index height = sample->height, width = sample->width, row = width + 2 * MARGIN;
    TRY(repeat_edges(sample, MARGIN));
    Sample from = *sample;
    TRY(renew(sample, height, width));
    float middle_x = (width - 1) / 2.0f, middle_y = (height - 1) / 2.0f, half_x = width / 2.0f, half_y = height / 2.0f;
    for (Index y = 0; y < height; y++) {
        float shift_x = m[1] * (y - middle_y) + m[2], shift_y = m[4] * (y - middle_y) + m[5];
        for (Index x = 0; x < width; x += LANES) {
            Floats across = lane_numbers() + (x - middle_x), columns[4], rows[4];
            Floats source_x = across * m[0] + shift_x, source_y = across * m[3] + shift_y;
            Ints is_inside = (source_x >= -half_x) & (source_x < half_x) & (source_y >= -half_y) & (source_y < half_y);
            Floats at_x = into_frame(source_x + middle_x, width), at_y = into_frame(source_y + middle_y, height);
            Ints left = truncated(at_x + 1) - 1, top = truncated(at_y + 1) - 1;
            Floats share_x = at_x - to_floats(left), share_y = at_y - to_floats(top);
            int32_t index[LANES], first = MARGIN - is_bicubic;
            memcpy(index, (Ints[]){(top + first) * (int32_t)row + left + first}, sizeof index);
            cubic_weights(share_x, columns), cubic_weights(share_y, rows);
            for (Index c = 0; c < from.channels; c++) {
                const float *plane = from.own + c * from.plane;
                Floats v = all(0);
                if (is_bicubic) {
                    UNROLL for (int i = 0; i < 4; i++) v =
                        multiply_add(blend_fours(plane + i * row, index, columns), rows[i], v);
                } else {
                    Floats upper = blend_pairs(plane, index, share_x);
                    v = multiply_add(blend_pairs(plane + row, index, share_x) - upper, share_y, upper);
                }
                v = where(is_inside, clamps ? clamp(v, 0, 1) : v, all(of_channel(fill, c)));
                store(sample->own + c * sample->plane + y * width + x, v);
            }
        }
    }
    return DONE;
}
