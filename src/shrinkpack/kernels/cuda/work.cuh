/* `Work` has what a block needs for the pass that it is making, with every address worked out.
 *
 * One thread writes it to shared memory. From there a value takes one instruction to read, and holds no register. */
#pragma once

#include "pixels.cuh"
#include "weights.cuh"

/* This says where the values of a pass go, and how they are scaled on the way. */
struct alignas(16) Target : Planes {
    int row, column, channels, scaling;
    alignas(16) float gain[4], offset[4]; /* For DIVIDE, the offset is 1 / gain. */
};

struct Work {
    const Program *program;
    const Pass *passes;
    char *images[NOWHERE]; /* These are the sample's, by Image. */
    float *notes;          /* The even passes' come first, then the odd ones', and then the weights. */
    int tile, pass_count;

    Pass pass;
    Pixels from;
    Target target;
    Weights weights;
    const int *weight_words;
    const Step *steps, *steps_end;
    float fill[3];
    int channel;
    int first, end;            /* These bound the block's share, in columns of ROWS pixels. */
    int down_step, right_step; /* These lead from a thread's column to its next. */
    bool is_finite;            /* The row holds integers, so no value is NaN. */
};

static_assert(sizeof(Shared) + sizeof(Work) == SHARED_BYTES && SHARED_BYTES % 16 == 0, "see program.py");

DEVICE Work &work() { return *(Work *)(shared_bytes + sizeof(Shared)); }

DEVICE float *notes_of(int pass) { return work().notes + pass % 2 * (i64)work().program->measure_words; }

DEVICE int *weights_of(const Pass &pass) {
    return (int *)work().notes + 2 * (i64)work().program->measure_words + pass.weights;
}

DEVICE Target target_of(const Program &program, const Pass &pass, int channel) {
    Shape shape = pass.shape;
    bool is_last = pass.to == BATCH, is_interleaved = is_last && program.channels_last;
    if (pass.to == NOWHERE) return {};
    int plane = is_interleaved ? 1 : shape.height * shape.width, column = is_interleaved ? shape.channels : 1;
    int channels = min(pass.group, shape.channels);
    Planes planes = planes_of(work().images[pass.to], is_last ? program.out_type : FLOAT32, channel, plane);
    Target target = {planes, shape.width * column, column, channels, is_last ? program.scaling : COPY};
    UNROLL for (int c = 0; c < 3; c++) {
        if (c >= channels) break;
        target.gain[c] = of_channel(program, program.gain, channel + c);
        target.offset[c] = of_channel(program, program.offset, channel + c);
        if (target.scaling == DIVIDE) target.offset[c] = 1 / target.gain[c];
    }
    return target;
}

/* Prepares pass `number`, for the channels from `channel` on. The whole block must call this. */
DEVICE void open_work(int number, int channel) {
    Work &own = work();
    __syncthreads();
    const Pass &pass = own.passes[number];
    EACH(i, sizeof(Pass) / 4) ((int *)&own.pass)[i] = ((const int *)&pass)[i];
    if (!threadIdx.x) {
        const Program &program = *own.program;
        own.channel = channel;
        own.from = pixels_of(own.images[pass.from.image], pass.from, channel);
        own.target = target_of(program, pass, channel);
        if (pass.gather == FILTER) own.weights = *(const Weights *)(own.weight_words = weights_of(pass));
        own.steps = (const Step *)(own.passes + program.most_passes) + pass.first_step;
        own.steps_end = own.steps + pass.step_count;
        UNROLL for (int c = 0; c < 3; c++) if (c < pass.group && pass.fill.count) own.fill[c] =
            of_channel(program, pass.fill, channel + c);
        int width = pass.shape.width, columns = (pass.shape.height + ROWS - 1) / ROWS * width;
        int share = (columns + 32 * program.tiles - 1) / (32 * program.tiles) * 32;
        own.first = own.tile * share, own.end = min(own.first + share, columns);
        own.down_step = blockDim.x / width * ROWS, own.right_step = blockDim.x % width;
    }
    __syncthreads();
}
