#include "models/text/generate/running.h"

#include <string.h>

hg_status hg_running_reserve(hg_running *running, hg_arena *arena, hg_error *err) {
    if (running->count < running->capacity) return HG_OK;
    const size_t capacity = hg_max(2 * running->capacity, 32);
    hg_continuation **items = hg_arena_array(arena, capacity, sizeof(hg_continuation *), err);
    if (!items) return HG_NO_MEMORY;
    if (running->count) memcpy(items, running->items, running->count * sizeof(hg_continuation *));
    running->items = items;
    running->capacity = capacity;
    return HG_OK;
}

void hg_running_add(hg_running *running, hg_continuation *continuation) {
    continuation->job->running_count++;
    running->items[running->count++] = continuation;
}

/* From the last, since a page is of no use without those before it. */
void hg_running_leave_pages(hg_running *running, hg_continuation *continuation) {
    while (continuation->page_count) hg_pages_leave(running->pages, continuation->pages[--continuation->page_count]);
    continuation->computed_count = 0;
}

void hg_running_remove(hg_running *running, hg_continuation *continuation) {
    hg_running_leave_pages(running, continuation);
    continuation->job->running_count--;
    size_t kept = 0;
    for (size_t i = 0; i < running->count; i++)
        if (running->items[i] != continuation) running->items[kept++] = running->items[i];
    running->count = kept;
}

void hg_running_pause(hg_running *running, hg_continuation *continuation) {
    hg_running_remove(running, continuation);
    continuation->next = continuation->job->paused;
    continuation->job->paused = continuation;
}

hg_holding hg_running_held_by(const hg_running *running, const void *owner) {
    hg_holding held = {0};
    for (size_t i = 0; i < running->count; i++) {
        if (running->items[i]->job->claim.owner != owner) continue;
        held.sequences++;
        held.pages += running->items[i]->page_count;
    }
    return held;
}

size_t hg_running_find_victim(const hg_running *running, double least_load) {
    size_t victim = running->count;
    for (size_t i = running->count; i-- > 0;) {
        const hg_claim *claim = &running->items[i]->job->claim;
        if (running->items[i]->is_in_step) continue;
        if (victim < running->count && claim->owner == running->items[victim]->job->claim.owner) continue;
        const double load = hg_claim_load(claim, hg_running_held_by(running, claim->owner).pages);
        if (load <= least_load) continue;
        victim = i;
        least_load = load;
    }
    return victim;
}
