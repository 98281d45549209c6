#include "models/text/forward/kv_cache.h"

enum { CPU = 0, SPREAD_BYTES = 4096 };

static bool can_attend(const hg_device *device, const hg_attention_size *size, hg_type cache_type) {
    static char present;
    const hg_operand heads = {&present, HG_F32, {size->heads * size->depth, size->depth}};
    const hg_operand integers = {&present, HG_I32, {1}};
    const hg_operand cache = {&present, cache_type, {hg_page_elements(size->key_heads, size->depth)}};
    const hg_step step = {HG_STEP_SELF_ATTENTION,
                          .in = {heads, heads, heads, integers, [HG_SELF_PAGES] = integers, [HG_SELF_CACHE] = cache},
                          .out = heads,
                          .self = {1, size->heads, size->key_heads, size->depth, HG_PAGE_TOKENS, .scale = 1}};
    return device->ops->supports(device, &step);
}

/* Where the plan says, unless that device cannot. It has no memory yet. */
static hg_layer_cache place_layer(const hg_engine *engine, size_t layer) {
    const hg_placement placement = engine->plan.layers[layer];
    const hg_type type = placement.precision == HG_PRECISION_F32 ? HG_F32 : HG_F16;
    const bool can = can_attend(engine->devices.devices[placement.device], &engine->model->attentions[layer], type);
    return (hg_layer_cache){.device = can ? placement.device : CPU, .type = type};
}

static size_t layer_bytes(const hg_attention_size *size, hg_type type) {
    return hg_page_elements(size->key_heads, size->depth) * hg_type_bytes(type);
}

static bool has_pages(const hg_attention_size *size, bool is_cross) {
    return size->heads && size->is_cross == is_cross;
}

void hg_kv_page_bytes(const hg_engine *engine, bool is_cross, size_t bytes[HG_MAX_DEVICES]) {
    const hg_model *model = engine->model;
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) bytes[i] = 0;
    for (size_t i = 0; i < model->layer_count; i++) {
        if (!has_pages(&model->attentions[i], is_cross)) continue;
        const hg_layer_cache layer = place_layer(engine, i);
        bytes[layer.device] += layer_bytes(&model->attentions[i], layer.type);
    }
    /* An odd multiple, or a head's keys in all pages would compete for the same few sets of the CPU's caches. */
    if (bytes[CPU]) bytes[CPU] = (hg_divide_up(bytes[CPU], SPREAD_BYTES) | 1) * SPREAD_BYTES;
}

static hg_status allocate_pages(const hg_engine *engine, const size_t *page_bytes, size_t count, hg_kv_pages *pages,
                                hg_error *err) {
    HG_TRY(hg_page_store_init(&pages->host, engine->arena.budget, page_bytes[CPU], count, err));
    for (size_t i = 1; i < engine->devices.count; i++) {
        hg_device *device = engine->devices.devices[i];
        size_t bytes;
        if (__builtin_mul_overflow(page_bytes[i], count, &bytes)) bytes = PTRDIFF_MAX;
        if (bytes == 0) continue;
        void *memory = NULL;
        hg_status status = device->ops->allocate(device, bytes, &memory, err);
        if (status != HG_OK) return hg_context(err, status, "the KV cache on %s", device->name);
        pages->cards[i] = (hg_block){memory, bytes};
    }
    return HG_OK;
}

static hg_status lay_out(hg_kv_cache *cache, bool is_cross, size_t page_count, hg_error *err) {
    const hg_model *model = cache->engine->model;
    hg_kv_pages *pages = is_cross ? &cache->sources : &cache->tokens;
    size_t page_bytes[HG_MAX_DEVICES], offsets[HG_MAX_DEVICES] = {0};
    hg_kv_page_bytes(cache->engine, is_cross, page_bytes);
    HG_TRY(allocate_pages(cache->engine, page_bytes, page_count, pages, err));
    for (size_t i = 0; i < model->layer_count; i++) {
        if (!has_pages(&model->attentions[i], is_cross)) continue;
        hg_layer_cache *layer = &cache->layers[i];
        *layer = place_layer(cache->engine, i);
        if (page_count == 0) continue;
        char *start = layer->device == CPU ? pages->host.data : pages->cards[layer->device].data;
        layer->data = start + offsets[layer->device];
        layer->page_stride = (int64_t)(page_bytes[layer->device] / hg_type_bytes(layer->type));
        offsets[layer->device] += layer_bytes(&model->attentions[i], layer->type);
    }
    return HG_OK;
}

hg_status hg_kv_cache_init(hg_kv_cache *cache, const hg_engine *engine, size_t token_pages, size_t source_pages,
                           hg_error *err) {
    *cache = (hg_kv_cache){.engine = engine, .arena.budget = engine->arena.budget};
    cache->layers = hg_arena_array(&cache->arena, engine->model->layer_count, sizeof *cache->layers, err);
    if (!cache->layers) return HG_NO_MEMORY;
    HG_TRY(lay_out(cache, false, token_pages, err));
    return lay_out(cache, true, source_pages, err);
}

static void release_pages(const hg_engine *engine, hg_kv_pages *pages) {
    for (size_t i = 1; i < HG_MAX_DEVICES; i++) {
        if (!pages->cards[i].data) continue;
        hg_device *device = engine->devices.devices[i];
        device->ops->release(device, pages->cards[i].data, pages->cards[i].bytes);
    }
    hg_page_store_fini(&pages->host);
}

void hg_kv_cache_fini(hg_kv_cache *cache) {
    release_pages(cache->engine, &cache->tokens);
    release_pages(cache->engine, &cache->sources);
    hg_arena_fini(&cache->arena);
}
