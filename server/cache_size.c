#include "server/cache_size.h"

#include "server/log.h"

/* Of the memory that the weights leave. Activations, bodies and replies need the rest. */
enum { DEFAULT_PERCENT = 50, MOST_PERCENT = 90 };

hg_status hg_lane_add_cache(hg_lane *lane, const hg_cache_room *room, hg_error *err) {
    const double mib = 1 << 20;
    size_t page_bytes[HG_MAX_DEVICES] = {0}, whole_page_bytes = 0, context_tokens = lane->text->context_tokens;
    hg_replica *replica = hg_track_home(&lane->first);
    hg_forward_page_bytes(replica->engine, page_bytes);
    size_t pages = room->max_sequences * hg_divide_up((int64_t)context_tokens, HG_PAGE_TOKENS);
    for (size_t device = 0; device < room->machine->devices->count; device++) {
        if (!page_bytes[device]) continue;
        size_t bytes =
            hg_machine_free_bytes(room->machine, device) / 100 * (room->max_bytes ? MOST_PERCENT : DEFAULT_PERCENT);
        pages = hg_min(pages, bytes / hg_max(room->decoder_counts[device], 1) / page_bytes[device]);
        whole_page_bytes += page_bytes[device];
    }
    if (room->max_bytes && room->max_bytes < whole_page_bytes)
        return hg_fail(err, HG_INVALID, "--max-cache is less than one page of %d tokens, which takes %zu bytes",
                       HG_PAGE_TOKENS, whole_page_bytes);
    if (room->max_bytes && whole_page_bytes) pages = hg_min(pages, room->max_bytes / whole_page_bytes);
    if (!pages) return hg_fail(err, HG_NO_MEMORY, "its weights leave no room for a cache of keys and values");

    lane->cache_pages = pages;
    lane->served.cache_tokens = hg_min(pages * HG_PAGE_TOKENS, context_tokens);
    hg_task_setting setting = hg_lane_task_setting(lane, replica, room->max_sequences, room->budget);
    HG_TRY(hg_stepper_prepare(&replica->seats[0].stepper, lane->task, &setting, err));
    hg_log(lane->served.cache_tokens < context_tokens ? HG_LOG_WARNING : HG_LOG_INFO,
           "%s has a context of %zu tokens, and a cache for %zu in up to %.1f MiB", lane->served.name, context_tokens,
           pages * HG_PAGE_TOKENS, (double)(pages * whole_page_bytes) / mib);
    return HG_OK;
}
