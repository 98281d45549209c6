/* The tasks of self-attention with a cache.
 *
 * Keys are taken in blocks at fixed positions. Each block gives a query one part: its largest score, its total weight
 * and its weighted values. Parts are merged in the order of their blocks, whichever threads made them, so a query's
 * bits depend on nothing but its own sequence. */
#pragma once

#include <stdatomic.h>

#include "gemm/cpu/steps/kernels.h"

enum { HG_CACHE_BLOCK = 128, HG_QUERY_TILE = 6 };

/* Some neighbouring rows of one sequence, with the query heads of one key head, against some blocks. */
typedef struct hg_cached_task {
    int32_t row, rows, key_head, first_block, end_block;
    bool stores;       /* it first puts its row in the cache, which no other task reads */
    bool starts_share; /* a thread begins with it */
    /* Tasks may share out one row's blocks. They leave their parts here, as [block][query], and the last to end merges
     * them all. The first of them is the leader, and counts those that have yet to end. */
    float *parts;
    struct hg_cached_task *leader;
    atomic_int pending;
} hg_cached_task;

/* The sums, with room for a last pair of vectors, and then a tail of a few numbers. */
static inline int64_t hg_part_floats(int64_t depth) { return hg_round_up(depth, 32) + 16; }

/* A thread's buffer holds each query and its merged parts, and then a tile's parts of one block. */
static inline int64_t hg_cached_buffer_floats(int64_t queries, int64_t tile, int64_t depth) {
    return (2 * queries + tile) * hg_part_floats(depth);
}

static inline const hg_token_place *hg_places_of(const hg_step *step) { return step->in[HG_SELF_PLACES].data; }

/* The keys that a row sees. */
static inline int64_t hg_end_seen(const hg_step *step, int64_t row) {
    const hg_token_place *place = &hg_places_of(step)[row];
    return step->in[HG_SELF_K].data || place->position < 0 ? place->position + 1 : place->length;
}
static inline int64_t hg_first_seen(const hg_step *step, int64_t row) {
    return step->self.window > 0 ? hg_max(0, hg_end_seen(step, row) - step->self.window) : 0;
}

/* `buffer` is the thread's own, and `next` is the task that it will probably run next. */
typedef struct {
    void (*store_token)(const hg_step *step, int64_t row, int64_t key_head, float *buffer);
    void (*attend)(const hg_step *step, const hg_cached_task *task, const hg_cached_task *next, float *buffer);
} hg_cached_kernels;

extern const hg_cached_kernels hg_cached_kernels_portable, hg_cached_kernels_avx2, hg_cached_kernels_avx512,
    hg_cached_kernels_avx512vnni, hg_cached_kernels_avxvnni, hg_cached_kernels_neon;

/* Zeroes the output of a row that only fills up the step. */
void hg_clear_filler(const hg_step *step, int64_t row);
