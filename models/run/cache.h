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
    bool can_run_again;        /* its owner heeds hg_cache_must_run_again; it may be set before the first too */
    enum { HG_REPEAT_NONE, HG_REPEAT_DUE, HG_REPEAT_BOUND } repeat;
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
/* Whether a run ended so because a checked step had lost its residual. The next binding, and only that, then keeps all
 * residuals apart. */
bool hg_cache_must_run_again(hg_binding_cache *cache, hg_status status, const hg_error *err);
/* An empty trace of its graph, under its engine. */
hg_trace hg_cache_new_trace(const hg_binding_cache *cache);
/* HG_INVALID if no wait would give the schedule its memory. */
HG_MUST_CHECK hg_status hg_cache_check_could_fit(const hg_binding_cache *cache, const hg_schedule *schedule,
                                                 hg_error *err);
/* Replaces a block of the device by a larger one, which loses its contents and whatever is bound to it. */
HG_MUST_CHECK hg_status hg_workspace_grow(hg_workspace *workspace, size_t device, hg_block *block, size_t bytes,
                                          hg_error *err);
void hg_block_release(hg_block *block, hg_device *device);

/* hg_keeps_rows_apart, remembered. */
bool hg_cache_keeps_rows_apart(hg_binding_cache *cache, const hg_tensor *inputs);

/* Gives back all but the queues. */
void hg_cache_trim(hg_binding_cache *cache);
void hg_cache_fini(hg_binding_cache *cache);
