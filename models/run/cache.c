#include "models/run/cache.h"

#include <stdlib.h>
#include <string.h>

#include "gemm/check/record.h"
#include "models/bind/fuse_steps.h"
#include "models/bind/rows_apart.h"
#include "models/bind/unread_rows.h"
#include "models/run/parts.h"
#include "models/run/placement.h"

/* Visits the pieces that a key is made of, for as long as `visit` gives true. */
typedef bool key_visitor(hg_shape_key *key, size_t offset, const void *piece, size_t bytes);

static bool walk_key(const hg_binding_cache *cache, const hg_tensor *inputs, key_visitor *visit, hg_shape_key *key) {
    const hg_graph *graph = cache->graph;
    size_t offset = 0;
    for (size_t i = 0; i < hg_input_count(graph, cache->packing); i++) {
        const hg_shape *shape = &inputs[i].shape;
        bool feeds_shapes = i < graph->input_count && graph->values[graph->input_values[i]].feeds_shapes;
        const hg_block pieces[] = {{(void *)&shape->rank, sizeof shape->rank},
                                   {(void *)shape->dims, shape->rank * sizeof *shape->dims},
                                   {inputs[i].data, feeds_shapes ? hg_tensor_bytes(&inputs[i]) : 0}};
        for (size_t p = 0; p < HG_COUNT(pieces); offset += pieces[p++].bytes)
            if (pieces[p].bytes > 0 && !visit(key, offset, pieces[p].data, pieces[p].bytes)) return false;
    }
    return true;
}

static bool matches(hg_shape_key *key, size_t offset, const void *piece, size_t bytes) {
    return bytes <= key->size - offset && memcmp(key->bytes + offset, piece, bytes) == 0;
}

static bool record(hg_shape_key *key, size_t offset, const void *piece, size_t bytes) {
    if (key->bytes) memcpy(key->bytes + offset, piece, bytes);
    key->size = offset + bytes;
    return true;
}

static void clear_key(const hg_binding_cache *cache, hg_shape_key *key) {
    if (key->bytes) hg_memory_release(cache->engine->arena.budget, key->size);
    free(key->bytes);
    *key = (hg_shape_key){0};
}

static hg_status set_key(hg_binding_cache *cache, hg_shape_key *key, const hg_tensor *inputs, hg_error *err) {
    clear_key(cache, key);
    walk_key(cache, inputs, record, key);
    HG_TRY(hg_memory_reserve(cache->engine->arena.budget, key->size, err));
    key->bytes = malloc(key->size + 1);
    if (!key->bytes) {
        hg_memory_release(cache->engine->arena.budget, key->size);
        return hg_fail(err, HG_NO_MEMORY, "out of memory for %zu bytes", key->size);
    }
    walk_key(cache, inputs, record, key);
    key->last_use = ++cache->use_count;
    return HG_OK;
}

/* True with the key's index if it is there. Otherwise the index is that of the one used longest ago. */
static bool find_key(hg_binding_cache *cache, hg_shape_key *keys, size_t count, const hg_tensor *inputs,
                     size_t *index) {
    *index = 0;
    for (size_t i = 0; i < count; i++) {
        if (keys[i].last_use < keys[*index].last_use) *index = i;
        if (!keys[i].bytes || !walk_key(cache, inputs, matches, &keys[i])) continue;
        keys[i].last_use = ++cache->use_count;
        *index = i;
        return true;
    }
    return false;
}

static void drop_binding(hg_binding_cache *cache, size_t index) {
    hg_binding_fini(&cache->bindings[index], &cache->workspace);
    clear_key(cache, &cache->binding_keys[index]);
}

static void drop_bindings(hg_binding_cache *cache) {
    for (size_t i = 0; i < HG_CACHED_BINDINGS; i++) drop_binding(cache, i);
}

void hg_block_release(hg_block *block, hg_device *device) {
    if (block->data) device->ops->release(device, block->data, block->bytes);
    *block = (hg_block){0};
}

/* Moving the memory loses every binding, so it grows by half at least if there is room. */
hg_status hg_workspace_grow(hg_workspace *workspace, size_t index, hg_block *block, size_t bytes, hg_error *err) {
    size_t roomy = block->bytes + block->bytes / 2;
    hg_device *device = hg_workspace_use(workspace, index);
    hg_block_release(block, device);
    void *memory = NULL;
    if (roomy > bytes && device->ops->allocate(device, roomy, &memory, err) == HG_OK) {
        bytes = roomy;
    } else {
        hg_status status = device->ops->allocate(device, bytes, &memory, err);
        if (status != HG_OK) return hg_context(err, status, "activations on %s", device->name);
    }
    *block = (hg_block){memory, bytes};
    return HG_OK;
}

static hg_status grow_memory(hg_binding_cache *cache, size_t index, size_t bytes, hg_error *err) {
    if (bytes <= cache->workspace.memory[index].bytes) return HG_OK;
    drop_bindings(cache);
    return hg_workspace_grow(&cache->workspace, index, &cache->workspace.memory[index], bytes, err);
}

/* No wait would help, so this is the request's fault, and nothing is given up to make room for it. */
hg_status hg_cache_check_could_fit(const hg_binding_cache *cache, const hg_schedule *schedule, hg_error *err) {
    const hg_memory_budget *budget = cache->engine->arena.budget;
    const size_t host_bytes = schedule->workspace_bytes[0];
    if (!budget || host_bytes + cache->engine->resident_bytes[0] <= budget->limit_bytes) return HG_OK;
    const double mib = 1 << 20;
    return hg_fail(err, HG_INVALID, "its activations need %.1f MiB, which the %.0f MiB memory budget can never give",
                   host_bytes / mib, budget->limit_bytes / mib);
}

static hg_status bind_into(hg_binding_cache *cache, size_t index, hg_trace *trace, const hg_tensor *inputs,
                           hg_error *err) {
    const hg_engine *engine = cache->engine;
    hg_schedule schedule;
    HG_TRY(hg_trace_graph(trace, inputs, err));
    hg_trace_fuse(trace);
    HG_TRY(hg_trace_skip_unread_rows(trace, err));
    HG_TRY(hg_trace_place(trace, engine, err));
    HG_TRY(hg_trace_schedule(trace, engine, cache->can_run_again && cache->repeat == HG_REPEAT_NONE, &schedule, err));
    HG_TRY(hg_cache_check_could_fit(cache, &schedule, err));
    for (size_t i = 0; i < engine->devices.count; i++) HG_TRY(grow_memory(cache, i, schedule.workspace_bytes[i], err));
    HG_TRY(hg_binding_init(&cache->bindings[index], trace, &schedule, engine, &cache->workspace, err));
    cache->workspace.last_device = 0;
    return set_key(cache, &cache->binding_keys[index], inputs, err);
}

hg_trace hg_cache_new_trace(const hg_binding_cache *cache) {
    return (hg_trace){cache->graph, cache->packing, cache->engine->tied,
                      .layers = (const hg_packed *const *)cache->engine->packed,
                      .arena.budget = cache->engine->arena.budget};
}

static hg_status bind_anew(hg_binding_cache *cache, size_t index, const hg_tensor *inputs, hg_error *err) {
    hg_trace trace = hg_cache_new_trace(cache);
    drop_binding(cache, index);
    cache->workspace.last_device = 0;
    hg_status status = bind_into(cache, index, &trace, inputs, err);
    if (status != HG_OK) drop_binding(cache, index);
    hg_arena_fini(&trace.arena);
    return status;
}

void hg_cache_init(hg_binding_cache *cache, const hg_engine *engine, const hg_graph *graph, const hg_packing *packing) {
    *cache = (hg_binding_cache){engine, graph, packing, HG_CACHED_BINDINGS,
                                .workspace = {&engine->devices, .observer = &engine->observer}};
}

hg_status hg_cache_bind(hg_binding_cache *cache, const hg_tensor *inputs, const hg_binding **out, hg_error *err) {
    if (cache->repeat != HG_REPEAT_NONE) drop_bindings(cache);
    cache->repeat = cache->repeat == HG_REPEAT_DUE ? HG_REPEAT_BOUND : HG_REPEAT_NONE;
    size_t index;
    bool is_found = find_key(cache, cache->binding_keys, cache->capacity, inputs, &index);
    *out = &cache->bindings[index];
    hg_status status = is_found ? HG_OK : bind_anew(cache, index, inputs, err);
    if (status != HG_NO_MEMORY) return status;
    hg_cache_trim(cache);
    return bind_anew(cache, index, inputs, err);
}

bool hg_cache_must_run_again(hg_binding_cache *cache, hg_status status, const hg_error *err) {
    if (!cache->can_run_again || cache->repeat != HG_REPEAT_NONE || !hg_checks_asks_again(status, err)) return false;
    cache->repeat = HG_REPEAT_DUE;
    return true;
}

bool hg_cache_keeps_rows_apart(hg_binding_cache *cache, const hg_tensor *inputs) {
    const hg_graph *graph = cache->graph;
    if (graph->course) return false;
    size_t index;
    hg_error ignored;
    if (find_key(cache, cache->verdict_keys, HG_CACHED_VERDICTS, inputs, &index)) return cache->verdicts[index];
    if (set_key(cache, &cache->verdict_keys[index], inputs, &ignored) != HG_OK) return false;
    return cache->verdicts[index] = hg_keeps_rows_apart(graph, inputs);
}

void hg_cache_trim(hg_binding_cache *cache) {
    drop_bindings(cache);
    for (size_t i = 0; i < cache->workspace.devices->count; i++)
        hg_block_release(&cache->workspace.memory[i], cache->workspace.devices->devices[i]);
    for (size_t i = 0; i < HG_CACHED_VERDICTS; i++) clear_key(cache, &cache->verdict_keys[i]);
}

void hg_cache_fini(hg_binding_cache *cache) {
    hg_cache_trim(cache);
    for (size_t i = 0; i < cache->workspace.devices->count; i++)
        if (cache->workspace.queues[i])
            cache->workspace.devices->devices[i]->ops->queue_destroy(cache->workspace.queues[i]);
}
