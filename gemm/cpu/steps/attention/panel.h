/* A panel of queries, one to a lane, and its products: both spread a word of the keys or the values over the panel.
 * Include a vec header and a *_words.h first. */
#pragma once

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/steps/attention/operands.h"

typedef struct {
    hg_head_rows rows;
    int64_t count, floats;
} row_list;

/* A head's rows are short and far apart, which the processor does not foresee. So a task asks, a few at a time, for
 * the next one's rows and then for its own outputs. */
typedef struct {
    row_list lists[4], *list;
    int64_t pace; /* the rows to a call */
} row_fetcher;

/* Some vectors of queries against some keys of a block. Its arrays are [row][vectors]. */
typedef struct {
    const hg_attention_task *task;
    row_fetcher fetcher;
    int64_t first_query, first_key, keys;
    float *key_words, *value_words;
    vf scores[HG_KEY_BLOCK * PANEL_VECTORS]; /* and then, in their place, the weights' words */
} query_panel;

typedef vf panel_sums[PANEL_TILE_ROWS][PANEL_VECTORS];

static void start_fetching(const hg_attention_task *task, int64_t panels, row_fetcher *f) {
    enum { MOST_FETCHED_KEYS = 1024 };
    const hg_attention_rows *own = &task->rows, *next = &task->next;
    const int64_t keys = next->k.data == own->k.data ? 0 : hg_min(next->keys, MOST_FETCHED_KEYS);
    const int64_t calls = panels * (hg_divide_up(own->keys, PANEL_TILE_ROWS) + own->keys / 4);
    *f = (row_fetcher){{{next->k, keys, task->depth},
                        {next->v, keys, task->value_depth},
                        {next->q, next->queries, task->depth},
                        {own->out, own->queries, task->value_depth}},
                       f->lists,
                       hg_divide_up(2 * keys + next->queries + own->queries, calls)};
}

static HG_INLINE void fetch_rows(row_fetcher *f) {
    if (f->list == f->lists + HG_COUNT(f->lists)) return;
    row_list list = *f->list;
    for (const int64_t rest = hg_max(list.count - f->pace, 0); list.count > rest; list.count--) {
        for (int64_t i = 0; i < list.floats; i += HG_WIDEST_VECTOR) __builtin_prefetch(list.rows.data + i, 0, 2);
        list.rows.data += list.rows.stride;
    }
    *f->list = list;
    f->list += list.count == 0;
}

/* Row r of the tile spreads word `a[r * row_stride + i * step]` over row i of the panel `b`. */
static HG_INLINE void multiply_tile(const float *a, int64_t row_stride, const int step, const vf *b, int64_t words,
                                    panel_sums sums, const int vectors, const bool is_of_keys) {
    HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
        HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = opaque(vf_zero());
    }
    const vf *end = b + words * vectors;
    do {
        vf row[PANEL_VECTORS];
        HG_UNROLL for (int v = 0; v < vectors; v++) row[v] = opaque(b[v]);
        HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
            const vf word = spread_word((const char *)(a + r * row_stride));
            HG_UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = is_of_keys ? add_word_products(word, row[v], sums[r][v])
                                        : add_word_products(row[v], word, sums[r][v]);
            }
        }
        a += step, b += vectors;
    } while (b != end);
    HG_UNROLL for (int r = 0; r < PANEL_TILE_ROWS; r++) {
        HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = opaque(sums[r][v]);
    }
}

static HG_INLINE vf sum_as_float(vf sum) { return is_fixed_point() ? vf_from_int((vint)sum) : sum; }

static HG_INLINE void multiply_keys(query_panel *p, int64_t key, panel_sums sums, const int vectors) {
    const int64_t stride = key_words(p->task), words = words_in(p->task->depth);
    const vf *queries = (const vf *)(p->task->buffers.queries + p->first_query * words);
    fetch_rows(&p->fetcher);
    multiply_tile(p->key_words + key * stride, stride, 1, queries, words, sums, vectors, true);
}
