/* A runner's workspace, and the bindings of the shapes that it has met lately. */
#pragma once

#include "models/run/binding.h"

enum { HG_CACHED_BINDINGS = 64, HG_CACHED_VERDICTS = 256 };

/* The inputs' shapes, and the elements of those that feed shapes. */
typedef struct {
    char *bytes;
    size_t size;
    uint64_t last_use;
} hg_shape_key;

typedef struct {
    const hg_engine *engine;
    const hg_graph *graph;
    const hg_packing *packing; /* or NULL */
    size_t capacity;           /* how many bindings it keeps; it may be lowered before the first */
    hg_workspace workspace;
    uint64_t use_count;
    hg_shape_key binding_keys[HG_CACHED_BINDINGS], verdict_keys[HG_CACHED_VERDICTS];
    hg_binding bindings[HG_CACHED_BINDINGS];
    bool verdicts[HG_CACHED_VERDICTS];
} hg_binding_cache;

/* For one of the model's graphs. */
void hg_cache_init(hg_binding_cache *cache, const hg_engine *engine, const hg_graph *graph, const hg_packing *packing);

/* The binding lasts until the next call. */
HG_MUST_CHECK hg_status hg_cache_bind(hg_binding_cache *cache, const hg_tensor *inputs, const hg_binding **out,
                                      hg_error *err);
/* hg_keeps_rows_apart, remembered. */
bool hg_cache_keeps_rows_apart(hg_binding_cache *cache, const hg_tensor *inputs);

/* Gives back all but the queues. */
void hg_cache_trim(hg_binding_cache *cache);
void hg_cache_fini(hg_binding_cache *cache);
