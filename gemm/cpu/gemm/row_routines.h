/* Long rows of activations into bytes, with a quantum to each. One loop rounds a row, measures the next and fetches the
 * one after, so memory is read at an even pace. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/stage_routines.h"

enum { ROW_GROUP = 4, ROW_GROUP_FLOATS = ROW_GROUP * VF_LANES, SHORTEST_LONG_ROW = 192 };

static HG_INLINE vf load_spread(const float *row, const float *spreads, int64_t at, int64_t left) {
    return spreads ? load_rest(row + at, left) * load_rest(spreads + at, left) : load_rest(row + at, left);
}

static HG_INLINE lane_ranges cover_group(lane_ranges r, const float *row, const float *spreads, int64_t at,
                                         int64_t left) {
    vf x[ROW_GROUP];
    HG_UNROLL for (int i = 0; i < ROW_GROUP; i++) x[i] =
        load_spread(row, spreads, at + i * VF_LANES, left - i * VF_LANES);
    const vf poison = vf_fma(x[0], vf_zero(), vf_fma(x[1], vf_zero(), vf_fma(x[2], vf_zero(), x[3] * 0.0f)));
    return widen_ranges(r, vf_min(vf_min(x[0], x[1]), vf_min(x[2], x[3])),
                        vf_max(vf_max(x[0], x[1]), vf_max(x[2], x[3])), poison);
}

static HG_INLINE void quantise_group(const float *row, const float *spreads, int64_t at, lane_quanta q, char *to) {
#ifdef VF_HAS_BYTE_STORE
    vbits wholes[ROW_GROUP];
    HG_UNROLL for (int i = 0; i < ROW_GROUP; i++) {
        const vf x = load_spread(row, spreads, at + i * VF_LANES, VF_LANES);
        wholes[i] = (vbits)vf_fma(x, q.inverse, q.shifted_zero) - (vbits)vf_splat(HG_ROUNDER);
    }
    vf_store_bytes(to + at, wholes);
#else
    HG_UNROLL for (int i = 0; i < ROW_GROUP; i++, at += VF_LANES) {
        store_narrowed(to + at, quantise(load_spread(row, spreads, at, VF_LANES), q.inverse, q.shifted_zero), 1,
                       VF_LANES);
    }
#endif
}

static HG_INLINE lane_quanta quantum_of_row(lane_ranges r) {
    const lane_ranges whole = {vf_splat(-vf_largest(-r.low)), vf_splat(vf_largest(r.high)), vf_splat(vf_sum(r.poison))};
    return choose_quanta(whole, false);
}

static HG_INLINE void stage_rows(const hg_pixels *pixels, const float *spreads) {
    const hg_pixels p = *pixels;
    const int64_t padded = p.block_words * HG_WORD_BYTES, grouped = p.channels / ROW_GROUP_FLOATS * ROW_GROUP_FLOATS;
    const lane_ranges empty = {vf_zero(), vf_zero(), vf_zero()};
    lane_ranges r = empty;
    for (int64_t c = 0; c < grouped; c += ROW_GROUP_FLOATS) r = cover_group(r, p.from, spreads, c, ROW_GROUP_FLOATS);
    for (int64_t i = 0; i < p.count; i++) {
        const float *row = p.from + i * p.from_stride, *next = i + 1 < p.count ? row + p.from_stride : row;
        const float *upcoming = row + 2 * p.from_stride;
        char *to = p.to + i * padded;
        if (grouped < p.channels) r = cover_group(r, row, spreads, grouped, p.channels - grouped);
        const lane_quanta q = quantum_of_row(r);
        p.quanta[i] = (hg_quantum){q.scale[0], (int32_t)(((vbits)q.shifted_zero)[0] & 0xff)};
        r = empty;
        for (int64_t c = 0; c < grouped; c += ROW_GROUP_FLOATS) {
            HG_UNROLL for (int line = 0; line < ROW_GROUP_FLOATS; line += HG_LINE_BYTES / (int)sizeof(float)) {
                __builtin_prefetch(upcoming + c + line);
            }
            r = cover_group(r, next, spreads, c, ROW_GROUP_FLOATS);
            quantise_group(row, spreads, c, q, to);
        }
        for (int64_t c = grouped; c < padded; c += VF_LANES)
            store_narrowed(to + c, quantise(load_spread(row, spreads, c, p.channels - c), q.inverse, q.shifted_zero), 1,
                           hg_min(VF_LANES, padded - c));
    }
}

static void stage_int8(const hg_pixels *p) {
    if (p->spreads)
        stage_rows(p, p->spreads);
    else if (p->depth < 4)
        stage_quantised(p, false, 2);
    else if (p->range || p->channels < SHORTEST_LONG_ROW)
        stage_quantised(p, false, 1);
    else
        stage_rows(p, NULL);
}
