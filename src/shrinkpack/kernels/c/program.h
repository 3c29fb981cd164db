/* This file runs a program. Each sample goes from its stored row to its place in the batch while it is in the cache. */
#pragma once

#include "execute.h"
#include "output.h"

/* A large sample does not stay in a core's own cache as floats, but one plane of a band stays in the nearest. */
#ifndef LARGE_VALUES
#define LARGE_VALUES (1 << 18) /* The fuzzer lowers it. */
#endif
enum { BAND_VALUES = 2048 };
/* A strip is some bands. It is made by the last step that moves pixels, and stays in the core's own cache. */
enum { STRIP_VALUES = LARGE_VALUES / 16 };

/* Returns the stored row of a sample, or NULL if there is no such row. `shards` ends with an entry for the total. */
static const char *locate(const Program *p, Index first, Index i) {
    int64_t row = p->rows ? p->rows[first + i] : i;
    const Shard *shard = p->shards;
    if (row < 0 || row >= shard[p->shard_count].first) return NULL;
    for (Index count = p->shard_count; count > 1; count -= count / 2)
        shard += shard[count / 2].first <= row ? count / 2 : 0;
    return shard->data + (row - shard->first) * p->row_bytes;
}

/* Says whether a step makes each row from that row alone. */
INLINE bool is_rowwise(const Instruction *step) {
    int code = step->code;
    return code == SATURATE || code == HUE || code == SHIFT_HSV || code == LINEAR || code == CURVE ||
           code == FROM_LAB || code == FLIP_ACROSS || (code == TONE && !(step->flags & CONTRAST));
}

/* Takes sample `number` of the draw through the instructions from `step` up to `end`. */
INLINE Status advance(Sample *sample, Index number, const Instruction *step, const Instruction *end) {
    for (; step < end; step++)
        if (!step->when || step->when[number]) TRY(execute(step, step->arguments + number * step->step, sample));
    return DONE;
}

/* These are the last two samples that have reached the MEET. */
typedef struct {
    Sample samples[2];
    Index places[2]; /* These are their places in the output, or -1. */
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

/* Shows the four stored samples that the first instruction names, as a mosaic. */
static Status find_tiles(const Program *p, Index first, Index count, Index i, Sample *sample, Tiles *tiles) {
    const float *arguments = p->instructions->arguments + (first + i) * p->instructions->step;
    tiles->centre_y = whole(arguments[0]), tiles->centre_x = whole(arguments[1]), tiles->fill = p->instructions->offset;
    if (tiles->centre_x < 0 || tiles->centre_x > sample->width || !fits(tiles->fill, sample->channels))
        return BAD_SHAPE;
    for (int number = 0; number < 4; number++) {
        const float *own = arguments + 2 + 3 * number;
        Index partner = i + whole(own[0]);
        tiles->samples[number] = *sample;
        if (partner < 0 || partner >= count || !(tiles->samples[number].data = locate(p, first, partner)))
            return BAD_SHAPE;
        tiles->shifts[number][0] = whole(own[1]), tiles->shifts[number][1] = whole(own[2]);
    }
    sample->tiles = tiles;
    return DONE;
}

INLINE Index band_rows(const Sample *s) { return MAX(BAND_VALUES / s->width, 1); }

/* Makes `band` show a few rows of a sample from `y` on. Its steps write to areas of its own. */
INLINE Status take_band(const Sample *s, Index y, Sample *band) {
    Index rows = MIN(band_rows(s), s->height - y);
    *band = *s, band->spare = BAND_AREAS;
    if (s->tiles) return band->wanted = (Rows){y, rows}, lay_tiles(band);
    narrow_to(band, y, 0, rows, s->width);
    return band->own = NULL, DONE;
}

/* Finds the mean gray that a change of contrast needs, without a copy of the whole sample. */
static Status measure_in_bands(const Sample *s, float gain, bool clamps, float *gray) {
    double total = 0;
    for (Index y = 0; y < s->height; y += band_rows(s)) {
        Sample band;
        TRY(take_band(s, y, &band));
        if (band.backwards) flip_across(&band); /* The processor fetches ahead only when memory is read forwards. */
        TRY(make_own(&band));
        total += (double)gray_of(&band, gain, clamps) * band.height;
    }
    return *gray = total / s->height, DONE;
}

/* Ends the rows of a large sample from row `top` on. Each band stays in the cache through all the steps that are left.
 */
static Status finish_in_bands(const Program *p, const Sample *s, Index number, const Instruction *step, Index top,
                              char *out) {
    Index row_bytes = s->width * ITEM_BYTES[p->out_type] * (p->channels_last ? s->channels : 1);
    if (s->channels != p->out_shape.channels || s->width != p->out_shape.width) return BAD_SHAPE;
    for (Index y = 0; y < s->height; y += band_rows(s)) {
        Sample band;
        TRY(take_band(s, y, &band));
        TRY(advance(&band, number, step, p->instructions + p->instruction_count));
        TRY(write_rows(p, &band, out + (top + y) * row_bytes, NULL));
    }
    return DONE;
}

/* Says whether a step makes a result of this height, and can make any rows of it by themselves. */
INLINE bool makes_strips(const Instruction *step, const float *arguments, const Sample *s, Index height) {
    if (is_upright_warp(step, arguments)) return s->height == height;
    bool is_smooth = step->code == RESIZE && (step->mode == BILINEAR || step->mode == BICUBIC);
    return (is_smooth || step->code == CROP) && !s->tiles && step->shape.height == height;
}

/* Ends a large sample with a step that `makes_strips`, and the rowwise ones after it. */
static Status finish_in_strips(const Program *p, const Sample *s, Index number, const Instruction *step, char *out) {
    Index height = p->out_shape.height, rows = MAX(STRIP_VALUES / p->out_shape.width, 1);
    for (Index y = 0; y < height; y += rows) {
        Sample strip = *s;
        strip.wanted = (Rows){y, MIN(rows, height - y)}, strip.own = NULL, strip.spare = STRIP_AREA;
        TRY(advance(&strip, number, step, step + 1));
        if (strip.wanted.count) { /* A resize had nothing to do. */
            Rows left = wanted_rows(&strip, height);
            narrow_to(&strip, left.first, 0, left.count, strip.width);
        }
        TRY(finish_in_bands(p, &strip, number, step + 1, y, out));
    }
    return DONE;
}

INLINE bool has_shape(const Sample *s, Shape shape) {
    return s->channels == shape.channels && s->height == shape.height && s->width == shape.width;
}

/* Says whether a step is a crop that finishes a sample of bytes, so that no floats are needed. */
INLINE bool only_crops(const Program *p, const Instruction *step, const Sample *s) {
    Shape made = p->out_shape;
    bool finishes =
        s->channels == made.channels && step->shape.height == made.height && step->shape.width == made.width;
    return step->code == CROP && step->mode == CONSTANT && finishes && fits(step->offset, s->channels) &&
           keeps_bytes(p, s);
}

/* Takes a whole sample through the instructions from `step` on, and writes it out. */
INLINE Status finish_whole(const Program *p, Sample *s, Index number, const Instruction *step, char *out,
                           const char *ahead) {
    TRY(advance(s, number, step, p->instructions + p->instruction_count));
    if (s->tiles) TRY(lay_tiles(s));
    return has_shape(s, p->out_shape) ? write_rows(p, s, out, ahead) : BAD_SHAPE;
}

/* Does the same for a large sample, of which the last steps make only a few rows at a time. */
static Status finish_large(const Program *p, Sample *s, Index number, const Instruction *step, char *out) {
    const Instruction *end = p->instructions + p->instruction_count, *rowwise = end;
    bool only_flips = true;
    for (; rowwise > step && is_rowwise(rowwise - 1); rowwise--) only_flips &= rowwise[-1].code == FLIP_ACROSS;
    const Instruction *last = rowwise - (rowwise > step);
    TRY(advance(s, number, step, last));
    float gray;
    if (last < rowwise && (!last->when || last->when[number])) {
        const float *arguments = last->arguments + number * last->step;
        if (last + 1 == end && only_crops(p, last, s))
            return copy_window(p, *s, whole(arguments[0]), whole(arguments[1]), last->offset, (uint8_t *)out), DONE;
        if (makes_strips(last, arguments, s, p->out_shape.height)) return finish_in_strips(p, s, number, last, out);
        if (last->code == TONE) {
            TRY(measure_in_bands(s, arguments[0] * last->gain.values[0], last->flags & CLAMP, &gray));
            s->gray = &gray, rowwise = last, only_flips = false;
        }
        TRY(advance(s, number, last, rowwise));
    }
    /* With nothing left but one pass into planes of floats, whole planes stream through memory faster than bands. */
    if (only_flips && !s->tiles && p->out_type == FLOAT32 && !p->channels_last)
        return finish_whole(p, s, number, rowwise, out, NULL);
    return has_shape(s, p->out_shape) ? finish_in_bands(p, s, number, rowwise, 0, out) : BAD_SHAPE;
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
    bool is_mosaic = p->instruction_count && !p->meeting && p->instructions->code == TILES;
    const Instruction *rest = p->meeting ? p->meeting + 1 : p->instructions + is_mosaic;
    bool is_large = made.channels * made.height * made.width > LARGE_VALUES;
    Tiles tiles;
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
        if (is_mosaic) TRY(find_tiles(p, first, count, i, &sample, &tiles));
        TRY(is_large ? finish_large(p, &sample, first + i, rest, out + i * p->out_bytes)
                     : finish_whole(p, &sample, first + i, rest, out + i * p->out_bytes, ahead));
    }
    return DONE;
}
