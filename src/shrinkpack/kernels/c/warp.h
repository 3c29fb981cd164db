/* A warp takes each pixel from where a matrix says. The reference is augment/ops/affine.py. */
#pragma once

#include "geometry.h"
#include "tiles.h"

/* Holds a coordinate between -1 and `side`, which lie in the frame. NaN goes there too. */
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

/* Loads the float at each index, and its right-hand neighbour. They are read as one. */
INLINE void load_pairs(const float *plane, const int32_t *index, Floats both[2]) {
    Pairs first, last;
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        first[i] = READ(uint64_t, plane + index[i / 2 * 4 + i % 2]);
        last[i] = READ(uint64_t, plane + index[i / 2 * 4 + i % 2 + 2]);
    }
    both[0] = evens((Floats)first, (Floats)last), both[1] = odds((Floats)first, (Floats)last);
}

INLINE Floats blend_pairs(const float *plane, const int32_t *index, Floats share) {
    Floats both[2];
    load_pairs(plane, index, both);
    return multiply_add(both[1] - both[0], share, both[0]);
}

/* For each pixel of one row, these hold its source's place in the framed sample, how far the source lies towards the
 * next pixel in each direction, and the share of it that lies inside. */
typedef struct {
    int32_t *index;
    float *across, *down, *cover;
} Sources;

INLINE void find_sources(const float *m, bool has_depth, bool smooth, int border, Index y, Index height, Index width,
                         Sources out) {
    float middle_x = (width - 1) / 2.0f, middle_y = (height - 1) / 2.0f, down = y - middle_y;
    /* The order of these sums is the reference's, so that a tie between two pixels falls the same way. */
    float shift_x = m[1] * down + m[2], shift_y = m[4] * down + m[5], step_x = m[0], step_y = m[3];
    Floats across = lane_numbers() - middle_x;
    for (Index x = 0; x < width; x += LANES, across += LANES) {
        Floats source_x = across * step_x + shift_x, source_y = across * step_y + shift_y;
        if (has_depth) {
            Floats depth = across * m[6] + (m[7] * down + m[8]);
            source_x = where(depth != 0, source_x / depth, all(1e6f));
            source_y = where(depth != 0, source_y / depth, all(1e6f));
        }
        source_x = fold_source(source_x, middle_x, border), source_y = fold_source(source_y, middle_y, border);
        Floats at_x = into_frame(source_x + middle_x, width), at_y = into_frame(source_y + middle_y, height);
        Ints left = truncated((smooth ? at_x : rounded(at_x)) + 1),
             top = truncated((smooth ? at_y : rounded(at_y)) + 1);
        store((float *)out.index + x, (Floats)(top * (int32_t)(width + 3) + left));
        if (!smooth) continue;
        store(out.across + x, at_x - to_floats(left - 1));
        store(out.down + x, at_y - to_floats(top - 1));
        store(out.cover + x,
              clamp(middle_x + 1 - magnitude(source_x), 0, 1) * clamp(middle_y + 1 - magnitude(source_y), 0, 1));
    }
}

/* Frames three channels of 8-bit levels as one plane of words, so that a warp reads a third as often. */
static Status frame_packed(Sample *sample, float *lines) {
    Sample from = *sample;
    Index width = from.width, row = width + 3, line = ROUND_UP(width, 16);
    sample->channels = 1;
    TRY(renew(sample, from.height + 3, row));
    sample->channels = 3;
    fill_run(sample->own, row + 1, all(0));
    for (Index y = 0; y < from.height; y++) {
        Sample own = from;
        narrow_to(&own, y, 0, 1, width);
        for (Index c = 0; c < 3; c++) read_plane(&own, c, AS_THEY_ARE, lines + c * line, width);
        float *out = sample->own + (y + 1) * row + 1;
        for (Index x = 0; x < width; x += LANES) {
            Floats low = multiply_add(load(lines + line + x), all(0x1p8f), load(lines + x));
            store(out + x, (Floats)truncated(multiply_add(load(lines + 2 * line + x), all(0x1p16f), low)));
        }
        store(out + width, all(0));
    }
    fill_run(sample->own + (from.height + 1) * row, 2 * row, all(0));
    return DONE;
}

/* Blends one row of a channel or, if the plane `is_packed`, of three. */
INLINE void blend_sources(const float *plane, bool is_packed, Sources sources, Index width, int flags, float gain,
                          const float *fills, float *out, Index out_plane) {
    for (Index x = 0; x < width; x += LANES) {
        Floats corners[4];
        load_pairs(plane, sources.index + x, corners);
        load_pairs(plane + width + 3, sources.index + x, corners + 2);
        Floats across = load(sources.across + x), down = load(sources.down + x), cover = load(sources.cover + x);
        UNROLL for (int c = 0; c < 1 + 2 * is_packed; c++) {
            Floats v[4]; /* A packed channel stays in its own bits, and the gain makes up for that. */
            UNROLL for (int i = 0; i < 4; i++) v[i] =
                is_packed ? to_floats((Ints)corners[i] & 255 << 8 * c) : corners[i];
            Floats upper = multiply_add(v[1] - v[0], across, v[0]), lower = multiply_add(v[3] - v[2], across, v[2]);
            Floats inside = multiply_add(lower - upper, down, upper) * (gain / (1 << 8 * c));
            store(out + c * out_plane + x, over_fill(inside, cover, all(fills[c]), flags));
        }
    }
}

/* Each pixel comes from where a matrix says, in pixels from the middle. A frame round the sample stands for all that
 * lies outside it, so no read needs a test. */
static Status warp(Sample *sample, const float *matrix, bool has_depth, bool smooth, int flags, float gain,
                   PerChannel fill) {
    Index height = sample->height, width = sample->width;
    bool is_packed = smooth && flags & LEVELS && sample->channels == 3;
    float *memory = reserve(sample->scratch, WORK_AREA, 4 * ROUND_UP(width, 16));
    if (!memory) return NO_MEMORY;
    PerChannel frame = smooth ? (PerChannel){(const float[]){0}, 1} : fill;
    TRY(is_packed ? frame_packed(sample, memory) : crop(sample, -1, -1, height + 3, width + 3, CONSTANT, frame));
    Sample from = *sample;
    TRY(renew(sample, height, width));
    Sources sources = {(int32_t *)memory, memory + ROUND_UP(width, 16), memory + 2 * ROUND_UP(width, 16),
                       memory + 3 * ROUND_UP(width, 16)};
    for (Index y = 0; y < height; y++) {
        if (has_depth || BORDER_OF(flags))
            find_sources(matrix, has_depth, smooth, BORDER_OF(flags), y, height, width, sources);
        else if (smooth)
            find_sources(matrix, false, true, CONSTANT, y, height, width, sources);
        else
            find_sources(matrix, false, false, CONSTANT, y, height, width, sources);
        float *out = sample->own + y * width;
        if (is_packed) {
            float fills[3] = {of_channel(fill, 0), of_channel(fill, 1), of_channel(fill, 2)};
            blend_sources(from.own, true, sources, width, flags, gain, fills, out, sample->plane);
            continue;
        }
        for (Index c = 0; c < from.channels; c++, out += sample->plane) {
            const float *plane = from.own + c * from.plane, own_fill = of_channel(fill, c);
            if (smooth)
                blend_sources(plane, false, sources, width, flags, gain, &own_fill, out, 0);
            else
                for (Index x = 0; x < width; x += 2)
                    out[x] = plane[sources.index[x]], out[x + 1] = plane[sources.index[x + 1]];
        }
    }
    return DONE;
}

/* These say where the pixels of one axis come from: after `first` in the framed sample, and how much of each lies
 * inside. */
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

/* Blends one row of the framed sample across. `line` has the frame's zeros at its ends. */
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

/* This is the smooth `warp` for a matrix that only scales and shifts. Its values are the same, but it blends each row
 * across just once, and makes no framed copy. */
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
        Index held[2] = {-1, -1}; /* `blended` has this even and this odd row. */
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

/* Repeats the edge pixels `margin` times all round. */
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

/* Weighs the four pixels round a place that lies `t` beyond the second. */
INLINE void cubic_weights(Floats t, Floats weights[4]) {
    Floats u = 1 - t, both = t * u;
    weights[0] = -both * u, weights[1] = multiply_add(both, u, u);
    weights[2] = multiply_add(both, t, t), weights[3] = -both * t;
}

/* Returns the weighted sum of the four floats from each index on. */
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
