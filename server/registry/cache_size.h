/* How large each decoder's cache of keys and values may grow. */
#pragma once

#include "server/lane.h"

typedef struct {
    hg_memory_budget *budget;
    size_t free_bytes[HG_MAX_DEVICES];     /* what the weights leave */
    size_t decoder_counts[HG_MAX_DEVICES]; /* that share each device */
    size_t max_bytes;                      /* the operator's limit for each, or 0 */
    size_t max_sequences;
} hg_cache_room;

/* Sizes a placed decoder's cache, makes its generator, and logs both. `alone` is its room if every other model left. */
HG_MUST_CHECK hg_status hg_lane_add_cache(hg_lane *lane, const hg_cache_room *alone, const hg_cache_room *room,
                                          hg_error *err);
/* After other models have come or gone. Requests that were admitted to a larger cache still end. */
void hg_lane_resize_cache(hg_lane *lane, const hg_cache_room *room);
