/* Activations into a kernel's words. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"
#include "gemm/cpu/gemm/words.h"

enum { AHEAD_FLOATS = 1024, PICTURE_CHANNELS = 4 /* with the one that fills the word */ };

/* Up to a vector of the `left` values that remain, which may be none. */
static HG_INLINE vf load_rest(const float *from, int64_t left) {
    return left > 0 ? vf_load_upto(from, left) : vf_zero();
}

static HG_INLINE vf centre_vector(const float *from, const float *means, const float *spreads, float *to, int64_t left,
                                  vf sums) {
    const vf x = vf_load_upto(from, left);
    vf_store_upto(to, x * vf_load_upto(spreads, left), left);
    return vf_fma(x, vf_load_upto(means, left), sums);
}

static float centre(const float *from, const float *means, const float *spreads, float *to, int64_t count) {
    enum { CHAINS = 4 };
    vf sums[CHAINS] = {vf_zero(), vf_zero(), vf_zero(), vf_zero()};
    int64_t c = 0;
    while (c + CHAINS * VF_LANES <= count) {
        HG_UNROLL for (int i = 0; i < CHAINS; i++, c += VF_LANES) {
            sums[i] = centre_vector(from + c, means + c, spreads + c, to + c, VF_LANES, sums[i]);
        }
    }
    for (; c < count; c += VF_LANES)
        sums[0] = centre_vector(from + c, means + c, spreads + c, to + c, count - c, sums[0]);
    return vf_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void stage_f32(const hg_pixels *p) {
    float *to = (float *)p->to;
    if (p->from_stride == p->channels) {
        memcpy(to, p->from, p->count * p->channels * sizeof *to);
        return;
    }
    for (int64_t i = 0; i < p->count; i++, to += p->channels)
        for (int64_t c = 0; c < p->channels; c += VF_LANES)
            vf_store_upto(to + c, vf_load_upto(p->from + i * p->from_stride + c, p->channels - c), p->channels - c);
}

static void stage_bf16(const hg_pixels *p) {
    if (p->depth == 1) {
        stage_f32(p);
        return;
    }
    const int64_t channels = p->channels, padded = 2 * p->block_words;
    for (int64_t i = 0; i < p->count; i++) {
        const float *from = p->from + i * p->from_stride;
        char *to = p->to + 2 * i * padded;
        int64_t c = 0;
        for (; c + VF_LANES <= channels; c += VF_LANES)
            store_narrowed(to + 2 * c, round_to_bf16(vf_load(from + c)), 2, VF_LANES);
        if (c < padded) store_narrowed(to + 2 * c, round_to_bf16(load_rest(from + c, channels - c)), 2, padded - c);
    }
}

/* `poison` stays zero while every value is finite, and is otherwise NaN. */
typedef struct {
    vf low, high, poison;
} lane_ranges;

static HG_INLINE lane_ranges widen_ranges(lane_ranges r, vf low, vf high, vf poison) {
    return (lane_ranges){vf_min(r.low, low), vf_max(r.high, high), r.poison + poison};
}

static HG_INLINE lane_ranges cover_pair(lane_ranges r, vf a, vf b) {
    return widen_ranges(r, vf_min(a, b), vf_max(a, b), vf_fma(a, vf_zero(), b * 0.0f));
}

static HG_INLINE lane_ranges ranges_of(const float *from, int64_t count) {
    lane_ranges r = {vf_zero(), vf_zero(), vf_zero()};
    int64_t i = 0;
    for (; i + 2 * VF_LANES <= count; i += 2 * VF_LANES)
        r = cover_pair(r, vf_load(from + i), vf_load(from + i + VF_LANES));
    if (i < count)
        r = cover_pair(r, vf_load_upto(from + i, count - i), load_rest(from + i + VF_LANES, count - i - VF_LANES));
    return r;
}

static hg_range measure(const float *from, int64_t count) {
    lane_ranges r = ranges_of(from, count);
    return (hg_range){-vf_largest(-r.low), vf_largest(r.high) + vf_sum(r.poison)};
}

/* Values that share a quantum. They are worked VF_LANES spans at a time, one to a lane. */
typedef struct {
    const float *from;
    int64_t count;
} span;

/* Lane i gets the greatest of x[i]'s lanes. Each turn joins the next two vectors, and queues the result behind all. */
static HG_INLINE vf largest_of_each(vf x[VF_LANES]) {
    HG_UNROLL for (int i = 0; i < VF_LANES - 1; i++) {
        const vf a = x[2 * i % VF_LANES], b = x[(2 * i + 1) % VF_LANES];
        x[i] = vf_max(vf_even_lanes(a, b), vf_odd_lanes(a, b));
    }
    return x[VF_LANES - 2];
}

/* A maximum can lose a NaN, so poison travels as an infinity. */
static HG_INLINE lane_ranges range_of_each(const span spans[VF_LANES], int count) {
    vf depths[VF_LANES], highs[VF_LANES];
    for (int i = 0; i < VF_LANES; i++) {
        const lane_ranges r = ranges_of(spans[i].from, i < count ? spans[i].count : 0);
        depths[i] = -r.low, highs[i] = vf_select(vf_is_nan(r.poison), vf_splat(INFINITY), r.high);
    }
    const vf high = largest_of_each(highs);
    return (lane_ranges){-largest_of_each(depths), high, high * 0.0f};
}

typedef struct {
    vf scale, inverse, shifted_zero;
} lane_quanta;

/* A w8 block is symmetric, unless it has no negative value, as after ReLU; then it gets all 255 steps. */
static HG_INLINE lane_quanta choose_quanta(lane_ranges r, const bool is_w8) {
    vmask is_signed = vf_less(r.low, vf_zero());
    vf scale = is_w8 ? vf_max(-r.low, r.high) / vf_select(is_signed, vf_splat(127), vf_splat(255))
                     : (r.high * 0.5f - r.low * 0.5f) / 127.5f;
    vmask is_nothing = vf_less(scale, vf_splat(0x1p-120f));
    vf inverse = vf_select(is_nothing, vf_zero(), 1.0f / scale);
    vf zero = is_w8 ? vf_select(is_signed, vf_splat(HG_ROUNDER + 128), vf_splat(HG_ROUNDER))
                    : vf_fma(-r.low, inverse, vf_splat(HG_ROUNDER));
    return (lane_quanta){vf_select(is_nothing, vf_zero(), scale) + r.poison, inverse, zero};
}

/* Rounding can take the highest value to 256, but not the lowest below 0. */
static HG_INLINE vbits quantise(vf x, vf inverse, vf shifted_zero) {
    return (vbits)vf_min(vf_fma(x, inverse, shifted_zero), vf_splat(HG_ROUNDER + 255));
}

/* Fetches on the way the `upcoming` values, which are the next to be read. */
static HG_INLINE void quantise_span(span s, const float *upcoming, vf inverse, vf zero, char *to, int64_t padded,
                                    const int64_t value_bytes) {
    int64_t c = 0;
#ifdef VF_HAS_BYTE_STORE
    for (; value_bytes == 1 && c + 4 * VF_LANES <= s.count; c += 4 * VF_LANES) {
        vbits steps[4];
        HG_UNROLL for (int i = 0; i < 4; i++) {
            __builtin_prefetch(upcoming + c + i * VF_LANES, 0, 2);
            steps[i] = (vbits)vf_fma(vf_load(s.from + c + i * VF_LANES), inverse, zero) - (vbits)vf_splat(HG_ROUNDER);
        }
        vf_store_bytes(to + c, steps);
    }
#endif
    for (; c + VF_LANES <= s.count; c += VF_LANES) {
        __builtin_prefetch(upcoming + c, 0, 2);
        store_narrowed(to + c * value_bytes, quantise(vf_load(s.from + c), inverse, zero), value_bytes, VF_LANES);
    }
    for (; c < padded; c += VF_LANES)
        store_narrowed(to + c * value_bytes, quantise(load_rest(s.from + c, s.count - c), inverse, zero), value_bytes,
                       hg_min(VF_LANES, padded - c));
}

/* Rounds them as they lie, and then gives each a word. Its last byte meets only weights of zero. */
static HG_INLINE void stage_colours(const hg_pixels *p, lane_quanta q) {
    enum { COLOURS = PICTURE_CHANNELS - 1, MOST_PIXELS = 256 };
    char bytes[MOST_PIXELS * COLOURS + 1];
    for (int64_t first = 0; first < p->count; first += MOST_PIXELS) {
        const int64_t count = hg_min(MOST_PIXELS, p->count - first);
        const span all = {p->from + first * COLOURS, count * COLOURS};
        quantise_span(all, all.from + all.count, q.inverse, q.shifted_zero, bytes, all.count + 1, 1);
        for (int64_t i = 0; i < count; i++)
            memcpy(p->to + (first + i) * HG_WORD_BYTES, bytes + i * COLOURS, HG_WORD_BYTES);
    }
}

/* int8 pixels that share a range, and so the first one's quantum. */
static HG_INLINE void stage_alike(const hg_pixels *pixels, const int64_t value_bytes) {
    const hg_pixels p = *pixels;
    const int64_t padded = p.block_words * p.depth;
    const lane_quanta q = choose_quanta(
        (lane_ranges){vf_splat(p.range->low), vf_splat(p.range->high), vf_splat(p.range->high * 0)}, false);
    *p.quanta = (hg_quantum){q.scale[0], (int32_t)(((vbits)q.shifted_zero)[0] & 0xff)};
    if (p.from_stride == padded && p.channels == padded) {
        const span all = {p.from, p.count * padded};
        quantise_span(all, p.from + hg_min(all.count, AHEAD_FLOATS), q.inverse, q.shifted_zero, p.to, all.count,
                      value_bytes);
        return;
    }
    if (value_bytes == 1 && p.channels == PICTURE_CHANNELS - 1 && p.from_stride == p.channels) {
        stage_colours(&p, q);
        return;
    }
    for (int64_t i = 0; i < p.count; i++) {
        const span pixel = {p.from + i * p.from_stride, p.channels};
        char *to = p.to + i * padded * value_bytes;
        if (padded == PICTURE_CHANNELS)
            store_narrowed(to, quantise(vf_load_first(pixel.from, pixel.count), q.inverse, q.shifted_zero), value_bytes,
                           PICTURE_CHANNELS);
        else
            quantise_span(pixel, pixel.from + p.from_stride, q.inverse, q.shifted_zero, to, padded, value_bytes);
    }
}

static HG_INLINE void stage_quantised(const hg_pixels *pixels, const bool is_w8, const int64_t value_bytes) {
    if (!is_w8 && pixels->range) {
        stage_alike(pixels, value_bytes);
        return;
    }
    const hg_pixels p = *pixels;
    const int64_t padded = p.block_words * p.depth, total = p.count * p.blocks;
    span spans[VF_LANES] = {{0}};
    char *to = p.to;
    for (int64_t done = 0, pixel = 0, channel = 0; done < total; done += VF_LANES) {
        int count = (int)hg_min(VF_LANES, total - done);
        for (int i = 0; i < count; i++) {
            spans[i] = (span){p.from + pixel * p.from_stride + channel, hg_min(padded, p.channels - channel)};
            if ((channel += padded) >= p.channels) channel = 0, pixel++;
        }
        lane_quanta q = choose_quanta(range_of_each(spans, count), is_w8);
        for (int i = 0; i < count; i++) {
            const float *upcoming = p.upcoming ? p.upcoming + (spans[i].from - p.from) : spans[i].from + count * padded;
            quantise_span(spans[i], upcoming, vf_splat(q.inverse[i]), vf_splat(q.shifted_zero[i]), to, padded,
                          value_bytes);
            to += padded * value_bytes;
            hg_quantum quantum = {q.scale[i], (int32_t)(((vbits)q.shifted_zero)[i] & 0xff)};
            if (is_w8) quantum.zero = -(quantum.zero >> 7);
            memcpy(is_w8 ? to : (char *)(p.quanta + done + i), &quantum, sizeof quantum);
            if (is_w8) to += sizeof quantum;
        }
    }
}

static void stage_w8(const hg_pixels *p) { p->depth == 4 ? stage_quantised(p, true, 1) : stage_quantised(p, true, 2); }
