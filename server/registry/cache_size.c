#include "server/registry/cache_size.h"

#include "server/log.h"

/* Of the memory that the weights leave. Activations, bodies and replies need the rest. */
enum { DEFAULT_PERCENT = 50, MOST_PERCENT = 90 };

/* Over all devices. */
static size_t whole_page_bytes(hg_lane *lane, size_t page_bytes[HG_MAX_DEVICES]) {
    size_t sum = 0;
    hg_forward_page_bytes(hg_track_home(&lane->first)->engine, page_bytes);
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) sum += page_bytes[device];
    return sum;
}

static size_t count_pages(hg_lane *lane, const hg_cache_room *room) {
    size_t page_bytes[HG_MAX_DEVICES] = {0};
    const size_t whole_bytes = whole_page_bytes(lane, page_bytes);
    size_t pages = room->max_sequences * hg_divide_up((int64_t)lane->text->context_tokens, HG_PAGE_TOKENS);
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) {
        if (!page_bytes[device]) continue;
        const size_t bytes = room->free_bytes[device] / 100 * (room->max_bytes ? MOST_PERCENT : DEFAULT_PERCENT);
        pages = hg_min(pages, bytes / hg_max(room->decoder_counts[device], 1) / page_bytes[device]);
    }
    return room->max_bytes && whole_bytes ? (size_t)hg_min(pages, room->max_bytes / whole_bytes) : pages;
}

static void allow_pages(hg_lane *lane, size_t pages) {
    lane->cache_pages = pages;
    lane->served.cache_tokens = hg_min(pages * HG_PAGE_TOKENS, lane->text->context_tokens);
}

static void log_size(hg_lane *lane, size_t former_tokens) {
    const size_t context_tokens = lane->text->context_tokens;
    const size_t bytes = lane->cache_pages * whole_page_bytes(lane, (size_t[HG_MAX_DEVICES]){0});
    hg_log(lane->served.cache_tokens < former_tokens ? HG_LOG_WARNING : HG_LOG_INFO,
           "%s has a context of %zu tokens, and a cache for %zu in up to %.1f MiB", lane->served.name, context_tokens,
           lane->cache_pages * HG_PAGE_TOKENS, (double)bytes / (1 << 20));
}

hg_status hg_lane_add_cache(hg_lane *lane, const hg_cache_room *alone, const hg_cache_room *room, hg_error *err) {
    const size_t page_bytes = whole_page_bytes(lane, (size_t[HG_MAX_DEVICES]){0}), pages = count_pages(lane, room);
    if (room->max_bytes && room->max_bytes < page_bytes)
        return hg_fail(err, HG_INVALID, "--max-cache is less than one page of %d tokens, which takes %zu bytes",
                       HG_PAGE_TOKENS, page_bytes);
    if (!pages) return hg_fail(err, HG_NO_MEMORY, "its weights leave no room for a cache of keys and values");
    lane->most_cache_pages = count_pages(lane, alone);
    allow_pages(lane, pages);
    hg_replica *replica = hg_track_home(&lane->first);
    hg_task_setting setting = hg_lane_task_setting(lane, replica, room->max_sequences, room->budget);
    HG_TRY(hg_stepper_prepare(&replica->seats[0].stepper, lane->task, &setting, err));
    log_size(lane, lane->text->context_tokens);
    return HG_OK;
}

void hg_lane_resize_cache(hg_lane *lane, const hg_cache_room *room) {
    const size_t former_tokens = lane->served.cache_tokens;
    allow_pages(lane, hg_min(hg_max(count_pages(lane, room), 1), lane->most_cache_pages));
    if (lane->served.cache_tokens != former_tokens) log_size(lane, former_tokens);
}
