/* This file turns the instructions that one sample gets into its passes.
 *
 * Flips and crops only change how places are counted. An instruction that needs other pixels than its own starts a
 * pass, and so does one that needs a measure of the whole image. `needs_of` in program.py gives an upper bound of what
 * this makes, without looking at each sample. */
#pragma once

#include "weights.cuh"

struct Planner {
    const Program &program;
    Pass *passes;
    Step *steps;
    int pass_count, step_count, weight_words;
    Pass open;
    int scratch_type; /* Ids keep their bits. */

    /* AugMix uses these. */
    Shape kept;
    float kept_share;
    int sum_so_far; /* This is an Image. */
};

DEVICE void open_pass(Planner &p, View from) {
    p.open = {};
    p.open.from = from;
    p.open.gather = READ;
    p.open.height = from.shape.height, p.open.width = from.shape.width;
    p.open.first_step = p.step_count;
    p.open.group = from.shape.channels == 3 ? 3 : 1;
    p.open.y = p.open.x = {0, 1};
    p.open.shape = from.shape;
}

DEVICE void emit_pass(Planner &p, int to) {
    if (p.pass_count == p.program.most_passes || (to <= SUM && to >= p.program.images)) __trap();
    Pass &pass = p.open;
    int last_y = pass.y.start + pass.y.step * (pass.shape.height - 1);
    pass.least_y = clamp(min(pass.y.start, last_y), 0, pass.height - 1);
    pass.most_y = clamp(max(pass.y.start, last_y), 0, pass.height - 1);
    pass.to = to;
    p.passes[p.pass_count++] = pass;
    pass.measures = NOTHING;
}

/* Ends the open pass in a scratch image, and opens one that reads it. */
DEVICE void store_in(Planner &p, int image) {
    emit_pass(p, image);
    open_pass(p, whole_view(image, p.scratch_type, p.open.shape));
}

DEVICE void store(Planner &p) { store_in(p, p.open.from.image == PING ? PONG : PING); }

DEVICE bool is_plain(const Pass &pass) { return pass.gather == READ && !pass.step_count; }

/* Leaves an open pass whose view is the whole sample as it is now. */
DEVICE void settle(Planner &p) {
    if (!is_plain(p.open)) return store(p);
    View view = p.open.from;
    view.start += p.open.y.start * view.row + p.open.x.start * view.column;
    view.row *= p.open.y.step, view.column *= p.open.x.step;
    view.shape = p.open.shape;
    open_pass(p, view);
}

/* The open pass, which is settled, gathers an image of this size. */
DEVICE void gather_by(Planner &p, int gather, const Instruction &step, const float *arguments, int height, int width) {
    Pass &pass = p.open;
    pass.gather = gather, pass.mode = step.mode, pass.flags = step.flags;
    pass.height = pass.shape.height = height, pass.width = pass.shape.width = width;
    UNROLL for (int i = 0; i < 9; i++) pass.arguments[i] = i < step.argument_count ? arguments[i] : 0;
    pass.gain = of_channel(p.program, step.gain, 0);
    pass.fill = step.offset;
}

DEVICE void gather_anew(Planner &p, int gather, const Instruction &step, const float *arguments) {
    settle(p);
    gather_by(p, gather, step, arguments, p.open.height, p.open.width);
}

DEVICE Step &add_step(Planner &p, const Instruction &step, const float *arguments) {
    if (p.step_count == p.program.most_steps) __trap();
    Step &added = p.steps[p.step_count++];
    added = {step.code, step.flags, {}, p.open.y, p.open.x, p.open.shape, step.gain, step.offset};
    for (int i = 0; i < step.argument_count; i++) added.arguments[i] = arguments[i];
    p.open.step_count++;
    return added;
}

/* Where the sample so far is cheap to make again, the measuring pass stores nothing. */
DEVICE void measure(Planner &p, int what) {
    p.open.measures = what;
    if (p.open.gather == READ && !p.open.uses)
        emit_pass(p, NOWHERE);
    else
        store(p);
    p.open.uses = what;
}

DEVICE void set_channels(Planner &p, int channels) {
    p.open.shape.channels = channels;
    if (channels == 3) p.open.group = 3;
}

DEVICE void narrow(Pass &pass, int top, int left, int height, int width) {
    pass.y.start += pass.y.step * top, pass.x.start += pass.x.step * left;
    pass.shape.height = height, pass.shape.width = width;
}

DEVICE void flip(Axis &axis, int side) { axis.start += axis.step * (side - 1), axis.step = -axis.step; }

DEVICE void plan_crop(Planner &p, const Instruction &step, const float *arguments) {
    int top = arguments[0], left = arguments[1], height = step.shape.height, width = step.shape.width;
    if (step.code == WINDOW) height = arguments[2], width = arguments[3];
    bool is_within = top >= 0 && left >= 0 && top + height <= p.open.shape.height && left + width <= p.open.shape.width;
    if (!is_within && step.mode != CONSTANT) {
        settle(p);
        return gather_by(p, FOLD, step, arguments, height, width);
    }
    if (!is_within) add_step(p, step, arguments).code = CROP;
    narrow(p.open, top, left, height, width);
}

DEVICE void plan_resize(Planner &p, const Instruction &step, const float *box) {
    int height = step.shape.height, width = step.shape.width, rows = box[2], columns = box[3];
    if (step.code == SCALE) height = box[4], width = box[5];
    narrow(p.open, box[0], box[1], rows, columns);
    if (rows == height && columns == width && of_channel(p.program, step.gain, 0) == 1 && !(step.flags & CLAMP)) return;
    settle(p);
    bool is_smooth = step.mode == BILINEAR || step.mode == BICUBIC;
    gather_by(p, is_smooth ? FILTER : PICK, step, box, height, width);
    if (!is_smooth) return;
    p.open.weights = p.weight_words;
    p.weight_words += table_words(rows, columns, height, width, step.mode);
    if (p.weight_words > p.program.weight_words) __trap();
}

DEVICE void plan_transpose(Planner &p) {
    settle(p);
    View view = p.open.from;
    int row = view.row;
    view.row = view.column, view.column = row;
    view.shape = {view.shape.channels, view.shape.width, view.shape.height};
    open_pass(p, view);
}

DEVICE void plan_blur(Planner &p, const Instruction &step, const float *sigma) {
    float reach = *sigma * BLUR_REACH;
    gather_anew(p, BLUR_DOWN, step, sigma);
    p.open.mode = fminf(reach, step.shape.height / 2);
    gather_anew(p, BLUR_ACROSS, step, sigma);
    p.open.mode = fminf(reach, step.shape.width / 2);
    p.open.gain = 1;
}

/* One pass makes the table of each tile, and the next looks the pixels up in those. */
DEVICE void plan_clahe(Planner &p, const Instruction &step, const float *clip_limit) {
    gather_anew(p, TILE_TABLES, step, clip_limit);
    p.open.arguments[1] = step.shape.height, p.open.arguments[2] = step.shape.width;
    p.open.weights = p.weight_words;
    p.weight_words += step.shape.height * step.shape.width * 64;
    if (p.weight_words > p.program.weight_words) __trap();
    emit_pass(p, NOWHERE);
    p.open.gather = TILE_LOOKUP;
}

/* A thread holds all of three channels, but only one of any other number. */
DEVICE void plan_gray(Planner &p, const Instruction &step, const float *arguments) {
    int channels = p.open.shape.channels;
    if (channels == 3) add_step(p, step, arguments);
    if (channels != 1 && channels != 3) {
        gather_anew(p, MEAN, step, arguments);
        p.open.mode = step.code;
    }
    if (step.code == GRAY) set_channels(p, step.shape.channels);
}

/* This serves AugMix. Each MIX adds the sample to a sum, and goes back to the one that was kept or, at last, on with
 * the sum. */
DEVICE void plan_mix(Planner &p, const Instruction &step, const float *share) {
    Step &added = add_step(p, step, share);
    added.arguments[1] = p.sum_so_far == KEPT ? p.kept_share : 1;
    added.flags = p.sum_so_far;
    if (step.flags & LAST) return store(p);
    emit_pass(p, p.sum_so_far = SUM);
    open_pass(p, whole_view(KEPT, FLOAT32, p.kept));
}

/* A gain becomes part of the reading where it can, and otherwise a change of brightness. */
DEVICE void plan_gain(Planner &p, const Instruction &step) {
    float gain = of_channel(p.program, step.gain, 0);
    if (is_plain(p.open)) {
        p.open.from.gain *= gain;
    } else {
        Step &added = add_step(p, step, nullptr);
        added.code = TONE, added.arguments[0] = gain;
    }
}

DEVICE void plan_tone(Planner &p, const Instruction &step, const float *amounts) {
    float brightness = amounts[0] * of_channel(p.program, step.gain, 0);
    if (step.flags & CONTRAST) {
        p.open.brightness = brightness, p.open.clamps = step.flags & CLAMP;
        measure(p, GRAY_SUM);
    }
    add_step(p, step, amounts).arguments[0] = brightness;
}

/* A mosaic is read from the block's rows, which must lie end to end. Returns how far on the first of its four is. */
DEVICE int plan_tiles(Planner &p, const Instruction &step, const float *arguments) {
    p.open.gather = TILED, p.open.from.image = PARTNERS_ROW;
    p.open.tiles = arguments - floats_at(p.program, 0), p.open.tile_fill = step.offset;
    return first_tile(arguments);
}

/* A smooth warp reads the tiles of a mosaic itself, which saves a pass. */
DEVICE void plan_warp(Planner &p, const Instruction &step, const float *arguments) {
    Pass &pass = p.open;
    bool is_smooth = step.mode == BILINEAR, is_unmoved = pass.y.step + pass.x.step == 2 && !pass.step_count;
    bool is_whole = is_unmoved && pass.shape.height == pass.height && pass.shape.width == pass.width;
    if (!(is_smooth && pass.gather == TILED && is_whole)) settle(p);
    gather_by(p, is_smooth ? WARP_SMOOTH : WARP_NEAREST, step, arguments, pass.height, pass.width);
    pass.mode = step.code;
}

DEVICE void plan_instruction(Planner &p, const Instruction &step, const float *arguments) {
    Pass &pass = p.open;
    switch (step.code) {
    case WINDOW:
    case CROP: return plan_crop(p, step, arguments);
    case FLIP_ACROSS: return flip(pass.x, pass.shape.width);
    case FLIP_DOWN: return flip(pass.y, pass.shape.height);
    case TRANSPOSE: return plan_transpose(p);
    case SCALE:
    case RESIZE: return plan_resize(p, step, arguments);
    case WARP:
    case PERSPECTIVE:
        if (step.flags & AS_PILLOW) return gather_anew(p, WARP_AS_PILLOW, step, arguments);
        return plan_warp(p, step, arguments);
    case SHARPEN:
        if (pass.shape.height >= 3 && pass.shape.width >= 3) gather_anew(p, SHARPENED, step, arguments);
        return;
    case BLUR: return plan_blur(p, step, arguments);
    case CLAHE: return plan_clahe(p, step, arguments);
    case SATURATE:
    case GRAY: return plan_gray(p, step, arguments);
    case ONE_HOT:
        settle(p);
        p.scratch_type = FLOAT32;
        return gather_by(p, CLASS, step, arguments, 1, step.shape.width);
    case KEEP: p.kept = pass.shape, p.kept_share = arguments[0], p.sum_so_far = KEPT; return store_in(p, KEPT);
    case MIX: return plan_mix(p, step, arguments);
    case LINEAR:
        if (step.gain.count > 1 || step.offset.count > 1 || of_channel(p.program, step.offset, 0)) break;
        return plan_gain(p, step);
    case TONE: return plan_tone(p, step, arguments);
    case AUTOCONTRAST: measure(p, EXTREMES); break;
    case EQUALIZE: measure(p, COUNTS); break;
    case ERASE:
    case PASTE:
        if (!arguments[2] || !arguments[3]) return;
    }
    add_step(p, step, arguments);
}

DEVICE void plan_sample(const Program &program, i64 sample, Plan &plan) {
    Pass *passes = (Pass *)(&plan + 1);
    Planner p = {program, passes, (Step *)(passes + program.most_passes)};
    p.scratch_type = is_ids(program.type) ? ID32 : FLOAT32;
    open_pass(p, whole_view(ROW, program.type, program.shape));
    plan.to_partner = 0;
    ROLLED for (int i = 0; i < program.instruction_count; i++) {
        const Instruction &step = ((const Instruction *)(&program + 1))[i];
        if (step.when && !((const u8 *)floats_at(program, step.when))[sample]) continue;
        const float *arguments = floats_at(program, step.arguments) + sample * step.step;
        if (step.code == MEET)
            plan.to_partner = arguments[0];
        else if (step.code == TILES)
            plan.to_partner = plan_tiles(p, step, arguments);
        else
            plan_instruction(p, step, arguments);
    }
    emit_pass(p, BATCH);
    plan.pass_count = p.pass_count;
}
