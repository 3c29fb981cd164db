/* This file has what the binding, the threads and the vector code share. Only module.c knows about Python. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "codes.h"

#if !defined(__GNUC__) || !(defined(__x86_64__) || defined(__aarch64__)) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels need gcc or clang, on x86-64 or 64-bit Arm. shrinkpack works without them."
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, unit) (((n) + (unit) - 1) / (unit) * (unit))

/* With these bounds no product of sizes overflows, and a float holds every coordinate exactly. */
#define MAX_SIDE (1 << 21)
#define MAX_VALUES (1 << 30)

typedef ptrdiff_t Index;

typedef enum { DONE, NO_MEMORY, BAD_SHAPE, BAD_FILTER } Status;

/* PNG */

typedef struct {
    Index height, width, bands, depth; /* The depth is the bytes of one value. */
    void *out;

    /* With `down` above 0, `out` gets the mean of each box of down x across pixels, in `channels` channels. */
    Index down, across, channels;
    bool wide;            /* It then keeps 16 bits, and writes floats. */
    const uint8_t *table; /* This has the 8-bit level of each stored value, or is NULL. */
    uint8_t background[3];

    Index row;     /* This many rows are finished. */
    uint16_t peak; /* This is the largest 16-bit colour value among them. */

    uint8_t *band, *levels, filters[32];
    uint32_t *sums;
    Index stride, band_rows, filled;
} Png;

/* The rest is for augmentation. kernels/codes.py says what each instruction takes. */

static const int ITEM_BYTES[TYPES] = {1, 2, 4, 1, 2, 4, 8, 2, 2, 4, 4};
static const int ARGUMENTS[CODES] = {
    [CROP] = 2,      [RESIZE] = 4,    [WARP] = 6,      [TONE] = 2,  [SATURATE] = 1, [HUE] = 1,         [ERASE] = 5,
    [SOLARIZE] = 1,  [POSTERIZE] = 4, [SHARPEN] = 1,   [KEEP] = 1,  [MIX] = 1,      [PERSPECTIVE] = 9, [BLUR] = 1,
    [ADD_NOISE] = 3, [MEET] = 1,      [BLEND] = 1,     [PASTE] = 4, [SCALE] = 6,    [WINDOW] = 4,      [LIFT] = 2,
    [PERMUTE] = 3,   [CURVE] = 3,     [SHIFT_HSV] = 3, [CLAHE] = 1, [TILES] = 14};

typedef struct {
    Index channels, height, width;
} Shape;

/* This has one number for all channels, or one for each. */
typedef struct {
    const float *values;
    Index count;
} PerChannel;

typedef struct {
    int code, mode, flags;
    Shape shape;         /* This is that of its result, as far as it changes that. */
    const uint8_t *when; /* This says which samples get it. With NULL, all do. */
    const float *arguments;
    Index step; /* This leads to the next sample's arguments, and is 0 if all share them. */
    PerChannel gain, offset;
} Instruction;

typedef struct {
    const char *data;
    Index first; /* This is the number of its first row. */
} Shard;

/* A program makes one field of a batch. It takes each sample's row through the instructions, and writes it out. */
typedef struct {
    Shard *shards;
    Index shard_count, row_bytes;
    const int64_t *rows; /* This has each sample's row. With NULL, the rows keep their order. */
    bool raw;            /* It then copies the row's bytes, and uses nothing below. */
    int type;
    Shape shape;

    Instruction *instructions;
    Index instruction_count;
    const Instruction *meeting; /* This is its MEET, if it has one. */

    int out_type, scaling;
    bool channels_last;
    Shape out_shape;
    PerChannel gain, offset;
    Index out_bytes;
} Program;

/* Each thread's working memory grows as needed. A sample moves to and fro between the first two areas. */
enum {
    BAND_AREAS = 2,
    STRIP_AREA = BAND_AREAS + 2,
    WORK_AREA = STRIP_AREA + 2,
    KEPT_AREA,
    SUM_AREA,
    MET_AREAS,
    AREAS = MET_AREAS + 2
};
typedef struct {
    struct {
        float *data;
        Index capacity;
    } areas[AREAS];
} Scratch;

/* Each of `count` output pixels has a row of `step` numbers: its first source pixel, how many, and their weights. */
typedef struct {
    const int32_t *table;
    Index count, step;
} Taps;

/* The vector code is compiled once for each kind of processor. */
typedef struct {
    const char *name;
    Status (*feed_png)(Png *png, const uint8_t *data, Index length);
    /* Makes rows `from` to `to` of `out`, which has `count`, and whose row 0 is sample `first`. */
    Status (*run)(const Program *program, Index first, Index count, Index from, Index to, char *out, Scratch *scratch);
    Status (*resample)(const uint8_t *pixels, Shape from, Taps across, Taps down, uint8_t *out);
} Kernels;

extern const Kernels BASELINE, AVX2;
