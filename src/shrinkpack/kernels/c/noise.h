/* This file has Gaussian noise, and erasing, which may fill with it. The reference is augment/ops/noise.py. */
#pragma once

#include "sample.h"

INLINE Bits scramble(Bits bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

/* Returns the sine of angles for which 2^32 is a whole turn. */
INLINE Floats sine(Bits angle) {
    Bits is_behind = (Bits)((Ints)(angle + (1u << 30)) >> 31); /* It is over a quarter turn from 0. */
    Ints folded = (Ints)((angle & ~is_behind) | (((1u << 31) - angle) & is_behind));
    Floats x = to_floats(folded) * (3.14159265f * 0x1p-31f), square = x * x;
    static const float SERIES[] = {-1.0f / 39916800, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1};
    Floats sum = all(SERIES[0]);
    UNROLL for (int term = 1; term < 6; term++) sum = multiply_add(sum, square, all(SERIES[term]));
    return sum * x;
}

/* Returns the values from `first` on of the standard normal noise that a key gives to a sample of `count` values. */
INLINE Floats noise(uint32_t key, Index first, Index count) {
    int32_t half = (count + 1) / 2;
    Ints place = truncated(lane_numbers()) + (int32_t)first, is_cosine = place < half;
    Bits pair = (Bits)(place - (half & ~is_cosine));
    Floats size = magnitude(to_floats((Ints)scramble(key ^ scramble(pair))));
    Floats radius = square_root(logarithm((size + 0.5f) * 0x1p-31f) * -2);
    return radius * sine(scramble(key ^ scramble(pair + half)) + ((Bits)is_cosine & 1u << 30));
}

/* The arguments are the bits of the key, the standard deviation and the mean. */
static Status add_noise(Sample *s, const float *arguments, int flags) {
    TRY(make_upright(s));
    uint32_t key = READ(uint32_t, arguments);
    float sigma = arguments[1], mean = arguments[2];
    Index area = s->height * s->width, step = flags & COLOURLESS ? 0 : area;
    for (Index c = 0; c < s->channels; c++)
        for (Index at = 0; at < area; at += LANES) {
            float *p = s->own + c * s->plane + at;
            Floats drawn = noise(key, c * step + at, (s->channels - 1) * step + area);
            Floats v = multiply_add(drawn, all(sigma), load(p)) + mean;
            store(p, flags & CLAMP ? clamp(v, 0, 1) : v);
        }
    return DONE;
}

/* `box` is top, left, height and width, and then the bits of the key. */
static Status erase(Sample *s, const float *box, int flags, PerChannel spread, PerChannel fill) {
    Index top = whole(box[0]), left = whole(box[1]), height = whole(box[2]), width = whole(box[3]);
    if (!height || !width) return DONE;
    if (!is_within(s, top, left, height, width)) return BAD_SHAPE;
    TRY(make_upright(s));
    Index area = s->height * s->width;
    uint32_t key = READ(uint32_t, box + 4);
    for (Index c = 0; c < s->channels; c++) {
        float *plane = s->own + c * s->plane;
        Floats value = all(of_channel(fill, c)), gain = all(of_channel(spread, c));
        if (flags & FLAT) value += noise(key, c * area, s->channels * area)[0] * gain;
        for (Index start = top * s->width + left, y = 0; y < height; y++, start += s->width)
            for (Index x = 0; x < width; x += LANES) {
                Floats v = flags & NOISE ? noise(key, c * area + start + x, s->channels * area) * gain + value : value;
                store(plane + start + x, where(lane_numbers() < (float)(width - x), v, load(plane + start + x)));
            }
    }
    return DONE;
}
