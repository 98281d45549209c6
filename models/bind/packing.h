/* What a trace needs to lay many sequences end to end, as one row of T tokens. Only the operators of
 * models/ops/sequence.h look at it. */
#pragma once

#include "models/bind/view.h"

/* These follow the graph's own inputs, which are [1, T]. */
enum {
    HG_PACKED_POSITIONS, /* HG_I64 [1, T] */
    HG_PACKED_PLACES,    /* HG_I32 [T, 3]: an hg_token_place for each token */
    HG_PACKED_PAGES,     /* HG_I32 [any] */
    HG_PACKED_PICKS,     /* HG_I32 [W]: the wanted tokens. With none there is no output; with T, all are kept */
    HG_PACKED_SOURCES, /* HG_I32 [T or F, 3]: in the sources' pages, each token's place or each frame's to be stored */
    HG_PACKED_INPUTS
};

/* One attention layer's part of every page. */
typedef struct {
    size_t device;
    hg_type type;
    void *data;          /* or NULL if its keys and values need not outlast the step */
    int64_t page_stride; /* with `data` */
} hg_layer_cache;

/* One head of a cross-attention, of which a run gives the queries, or if it stores a source, the keys. */
typedef struct {
    int32_t layer, head;
} hg_tap;

typedef struct {
    int64_t max_positions;
    const hg_layer_cache *caches; /* for each layer; only a causal attention's or a cross-attention's is filled in */

    /* For a graph with cross-attention: */
    bool stores_source;   /* the run does nothing for its tokens. Otherwise it does nothing for its source */
    int64_t source_pages; /* of all sources. A place's `table` is its first page, and the others follow */
    size_t tap_count;
    const hg_tap *taps;
} hg_packing;
