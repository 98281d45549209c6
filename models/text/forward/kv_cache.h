/* The memory in which a packed run's attentions keep keys and values. On each device, a page has its layers side
 * by side, so the pages in use are one range. */
#pragma once

#include "models/run/binding.h"
#include "models/run/parts.h"
#include "models/text/forward/pages.h"

/* The tokens' pages, or the sources'. */
typedef struct {
    hg_page_store host;
    hg_block cards[HG_MAX_DEVICES];
} hg_kv_pages;

typedef struct {
    const hg_engine *engine;
    hg_arena arena;
    hg_layer_cache *layers;
    hg_kv_pages tokens, sources;
} hg_kv_cache;

/* What a page takes on each device: one of the cross-attentions', or one of the others'. */
void hg_kv_page_bytes(const hg_engine *engine, bool is_cross, size_t bytes[HG_MAX_DEVICES]);

/* With no pages, the layers have a device and a type but no memory. Finish it on failure too. */
HG_MUST_CHECK hg_status hg_kv_cache_init(hg_kv_cache *cache, const hg_engine *engine, size_t token_pages,
                                         size_t source_pages, hg_error *err);
void hg_kv_cache_fini(hg_kv_cache *cache);
