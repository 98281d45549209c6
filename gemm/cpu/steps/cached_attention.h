/* The tasks of self-attention with a cache.
 *
 * Keys are taken in blocks at fixed positions. Each block gives a query one part: its largest score, its total weight
 * and its weighted values. Parts are merged in the order of their blocks, whichever threads made them, so a query's
 * bits depend on nothing but its own sequence.
 *
 * A page is [key head][values, then keys]. Values are [token][depth], and keys [depth][token]. */
#pragma once

#include <stdatomic.h>

#include "gemm/cpu/executor.h"

enum { HG_CACHE_BLOCK = 128 };

/* Some neighbouring rows of one sequence, with the query heads of one key head, against some blocks. */
typedef struct hg_cached_task {
    int32_t row, rows, key_head, first_block, end_block;
    bool stores; /* it first puts its row in the cache, which no other task reads */
    /* Tasks may share out one row's blocks. They leave their parts here, as [block][query], and the last to end merges
     * them all. The first of them is the leader, and counts those that have yet to end. */
    float *parts;
    struct hg_cached_task *leader;
    atomic_int pending;
} hg_cached_task;

/* The sums, with room for a last pair of vectors, and then the largest score and the total. */
static inline int64_t hg_part_floats(int64_t depth) { return hg_round_up(depth, 32) + 16; }

/* A thread's buffer holds each query and its merged parts, and then a tile's parts of one block. */
static inline int64_t hg_cached_buffer_floats(int64_t queries, int64_t tile, int64_t depth) {
    return (2 * queries + tile) * hg_part_floats(depth);
}

static inline const hg_token_place *hg_places_of(const hg_step *step) { return step->in[HG_SELF_PLACES].data; }

static inline int64_t hg_first_seen(const hg_self_attention_step *a, int64_t position) {
    return a->window > 0 ? hg_max(0, position + 1 - a->window) : 0;
}

/* Zeroes the output of a row that only fills up the step. */
void hg_clear_filler(const hg_step *step, int64_t row);
