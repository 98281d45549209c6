/* Making room on the host for a load: idle models go first, and of those the least recently used. */
#include "base/clock.h"
#include "server/registry/parts.h"

/* How long a load waits for memory: that evicted models' last requests hold, and that any other requests do. */
#define DRAIN_WAIT_NS UINT64_C(30000000000)
#define BRIEF_WAIT_NS UINT64_C(1000000000)
#define LOOK_AGAIN_NS UINT64_C(10000000)

/* Parts of the budget that are left to requests: by all weights, and by a load at its peak. */
enum { REQUESTS_SHARE = 8, LOAD_SPARE_SHARE = 16 };

/* The host's weights. Those that are being replaced, or can be evicted, are among the served. */
typedef struct {
    size_t served_bytes, replaced_bytes, evictable_bytes, leaving_bytes;
    size_t evictable_count, leaving_count;
} weights;

/* One whose newer files are broken could not be loaded again. */
static bool is_evictable(const hg_registry *registry, const hg_version *version, const hg_entry *for_entry) {
    return hg_registry_loads_on_demand(registry) && version->entry && version->entry != for_entry &&
           !version->entry->location && !version->entry->failed_stamp;
}

static weights add_up(const hg_registry *registry, const hg_entry *for_entry) {
    weights sum = {0};
    for (const hg_version *each = LIST_FIRST(&registry->residents); each; each = LIST_NEXT(each, link)) {
        const size_t bytes = each->weight_bytes[HG_CPU_DEVICE];
        *(each->entry ? &sum.served_bytes : &sum.leaving_bytes) += bytes;
        sum.leaving_count += !each->entry;
        if (each->entry && each->is_being_replaced) sum.replaced_bytes += bytes;
        if (!is_evictable(registry, each, for_entry)) continue;
        sum.evictable_bytes += bytes;
        sum.evictable_count++;
    }
    return sum;
}

hg_room hg_eviction_judge(const hg_registry *registry, const hg_entry *entry, size_t extra_bytes) {
    const size_t limit_bytes = registry->setting.budget->limit_bytes;
    const weights sum = add_up(registry, entry);
    if (sum.served_bytes - sum.evictable_bytes + extra_bytes > limit_bytes) return HG_ROOM_TOO_SMALL;
    const bool is_enough = sum.served_bytes + extra_bytes <= limit_bytes &&
                           sum.served_bytes - sum.replaced_bytes <= limit_bytes - limit_bytes / REQUESTS_SHARE;
    return is_enough || !sum.evictable_count ? HG_ROOM_ENOUGH : HG_ROOM_TAKEN;
}

bool hg_eviction_has_candidate(const hg_registry *registry, const hg_entry *for_entry) {
    return add_up(registry, for_entry).evictable_count > 0;
}

typedef struct {
    hg_entry *entry;
    bool is_busy;
    uint64_t used_ns;
} candidate;

static candidate describe(hg_entry *entry) {
    candidate found = {.entry = entry};
    for (size_t i = 0; i < entry->versions.count; i++) {
        found.is_busy |= entry->versions.items[i]->hold_count > 1;
        found.used_ns = hg_max(found.used_ns, entry->versions.items[i]->used_ns);
    }
    return found;
}

/* Its entry is NULL if there is none. */
static candidate choose(hg_registry *registry, const hg_entry *for_entry) {
    candidate best = {0};
    pthread_mutex_lock(&registry->mutex);
    for (const hg_version *each = LIST_FIRST(&registry->residents); each; each = LIST_NEXT(each, link)) {
        if (!is_evictable(registry, each, for_entry)) continue;
        const candidate other = describe(each->entry);
        if (!best.entry || (other.is_busy != best.is_busy ? best.is_busy : other.used_ns < best.used_ns)) best = other;
    }
    pthread_mutex_unlock(&registry->mutex);
    return best;
}

/* The reason names no other model, since the victim's tenants read it. */
static bool evict(hg_registry *registry, hg_entry *victim) {
    static const char reason[] = "it was evicted to make room, and loads on demand";
    hg_error err;
    if (hg_entry_unload(registry, victim, HG_MODEL_ON_DEMAND, reason, &err) != HG_OK) return false;
    hg_residence_reap(registry);
    return true;
}

bool hg_eviction_evict_idle(hg_registry *registry, const hg_entry *for_entry) {
    const candidate victim = choose(registry, for_entry);
    return victim.entry && !victim.is_busy && evict(registry, victim.entry);
}

static size_t free_bytes(const hg_registry *registry) {
    const hg_memory_budget *budget = registry->setting.budget;
    return budget->limit_bytes - hg_memory_used_bytes(budget);
}

/* False if the server is stopping. */
static bool wait_a_little(hg_registry *registry) {
    const struct timespec until = hg_timespec(hg_now_ns() + LOOK_AGAIN_NS);
    pthread_mutex_lock(&registry->mutex);
    if (!registry->has_unheld) pthread_cond_clockwait(&registry->has_work, &registry->mutex, CLOCK_MONOTONIC, &until);
    const bool goes_on = !registry->is_stopping;
    pthread_mutex_unlock(&registry->mutex);
    return goes_on;
}

/* Beside weights, the memory holds caches, activations, bodies and the engines of cheaper plans. */
static void wait_for_memory(hg_registry *registry, const hg_entry *entry, size_t peak_bytes) {
    hg_scheduler *scheduler = registry->setting.scheduler;
    const size_t wanted_bytes = peak_bytes + registry->setting.budget->limit_bytes / LOAD_SPARE_SHARE;
    const uint64_t start_ns = hg_now_ns();
    for (bool goes_on = true; goes_on;) {
        hg_residence_reap(registry);
        if (free_bytes(registry) < wanted_bytes) hg_scheduler_reclaim_memory(scheduler);
        if (free_bytes(registry) < peak_bytes) hg_scheduler_trim(scheduler); /* busy models' batches can be smaller */
        const size_t left_bytes = free_bytes(registry);
        if (left_bytes >= wanted_bytes) return;
        const weights sum = add_up(registry, entry);
        const uint64_t waited_ns = hg_now_ns() - start_ns;
        const bool fits = left_bytes >= peak_bytes,
                   may_ease = waited_ns < BRIEF_WAIT_NS && (sum.leaving_count || !hg_scheduler_is_idle(scheduler));
        if (!fits && !may_ease && hg_eviction_evict_idle(registry, entry)) continue;
        goes_on = (may_ease || (!fits && sum.leaving_count && waited_ns < DRAIN_WAIT_NS)) && wait_a_little(registry);
    }
}

void hg_eviction_make_room(hg_registry *registry, const hg_entry *entry, size_t extra_bytes, size_t peak_bytes) {
    while (hg_eviction_judge(registry, entry, extra_bytes) == HG_ROOM_TAKEN &&
           evict(registry, choose(registry, entry).entry))
        continue;
    hg_residence_share_out(registry);
    wait_for_memory(registry, entry, peak_bytes);
}

bool hg_eviction_evict_another(hg_registry *registry, const hg_entry *entry, size_t peak_bytes) {
    hg_entry *victim = choose(registry, entry).entry;
    if (!victim || !evict(registry, victim)) return false;
    wait_for_memory(registry, entry, peak_bytes);
    return true;
}

/* Never the model last used, nor while requests have half of the budget: one that lacks memory then is too large. */
void hg_eviction_relieve(hg_registry *registry) {
    const weights sum = add_up(registry, NULL);
    const candidate victim = choose(registry, NULL);
    if (!victim.entry || victim.is_busy || sum.served_bytes <= registry->setting.budget->limit_bytes / 2) return;
    for (const hg_version *each = LIST_FIRST(&registry->residents); each; each = LIST_NEXT(each, link)) {
        if (!each->entry || each->used_ns <= victim.used_ns) continue;
        evict(registry, victim.entry);
        return;
    }
}
