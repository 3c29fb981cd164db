/* These instructions need no pixel but their own. Their references are the transforms in augment/ops/.
 *
 * A sample of one channel that will have three later in the pass has the same value in all three all along. */
#pragma once

#include "gather.cuh"
#include "measure.cuh"

/* Returns the value for channel `c` of those that a thread holds. */
DEVICE float of_own_channel(PerChannel values, int c) {
    return of_channel(*work().program, values, work().channel + c);
}

/* Returns one value of the standard normal noise that a key gives to a sample of this shape. */
CALLED float noise(float key_bits, Shape shape, int channel, int y, int x) {
    u32 key = __float_as_uint(key_bits), half = (shape.channels * shape.height * shape.width + 1) / 2;
    u32 place = ((u32)min(channel, shape.channels - 1) * shape.height + y) * shape.width + x;
    u32 pair = place < half ? place : place - half;
    float size = fabsf((float)(int)scramble(key ^ scramble(pair)));
    float half_turns = (int)scramble(key ^ scramble(pair + half)) * 0x1p-31f;
    return sqrtf(logf((size + 0.5f) * 0x1p-31f) * -2) * sinpif(place < half ? 0.5f - half_turns : half_turns);
}

/* The reference explains the method. Hues are in sixths of a turn. With SHIFTS_ALL, the shifts after the hue's are
 * added to the saturation and the value. */
template <bool IS_FINITE, bool SHIFTS_ALL>
DEVICE void shift_hsv(float &red, float &green, float &blue, const float *shifts) {
    float value = fmaxf(fmaxf(red, green), blue), chroma = value - fminf(fminf(red, green), blue);
    float way = (green + blue - 2 * value + 2 * chroma + value - red) / fmaxf(chroma, 1e-12f);
    float hue = copysignf(way, green - blue) + shifts[0] * 6, channels[3];
    if (SHIFTS_ALL) {
        float share = unit(chroma / fmaxf(value, 1e-12f) + shifts[1]);
        value = unit(value + shifts[2]);
        chroma = chroma > LEAST_CHROMA ? share * value : 0;
    }
    UNROLL for (int c = 0; c < 3; c++) {
        float away = c == 0 ? hue : c == 1 ? hue - 2 : hue + 2;
        away = fabsf(fmaf(rintf(away * (1.0f / 6)), -6, away));
        channels[c] = unit<IS_FINITE>(fmaf(unit<IS_FINITE>(away - 1), -chroma, value));
    }
    red = channels[0], green = channels[1], blue = channels[2];
}

/* `box` is top, left, height and width. */
DEVICE bool is_in(const float *box, int y, int x) {
    return is_below(y - (int)box[0], box[2]) && is_below(x - (int)box[1], box[3]);
}

/* Takes a step that mixes in the same pixel of another image: the partner's, or one of AugMix's. */
template <int C> DEVICE void mix(const Step &step, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    const float *arguments = step.arguments;
    View view = step.code == MIX ? whole_view(step.flags, FLOAT32, step.shape)
                                 : whole_view(PARTNERS_ROW, work().program->type, step.shape);
    bool needs_other = step.code != PASTE;
    UNROLL for (int j = 0; j < ROWS; j++) needs_other = needs_other || is_in(arguments, y[j], x);
    if (!needs_other) return;
    Pixels from = pixels_of(work().images[view.image], view, work().channel);
    int at[ROWS];
    UNROLL for (int j = 0; j < ROWS; j++) at[j] = place_nearest(from, y[j], x);
    float other[C][ROWS], gain = of_channel(*work().program, step.gain, 0);
    fetch_as_stored(from, at, other);
    if (step.code == PASTE) {
        EACH_VALUE(c, j)
            if (is_in(arguments, y[j], x)) v[c][j] = other[c][j];
    } else {
        float own_share = arguments[0] * gain,
              other_share = step.code == MIX ? arguments[1] : (1 - arguments[0]) * gain;
        EACH_VALUE(c, j) v[c][j] = fmaf(v[c][j], own_share, other[c][j] * other_share);
    }
}

/* Takes a step that needs to know where a pixel is. In padding that a later step adds, that is outside the sample. */
template <int C> DEVICE void take_placed_step(const Step &step, const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    if (step.code == MIX || step.code == BLEND || step.code == PASTE) return mix(step, y, x, v);
    bool is_noise = step.code == ADD_NOISE;
    bool is_changed[ROWS], any = false;
    UNROLL for (int j = 0; j < ROWS; j++) {
        bool is_padding = !is_below(y[j], step.shape.height) || !is_below(x, step.shape.width);
        is_changed[j] = is_noise || (step.code == CROP ? is_padding : is_in(step.arguments, y[j], x));
        any |= is_changed[j];
    }
    if (!any) return;
    if (!is_noise && !(step.flags & (NOISE | FLAT))) {
        EACH_VALUE(c, j)
            if (is_changed[j]) v[c][j] = of_own_channel(step.offset, c);
        return;
    }
    float key = step.arguments[is_noise ? 0 : 4];
    Shape shape = step.shape;
    if (step.flags & COLOURLESS) shape.channels = 1;
    EACH_VALUE(c, j) {
        float drawn = noise(key, shape, work().channel + c, step.flags & FLAT ? 0 : y[j], step.flags & FLAT ? 0 : x);
        float value = is_noise ? fmaf(drawn, step.arguments[1], v[c][j]) + step.arguments[2]
                               : fmaf(drawn, of_own_channel(step.gain, c), of_own_channel(step.offset, c));
        if (is_changed[j]) v[c][j] = step.flags & CLAMP ? unit(value) : value;
    }
}

/* Takes a step that clamps its result, which is quicker where no value can be NaN. */
template <bool IS_FINITE, int C>
DEVICE void take_colour_step(int code, int flags, float first, float second, float (&v)[C][ROWS]) {
    float(&red)[ROWS] = v[0], (&green)[ROWS] = v[C / 2], (&blue)[ROWS] = v[C - 1];
    if (code == TONE) {
        if (flags & CLAMP)
            EACH_VALUE(c, j) v[c][j] = unit<IS_FINITE>(v[c][j] * first);
        else
            EACH_VALUE(c, j) v[c][j] *= first;
        if (!(flags & CONTRAST)) return;
        float offset = shared().low[0] * (1 - second);
        EACH_VALUE(c, j) v[c][j] = unit<IS_FINITE>(fmaf(v[c][j], second, offset));
    } else if (code == SATURATE) {
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) {
            float offset = luma(red[j], green[j], blue[j]) * (1 - first);
            UNROLL for (int c = 0; c < C; c++) v[c][j] = unit<IS_FINITE>(fmaf(v[c][j], first, offset));
        }
    } else {
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) shift_hsv<IS_FINITE, false>(red[j], green[j], blue[j], &first);
    }
}

/* Takes one step for the pixels of the pass's result in column `x`, and in the rows from `y` on. */
template <int C> DEVICE void take_step(const Step &step, int y, int x, float (&v)[C][ROWS]) {
    int code = step.code, flags = step.flags;
    float first = step.arguments[0], second = step.arguments[1];
    float(&red)[ROWS] = v[0], (&green)[ROWS] = v[C / 2], (&blue)[ROWS] = v[C - 1];
    if (code == TONE || code == SATURATE || code == HUE) {
        if (work().is_finite) return take_colour_step<true>(code, flags, first, second, v);
        return take_colour_step<false>(code, flags, first, second, v);
    }
    switch (code) {
    case LINEAR:
        EACH_VALUE(c, j) v[c][j] = fmaf(v[c][j], of_own_channel(step.gain, c), of_own_channel(step.offset, c));
        break;
    case CURVE:
        first *= of_channel(*work().program, step.gain, 0);
        EACH_VALUE(c, j) v[c][j] = unit(fmaf(v[c][j], first, second));
        if (step.arguments[2] != 1)
            EACH_VALUE(c, j) v[c][j] = raised(v[c][j], step.arguments[2]);
        break;
    case SHIFT_HSV:
        UNROLL for (int j = 0; j < ROWS && C == 3; j++)
            shift_hsv<false, true>(red[j], green[j], blue[j], step.arguments);
        break;
    case TO_LAB:
    case FROM_LAB:
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) {
            Colour given = {red[j], green[j], blue[j]}, made = code == TO_LAB ? to_lab(given) : from_lab(given);
            red[j] = made.first, green[j] = made.second, blue[j] = made.third;
        }
        break;
    case GRAY:
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) red[j] = green[j] = blue[j] = luma(red[j], green[j], blue[j]);
        break;
    case SOLARIZE:
        EACH_VALUE(c, j) v[c][j] = v[c][j] >= first ? 1 - v[c][j] : v[c][j];
        break;
    case LIFT:
        EACH_VALUE(c, j) v[c][j] = v[c][j] < first ? unit(v[c][j] + second) : v[c][j];
        break;
    case PERMUTE:
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) {
            float r = red[j], g = green[j], b = blue[j];
            UNROLL for (int c = 0; c < C; c++) v[c][j] = step.arguments[c] == 0 ? r : step.arguments[c] == 1 ? g : b;
        }
        break;
    case POSTERIZE:
        EACH_VALUE(c, j) v[c][j] = step_of(v[c][j] * first + second, step.arguments[2]) * step.arguments[3];
        break;
    case AUTOCONTRAST:
        EACH_VALUE(c, j) v[c][j] = unit((v[c][j] - shared().low[c]) * shared().gain[c]);
        break;
    case EQUALIZE:
        EACH_VALUE(c, j) v[c][j] = __uint_as_float(shared().tables[c][level_of(v[c][j])]);
        break;
    default:
        const Pass &pass = work().pass;
        int rows[ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) rows[j] =
            (gathered(pass.y, min(y + j, pass.shape.height - 1)) - step.y.start) * step.y.step;
        take_placed_step(step, rows, (gathered(pass.x, x) - step.x.start) * step.x.step, v);
    }
}
