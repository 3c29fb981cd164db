/* Runs a program: each sample goes from its stored row to its place in the batch while it is in the cache. */
#pragma once

#include "blur.h"
#include "clahe.h"
#include "colour.h"
#include "geometry.h"
#include "levels.h"
#include "mixing.h"
#include "noise.h"
#include "resize.h"

/* Shuffled rows come from anywhere in memory, so the start of each is asked for some samples ahead. Along a large row
 * the processor does that by itself. */
enum { AHEAD = 2, PREFETCH_BYTES = 4096 };
/* A large sample does not stay in a core's own cache as floats, but one plane of a band stays in the nearest. */
#ifndef LARGE_VALUES
#define LARGE_VALUES (1 << 18) /* the fuzzer lowers it */
#endif
enum { BAND_VALUES = 2048 };

INLINE bool fits(PerChannel values, Index channels) { return values.count == 1 || values.count == channels; }

static Status execute(const Instruction *step, const float *arguments, Sample *s) {
    if (!fits(step->gain, s->channels) || !fits(step->offset, s->channels)) return BAD_SHAPE;
    Index height = step->shape.height, width = step->shape.width;
    float gain = step->gain.values[0];
    if (step->code == SCALE || step->code == WINDOW) {
        const float *own = arguments + ARGUMENTS[step->code] - 2;
        if (whole(own[0]) < 1 || whole(own[0]) > height || whole(own[1]) < 1 || whole(own[1]) > width) return BAD_SHAPE;
        height = whole(own[0]), width = whole(own[1]);
    }
    switch (step->code) {
    case WINDOW:
    case CROP: return crop(s, whole(arguments[0]), whole(arguments[1]), height, width, step->mode, step->offset);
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
        bool has_depth = step->code == PERSPECTIVE;
        if (step->flags & AS_PILLOW)
            return step->mode == BICUBIC ? warp_as_pillow(s, arguments, true, step->flags & CLAMP, step->offset)
                                         : warp_as_pillow(s, arguments, false, false, step->offset);
        if (step->mode == BILINEAR && !has_depth && !arguments[1] && !arguments[3])
            return warp_upright(s, arguments, step->flags, gain, step->offset);
        if (step->mode == BILINEAR) return warp(s, arguments, has_depth, true, step->flags, gain, step->offset);
        return warp(s, arguments, has_depth, false, step->flags, gain, step->offset);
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

/* Each of these rounds half to even. They are plain enough for the compiler to vectorise. */

INLINE int32_t to_level(float x, float white) {
    x = x > 0 ? x : 0;
    return MIN(x, white) + 0x1.8p23f - 0x1.8p23f;
}

INLINE uint16_t to_bfloat16(float x) {
    uint32_t bits = READ(uint32_t, &x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE uint16_t to_float16(float x) {
    /* Adding a half leaves just the bits of a denormal. A normal number needs a smaller exponent and 13 bits fewer. */
    float size = fabsf(x), raised = size + 0.5f;
    uint32_t bits = READ(uint32_t, &size), denormal = READ(uint32_t, &raised) - 0x3f000000;
    uint32_t normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    uint32_t half = size < 0x1p-14f ? denormal : size < 0x1p16f ? normal : size == size ? 0x7c00 : 0x7e00;
    return half | (READ(uint32_t, &x) >> 16 & 0x8000);
}

static void convert(const float *restrict in, Index count, int type, void *restrict out) {
#define CONVERT(TYPE, Item, value)                                                                                     \
    case TYPE:                                                                                                         \
        for (Index i = 0; i < count; i++) ((Item *)out)[i] = value;                                                    \
        break;
    switch (type) {
        CONVERT(UINT8, uint8_t, to_level(in[i], 255))
        CONVERT(UINT16, uint16_t, to_level(in[i], 65535))
        CONVERT(FLOAT32, float, in[i])
        CONVERT(FLOAT16, uint16_t, to_float16(in[i]))
        CONVERT(BFLOAT16, uint16_t, to_bfloat16(in[i]))
        CONVERT(ID64, int64_t, READ(int32_t, in + i))
    }
}

INLINE void interleave(const float *restrict in, Index plane, Index channels, Index count, float *restrict out) {
    for (Index i = 0; i < count; i++)
        for (Index c = 0; c < channels; c++) out[i * channels + c] = in[c * plane + i];
}

static void prefetch(const Program *p, const char *row, Index from) {
    for (Index at = from; row && at < MIN(p->row_bytes, PREFETCH_BYTES); at += 64) __builtin_prefetch(row + at);
}

/* Some rows of a sample, or all. Meanwhile, the row `ahead` is asked for. */
static Status write_rows(const Program *p, Sample *s, char *out, const char *ahead) {
    Index channels = s->channels, count = s->height * s->width;
    Index plane_bytes = p->out_shape.height * p->out_shape.width * ITEM_BYTES[p->out_type];
    bool interleaved = p->channels_last && channels > 1;
    if (p->out_type == FLOAT32 && !interleaved) {
        Index asked = 0;
        for (Index c = 0; c < channels; c++) {
            bool asks = ahead && (c + 1) * count <= MIN(p->row_bytes, PREFETCH_BYTES);
            Reading how = {p->scaling, of_channel(p->gain, c), of_channel(p->offset, c), asks ? ahead + asked : NULL};
            read_plane(s, c, how, (float *)(out + c * plane_bytes), s->width);
            asked += asks * count;
        }
        return prefetch(p, ahead, asked), DONE;
    }
    prefetch(p, ahead, 0);
    if (s->type == UINT8 && p->out_type == UINT8 && p->scaling == COPY && !s->backwards && !interleaved) {
        for (Index c = 0; c < channels; c++)
            for (Index y = 0; y < s->height; y++)
                memcpy(out + c * plane_bytes + y * s->width, address(s, c, y, 0), s->width);
        return DONE;
    }
    TRY(p->scaling == COPY ? make_upright(s) : rescale(s, p->scaling, p->gain, p->offset));
    if (!interleaved) {
        for (Index c = 0; c < channels; c++) convert(s->own + c * s->plane, count, p->out_type, out + c * plane_bytes);
        return DONE;
    }
    float *mixed = p->out_type == FLOAT32 ? (float *)out : reserve(s->scratch, s->spare, channels * count);
    if (!mixed) return NO_MEMORY;
    channels == 3 ? interleave(s->own, s->plane, 3, count, mixed)
                  : interleave(s->own, s->plane, channels, count, mixed);
    if (p->out_type != FLOAT32) convert(mixed, channels * count, p->out_type, out);
    return DONE;
}

/* The stored row of a sample, or NULL if there is no such row. `shards` ends with an entry for the total. */
static const char *locate(const Program *p, Index first, Index i) {
    int64_t row = p->rows ? p->rows[first + i] : i;
    const Shard *shard = p->shards;
    if (row < 0 || row >= shard[p->shard_count].first) return NULL;
    for (Index count = p->shard_count; count > 1; count -= count / 2)
        shard += shard[count / 2].first <= row ? count / 2 : 0;
    return shard->data + (row - shard->first) * p->row_bytes;
}

/* Whether a step only changes values, each from those at its own place. */
INLINE bool is_pointwise(const Instruction *step) {
    int code = step->code;
    return code == SATURATE || code == HUE || code == SHIFT_HSV || code == LINEAR || code == CURVE ||
           code == FROM_LAB || (code == TONE && !(step->flags & CONTRAST));
}

/* Takes sample `number` of the draw through the instructions from `step` up to `end`. */
INLINE Status advance(Sample *sample, Index number, const Instruction *step, const Instruction *end) {
    for (; step < end; step++)
        if (!step->when || step->when[number]) TRY(execute(step, step->arguments + number * step->step, sample));
    return DONE;
}

/* The last two samples that have reached the MEET. */
typedef struct {
    Sample samples[2];
    Index places[2]; /* in the output, or -1 */
    int newer;
} Met;

static Status arrive(const Program *p, Index first, Index i, Sample sample, Met *met) {
    if (!(sample.data = locate(p, first, i))) return BAD_SHAPE;
    TRY(advance(&sample, first + i, p->instructions, p->meeting));
    met->newer ^= 1;
    TRY(set_aside(&sample, MET_AREAS + met->newer));
    met->samples[met->newer] = sample, met->places[met->newer] = i;
    return DONE;
}

/* Takes a stored sample as far as the MEET, and its partner too, unless that has just been there. */
static Status meet(const Program *p, Index first, Index count, Index i, Sample *sample, Met *met) {
    Index partner = i + whole(p->meeting->arguments[(first + i) * p->meeting->step]);
    if (partner < 0 || partner >= count) return BAD_SHAPE;
    if (met->places[met->newer] != partner) TRY(arrive(p, first, partner, *sample, met));
    TRY(arrive(p, first, i, *sample, met));
    *sample = met->samples[met->newer];
    sample->partner = &met->samples[met->newer ^ 1];
    return DONE;
}

/* Ends a large sample a few rows at a time, which stay in the cache through all of these pointwise steps. */
static Status finish_in_bands(const Program *p, Sample *s, Index number, const Instruction *step, char *out) {
    Index rows = MAX(BAND_VALUES / s->width, 1), item = ITEM_BYTES[p->out_type];
    for (Index y = 0; y < s->height; y += rows) {
        Sample band = *s;
        narrow_to(&band, y, 0, MIN(rows, s->height - y), s->width);
        band.own = NULL, band.spare = BAND_AREAS;
        TRY(advance(&band, number, step, p->instructions + p->instruction_count));
        TRY(write_rows(p, &band, out + y * s->width * item * (p->channels_last ? s->channels : 1), NULL));
    }
    return DONE;
}

static Status run(const Program *p, Index first, Index count, Index from, Index to, char *out, Scratch *scratch) {
    Shape in = p->shape, made = p->out_shape;
    const Sample stored = {.type = p->type,
                           .channels = in.channels,
                           .height = in.height,
                           .width = in.width,
                           .plane = p->type == RGBX ? 0 : in.height * in.width,
                           .row = in.width,
                           .scratch = scratch};
    const Instruction *rest = p->meeting ? p->meeting + 1 : p->instructions;
    const Instruction *end = p->instructions + p->instruction_count, *in_bands = end;
    bool is_large = made.channels * made.height * made.width > LARGE_VALUES;
    while (is_large && in_bands > rest && is_pointwise(in_bands - 1)) in_bands--;
    /* With nothing left but one pass into planes of floats, whole planes stream through memory faster than bands. */
    bool is_one_pass = in_bands == end && p->out_type == FLOAT32 && !p->channels_last;
    Met met = {.places = {-1, -1}};
    for (Index i = from; i < MIN(from + AHEAD, to); i++) prefetch(p, locate(p, first, i), 0);
    for (Index i = from; i < to; i++) {
        const char *row = locate(p, first, i), *ahead = i + AHEAD < to ? locate(p, first, i + AHEAD) : NULL;
        if (!row) return BAD_SHAPE;
        if (p->raw) {
            prefetch(p, ahead, 0);
            memcpy(out + i * p->out_bytes, row, p->out_bytes);
            continue;
        }
        Sample sample = stored;
        sample.data = row;
        if (p->meeting) TRY(meet(p, first, count, i, &sample, &met));
        TRY(advance(&sample, first + i, rest, in_bands));
        if (sample.channels != made.channels || sample.height != made.height || sample.width != made.width)
            return BAD_SHAPE;
        TRY(is_large && !is_one_pass ? finish_in_bands(p, &sample, first + i, in_bands, out + i * p->out_bytes)
                                     : write_rows(p, &sample, out + i * p->out_bytes, ahead));
    }
    return DONE;
}
