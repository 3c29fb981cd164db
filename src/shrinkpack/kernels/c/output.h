/* Writes a finished sample to its place in the batch, in the type and the layout that the batch has. */
#pragma once

#include "sample.h"

/* Shuffled rows come from anywhere in memory, so the start of each is asked for some samples ahead. Along a large row
 * the processor does that by itself. */
enum { AHEAD = 2, PREFETCH_BYTES = 4096 };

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
        for (; i < count; i++) ((Item *)out)[i] = value;                                                               \
        break;
    Index i = 0;
    for (; type == UINT8 && i + WIDTH <= count; i += WIDTH) {
        Floats v[4];
        UNROLL for (int j = 0; j < 4; j++) v[j] = load(in + i + j * LANES);
        store_levels((uint8_t *)out + i, v);
    }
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

/* Says whether a sample is still bytes, which the batch takes as they are. */
INLINE bool keeps_bytes(const Program *p, const Sample *s) {
    bool is_bytes = (s->type == UINT8 || s->type == RGBX) && !s->backwards && !s->tiles;
    return is_bytes && p->out_type == UINT8 && p->scaling == COPY && !(p->channels_last && s->channels > 1);
}

/* Writes such a sample into the planes of the batch's. `out` is the place of its first pixel. */
static void copy_bytes(const Program *p, const Sample *s, uint8_t *out) {
    Index width = s->width, row = p->out_shape.width, plane = p->out_shape.height * row;
    for (Index y = 0; y < s->height; y++)
        for (Index c = 0; c < s->channels; c++) {
            const char *restrict from = address(s, c, y, 0);
            uint8_t *restrict to = out + c * plane + y * row;
            if (s->type == UINT8)
                memcpy(to, from, width);
            else
                for (Index x = 0, shift = 8 * (c & 3); x < width; x++)
                    to[x] = READ(uint32_t, from + 4 * x) >> (int)shift;
        }
}

/* Writes a window of such a sample, which may reach outside it, as the whole of the batch's sample. */
static void copy_window(const Program *p, Sample s, Index top, Index left, PerChannel fill, uint8_t *out) {
    Index height = p->out_shape.height, width = p->out_shape.width;
    Index y = MAX(-top, 0), rows = MIN(height, s.height - top) - y;
    Index x = MAX(-left, 0), columns = MIN(width, s.width - left) - x;
    for (Index c = 0; c < s.channels && (rows < height || columns < width); c++)
        memset(out + c * height * width, to_level(of_channel(fill, c), 255), height * width);
    if (rows <= 0 || columns <= 0) return;
    narrow_to(&s, top + y, left + x, rows, columns);
    copy_bytes(p, &s, out + y * width + x);
}

/* Writes some rows of a sample, or all. Meanwhile, the row `ahead` is asked for. */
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
    if (keeps_bytes(p, s)) return copy_bytes(p, s, (uint8_t *)out), DONE;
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
