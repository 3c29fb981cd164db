/* The instructions that need no pixel but their own. Their references are the transforms in augment/ops/.
 *
 * A sample of one channel that will have three later in the pass has the same value in all three all along.
 */
#pragma once

#include "gather.cuh"
#include "measure.cuh"

/* Where one sample's images lie. */
struct Memory {
    const char *row, *partners_row;
    float *scratch;
    char *batch;
};

DEVICE const char *image_at(const Program &program, const Memory &memory, int image) {
    if (image >= ROW) return image == ROW ? memory.row : memory.partners_row;
    return (const char *)(memory.scratch + (i64)image * program.image_words);
}

DEVICE u32 scramble(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

/* Of the standard normal noise that a key gives to a sample of this shape. */
CALLED float noise(float key_bits, Shape shape, int channel, int y, int x) {
    u32 key = __float_as_uint(key_bits), half = (shape.channels * shape.height * shape.width + 1) / 2;
    u32 place = ((u32)min(channel, shape.channels - 1) * shape.height + y) * shape.width + x;
    u32 pair = place < half ? place : place - half;
    float size = fabsf((float)(int)scramble(key ^ scramble(pair)));
    float half_turns = (int)scramble(key ^ scramble(pair + half)) * 0x1p-31f;
    return sqrtf(logf((size + 0.5f) * 0x1p-31f) * -2) * sinpif(place < half ? 0.5f - half_turns : half_turns);
}

/* The reference explains the method. Hues are in sixths of a turn. */
DEVICE void turn_hue(float &red, float &green, float &blue, float shift) {
    float value = fmaxf(fmaxf(red, green), blue), chroma = value - fminf(fminf(red, green), blue);
    float way = (green + blue - 2 * value + 2 * chroma + value - red) / fmaxf(chroma, 1e-12f);
    float hue = copysignf(way, green - blue) + shift * 6, channels[3];
    UNROLL for (int c = 0; c < 3; c++) {
        float away = c == 0 ? hue : c == 1 ? hue - 2 : hue + 2;
        away = fabsf(fmaf(rintf(away * (1.0f / 6)), -6, away));
        channels[c] = unit(fmaf(unit(away - 1), -chroma, value));
    }
    red = channels[0], green = channels[1], blue = channels[2];
}

/* `box` is top, left, height and width. */
DEVICE bool is_in(const float *box, int y, int x) {
    return is_below(y - (int)box[0], box[2]) && is_below(x - (int)box[1], box[3]);
}

/* The steps that mix in the same pixel of another image: the partner's, or one of AugMix's. */
template <int C>
DEVICE void mix(const Program &program, const Memory &memory, const Step &step, int channel, const int (&y)[ROWS],
                int x, float (&v)[C][ROWS]) {
    const float *arguments = step.arguments;
    View view = step.code == MIX ? whole_view(step.flags, FLOAT32, step.shape)
                                 : whole_view(PARTNERS_ROW, program.type, step.shape);
    int at[ROWS];
    bool needs_other = step.code != PASTE;
    UNROLL for (int j = 0; j < ROWS; j++) {
        at[j] = place_of(view, y[j], x);
        needs_other = needs_other || is_in(arguments, y[j], x);
    }
    if (!needs_other) return;
    float other[C][ROWS], gain = of_channel(program, step.gain, 0);
    fetch(pixels_of(image_at(program, memory, view.image), view, channel), at, other);
    if (step.code == PASTE) {
        EACH_VALUE(c, j)
            if (is_in(arguments, y[j], x)) v[c][j] = other[c][j];
    } else {
        float own_share = arguments[0] * gain,
              other_share = step.code == MIX ? arguments[1] : (1 - arguments[0]) * gain;
        EACH_VALUE(c, j) v[c][j] = fmaf(v[c][j], own_share, other[c][j] * other_share);
    }
}

/* The steps that need to know where a pixel is. In padding that a later step adds, that is outside the sample. */
template <int C>
DEVICE void take_placed_step(const Program &program, const Memory &memory, const Step &step, int channel,
                             const int (&y)[ROWS], int x, float (&v)[C][ROWS]) {
    if (step.code == MIX || step.code == BLEND || step.code == PASTE)
        return mix(program, memory, step, channel, y, x, v);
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
            if (is_changed[j]) v[c][j] = of_channel(program, step.offset, channel + c);
        return;
    }
    float key = step.arguments[is_noise ? 0 : 4];
    EACH_VALUE(c, j) {
        float drawn = noise(key, step.shape, channel + c, step.flags & FLAT ? 0 : y[j], step.flags & FLAT ? 0 : x);
        float spread = of_channel(program, step.gain, channel + c);
        float value = fmaf(drawn, spread, is_noise ? v[c][j] : 0) + of_channel(program, step.offset, channel + c);
        if (is_changed[j]) v[c][j] = step.flags & CLAMP ? unit(value) : value;
    }
}

/* `gathered_y` and `gathered_x` are the pixels' places in what the pass has gathered. */
template <int C>
DEVICE void take_step(const Program &program, const Memory &memory, const Step &step, int channel,
                      const int (&gathered_y)[ROWS], int gathered_x, float (&v)[C][ROWS]) {
    const float *arguments = step.arguments;
    float(&red)[ROWS] = v[0], (&green)[ROWS] = v[C / 2], (&blue)[ROWS] = v[C - 1];
    switch (step.code) {
    case LINEAR:
        EACH_VALUE(c, j)
            v[c][j] = fmaf(v[c][j], of_channel(program, step.gain, channel + c),
                           of_channel(program, step.offset, channel + c));
        break;
    case TONE: {
        float brightness = arguments[0] * of_channel(program, step.gain, 0), contrast = arguments[1];
        float offset = step.flags & CONTRAST ? shared().low[0] * (1 - contrast) : 0;
        EACH_VALUE(c, j) v[c][j] *= brightness;
        if (step.flags & CLAMP)
            EACH_VALUE(c, j) v[c][j] = unit(v[c][j]);
        if (step.flags & CONTRAST)
            EACH_VALUE(c, j) v[c][j] = unit(fmaf(v[c][j], contrast, offset));
        break;
    }
    case SATURATE:
    case GRAY:
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) {
            float gray = luma(red[j], green[j], blue[j]), offset = gray * (1 - arguments[0]);
            UNROLL for (int c = 0; c < C; c++) v[c][j] =
                step.code == GRAY ? gray : unit(fmaf(v[c][j], arguments[0], offset));
        }
        break;
    case HUE: UNROLL for (int j = 0; j < ROWS && C == 3; j++) turn_hue(red[j], green[j], blue[j], arguments[0]); break;
    case SOLARIZE:
        EACH_VALUE(c, j) v[c][j] = v[c][j] >= arguments[0] ? 1 - v[c][j] : v[c][j];
        break;
    case LIFT:
        EACH_VALUE(c, j) v[c][j] = v[c][j] < arguments[0] ? unit(v[c][j] + arguments[1]) : v[c][j];
        break;
    case PERMUTE:
        UNROLL for (int j = 0; j < ROWS && C == 3; j++) {
            float first = red[j], second = green[j], third = blue[j];
            UNROLL for (int c = 0; c < C; c++) v[c][j] = arguments[c] == 0 ? first : arguments[c] == 1 ? second : third;
        }
        break;
    case POSTERIZE:
        EACH_VALUE(c, j) v[c][j] = step_of(v[c][j] * arguments[0] + arguments[1], arguments[2]) * arguments[3];
        break;
    case AUTOCONTRAST:
        EACH_VALUE(c, j) v[c][j] = unit((v[c][j] - shared().low[c]) * shared().gain[c]);
        break;
    case EQUALIZE:
        EACH_VALUE(c, j) v[c][j] = __uint_as_float(shared().tables[c][level_of(v[c][j])]);
        break;
    default:
        int y[ROWS];
        UNROLL for (int j = 0; j < ROWS; j++) y[j] = (gathered_y[j] - step.y.start) * step.y.step;
        take_placed_step(program, memory, step, channel, y, (gathered_x - step.x.start) * step.x.step, v);
    }
}
