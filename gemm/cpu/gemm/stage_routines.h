/* Activations into a kernel's words. Include a vec header first. */
#pragma once

#include <math.h>

#include "gemm/cpu/gemm/kernel.h"
#include "gemm/cpu/gemm/words.h"

/* Up to a vector of the `left` values that remain, which may be none. */
static HG_INLINE vf load_rest(const float *from, int64_t left) {
    return left > 0 ? vf_load_upto(from, left) : vf_zero();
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

/* `poison` stays zero while every value is finite. */
typedef struct {
    vf low, high, poison;
} lane_ranges;

static HG_INLINE lane_ranges widen_ranges(lane_ranges r, vf a, vf b) {
    vf poison = r.poison + vf_fma(a, vf_zero(), b * 0.0f);
    return (lane_ranges){vf_min(r.low, vf_min(a, b)), vf_max(r.high, vf_max(a, b)), poison};
}

static HG_INLINE hg_range range_of(const float *from, int64_t count) {
    lane_ranges r = {vf_zero(), vf_zero(), vf_zero()};
    int64_t i = 0;
    for (; i + 2 * VF_LANES <= count; i += 2 * VF_LANES)
        r = widen_ranges(r, vf_load(from + i), vf_load(from + i + VF_LANES));
    if (i < count)
        r = widen_ranges(r, vf_load_upto(from + i, count - i), load_rest(from + i + VF_LANES, count - i - VF_LANES));
    if (!vmask_all(vf_equal(r.poison, vf_zero()))) return (hg_range){0, NAN};
    return (hg_range){-vf_largest(-r.low), vf_largest(r.high)};
}

static hg_range measure(const float *from, int64_t count) { return range_of(from, count); }

/* Adding 1.5 x 2^23 leaves the nearest whole number in a float's low bits. */
static HG_INLINE vbits quantise(vf x, vf inverse, vf shifted_zero) {
    vf shifted = vf_fma(x, inverse, shifted_zero);
    return (vbits)vf_min(vf_max(shifted, vf_splat(0x1.8p23f)), vf_splat(0x1.8p23f + 255));
}

/* Writes `padded` values, of which the first `count` are real. */
static HG_INLINE void quantise_run(const float *from, int64_t count, hg_quantum quantum, char *to, int64_t padded,
                                   const int64_t value_bytes) {
    const vf inverse = vf_splat(quantum.scale > 0 ? 1 / quantum.scale : 0), zero = vf_splat(0x1.8p23f + quantum.zero);
    int64_t c = 0;
    for (; c + VF_LANES <= count; c += VF_LANES)
        store_narrowed(to + c * value_bytes, quantise(vf_load(from + c), inverse, zero), value_bytes, VF_LANES);
    for (; c < padded; c += VF_LANES)
        store_narrowed(to + c * value_bytes, quantise(load_rest(from + c, count - c), inverse, zero), value_bytes,
                       hg_min(VF_LANES, padded - c));
}

static HG_INLINE void stage_int8_as(const hg_pixels *p, const int64_t value_bytes) {
    for (int64_t i = 0; i < p->count; i++) {
        const float *from = p->from + i * p->from_stride;
        if (!p->shared) p->quanta[i] = hg_range_quantum(range_of(from, p->channels));
        quantise_run(from, p->channels, p->shared ? *p->shared : p->quanta[i],
                     p->to + i * p->block_words * HG_WORD_BYTES, p->block_words * p->depth, value_bytes);
    }
}

static void stage_int8(const hg_pixels *p) { p->depth == 4 ? stage_int8_as(p, 1) : stage_int8_as(p, 2); }

/* A block with no negative value, as after ReLU, gets all 255 steps. */
static HG_INLINE hg_quantum block_quantum(hg_range range) {
    bool is_signed = range.low < 0;
    float scale = (-range.low > range.high ? -range.low : range.high) / (is_signed ? 127.0f : 255.0f);
    return (hg_quantum){scale >= 0x1p-120f ? scale : scale * 0, is_signed ? 128 : 0};
}

static HG_INLINE void stage_w8_as(const hg_pixels *p, const int64_t value_bytes) {
    const int64_t block = p->block_words * p->depth;
    char *to = p->to;
    for (int64_t i = 0; i < p->count; i++) {
        for (int64_t first = 0; first < p->blocks * block; first += block) {
            const float *from = p->from + i * p->from_stride + first;
            int64_t count = hg_min(block, p->channels - first);
            hg_quantum quantum = block_quantum(range_of(from, count));
            quantise_run(from, count, quantum, to, block, value_bytes);
            quantum.zero = quantum.zero ? -1 : 0;
            memcpy(to + block * value_bytes, &quantum, sizeof quantum);
            to += block * value_bytes + sizeof quantum;
        }
    }
}

static void stage_w8(const hg_pixels *p) { p->depth == 4 ? stage_w8_as(p, 1) : stage_w8_as(p, 2); }
