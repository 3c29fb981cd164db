/* Gathers, augments and casts one field of a block of samples. It runs the instructions that the CPU kernel runs.
 *
 * `plan` works out the passes of each sample, once for many batches. `augment` then makes the same pass of every
 * sample, each with several blocks. A sample that has fewer passes is done sooner. A small sample has one block, which
 * makes all its passes in one launch.
 */

#include "plan.cuh"
#include "steps.cuh"

/* Each of these rounds half to even. */

DEVICE int to_whole(float x, float white) { return rintf(fminf(fmaxf(x, 0), white)); }

DEVICE u16 to_bfloat16(float x) {
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Where a thread's values go: the first, and how far apart the channels and the rows are. */
struct Places {
    int first, plane, row;
    int channels, rows; /* that are in the image */
};

template <int C, class Item> DEVICE void put(Item *out, Places at, const u32 (&items)[C][ROWS]) {
    if (at.channels >= C && at.rows >= ROWS) { /* nearly always */
        EACH_VALUE(c, j) out[(u32)(at.first + c * at.plane + j * at.row)] = (int)items[c][j];
    } else {
        EACH_VALUE(c, j)
            if (c < at.channels && j < at.rows) out[(u32)(at.first + c * at.plane + j * at.row)] = (int)items[c][j];
    }
}

template <int C> DEVICE void scale(const Program &program, int channel, float (&v)[C][ROWS]) {
    UNROLL for (int c = 0; c < C; c++) {
        float gain = of_channel(program, program.gain, channel + c);
        float offset = of_channel(program, program.offset, channel + c);
        if (program.scaling == AFFINE) {
            UNROLL for (int j = 0; j < ROWS; j++) v[c][j] = fmaf(v[c][j], gain, offset);
        } else {
            UNROLL for (int j = 0; j < ROWS; j++) v[c][j] /= gain;
        }
    }
}

/* Casts the values for the batch, or else keeps them as they are in a scratch image. */
template <int C>
DEVICE void write_out(const Program &program, const Memory &memory, const Pass &pass, int channel, int y, int x,
                      float (&v)[C][ROWS]) {
    Shape shape = pass.shape;
    bool is_last = pass.to == BATCH, is_interleaved = is_last && program.channels_last;
    int plane = is_interleaved ? 1 : shape.height * shape.width, column = is_interleaved ? shape.channels : 1;
    Places at = {channel * plane + (y * shape.width + x) * column, plane, shape.width * column, shape.channels,
                 shape.height - y};
    if (is_last && program.scaling != COPY) scale(program, channel, v);
    int type = is_last ? program.out_type : FLOAT32;
    u32 items[C][ROWS];
    switch (type) {
    case UINT8:
    case UINT16:
        EACH_VALUE(c, j) items[c][j] = to_whole(v[c][j], type == UINT8 ? 255 : 65535);
        break;
    case FLOAT16:
        EACH_VALUE(c, j) items[c][j] = to_float16(v[c][j]);
        break;
    case BFLOAT16:
        EACH_VALUE(c, j) items[c][j] = to_bfloat16(v[c][j]);
        break;
    default: EACH_VALUE(c, j) items[c][j] = __float_as_uint(v[c][j]);
    }
    char *out = is_last ? memory.batch : (char *)image_at(program, memory, pass.to);
    switch (item_bytes(type)) {
    case 1: return put((u8 *)out, at, items);
    case 2: return put((u16 *)out, at, items);
    case 4: return put((u32 *)out, at, items);
    default: return put((i64 *)out, at, items);
    }
}

DEVICE float *notes_of(const Program &program, const Memory &memory, int pass) {
    return memory.scratch + (i64)program.images * program.image_words + pass % 2 * (i64)program.measure_words;
}

DEVICE float *weights_of(const Program &program, const Memory &memory) {
    return notes_of(program, memory, 0) + 2 * (i64)program.measure_words;
}

/* One tile of pass `number`. */
template <int C>
DEVICE void make_pass(const Program &program, const Pass *passes, int number, int tile, const Memory &memory) {
    const Pass &pass = passes[number];
    const Step *steps = (const Step *)(passes + program.most_passes) + pass.first_step;
    const char *image = image_at(program, memory, pass.from.image);
    int height = pass.shape.height, width = pass.shape.width, tiles = program.tiles;
    int columns = (height + ROWS - 1) / ROWS * width; /* of ROWS pixels each */
    int share = (columns + 32 * tiles - 1) / (32 * tiles) * 32, end = min((tile + 1) * share, columns);
    ROLLED for (int channel = 0; channel < pass.shape.channels; channel += C) {
        if (channel && (pass.uses || pass.measures)) __syncthreads();
        if (pass.uses) read_notes<C>(passes[number - 1], channel, tiles, notes_of(program, memory, number - 1));
        start_measuring<C>(pass, channel);
        ROLLED for (int at = tile * share + threadIdx.x; at < end; at += blockDim.x) {
            int y = at / width * ROWS, x = at % width;
            int gathered_y[ROWS], inside_y[ROWS], gathered_x = pass.x.start + pass.x.step * x;
            UNROLL for (int j = 0; j < ROWS; j++) {
                gathered_y[j] = pass.y.start + pass.y.step * min(y + j, height - 1);
                inside_y[j] = clamp(gathered_y[j], 0, pass.height - 1); /* what is outside will become padding */
            }
            float v[C][ROWS];
            gather(program, pass, image, weights_of(program, memory), channel, inside_y,
                   clamp(gathered_x, 0, pass.width - 1), v);
            ROLLED for (int i = 0; i < pass.step_count; i++)
                take_step(program, memory, steps[i], channel, gathered_y, gathered_x, v);
            if (pass.measures) see(pass, v, height - y);
            if (pass.to != NOWHERE) write_out(program, memory, pass, channel, y, x, v);
        }
        write_notes<C>(pass, channel, tile, tiles, notes_of(program, memory, number));
    }
}

/* The weights of all the resizings of a sample. */
CALLED void weigh_passes(const Pass *passes, int count, float *weights) {
    ROLLED for (int i = 0; i < 2 * count; i++) {
        const Pass &pass = passes[i / 2];
        if (pass.gather != FILTER) continue;
        Filter1D down = {pass.from.shape.height, pass.height, pass.taps_down};
        Filter1D across = {pass.from.shape.width, pass.width, pass.taps_across}, axis = i % 2 ? across : down;
        float *table = weights + pass.weights + (i % 2 ? table_words(down) : 0);
        weigh(axis, 0, axis.count, pass.mode, pass.flags, i % 2 ? 1 : pass.gain, table);
    }
}

/* Writes the plans of `count` samples of a draw, from sample `first` on. */
KERNEL(1)
plan(const Program *__restrict__ program, char *__restrict__ plans, i64 first, i64 count) {
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (i64)gridDim.x * blockDim.x)
        plan_sample(*program, first + i, *(Plan *)(plans + i * plan_bytes(*program)));
}
EXPORT(plan)

/* Makes the passes from `first_pass` to `last_pass`, where -1 stands for weighing, which takes one block a sample.
 *
 * Sample i of the batch has plan `first_plan + i`, and row `numbers[first_number + i]`, or else row i. This launch
 * makes those from `first_sample` on. Without `scratch`, a sample's scratch memory is the block's shared memory.
 */
KERNEL(3) augment(const Program *__restrict__ whole_program, const char *__restrict__ plans, i64 first_plan,
             const char *__restrict__ rows, const i64 *__restrict__ numbers, i64 first_number, float *scratch,
             char *batch, i64 first_sample, i64 first_pass, i64 last_pass) {
    const Program &program = *whole_program;
    int tiles = last_pass < 0 ? 1 : program.tiles, tile = blockIdx.x % tiles;
    i64 slot = blockIdx.x / tiles, sample = first_sample + slot;
    const Plan &own = *(const Plan *)(plans + (first_plan + sample) * plan_bytes(program));
    if (first_pass >= own.pass_count) return;

    Shape in = program.shape, out = program.out_shape;
    i64 row_bytes = (i64)in.channels * in.height * in.width * item_bytes(program.type);
    i64 out_bytes = (i64)out.channels * out.height * out.width * item_bytes(program.out_type);
    i64 words = (i64)program.images * program.image_words + 2 * (i64)program.measure_words + program.weight_words;
    i64 partner = sample + own.to_partner;
    Memory memory = {rows + (numbers ? numbers[first_number + sample] : sample) * row_bytes,
                     rows + (numbers ? numbers[first_number + partner] : partner) * row_bytes,
                     scratch ? scratch + slot * words : (float *)(&shared() + 1), batch + sample * out_bytes};

    const Pass *passes = (const Pass *)(&own + 1);
    if (first_pass < 0) weigh_passes(passes, own.pass_count, weights_of(program, memory));
    ROLLED for (int number = max((int)first_pass, 0); number <= min((int)last_pass, own.pass_count - 1); number++) {
        if (number > first_pass) __syncthreads();
        if (passes[number].group == 3)
            make_pass<3>(program, passes, number, tile, memory);
        else
            make_pass<1>(program, passes, number, tile, memory);
    }
}
EXPORT(augment)
