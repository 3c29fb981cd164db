/* This file describes one sample on its way through a program.
 *
 * It starts as a view of its stored row. Flips, and crops without padding, only change the view. Any other step writes
 * floats to one of two scratch areas in turn, which stay in the cache. A mask's ids travel as the bits of those floats:
 * they are moved, and never computed with. */
#pragma once

#include "vectors.h"

/* A tone turns x into x * gain + offset, held between low and high. */
typedef struct {
    float gain, offset, low, high;
} Tone;

typedef struct {
    Index first, count;
} Rows;

typedef struct Sample {
    const char *data;
    int type;
    Index channels, height, width;
    Index plane, row; /* These steps count items, and may be negative or zero. */
    bool backwards;   /* The columns then run from right to left. */
    float *own;       /* If it shows whole planes in scratch memory, these are they, and may be changed. */
    Tone tone;        /* TONED floats take this when they are next read, which saves a pass. */
    int shift;        /* While RGBX is read, this many bits lie below the channel. */

    Shape kept;                   /* The copy that KEEP has made has this shape. */
    const struct Sample *partner; /* The partner stays as it was at the MEET. */
    const struct Tiles *tiles;    /* A mosaic has these in place of `data`, until `lay_tiles` or a warp reads them. */
    Rows wanted;                  /* Unless their count is 0, the next step need make only these rows of its result. */
    const float *gray;            /* A band of a sample gets this from the whole, for a change of contrast. */
    Scratch *scratch;
    int spare; /* This is the area that `data` is not in. */
} Sample;

INLINE float of_channel(PerChannel values, Index channel) { return values.values[values.count > 1 ? channel : 0]; }

/* Makes a whole number of an argument, whatever it holds. */
INLINE Index whole(float x) { return x > -4 * MAX_SIDE && x < 4 * MAX_SIDE ? (Index)x : 4 * MAX_SIDE; }

/* Returns the floats between two planes in scratch memory. The gap lets a loop run a vector past the end of a plane. */
INLINE Index plane_floats(Index height, Index width) { return ROUND_UP(height * width, 16) + 16; }

/* Loops over a sample's own planes. It runs a vector past the end of each, into the gap behind it. */
#define EACH_VECTOR(s, p)                                                                                              \
    for (Index c_ = 0; c_ < (s)->channels; c_++)                                                                       \
        for (float *p = (s)->own + c_ * (s)->plane, *end_ = p + (s)->height * (s)->width; p < end_; p += LANES)

static float *reserve(Scratch *scratch, int area, Index count) {
    if (count > scratch->areas[area].capacity) {
        Index bytes = ROUND_UP(count * (Index)sizeof(float), 64);
        free(scratch->areas[area].data);
        void *data = NULL;
        /* It is zeroed, since stray bits in the gaps could be denormal numbers, which are slow. */
        scratch->areas[area].data = posix_memalign(&data, 64, bytes) ? NULL : memset(data, 0, bytes);
        scratch->areas[area].capacity = scratch->areas[area].data ? count : 0;
    }
    return scratch->areas[area].data;
}

/* Takes some of an area that was reserved. */
static float *carve(float **memory, Index count) { return (*memory += ROUND_UP(count, 16)) - ROUND_UP(count, 16); }

/* Gives the sample new planes of this size, to be filled from a copy of the sample as it was. */
static Status renew(Sample *sample, Index height, Index width) {
    if (height < 1 || width < 1 || height * width > MAX_VALUES / sample->channels) return BAD_SHAPE;
    sample->height = height, sample->width = sample->row = width, sample->plane = plane_floats(height, width);
    sample->own = reserve(sample->scratch, sample->spare, sample->channels * sample->plane);
    sample->data = (const char *)sample->own, sample->type = FLOAT32, sample->backwards = false;
    sample->spare ^= 1, sample->tiles = NULL;
    return sample->own ? DONE : NO_MEMORY;
}

/* The last vector is written back as it was from `count` on. */
INLINE void fill_run(float *out, Index count, Floats value) {
    for (; count >= LANES; out += LANES, count -= LANES) store(out, value);
    store(out, where(lane_numbers() < (float)count, value, load(out)));
}

/* Returns the rows that a step is to make of a result of this height. Later steps make all of theirs. */
INLINE Rows wanted_rows(Sample *sample, Index height) {
    Rows rows = sample->wanted.count ? sample->wanted : (Rows){0, height};
    sample->wanted.count = 0;
    return rows;
}

#define TRY(step)                                                                                                      \
    do {                                                                                                               \
        Status status_ = (step);                                                                                       \
        if (status_) return status_;                                                                                   \
    } while (0)

INLINE const char *address(const Sample *s, Index channel, Index y, Index x) {
    return s->data + (channel * s->plane + y * s->row + (s->backwards ? -x : x)) * ITEM_BYTES[s->type];
}

INLINE void narrow_to(Sample *sample, Index top, Index left, Index height, Index width) {
    if (height == sample->height && width == sample->width) return;
    sample->data = address(sample, 0, top, left), sample->height = height, sample->width = width, sample->own = NULL;
}

INLINE bool is_within(const Sample *s, Index top, Index left, Index height, Index width) {
    return top >= 0 && left >= 0 && height > 0 && width > 0 && top + height <= s->height && left + width <= s->width;
}

/* This says how values change as they are read. */
typedef struct {
    int kind; /* This is a Scaling. */
    float gain, offset;
    /* This memory is asked for meanwhile, a byte for each value. Asking for a whole row at once would stall the
     * processor. */
    const char *wanted;
} Reading;

static const Reading AS_THEY_ARE = {COPY, 1, 0, NULL};

INLINE Floats load_as(int type, Tone tone, int shift, const char *p) {
    Ints ids;
    switch (type) {
    case UINT8: return to_floats(load_uint8(p));
    case UINT16: return to_floats(load_uint16(p));
    case ID8: return (Floats)load_uint8(p);
    case ID16: return (Floats)load_uint16(p);
    case ID64:
        for (int i = 0; i < LANES; i++) ids[i] = READ(int32_t, p + 8 * i);
        return (Floats)ids;
    case RGBX: return to_floats(READ(Ints, p) >> shift & 255);
    case TONED: return clamp(multiply_add(READ(Floats, p), all(tone.gain), all(tone.offset)), tone.low, tone.high);
    default: return READ(Floats, p);
    }
}

/* `s` and `how` come by value, so that what the caller has fixed in them is known when this is compiled. */
INLINE Floats read_vector(Sample s, Reading how, const char *row, Index x) {
    Floats v = load_as(s.type, s.tone, s.shift, row + (s.backwards ? 1 - LANES - x : x) * ITEM_BYTES[s.type]);
    if (s.backwards) v = reversed(v);
    if (how.kind == AFFINE) return multiply_add(v, all(how.gain), all(how.offset));
    return how.kind == DIVIDE ? v / how.gain : v;
}

INLINE void read_rows(Sample s, Reading how, float *out, Index out_row) {
    Index item = ITEM_BYTES[s.type], width = s.width;
    for (Index y = 0; y < s.height && width < LANES; y++) {
        char items[8 * LANES] = {0}, *first = items + (s.backwards ? LANES - 1 : 0) * item;
        for (Index x = 0, at = 0; x < width; x++, at += s.backwards ? -item : item)
            memcpy(first + at, s.data + y * s.row * item + at, item);
        Floats v = read_vector(s, how, first, 0);
        for (Index x = 0; x < width; x++) out[y * out_row + x] = v[x];
    }
    for (Index y = 0; y < s.height && width >= LANES; y++) {
        const char *row = s.data + y * s.row * item;
        float *to = out + y * out_row;
        Index x = 0;
        for (; x + 32 <= width; x += 32) {
            if (how.wanted) __builtin_prefetch(how.wanted + y * width + x);
            UNROLL for (int i = 0; i < 32; i += LANES) store(to + x + i, read_vector(s, how, row, x + i));
        }
        /* The last vector overlaps the one before, so nothing outside the row is touched. */
        for (; x < width; x += LANES) {
            Index at = MIN(x, width - LANES);
            if (how.wanted) __builtin_prefetch(how.wanted + y * width + at);
            store(to + at, read_vector(s, how, row, at));
        }
    }
}

/* Reads one channel of the view as floats. A loop is compiled for each type, direction and scaling. */
static void read_plane(const Sample *sample, Index channel, Reading how, float *out, Index out_row) {
    Sample s = *sample;
    s.data = address(sample, channel, 0, 0), s.shift = 8 * (channel & 3);
    if (!s.backwards && s.row == s.width && out_row == s.width) s.width *= s.height, s.height = 1;
#define READ_ROWS(TYPE, KIND)                                                                                          \
    case TYPE * 3 + KIND:                                                                                              \
        s.type = TYPE, how.kind = KIND;                                                                                \
        if (s.backwards) return s.backwards = true, read_rows(s, how, out, out_row);                                   \
        return s.backwards = false, read_rows(s, how, out, out_row);
#define READ_NUMBERS(TYPE)                                                                                             \
    READ_ROWS(TYPE, COPY)                                                                                              \
    READ_ROWS(TYPE, AFFINE)                                                                                            \
    READ_ROWS(TYPE, DIVIDE)
    switch (s.type * 3 + (s.type >= ID8 && s.type <= ID64 ? COPY : how.kind)) {
        READ_NUMBERS(UINT8)
        READ_NUMBERS(UINT16)
        READ_NUMBERS(FLOAT32)
        READ_NUMBERS(TONED)
        READ_NUMBERS(RGBX)
        READ_ROWS(ID8, COPY)
        READ_ROWS(ID16, COPY)
        READ_ROWS(ID32, COPY)
        READ_ROWS(ID64, COPY)
    }
}

/* Rewrites the sample as its own upright planes, with each channel scaled. */
static Status rescale(Sample *sample, int kind, PerChannel gain, PerChannel offset) {
    Sample from = *sample;
    TRY(renew(sample, from.height, from.width));
    for (Index c = 0; c < from.channels; c++) {
        Reading how = kind == COPY ? AS_THEY_ARE : (Reading){kind, of_channel(gain, c), of_channel(offset, c), NULL};
        read_plane(&from, c, how, sample->own + c * sample->plane, from.width);
    }
    return DONE;
}

/* Gives the sample planes that it may change. They may be flipped, so the step must treat every place alike. */
static Status make_own(Sample *sample) {
    return sample->own ? DONE : rescale(sample, COPY, (PerChannel){0}, (PerChannel){0});
}

static Status make_upright(Sample *sample) {
    if (sample->backwards || sample->row < 0) sample->own = NULL;
    return make_own(sample);
}
