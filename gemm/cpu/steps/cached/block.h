/* Makes the parts of a tile from one block, and merges them. Define first what products.h asks for.
 *
 * What a query does not see cannot reach it. In floats such values are left out of its sums, and in fixed point their
 * weight is zero. */
#pragma once

#include "gemm/cpu/steps/cached/products.h"
#include "gemm/cpu/vec/math.h"

enum { WEIGHED_ROWS = HG_QUERY_TILE / 2 };

/* What follows the sums of a part. In fixed point they have a scale, and so has a query. */
typedef struct {
    float largest, total, scale;
} part_tail;

static HG_INLINE part_tail *tail_of(float *parts, int64_t index, int64_t part_floats) {
    return (part_tail *)(parts + (index + 1) * part_floats) - 1;
}

/* 2^lowered, but never so small that its products would be subnormal. That floor changes no total. A rough one is
 * within 1.1e-4 of itself, which is less than rounding to fixed point adds. */
static HG_INLINE vf power_of(vf lowered, const bool is_rough) {
    static const float terms[] = {1, 0.693282930f, 0.242210970f, 0.0550089300f};
    const vf x = vf_max(vf_splat(-48), lowered), biased = x + (HG_ROUNDER + 127);
    if (!is_rough) return vf_exp2_normal(x);
    return vf_polynomial(x - (biased - (HG_ROUNDER + 127)), terms, HG_COUNT(terms)) * (vf)((vbits)biased << 23);
}

/* The keys that a query sees, and the first and last of their vectors. */
typedef struct {
    int64_t first, end, first_at, last_at;
} seen_keys;

static HG_INLINE seen_keys seen_by(const block_tile *tile, int64_t r) {
    return (seen_keys){tile->firsts[r], tile->ends[r], tile->firsts[r] & -VF_LANES, (tile->ends[r] - 1) & -VF_LANES};
}

/* Gives the vector at `at`, with `filler` in the lanes of keys that are not seen. */
static HG_INLINE vf hide_lanes(vf x, const seen_keys *seen, int64_t at, float filler) {
    if (at < seen->first) x = vf_select(vmask_first(seen->first - at), vf_splat(filler), x);
    return seen->end - at < VF_LANES ? vf_select(vmask_first(seen->end - at), x, vf_splat(filler)) : x;
}

static HG_INLINE vf hide_scores(float *scores, const seen_keys *seen, int64_t at) {
    const vf shown = hide_lanes(vf_load(scores + at), seen, at, -INFINITY);
    vf_store(scores + at, shown);
    return shown;
}

/* Here and below, `count` queries with the same vectors take turns, so that one's latency hides in the others'. */
static HG_INLINE void find_largest(block_tile *tile, int64_t row, const int count, float *largest) {
    const seen_keys all = seen_by(tile, row);
    vf tops[WEIGHED_ROWS];
    HG_UNROLL for (int r = 0; r < count; r++) {
        const seen_keys seen = seen_by(tile, row + r);
        const vf top = hide_scores(tile->scores[row + r], &seen, all.first_at);
        tops[r] =
            all.last_at > all.first_at ? vf_max(hide_scores(tile->scores[row + r], &seen, all.last_at), top) : top;
    }
    for (int64_t at = all.first_at + VF_LANES; at < all.last_at; at += VF_LANES)
        HG_UNROLL for (int r = 0; r < count; r++) tops[r] = vf_max(vf_load(tile->scores[row + r] + at), tops[r]);
    HG_UNROLL for (int r = 0; r < count; r++) largest[r] = vf_largest(tops[r]);
}

typedef struct {
    float largest[WEIGHED_ROWS], scales[WEIGHED_ROWS];
    vf totals[WEIGHED_ROWS], scaled_totals[WEIGHED_ROWS];
} weighing;

/* In fixed point a weight takes in its value's scale. */
static HG_INLINE void weigh_vectors(block_tile *tile, int64_t row, const int count, int64_t at, const bool is_edge,
                                    weighing *w, const bool is_fixed) {
    HG_UNROLL for (int r = 0; r < count; r++) {
        const seen_keys seen = seen_by(tile, row + r);
        const vf lowered = vf_load(tile->scores[row + r] + at) - w->largest[r];
        vf weight = power_of(is_fixed ? lowered * w->scales[r] : lowered, is_fixed);
        w->totals[r] += weight;
        if (is_fixed) weight *= vf_load(tile->value_scales + at);
        if (is_fixed && is_edge) weight = hide_lanes(weight, &seen, at, 0);
        w->scaled_totals[r] += weight;
        vf_store(tile->scores[row + r] + at, weight);
    }
}

/* In fixed point a query's weights are made to add up to FIXED_LENGTH, and its bounds then count pairs. */
static HG_INLINE void weigh_rows(block_tile *tile, int64_t row, const int count, const bool is_fixed) {
    const seen_keys all = seen_by(tile, row);
    weighing w;
    float factors[WEIGHED_ROWS];
    find_largest(tile, row, count, w.largest);
    HG_UNROLL for (int r = 0; r < count; r++) {
        w.scales[r] = is_fixed ? tail_of(tile->queries, row + r, tile->part_floats)->scale : 1;
        w.totals[r] = w.scaled_totals[r] = vf_zero();
    }
    weigh_vectors(tile, row, count, all.first_at, true, &w, is_fixed);
    for (int64_t at = all.first_at + VF_LANES; at < all.last_at; at += VF_LANES)
        weigh_vectors(tile, row, count, at, false, &w, is_fixed);
    if (all.last_at > all.first_at) weigh_vectors(tile, row, count, all.last_at, true, &w, is_fixed);
    HG_UNROLL for (int r = 0; r < count; r++) {
        const float scale = is_fixed ? vf_sum(w.scaled_totals[r]) * (1.0f / FIXED_LENGTH) : 1;
        *tail_of(tile->parts, row + r, tile->part_floats) =
            (part_tail){w.largest[r] * w.scales[r], vf_sum(w.totals[r]), scale};
        factors[r] = 1 / scale;
        tile->firsts[row + r] >>= is_fixed;
        tile->ends[row + r] = (tile->ends[row + r] + is_fixed) >> is_fixed;
    }
    for (int64_t at = all.first_at; at <= all.last_at && is_fixed; at += VF_LANES)
        HG_UNROLL for (int r = 0; r < count; r++)
            store_fixed((uint16_t *)tile->scores[row + r] + at, vf_load(tile->scores[row + r] + at), factors[r]);
}

static HG_INLINE void weigh_block(block_tile *tile, const bool is_fixed) {
    for (int64_t row = 0; row < tile->rows;) {
        const seen_keys first = seen_by(tile, row), last = seen_by(tile, hg_min(row + WEIGHED_ROWS, tile->rows) - 1);
        if (row + WEIGHED_ROWS <= tile->rows && first.first_at == last.first_at && first.last_at == last.last_at) {
            weigh_rows(tile, row, WEIGHED_ROWS, is_fixed);
            row += WEIGHED_ROWS;
        } else {
            weigh_rows(tile, row++, 1, is_fixed);
        }
    }
}

/* Cuts the weights, whose bounds now count words, into spans that the same queries have: one for all, and short ones at
 * a diagonal or a window's edge. */
static void add_block_values(block_tile *tile) {
    int64_t begun = 0, ended = 0;
    for (int64_t word = tile->firsts[0], end; ended < tile->rows; word = end) {
        while (begun < tile->rows && tile->firsts[begun] <= word) begun++;
        end = begun < tile->rows ? hg_min(tile->firsts[begun], tile->ends[ended]) : tile->ends[ended];
        int64_t fresh = ended;
        while (fresh < begun && tile->firsts[fresh] < word) fresh++;
        if (fresh > ended) multiply(tile, &(weight_span){ended, fresh - ended, word, end});
        if (begun > fresh) multiply(tile, &(weight_span){fresh, begun - fresh, word, end});
        while (ended < begun && tile->ends[ended] == end) ended++;
    }
}

static void make_parts(block_tile *tile) {
    multiply(tile, NULL);
    if (tile->pages.is_fixed)
        weigh_block(tile, true);
    else
        weigh_block(tile, false);
    add_block_values(tile);
}

static void merge_parts(const block_tile *tile, float *wholes, float *parts, int64_t count) {
    const int64_t floats = tile->part_floats, depth = tile->pages.depth;
    for (int64_t r = 0; r < count; r++) {
        part_tail *whole = tail_of(wholes, r, floats);
        const part_tail part = *tail_of(parts, r, floats);
        const float largest = part.largest > whole->largest ? part.largest : whole->largest;
        const vf powers =
            power_of(vf_select(vmask_first(1), vf_splat(whole->largest), vf_splat(part.largest)) - largest, false);
        const float decay = powers[0], weight = powers[1];
        for (int64_t i = r * floats; i < r * floats + depth; i += VF_LANES) {
            vf sums = tile->pages.is_fixed ? load_whole(parts + i) : vf_load(parts + i);
            vf_store(wholes + i, vf_fma(sums, vf_splat(weight * part.scale), vf_load(wholes + i) * decay));
        }
        *whole = (part_tail){largest, whole->total * decay + part.total * weight, 1};
    }
}
