/* This file has what the host tells the kernels, and what `plan` works out from that for each sample. */
#pragma once

#include "codes.h"
#include "platform.cuh"

/* The host's program.py writes the next structs, as 32-bit words in this order. Places are words from the start. */

struct Shape {
    int channels, height, width;
};

/* This places a number for each channel. `count` is 1 if they are all one number. */
struct PerChannel {
    int place, count;
};

struct Instruction {
    int code, mode, flags;
    Shape shape;
    int when;            /* This places a byte for each sample, or is 0 if all get it. */
    int arguments, step; /* These place the first sample's, and lead to the next one's. */
    int argument_count;
    PerChannel gain, offset;
};

struct Program {
    int type;
    Shape shape;
    int out_type;
    Shape out_shape;
    int scaling;
    PerChannel gain, offset;
    int channels_last;

    int tiles;                   /* This many blocks share a sample. */
    int most_passes, most_steps; /* No sample has more. */
    /* A sample's scratch memory is counted in words. It has its images, two sets of what the tiles have measured, and
     * its weights. */
    int image_words, images, measure_words, weight_words;
    int instruction_count; /* The instructions follow. */
};

DEVICE const float *floats_at(const Program &program, int place) { return (const float *)&program + place; }

DEVICE float of_channel(const Program &program, PerChannel values, int channel) {
    return floats_at(program, values.place)[channel];
}

/* The rest is a sample's plan. The sample goes from its row to the batch in a few passes. Each gathers pixels from an
 * image in memory, takes them through some steps in registers, and stores them, measures them, or both. */

enum Image { PING, PONG, KEPT, SUM, ROW, PARTNERS_ROW, BATCH, NOWHERE };

/* A view is an image as flips, turns and crops have left it. All is counted in items. */
struct View {
    int image, type;
    int start, plane, row, column; /* The plane may be 0, and the row and the column negative. */
    Shape shape;
    float gain;
};

/* Place i of an axis is `start + step * i` in what the pass has gathered. The step is 1 or -1. */
struct Axis {
    int start, step;
};

DEVICE int gathered(Axis axis, int i) { return axis.start + axis.step * i; }

/* A step is an instruction that needs no pixel but its own. */
struct alignas(16) Step {
    int code, flags;
    float arguments[5];
    Axis y, x;
    Shape shape;
    PerChannel gain, offset;
};

enum Gather {
    READ,
    TILED,
    FOLD,
    PICK,
    FILTER,
    WARP_NEAREST,
    WARP_SMOOTH,
    WARP_AS_PILLOW,
    SHARPENED,
    BLUR_DOWN,
    BLUR_ACROSS,
    MEAN,
    TILE_TABLES,
    TILE_LOOKUP,
    CLASS
};
enum Measure { NOTHING, GRAY_SUM, EXTREMES, COUNTS };

struct alignas(16) Pass {
    Axis y, x;
    int least_y, most_y; /* These bound the gathered rows that it shows. */
    int height, width;   /* It gathers an image of this size. */
    Shape shape;         /* Its result has this shape. */
    int gather, mode, flags;
    int measures;
    float brightness; /* GRAY_SUM multiplies the values by this. */
    int clamps;       /* It may then hold them between 0 and 1. */
    float gain, arguments[9];
    PerChannel fill;
    int weights; /* FILTER and CLAHE have their tables at this place among the sample's. */
    int tiles;   /* Unless this is 0, the pass reads a mosaic, and this is the place of the arguments of TILES. */
    PerChannel tile_fill;

    View from;
    int first_step, step_count;
    int uses;  /* This is the Measure of the pass before, if a step needs it. */
    int group; /* A thread holds this many channels at once: 3, or else 1. */
    int to;    /* This is an Image. */
};

/* A plan's passes follow it, and then its steps. */
struct alignas(16) Plan {
    int pass_count;
    int to_partner;
};

static_assert(sizeof(Program) == PROGRAM_BYTES && sizeof(Instruction) == INSTRUCTION_BYTES, "see program.py");
static_assert(sizeof(Plan) == PLAN_BYTES && sizeof(Pass) == PASS_BYTES && sizeof(Step) == STEP_BYTES, "see program.py");

DEVICE i64 plan_bytes(const Program &program) {
    return sizeof(Plan) + (i64)program.most_passes * sizeof(Pass) + (i64)program.most_steps * sizeof(Step);
}

/* The number has a hexadecimal digit for each Type, from the right. */
DEVICE int item_bytes(int type) { return 0x228421421 >> 4 * type & 15; }

/* Given the arguments of TILES, returns how many samples further on the first of its four is. */
DEVICE int first_tile(const float *arguments) {
    return fminf(fminf(arguments[2], arguments[5]), fminf(arguments[8], arguments[11]));
}

DEVICE bool is_ids(int type) { return type >= ID8 && type <= ID64; }

DEVICE View whole_view(int image, int type, Shape shape) {
    return {image, type, 0, shape.channels > 1 ? shape.height * shape.width : 0, shape.width, 1, shape, 1};
}
