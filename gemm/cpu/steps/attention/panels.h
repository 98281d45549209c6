/* Attention with one query to a lane, so that a softmax never crosses lanes. Include a vec header and a *_words.h
 * first. */
#pragma once

#include "gemm/cpu/steps/attention/panel.h"

static HG_INLINE void score_keys(query_panel *p, vf *tops, const int vectors) {
    const hg_attention_buffers *b = &p->task->buffers;
    for (int64_t key = 0; key < p->keys; key += PANEL_TILE_ROWS) {
        panel_sums sums;
        multiply_keys(p, key, sums, vectors);
        HG_UNROLL for (int v = 0; v < vectors; v++) {
            const vf scale = is_fixed_point() ? vf_load(b->scales + p->first_query + v * VF_LANES) : vf_splat(1);
            vf top = tops[v];
            HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
                const vf score = p->scores[(key + r) * vectors + v] = sum_as_float(sums[r][v]) * scale;
                top = vf_max(score, top);
            }
            tops[v] = top;
        }
    }
}

/* Adds a mask to up to a square of scores, unless it is all zeros there. */
static bool mask_square(const query_panel *p, int64_t query, int64_t key, vf *scores, int64_t stride) {
    const hg_attention_rows *rows = &p->task->rows;
    const int64_t left = p->keys - key, distinct = rows->mask.stride ? VF_LANES : 1;
    vf square[VF_LANES];
    vbits any = {0};
    for (int64_t i = 0; i < distinct; i++) {
        square[i] =
            load_mask(row_upto(rows->mask, query + i, rows->queries), p->task->mask_step, p->first_key + key, left);
        any |= (vbits)square[i];
    }
    if (vmask_all(vf_equal((vf)any, vf_zero()))) return false;
    for (int64_t i = 0; i < distinct; i++) square[i] = mask_in_bits(square[i]);
    if (distinct > 1) vf_transpose(square);
    for (int64_t i = 0; i < hg_min(left, VF_LANES); i++)
        scores[i * stride] = masked(scores[i * stride], distinct > 1 ? square[i] : vf_splat(square[0][i]));
    return true;
}

/* Gives the largest of a vector of queries' scores, which was `top` before the mask. */
static vf mask_scores(query_panel *p, int64_t v, int64_t vectors, vf top) {
    bool is_changed = p->keys % PANEL_TILE_ROWS != 0; /* the last tile may have scored keys that are hidden */
    for (int64_t key = 0; key < p->keys; key += VF_LANES)
        is_changed |= mask_square(p, p->first_query + v * VF_LANES, key, p->scores + key * vectors + v, vectors);
    if (!is_changed) return top;
    top = vf_splat(-FLT_MAX);
    for (int64_t key = 0; key < p->keys; key++) top = vf_max(p->scores[key * vectors + v], top);
    return top;
}

/* Turns the scores of one word's keys, of which `count` are real, into weights. The largest in a block is 1, or as
 * large as fixed point allows. */
static HG_INLINE void weigh_word(vf *scores, int64_t word, const int count, const vf *tops, vf *totals,
                                 const int vectors) {
    const float most = is_fixed_point() ? 2 * fixed_reach(HG_KEY_BLOCK) : 1;
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        vf parts[WORD_ELEMENTS];
        HG_UNROLL for (int i = 0; i < WORD_ELEMENTS; i++) {
            const vf *score = &scores[(word * WORD_ELEMENTS + i) * vectors + v];
            parts[i] = i < count ? vf_weight(*score - tops[v], most, WEIGHT_DEGREE) : vf_zero();
            totals[v] += parts[i];
        }
        scores[word * vectors + v] = words_across(parts, false);
    }
}

static HG_INLINE void weigh_scores(query_panel *p, const vf *tops, vf *totals, const int vectors) {
    const int64_t words = p->keys / WORD_ELEMENTS;
    for (int64_t word = 0; word < words; word++) {
        if (word % (4 / WORD_ELEMENTS) == 0) fetch_rows(&p->fetcher);
        weigh_word(p->scores, word, WORD_ELEMENTS, tops, totals, vectors);
    }
    if (p->keys % WORD_ELEMENTS) weigh_word(p->scores, words, (int)(p->keys % WORD_ELEMENTS), tops, totals, vectors);
}

/* Leaves the weights' words in the panel, and gives each query's largest score and total weight. */
static HG_INLINE void weigh_block(query_panel *p, vf *tops, vf *totals, const int vectors) {
#ifdef HAS_SHORT_SCORES
    if (!p->task->rows.mask.data) {
        weigh_block_in_shorts(p, tops, totals, vectors);
        return;
    }
#endif
    /* Not -inf, which would turn a block of hidden keys into NaN. */
    HG_UNROLL for (int v = 0; v < vectors; v++) tops[v] = vf_splat(-FLT_MAX), totals[v] = vf_zero();
    score_keys(p, tops, vectors);
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        if (p->task->rows.mask.data) tops[v] = mask_scores(p, v, vectors, tops[v]);
    }
    weigh_scores(p, tops, totals, vectors);
}

/* What a block's part, and all before it, count for once they share one largest score. */
typedef struct {
    vf earlier, block;
} part_factors;

static HG_INLINE part_factors merge_totals(vf *top, vf *total, vf block_top, vf block_total) {
    const vf larger = vf_max(block_top, *top);
    const part_factors f = {vf_weight(*top - larger, 1, 5), vf_weight(block_top - larger, 1, 5)};
    *top = larger;
    *total = vf_fma(*total, f.earlier, block_total * f.block);
    return f;
}

static HG_INLINE void add_values(query_panel *p, const part_factors *factors, const int vectors) {
    const hg_attention_buffers *b = &p->task->buffers;
    const int64_t width = whole_vectors(p->task->value_depth), words = words_in(p->keys);
    vf *out = (vf *)(b->sums + p->first_query * width);
    for (int64_t at = 0; at < width; at += PANEL_TILE_ROWS, out += PANEL_TILE_ROWS * vectors) {
        panel_sums sums;
        const float *values = p->value_words + at / VF_LANES * VF_LANES * BLOCK_WORDS + at % VF_LANES;
        multiply_tile(values, 1, VF_LANES, p->scores, words, sums, vectors, false);
        HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
            HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = sum_as_float(sums[r][v]);
        }
        if (p->first_key > 0) {
            HG_UNROLL for (int v = 0; v < vectors; v++) {
                const part_factors f = factors[v];
                HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
                    sums[r][v] = vf_fma(out[r * vectors + v], f.earlier, sums[r][v] * f.block);
                }
            }
        }
        HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
            HG_UNROLL for (int v = 0; v < vectors; v++) out[r * vectors + v] = sums[r][v];
        }
    }
}

static HG_INLINE void attend_block(query_panel *p, const int vectors) {
    const hg_attention_buffers *b = &p->task->buffers;
    vf tops[PANEL_VECTORS], totals[PANEL_VECTORS];
    part_factors factors[PANEL_VECTORS];
    weigh_block(p, tops, totals, vectors);
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        factors[v] = merge_totals((vf *)(b->tops + p->first_query) + v, (vf *)(b->totals + p->first_query) + v, tops[v],
                                  totals[v]);
    }
    add_values(p, factors, vectors);
}

static void attend_panel(query_panel *p, int64_t vectors) {
    if (vectors == PANEL_VECTORS)
        attend_block(p, PANEL_VECTORS);
    else if (PANEL_VECTORS > 2 && vectors == 2)
        attend_block(p, 2);
    else
        attend_block(p, 1);
}

typedef struct {
    int64_t first_query, vectors, keys;
} panel_place;

static panel_place begin_panel(const hg_attention_task *task, int64_t first_vector, int64_t vectors, bool skips) {
    const hg_attention_buffers *b = &task->buffers;
    const int64_t first = first_vector * VF_LANES;
    for (int64_t v = 0; v < vectors; v++) {
        pack_queries(task, first + v * VF_LANES, (vf *)(b->queries + first * words_in(task->depth)) + v, vectors);
        vf_store(b->tops + first + v * VF_LANES, vf_splat(-FLT_MAX));
        vf_store(b->totals + first + v * VF_LANES, vf_zero());
    }
    return (panel_place){first, vectors, skips ? unhidden_keys(task, first, vectors * VF_LANES) : task->rows.keys};
}

static void finish_panel(const hg_attention_task *task, const panel_place *place) {
    const vf *sums = (const vf *)(task->buffers.sums + place->first_query * whole_vectors(task->value_depth));
    for (int64_t v = 0; v < place->vectors; v++)
        unpack_sums(task, place->first_query + v * VF_LANES, sums + v, place->vectors);
}

/* Brings the panel to the block that starts at `first_key`. */
static void find_block(query_panel *p, int64_t first_key) {
    const hg_attention_buffers *b = &p->task->buffers;
    const int64_t before = b->held ? first_key : 0;
    p->first_key = first_key;
    p->key_words = b->keys + before * key_words(p->task);
    p->value_words = b->values + before / WORD_ELEMENTS * whole_vectors(p->task->value_depth);
}

static void attend_in_panels(const hg_attention_task *task) {
    const int64_t vectors = hg_divide_up(task->rows.queries, VF_LANES), panels = hg_divide_up(vectors, PANEL_VECTORS);
    panel_place places[HG_MOST_TASK_QUERIES / VF_LANES / PANEL_VECTORS];
    const bool skips = can_skip_keys(task);
    hg_held_head *held = task->buffers.held;
    const bool is_same_head = held && held->k == task->rows.k.data && held->v == task->rows.v.data;
    int64_t keys = 0;
    if (is_fixed_point() && !is_same_head) measure_channels(task);
    for (int64_t i = 0; i < panels; i++) {
        places[i] = begin_panel(task, vectors * i / panels, vectors * (i + 1) / panels - vectors * i / panels, skips);
        keys = hg_max(keys, places[i].keys);
    }
    query_panel p;
    p.task = task;
    start_fetching(task, panels, &p.fetcher);
    for (int64_t first_key = 0; first_key < keys; first_key += HG_KEY_BLOCK) {
        const int64_t block = hg_min(HG_KEY_BLOCK, keys - first_key);
        find_block(&p, first_key);
        if (!is_same_head || hg_min(HG_KEY_BLOCK, held->keys - first_key) != block) {
            pack_keys(task, first_key, block, p.key_words);
            pack_values(task, first_key, block, p.value_words);
        }
        for (const panel_place *place = places; place < places + panels; place++) {
            p.first_query = place->first_query;
            p.keys = hg_min(block, place->keys - p.first_key);
            if (p.keys > 0) attend_panel(&p, place->vectors);
        }
    }
    if (held) *held = (hg_held_head){task->rows.k.data, task->rows.v.data, keys};
    for (int64_t i = 0; i < panels; i++) finish_panel(task, &places[i]);
}
