/* A tile of queries against one block of cached keys, which gives each query a part. Include products.h first.
 *
 * What a query does not see cannot reach it. In floats such values are left out of its sums, and in fixed point their
 * weight is zero. */
#pragma once

#include "gemm/cpu/steps/cached/pages.h"
#include "gemm/cpu/vec/math.h"

enum { SCORE_STRIDE = HG_CACHE_BLOCK + WIDE_VECTORS * VF_LANES };

/* Query r sees the block's keys from firsts[r] to ends[r], which both rise with r. Queries and parts are
 * `part_floats` apart. */
typedef struct {
    page_layout pages;
    const float *shares[BLOCK_PAGES];
    page_fetcher fetcher;
    int64_t rows, firsts[HG_QUERY_TILE], ends[HG_QUERY_TILE], part_floats;
    float *queries, *parts;
    _Alignas(64) float key_scales[HG_CACHE_BLOCK], value_scales[HG_CACHE_BLOCK], scores[HG_QUERY_TILE][SCORE_STRIDE];
} block_tile;

/* What follows the sums of a part. In fixed point they have a scale, and so has a query. */
typedef struct {
    float largest, total, scale;
} part_tail;

static HG_INLINE part_tail *tail_of(float *parts, int64_t index, int64_t part_floats) {
    return (part_tail *)(parts + (index + 1) * part_floats) - 1;
}

static void score_block(block_tile *tile) {
    const float *keys = tile->shares[0] + tile->pages.keys;
    page_product p = {.a = tile->queries,
                      .a_stride = tile->part_floats,
                      .c_stride = SCORE_STRIDE,
                      .end = tile->pages.depth_words,
                      .run_length = tile->pages.depth_words,
                      .b_stride = HG_PAGE_TOKENS,
                      .runs = &keys,
                      .fetcher = &tile->fetcher};
    for (int64_t key = tile->firsts[0] & -VF_LANES, end = tile->ends[tile->rows - 1]; key < end;) {
        int vectors = tile_vectors(end - key);
        p.c = &tile->scores[0][key];
        for (int v = 0; v < vectors; v++, key += VF_LANES) {
            uint64_t at = hg_min(key, HG_CACHE_BLOCK - VF_LANES);
            p.offsets[v] = tile->shares[at / HG_PAGE_TOKENS] - tile->shares[0] + (int64_t)(at % HG_PAGE_TOKENS);
        }
        multiply_pages(&p, tile->rows, vectors, tile->pages.is_fixed);
    }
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

/* In fixed point a score is left without its query's scale. */
static HG_INLINE vf settle_scores(block_tile *tile, int64_t r, int64_t at, const seen_keys *edge, const bool is_fixed) {
    float *scores = tile->scores[r] + at;
    vf score = is_fixed ? load_whole(scores) * vf_load(tile->key_scales + at) : vf_load(scores);
    if (edge) score = hide_lanes(score, edge, at, -INFINITY);
    if (edge || is_fixed) vf_store(scores, score);
    return score;
}

/* In fixed point a weight takes in its value's scale. */
typedef struct {
    vf largest, scale, total, scaled_total;
} weighing;

static HG_INLINE void weigh_scores_at(block_tile *tile, int64_t r, int64_t at, const seen_keys *edge, weighing *w,
                                      const bool is_fixed) {
    vf lowered = vf_load(tile->scores[r] + at) - w->largest;
    vf weight = power_of(is_fixed ? lowered * w->scale : lowered, is_fixed);
    w->total += weight;
    if (is_fixed) weight *= vf_load(tile->value_scales + at);
    if (is_fixed && edge) weight = hide_lanes(weight, edge, at, 0);
    w->scaled_total += weight;
    vf_store(tile->scores[r] + at, weight);
}

static HG_INLINE float largest_score(block_tile *tile, int64_t r, const bool is_fixed) {
    const seen_keys seen = seen_by(tile, r);
    vf top = settle_scores(tile, r, seen.first_at, &seen, is_fixed);
    for (int64_t at = seen.first_at + VF_LANES; at < seen.last_at; at += VF_LANES)
        top = vf_max(settle_scores(tile, r, at, NULL, is_fixed), top);
    if (seen.last_at > seen.first_at) top = vf_max(settle_scores(tile, r, seen.last_at, &seen, is_fixed), top);
    return vf_largest(top);
}

static HG_INLINE void weigh_row(block_tile *tile, int64_t r, float largest, const bool is_fixed) {
    const seen_keys seen = seen_by(tile, r);
    const float scale = is_fixed ? tail_of(tile->queries, r, tile->part_floats)->scale : 1;
    weighing w = {vf_splat(largest), vf_splat(scale), vf_zero(), vf_zero()};
    weigh_scores_at(tile, r, seen.first_at, &seen, &w, is_fixed);
    for (int64_t at = seen.first_at + VF_LANES; at < seen.last_at; at += VF_LANES)
        weigh_scores_at(tile, r, at, NULL, &w, is_fixed);
    if (seen.last_at > seen.first_at) weigh_scores_at(tile, r, seen.last_at, &seen, &w, is_fixed);
    *tail_of(tile->parts, r, tile->part_floats) =
        (part_tail){largest * scale, vf_sum(w.total), is_fixed ? vf_sum(w.scaled_total) * (1.0f / FIXED_LENGTH) : 1};
}

/* Each pass takes all rows in turn, so that one's latency hides in the next one's work. In fixed point the last makes
 * a query's weights add up to FIXED_LENGTH. */
static HG_INLINE void weigh_block(block_tile *tile, const bool is_fixed) {
    float largest[HG_QUERY_TILE];
    for (int64_t r = 0; r < tile->rows; r++) largest[r] = largest_score(tile, r, is_fixed);
    for (int64_t r = 0; r < tile->rows; r++) weigh_row(tile, r, largest[r], is_fixed);
    for (int64_t r = 0; r < tile->rows && is_fixed; r++) {
        const float factor = 1 / tail_of(tile->parts, r, tile->part_floats)->scale;
        for (int64_t at = tile->firsts[r] & -VF_LANES, end = tile->ends[r]; at < end; at += VF_LANES)
            store_fixed((uint16_t *)tile->scores[r] + at, vf_load(tile->scores[r] + at), factor);
        tile->firsts[r] /= 2;
        tile->ends[r] = (tile->ends[r] + 1) / 2;
    }
}

/* A value's last vector may reach into what follows it in the page. Those lanes end in the part's spare room. */
static void add_span(block_tile *tile, int64_t row, int64_t rows, int64_t first, int64_t end) {
    const int64_t depth = tile->pages.depth;
    page_product p = {.a = tile->scores[row],
                      .a_stride = SCORE_STRIDE,
                      .c_stride = tile->part_floats,
                      .first = first,
                      .end = end,
                      .run_length = HG_PAGE_TOKENS >> tile->pages.is_fixed,
                      .b_stride = depth,
                      .runs = tile->shares,
                      .fetcher = &tile->fetcher,
                      .accumulates = first > tile->firsts[row]};
    for (int64_t column = 0; column < depth;) {
        int vectors = tile_vectors(depth - column);
        p.c = tile->parts + row * tile->part_floats + column;
        for (int v = 0; v < vectors; v++, column += VF_LANES) p.offsets[v] = column < depth ? column : 0;
        multiply_pages(&p, rows, vectors, tile->pages.is_fixed);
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
        if (fresh > ended) add_span(tile, ended, fresh - ended, word, end);
        if (begun > fresh) add_span(tile, fresh, begun - fresh, word, end);
        while (ended < begun && tile->ends[ended] == end) ended++;
    }
}

static void make_parts(block_tile *tile) {
    score_block(tile);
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
