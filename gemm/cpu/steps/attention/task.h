/* The tasks of attention without a cache.
 *
 * Keys are taken in blocks at fixed places. A block gives each query its largest score, a total weight and weighted
 * values, which are merged in order. Every sum runs in the order of its index, so a query's bits depend neither on the
 * other queries nor, in f32, on finite hidden keys after its last. */
#pragma once

#include "gemm/cpu/steps/kernels.h"

/* A panel of queries is at most HG_PANEL_QUERIES wide. Up to HG_FEW_QUERIES would leave most of its lanes idle. */
enum { HG_KEY_BLOCK = 128, HG_PANEL_QUERIES = 48, HG_FEW_QUERIES = 4, HG_MOST_TASK_QUERIES = 768 };

typedef struct {
    float *data;
    int64_t stride;
} hg_head_rows;

/* Queries that share their keys and values. `mask.data` may be NULL. */
typedef struct {
    hg_head_rows q, k, v, mask, out;
    int64_t queries, keys;
} hg_attention_rows;

/* Whose keys and values a thread holds in words, and how many. */
typedef struct {
    const float *k, *v;
    int64_t keys;
} hg_held_head;

/* A thread's own memory. */
typedef struct {
    float *queries, *sums;         /* each panel's, transposed */
    float *tops, *totals, *scales; /* one to a query */
    float *keys, *values;          /* in words: one block of them, or with `held` a whole head's */
    float *turned;                 /* one vector of queries, on its way into words */
    float *key_steps, *key_lows;   /* one to a channel, in fixed point */
    float *value_steps, *value_middles;
    hg_held_head *held; /* NULL unless a head has several tasks, which then pack it once on each thread */
} hg_attention_buffers;

struct hg_attention_task {
    hg_attention_rows rows, next; /* the second are those of the task that the thread will probably run next */
    int64_t depth, value_depth, mask_step;
    float scale;
    bool zeroes_nan_rows;
    hg_attention_buffers buffers;
};

typedef void hg_attend(const hg_attention_task *task);

/* With products in bf16, in 8 bits, and in 16-bit fixed point. The one in f32 is among the hg_step_kernels. */
hg_attend hg_attend_bf16_avx512bf16, hg_attend_bytes_avx512vnni, hg_attend_bytes_avxvnni;
hg_attend hg_attend_pairs_avx512vnni, hg_attend_pairs_avx512, hg_attend_pairs_avxvnni, hg_attend_pairs_avx2;
