/* The versions that take memory, and the sharing of what their weights leave. */
#include <malloc.h>
#include <stdlib.h>

#include "server/registry/cache_size.h"
#include "server/registry/parts.h"

/* Waiting inputs get a quarter of what the weights leave. Running them, and their replies, need the rest. */
enum { WAITING_SHARE = 4 };

void hg_residence_add(hg_registry *registry, hg_version *version) {
    version->is_resident = true;
    LIST_INSERT_HEAD(&registry->residents, version, link);
}

/* malloc_trim leaves the free end of a thread's own heap, and reading models leaves up to 64 MiB there. Only a large
 * free trims that, under a threshold which requests need high. Setting one stops glibc from raising them, so both are
 * left where it would have stopped. */
static void give_heap_back(void) {
    enum { LARGE_FREE_BYTES = 64 << 10, MOST_UNMAPPED_BYTES = 32 << 20 };
    void *volatile large = malloc(LARGE_FREE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 0);
    free(large);
    mallopt(M_TRIM_THRESHOLD, 2 * MOST_UNMAPPED_BYTES);
    mallopt(M_MMAP_THRESHOLD, MOST_UNMAPPED_BYTES);
    malloc_trim(0);
}

/* The planning goes first, since it may yet add a track. */
void hg_residence_remove(hg_registry *registry, hg_version *version) {
    struct hg_portfolio *portfolio = hg_planning_remove(registry->setting.planning, &version->lane);
    if (version->is_scheduled) hg_scheduler_remove_lane(registry->setting.scheduler, &version->lane);
    hg_lane_unload(&version->lane);
    hg_portfolio_destroy(portfolio);
    LIST_REMOVE(version, link);
    version->is_resident = version->is_scheduled = false;
    give_heap_back();
}

static hg_version *find_unheld(hg_registry *registry) {
    pthread_mutex_lock(&registry->mutex);
    hg_version *found = LIST_FIRST(&registry->residents);
    while (found && found->hold_count) found = LIST_NEXT(found, link);
    registry->has_unheld = false;
    pthread_mutex_unlock(&registry->mutex);
    return found;
}

void hg_residence_reap(hg_registry *registry) {
    for (hg_version *unheld; (unheld = find_unheld(registry)); free(unheld)) hg_residence_remove(registry, unheld);
}

hg_machine hg_residence_machine(const hg_registry *registry, const hg_version *placing) {
    hg_machine machine = {.devices = registry->setting.devices, .host_budget = registry->setting.budget};
    for (const hg_version *each = LIST_FIRST(&registry->residents); each; each = LIST_NEXT(each, link))
        for (size_t device = 0; each != placing && device < HG_MAX_DEVICES; device++)
            machine.taken_bytes[device] += each->weight_bytes[device];
    return machine;
}

/* Versions on their way out are not counted, so that a swap shortens nobody's context. */
static bool stays(const hg_version *version) { return version->entry && !version->is_being_replaced; }

/* As if `only` were the one model, unless it is NULL. */
static hg_cache_room find_room(const hg_registry *registry, const hg_version *only) {
    const hg_registry_setting *setting = &registry->setting;
    hg_cache_room room = {.budget = setting->budget,
                          .max_bytes = setting->options.max_cache_bytes,
                          .max_sequences = setting->limits.max_batch};
    for (size_t device = 0; device < setting->devices->count; device++) {
        size_t *left = &room.free_bytes[device];
        *left =
            device == HG_CPU_DEVICE ? setting->budget->limit_bytes : setting->devices->devices[device]->memory_bytes;
        for (const hg_version *each = LIST_FIRST(&registry->residents); each; each = LIST_NEXT(each, link)) {
            if (only ? each != only : !stays(each)) continue;
            *left -= *left < each->weight_bytes[device] ? *left : each->weight_bytes[device];
            if (each->lane.task == &hg_generation_task)
                room.decoder_counts[device] += hg_draft_devices(&each->lane.draft) >> device & 1;
        }
    }
    return room;
}

hg_status hg_residence_add_cache(hg_registry *registry, hg_version *version, hg_error *err) {
    const hg_cache_room alone = find_room(registry, version), shared = find_room(registry, NULL);
    return hg_lane_add_cache(&version->lane, &alone, &shared, err);
}

void hg_residence_share_out(hg_registry *registry) {
    const hg_cache_room room = find_room(registry, NULL);
    for (hg_version *each = LIST_FIRST(&registry->residents); each; each = LIST_NEXT(each, link))
        if (stays(each) && each->lane.most_cache_pages) hg_lane_resize_cache(&each->lane, &room);
    hg_scheduler_limit_waiting(registry->setting.scheduler, room.free_bytes[HG_CPU_DEVICE] / WAITING_SHARE);
}
