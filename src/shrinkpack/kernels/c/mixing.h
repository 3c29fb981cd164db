/* These are the steps of MixUp and CutMix. The reference is augment/ops/mixing.py. */
#pragma once

#include "sample.h"

/* A class index becomes a row of zeros with a one. */
static Status one_hot(Sample *s, Index classes) {
    if (s->channels * s->height * s->width != 1) return BAD_SHAPE;
    TRY(make_own(s));
    int32_t label = READ(int32_t, s->own);
    TRY(renew(s, 1, classes));
    memset(s->own, 0, classes * sizeof(float));
    if (label >= 0 && label < classes) s->own[label] = 1;
    return DONE;
}

/* Moves the sample to an area that no other step writes, where it stays as it is for the next one to mix with. */
static Status set_aside(Sample *s, int area) {
    Index plane = plane_floats(s->height, s->width);
    float *planes = reserve(s->scratch, area, s->channels * plane);
    if (!planes) return NO_MEMORY;
    for (Index c = 0; c < s->channels; c++) read_plane(s, c, AS_THEY_ARE, planes + c * plane, s->width);
    s->data = (const char *)planes, s->type = FLOAT32, s->own = NULL;
    s->plane = plane, s->row = s->width, s->backwards = false;
    return DONE;
}

/* Says whether the sample has the shape of its partner. */
INLINE bool can_mix(const Sample *s) {
    const Sample *other = s->partner;
    return other && other->channels == s->channels && other->height == s->height && other->width == s->width;
}

/* It follows the MEET at once, so both samples are as `set_aside` left them. */
static Status blend(Sample *s, float share, float gain) {
    if (!can_mix(s) || s->type != FLOAT32 || s->backwards || s->row != s->width || s->plane != s->partner->plane)
        return BAD_SHAPE;
    const float *own = (const float *)s->data, *other = (const float *)s->partner->data;
    TRY(renew(s, s->height, s->width));
    Floats own_share = all(share * gain), other_share = all((1 - share) * gain);
    for (Index c = 0; c < s->channels; c++)
        for (Index at = c * s->plane, end = at + s->height * s->width; at < end; at += LANES)
            store(s->own + at, multiply_add(load(own + at), own_share, load(other + at) * other_share));
    return DONE;
}

/* `box` is top, left, height and width. */
static Status paste(Sample *s, const float *box) {
    Index top = whole(box[0]), left = whole(box[1]), height = whole(box[2]), width = whole(box[3]);
    if (!height || !width) return DONE;
    if (!can_mix(s) || !is_within(s, top, left, height, width)) return BAD_SHAPE;
    TRY(make_upright(s));
    for (Index c = 0; c < s->channels; c++) {
        float *own = s->own + c * s->plane + top * s->width + left;
        const float *other = (const float *)address(s->partner, c, top, left);
        for (Index y = 0; y < height; y++, own += s->width, other += s->width) {
            Index x = 0;
            for (; x + LANES <= width; x += LANES) store(own + x, load(other + x));
            store(own + x, where(lane_numbers() < (float)(width - x), load(other + x), load(own + x)));
        }
    }
    return DONE;
}
