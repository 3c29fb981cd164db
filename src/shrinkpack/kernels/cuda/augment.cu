/* These kernels gather, augment and cast one field of a block of samples. They run the instructions that the CPU kernel
 * runs.
 *
 * `plan` works out the passes of each sample, once for many batches. `augment` then makes the same pass of every
 * sample, each with several blocks. A sample that has fewer passes is done sooner. A small sample has one block, which
 * makes all its passes in one launch. */

#include "plan.cuh"
#include "steps.cuh"

/* Each of these rounds half to even. */

DEVICE int to_whole(float x, float white) { return rintf(fminf(fmaxf(x, 0), white)); }

DEVICE u16 to_bfloat16(float x) {
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class Item, int C> DEVICE void put(const Target &target, int at, int rows, const u32 (&items)[C][ROWS]) {
    UNROLL for (int c = 0; c < C; c++) {
        if (c == 1 && target.channels == 1) break;
        UNROLL for (int j = 0; j < ROWS; j++) {
            Item *out = item_at<Item>(target, c, at + j * target.row);
            if (!j || j < rows) *out = (int)items[c][j];
        }
    }
}

/* What DIVIDE gets is a level and its white, for which one correction of the product gives the exact quotient. */
template <int C> DEVICE void scale(const Target &target, float (&v)[C][ROWS]) {
    if (target.scaling == AFFINE) {
        EACH_VALUE(c, j) v[c][j] = fmaf(v[c][j], target.gain[c], target.offset[c]);
    } else if (target.scaling == DIVIDE) {
        EACH_VALUE(c, j) {
            float near = v[c][j] * target.offset[c];
            v[c][j] = fmaf(fmaf(near, -target.gain[c], v[c][j]), target.offset[c], near);
        }
    }
}

/* Casts the values for the batch, or else keeps them as they are in a scratch image. Only the first `rows` count. */
template <int C> DEVICE void write_out(int y, int x, int rows, float (&v)[C][ROWS]) {
    const Target target = work().target; /* This is a copy, since any store might be to shared memory. */
    int at = y * target.row + x * target.column, type = target.type;
    scale(target, v);
    u32 items[C][ROWS];
    EACH_VALUE(c, j) items[c][j] = __float_as_uint(v[c][j]);
    if (type == FLOAT32) return put<u32>(target, at, rows, items);
    if (type == ID64) return put<i64>(target, at, rows, items);
    if (type == FLOAT16)
        EACH_VALUE(c, j) items[c][j] = to_float16(v[c][j]);
    else if (type == BFLOAT16)
        EACH_VALUE(c, j) items[c][j] = to_bfloat16(v[c][j]);
    else
        EACH_VALUE(c, j) items[c][j] = to_whole(v[c][j], type == UINT8 ? 255 : 65535);
    if (type == UINT8) return put<u8>(target, at, rows, items);
    put<u16>(target, at, rows, items);
}

/* Makes the block's tile of pass `number`, in the channels that `open_work` was given. */
template <int C> DEVICE void make_tile(int number) {
    const Work &own = work();
    const Pass &pass = own.pass;
    int tiles = own.program->tiles;
    if (pass.uses) read_notes<C>(own.passes[number - 1], own.channel, tiles, notes_of(number - 1));
    start_measuring<C>(pass, own.channel);
    u32 first = own.first + threadIdx.x;
    int y = first / pass.shape.width * ROWS, x = first % pass.shape.width;
    ROLLED for (int left = own.end - first; left > 0; left -= blockDim.x) {
        float v[C][ROWS];
        gather(y, x, v);
        ROLLED for (const Step *step = own.steps; step != own.steps_end; step++) take_step(*step, y, x, v);
        int rows = pass.shape.height - y;
        if (pass.measures) see(pass, v, rows);
        if (own.target.channels) write_out(y, x, rows, v);
        y += own.down_step, x += own.right_step;
        if (x >= pass.shape.width) y += ROWS, x -= pass.shape.width;
    }
    if (pass.measures) write_notes<C>(pass, own.channel, own.tile, own.program->tiles, notes_of(number));
}

/* Works out the weights of all the resizes of a sample. */
DEVICE void weigh_passes() {
    ROLLED for (int number = 0; number < work().pass_count; number++) {
        const Pass &pass = work().passes[number];
        if (pass.gather != FILTER) continue;
        Stretch rows = {pass.from.shape.height, pass.height, pass.y, pass.shape.height};
        Stretch columns = {pass.from.shape.width, pass.width, pass.x, pass.shape.width};
        weigh(rows, columns, pass.mode, pass.flags, pass.gain * pass.from.gain, weights_of(pass));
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
    Work &own = work();
    if (!threadIdx.x) {
        const Program &program = *whole_program;
        u32 tiles = last_pass < 0 ? 1 : program.tiles;
        i64 slot = blockIdx.x / tiles, sample = first_sample + slot;
        const Plan &plan = *(const Plan *)(plans + (first_plan + sample) * plan_bytes(program));
        Shape in = program.shape, out = program.out_shape;
        i64 row_bytes = (i64)in.channels * in.height * in.width * item_bytes(program.type);
        i64 out_bytes = (i64)out.channels * out.height * out.width * item_bytes(program.out_type);
        i64 words = (i64)program.images * program.image_words + 2 * (i64)program.measure_words + program.weight_words;
        i64 partner = sample + plan.to_partner;
        own.program = whole_program, own.passes = (const Pass *)(&plan + 1);
        float *memory = scratch ? scratch + slot * words : (float *)(&own + 1);
        UNROLL for (int image = 0; image < ROW; image++) own.images[image] =
            (char *)(memory + (i64)min(image, program.images) * program.image_words);
        own.notes = memory + (i64)program.images * program.image_words;
        own.images[ROW] = (char *)rows + (numbers ? numbers[first_number + sample] : sample) * row_bytes;
        own.images[PARTNERS_ROW] = (char *)rows + (numbers ? numbers[first_number + partner] : partner) * row_bytes;
        own.images[BATCH] = batch + sample * out_bytes;
        own.tile = blockIdx.x % tiles, own.pass_count = plan.pass_count;
        own.is_finite = program.type != FLOAT32;
    }
    __syncthreads();
    if (first_pass < 0) weigh_passes();
    ROLLED for (int number = max((int)first_pass, 0); number <= min((int)last_pass, own.pass_count - 1); number++) {
        int channel = 0;
        do {
            open_work(number, channel);
            if (own.pass.gather == TILE_TABLES) {
                make_tile_tables();
                break;
            }
            if (own.pass.group == 3)
                make_tile<3>(number);
            else
                make_tile<1>(number);
            channel += own.pass.group;
        } while (channel < own.pass.shape.channels);
    }
}
EXPORT(augment)
