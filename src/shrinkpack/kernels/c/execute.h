/* This file runs one instruction on one sample. */
#pragma once

#include "blur.h"
#include "clahe.h"
#include "colour.h"
#include "geometry.h"
#include "levels.h"
#include "mixing.h"
#include "noise.h"
#include "resize.h"
#include "warp.h"

INLINE bool fits(PerChannel values, Index channels) { return values.count == 1 || values.count == channels; }

INLINE bool is_upright_warp(const Instruction *step, const float *matrix) {
    return step->code == WARP && step->mode == BILINEAR && !(step->flags & AS_PILLOW) && !matrix[1] && !matrix[3];
}

static Status execute(const Instruction *step, const float *arguments, Sample *s) {
    if (!fits(step->gain, s->channels) || !fits(step->offset, s->channels)) return BAD_SHAPE;
    Index height = step->shape.height, width = step->shape.width;
    float gain = step->gain.values[0];
    if (step->code == SCALE || step->code == WINDOW) {
        const float *own = arguments + ARGUMENTS[step->code] - 2;
        if (whole(own[0]) < 1 || whole(own[0]) > height || whole(own[1]) < 1 || whole(own[1]) > width) return BAD_SHAPE;
        height = whole(own[0]), width = whole(own[1]);
    }
    if (is_upright_warp(step, arguments)) return warp_upright(s, arguments, step->flags, gain, step->offset);
    if (s->tiles) TRY(lay_tiles(s));
    switch (step->code) {
    case WINDOW:
    case CROP: {
        Rows rows = wanted_rows(s, height);
        return crop(s, whole(arguments[0]) + rows.first, whole(arguments[1]), rows.count, width, step->mode,
                    step->offset);
    }
    case FLIP_ACROSS: return flip_across(s), DONE;
    case FLIP_DOWN: return flip_down(s), DONE;
    case TRANSPOSE: return transpose(s);
    case SCALE:
    case RESIZE: {
        Index top = whole(arguments[0]), left = whole(arguments[1]), rows = whole(arguments[2]),
              columns = whole(arguments[3]);
        if (!is_within(s, top, left, rows, columns)) return BAD_SHAPE;
        narrow_to(s, top, left, rows, columns);
        return resize(s, height, width, step->mode, step->flags, gain);
    }
    case WARP:
    case PERSPECTIVE: {
        if (step->flags & AS_PILLOW)
            return step->mode == BICUBIC ? warp_as_pillow(s, arguments, true, step->flags & CLAMP, step->offset)
                                         : warp_as_pillow(s, arguments, false, false, step->offset);
        return warp(s, arguments, step->code == PERSPECTIVE, step->mode == BILINEAR, step->flags, gain, step->offset);
    }
    case LINEAR: return rescale(s, AFFINE, step->gain, step->offset);
    case TONE: return change_tone(s, arguments[0] * gain, arguments[1], step->flags);
    case SATURATE:
        TRY(make_own(s));
        return s->channels == 3 ? saturate(s, 3, arguments[0]) : saturate(s, s->channels, arguments[0]), DONE;
    case CURVE: return apply_curve(s, arguments[0] * gain, arguments[1], arguments[2]);
    case HUE:
    case SHIFT_HSV:
        if (s->channels != 3) return BAD_SHAPE;
        TRY(make_own(s));
        return step->code == HUE ? shift_hsv(s, arguments, false) : shift_hsv(s, arguments, true), DONE;
    case TO_LAB:
    case FROM_LAB:
        if (s->channels != 3) return BAD_SHAPE;
        TRY(make_own(s));
        return step->code == TO_LAB ? to_lab(s) : from_lab(s), DONE;
    case CLAHE: return clahe(s, arguments[0], height, width);
    case GRAY: return make_gray(s, step->shape.channels);
    case SOLARIZE: return solarize(s, arguments[0]);
    case LIFT: return lift(s, arguments[0], arguments[1]);
    case PERMUTE: return permute(s, arguments);
    case POSTERIZE: return posterize(s, arguments);
    case AUTOCONTRAST: return autocontrast(s);
    case EQUALIZE: return equalize(s);
    case SHARPEN: return sharpen(s, arguments[0]);
    case KEEP:
    case MIX: return mix(s, arguments[0], step->code == KEEP, step->flags & LAST);
    case ERASE: return erase(s, arguments, step->flags, step->gain, step->offset);
    case BLUR: return blur(s, arguments[0], step->shape, gain);
    case ADD_NOISE: return add_noise(s, arguments, step->flags);
    case ONE_HOT: return one_hot(s, width);
    case BLEND: return blend(s, arguments[0], gain);
    case PASTE: return paste(s, arguments);
    default: return BAD_SHAPE;
    }
}
