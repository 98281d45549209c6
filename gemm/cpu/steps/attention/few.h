/* Attention in f32. A few queries, as in decoding, take one key to a lane and read the values in place. They do the
 * arithmetic of a panel in the same order, and so get the same bits. Include a vec header first. */
#pragma once

#include "gemm/cpu/steps/attention/f32_words.h"

#include "gemm/cpu/steps/attention/panels.h"

typedef struct {
    int64_t first_key, keys;
    _Alignas(64) float scores[HG_FEW_QUERIES][HG_KEY_BLOCK];
} few_scores;

static void score_few(const hg_attention_task *task, few_scores *s) {
    const int64_t width = whole_vectors(task->depth), end = s->first_key + s->keys;
    for (int64_t key = 0; key < s->keys; key += VF_LANES) {
        for (int64_t at = 0; at < task->depth; at += VF_LANES) {
            vf square[VF_LANES];
            load_turned(task->rows.k, s->first_key + key, end, at, task->depth - at, vf_splat(1), square);
            for (int64_t q = 0; q < task->rows.queries; q++) {
                const float *query = task->buffers.queries + q * width + at;
                vf sum = at ? vf_load(s->scores[q] + key) : vf_zero();
                HG_UNROLL for (int i = 0; i < VF_LANES; i++) sum = vf_fma(square[i], vf_splat(query[i]), sum);
                vf_store(s->scores[q] + key, sum);
            }
        }
    }
}

/* Turns one query's scores into weights, and gives the largest score. */
static vf weigh_few(const hg_attention_task *task, few_scores *s, int64_t q) {
    const hg_head_rows mask = task->rows.mask;
    float *scores = s->scores[q];
    vf top = vf_splat(-FLT_MAX);
    for (int64_t key = 0, left = s->keys; left > 0; key += VF_LANES, left -= VF_LANES) {
        vf score = vf_load(scores + key);
        if (mask.data) {
            const vf own = load_mask(mask.data + q * mask.stride, task->mask_step, s->first_key + key, left);
            score = masked(score, mask_in_bits(own));
        }
        vf_store(scores + key, score);
        top = vf_select(vmask_first(hg_min(left, VF_LANES)), vf_max(score, top), top);
    }
    top = vf_splat(vf_largest(top));
    for (int64_t key = 0; key < s->keys; key += VF_LANES)
        vf_store(scores + key, vf_weight(vf_load(scores + key) - top, 1, WEIGHT_DEGREE));
    return top;
}

/* For `vectors` of channels from `at`, of which only the last may be partial. */
static HG_INLINE void add_few_values(const hg_attention_task *task, const few_scores *s, int64_t q, part_factors f,
                                     int64_t at, const int vectors) {
    const hg_head_rows values = task->rows.v;
    const float *row = values.data + s->first_key * values.stride + at;
    const int64_t left = vectors > 1 ? VF_LANES : task->value_depth - at;
    vf sums[4] = {0}, *out = (vf *)(task->buffers.sums + q * whole_vectors(task->value_depth) + at);
    for (int64_t key = 0; key < s->keys; key++, row += values.stride) {
        HG_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vf_fma(vf_splat(s->scores[q][key]), vf_load_upto(row + v * VF_LANES, left), sums[v]);
        }
    }
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        out[v] = s->first_key > 0 ? vf_fma(out[v], f.earlier, sums[v] * f.block) : sums[v];
    }
}

static void add_few(const hg_attention_task *task, few_scores *s, int64_t q, vf *top, vf *total) {
    const vf block_top = weigh_few(task, s, q);
    float block_total = 0;
    for (int64_t key = 0; key < s->keys; key++) block_total += s->scores[q][key];
    const part_factors f = merge_totals(top, total, block_top, vf_splat(block_total));
    int64_t at = 0;
    for (; at + 4 * VF_LANES <= task->value_depth; at += 4 * VF_LANES) add_few_values(task, s, q, f, at, 4);
    for (; at < task->value_depth; at += VF_LANES) add_few_values(task, s, q, f, at, 1);
}

static void attend_few(const hg_attention_task *task) {
    const hg_attention_rows *rows = &task->rows;
    const int64_t keys = can_skip_keys(task) ? unhidden_keys(task, 0, rows->queries) : rows->keys;
    vf tops[HG_FEW_QUERIES], totals[HG_FEW_QUERIES];
    for (int64_t q = 0; q < rows->queries; q++) {
        tops[q] = vf_splat(-FLT_MAX), totals[q] = vf_zero();
        for (int64_t at = 0; at < task->depth; at += VF_LANES)
            vf_store(task->buffers.queries + q * whole_vectors(task->depth) + at,
                     vf_load_upto(rows->q.data + q * rows->q.stride + at, task->depth - at) *
                         (task->scale * (float)M_LOG2E));
    }
    few_scores s;
    for (s.first_key = 0; s.first_key < keys; s.first_key += HG_KEY_BLOCK) {
        s.keys = hg_min(HG_KEY_BLOCK, keys - s.first_key);
        score_few(task, &s);
        for (int64_t q = 0; q < rows->queries; q++) add_few(task, &s, q, &tops[q], &totals[q]);
    }
    for (int64_t q = 0; q < rows->queries; q++) {
        const bool is_zero = task->zeroes_nan_rows && !(totals[q][0] > 0);
        const vf *sums = (const vf *)(task->buffers.sums + q * whole_vectors(task->value_depth));
        for (int64_t at = 0; at < task->value_depth; at += VF_LANES)
            vf_store_upto(rows->out.data + q * rows->out.stride + at,
                          is_zero ? vf_zero() : sums[at / VF_LANES] * (1.0f / totals[q]), task->value_depth - at);
    }
}

static void attend(const hg_attention_task *task) {
    task->rows.queries <= HG_FEW_QUERIES ? attend_few(task) : attend_in_panels(task);
}
