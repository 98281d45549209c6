/* Takes orders, and carries them out in turn on the loader's thread. */
#include "base/clock.h"
#include "server/log.h"
#include "server/registry/parts.h"

static bool is_worth_a_demand(const hg_entry *entry) {
    const hg_model_state state = hg_entry_state(entry);
    if (state == HG_MODEL_ON_DEMAND) return true;
    return state == HG_MODEL_FAILED && !entry->location && hg_now_ns() >= entry->retry_ns;
}

bool hg_registry_may_demand(hg_registry *registry, const char *name) {
    if (!hg_registry_loads_on_demand(registry) || !registry->setting.options.sources.repository_count) return false;
    pthread_mutex_lock(&registry->mutex);
    const hg_entry *entry = hg_catalog_find(registry, name);
    const bool may = !entry || is_worth_a_demand(entry);
    pthread_mutex_unlock(&registry->mutex);
    return may;
}

/* With the mutex. If not, the demand has its status. */
static bool needs_load(const hg_registry *registry, const hg_entry *entry, hg_model_order *demand) {
    if (!hg_registry_loads_on_demand(registry) || !is_worth_a_demand(entry)) return false;
    if (hg_now_ns() >= entry->retry_ns) return true;
    demand->status = hg_fail(&demand->error, HG_BUSY, "%s", entry->failure.text);
    return false;
}

static void count_order(hg_entry *entry, hg_order_kind kind, int change) {
    entry->order_count += change;
    if (kind != HG_ORDER_UNLOAD) entry->load_count += change;
    if (kind == HG_ORDER_DEMAND) entry->demand_count += change;
}

/* An operator's orders do not wait for demands, of which there may be no end. */
static hg_model_order **place_for(hg_registry *registry, hg_order_kind kind) {
    hg_model_order **link = &registry->orders;
    while (*link && (kind == HG_ORDER_DEMAND || (*link)->kind != HG_ORDER_DEMAND)) link = &(*link)->next;
    return link;
}

/* With the mutex. If not, the order has its status. */
static bool enqueue(hg_registry *registry, hg_entry *entry, hg_model_order *order) {
    if (!entry) {
        order->status = hg_fail(&order->error, HG_NOT_FOUND, "there is no model \"%.200s\"", order->name);
        return false;
    }
    const bool is_demand = order->kind == HG_ORDER_DEMAND;
    if (is_demand && (order->is_withdrawn || !needs_load(registry, entry, order))) return false;
    const size_t alike_count = is_demand ? entry->demand_count : entry->order_count - entry->demand_count;
    if (alike_count >= registry->setting.limits.max_queue) {
        order->status = hg_fail(&order->error, HG_BUSY, "the queue is full: %zu requests wait for %s to load",
                                alike_count, entry->name);
        return false;
    }
    hg_model_order **link = place_for(registry, order->kind);
    order->next = *link;
    *link = order;
    count_order(entry, order->kind, 1);
    pthread_cond_signal(&registry->has_work);
    return true;
}

static hg_status check_order(hg_registry *registry, hg_model_order *order) {
    const hg_control_mode mode = registry->setting.options.mode;
    if (order->kind != HG_ORDER_DEMAND && (mode == HG_CONTROL_NONE || mode == HG_CONTROL_POLL))
        return hg_fail(&order->error, HG_INVALID, "models cannot be loaded or unloaded with --model-control-mode %s",
                       hg_control_mode_name(mode));
    pthread_mutex_lock(&registry->mutex);
    const bool is_known = hg_catalog_find(registry, order->name) != NULL;
    pthread_mutex_unlock(&registry->mutex);
    return is_known ? HG_OK : hg_listing_discover(registry, order->name, &order->error);
}

void hg_registry_order(hg_registry *registry, hg_model_order *order) {
    order->served = NULL;
    order->status =
        order->kind == HG_ORDER_REFRESH ? hg_listing_refresh(registry, &order->error) : check_order(registry, order);
    bool is_queued = false;
    if (order->status == HG_OK && order->kind != HG_ORDER_REFRESH) {
        pthread_mutex_lock(&registry->mutex);
        hg_entry *entry = hg_catalog_find(registry, order->name);
        is_queued = enqueue(registry, entry, order);
        if (!is_queued && order->kind == HG_ORDER_DEMAND) order->served = hg_catalog_hold(entry, order->version);
        pthread_mutex_unlock(&registry->mutex);
    }
    if (!is_queued) order->on_done(order);
}

void hg_registry_note_shortage(hg_registry *registry) {
    if (!hg_registry_loads_on_demand(registry)) return;
    pthread_mutex_lock(&registry->mutex);
    registry->is_short_of_memory = true;
    pthread_cond_signal(&registry->has_work);
    pthread_mutex_unlock(&registry->mutex);
}

/* With the mutex. A demand holds its model before another load can evict it. */
static hg_model_order *take_out(hg_model_order **link, hg_entry *entry) {
    hg_model_order *order = *link;
    *link = order->next;
    order->next = NULL;
    if (order->kind == HG_ORDER_DEMAND) order->served = hg_catalog_hold(entry, order->version);
    count_order(entry, order->kind, -1);
    return order;
}

void hg_registry_withdraw(hg_registry *registry, hg_model_order *demand) {
    pthread_mutex_lock(&registry->mutex);
    demand->is_withdrawn = true;
    hg_model_order **link = &registry->orders;
    while (*link && *link != demand) link = &(*link)->next;
    const bool was_waiting = *link != NULL;
    if (was_waiting) {
        hg_entry *entry = hg_catalog_find(registry, demand->name);
        take_out(link, entry);
        hg_catalog_drop_if_unused(registry, entry);
    }
    pthread_mutex_unlock(&registry->mutex);
    if (was_waiting) demand->on_done(demand);
}

/* With the mutex. Takes out `own`, which may be NULL, and each demand that a load has answered. */
static hg_model_order *take_answered(hg_registry *registry, hg_entry *entry, const hg_model_order *own,
                                     const hg_model_order *outcome) {
    hg_model_order *answered = NULL, **end = &answered;
    for (hg_model_order **link = &registry->orders, *each; (each = *link);) {
        if (each != own && !(each->kind == HG_ORDER_DEMAND && outcome->kind != HG_ORDER_UNLOAD &&
                             strcmp(each->name, entry->name) == 0)) {
            link = &each->next;
            continue;
        }
        *end = take_out(link, entry);
        end = &each->next;
        each->status = outcome->status;
        each->error = outcome->error;
    }
    hg_catalog_drop_if_unused(registry, entry);
    return answered;
}

static hg_status carry_out(hg_registry *registry, hg_entry *entry, hg_model_order *order) {
    if (order->kind != HG_ORDER_UNLOAD)
        return hg_entry_load(registry, entry, order->kind == HG_ORDER_LOAD, order->config_json, &order->error);
    return hg_entry_forget_if_gone(registry, entry)
               ? HG_OK
               : hg_entry_unload(registry, entry, HG_MODEL_UNLOADED, "unloaded", &order->error);
}

/* This and the next two are called with the mutex, and let it go while they work. */
static void take_order(hg_registry *registry) {
    /* A demand may be withdrawn meanwhile, so the work is on a copy, and the load counts as an order of its own. */
    hg_model_order work = *registry->orders;
    const hg_model_order *own = work.kind == HG_ORDER_DEMAND ? NULL : registry->orders;
    hg_entry *entry = hg_catalog_find(registry, work.name);
    if (registry->is_stopping) {
        work.status = hg_fail(&work.error, HG_BUSY, "the server is stopping");
    } else if (own || needs_load(registry, entry, &work)) {
        count_order(entry, HG_ORDER_LOAD, !own);
        pthread_mutex_unlock(&registry->mutex);
        work.status = carry_out(registry, entry, &work);
        hg_residence_reap(registry);
        pthread_mutex_lock(&registry->mutex);
        count_order(entry, HG_ORDER_LOAD, -!own);
    }
    hg_model_order *answered = take_answered(registry, entry, own, &work);
    pthread_mutex_unlock(&registry->mutex);
    for (hg_model_order *next; answered; answered = next) {
        next = answered->next;
        answered->on_done(answered);
    }
    pthread_mutex_lock(&registry->mutex);
}

static void poll_repositories(hg_registry *registry) {
    hg_error err;
    pthread_mutex_unlock(&registry->mutex);
    const hg_status status = hg_listing_refresh(registry, &err);
    if (status != HG_OK) hg_log(HG_LOG_WARNING, "the models stay as they are: %s", err.text);
    pthread_mutex_lock(&registry->mutex);
    for (hg_entry *each = TAILQ_FIRST(&registry->entries), *next; each && status == HG_OK; each = next) {
        const bool is_due = !each->location && !registry->is_stopping && hg_now_ns() >= each->retry_ns;
        each->order_count++;
        pthread_mutex_unlock(&registry->mutex);
        if (is_due && hg_entry_load(registry, each, false, NULL, &err) == HG_NOT_FOUND)
            hg_entry_forget_if_gone(registry, each);
        hg_residence_reap(registry);
        pthread_mutex_lock(&registry->mutex);
        each->order_count--;
        next = TAILQ_NEXT(each, link);
        hg_catalog_drop_if_unused(registry, each);
    }
}

static void free_memory(hg_registry *registry) {
    const bool is_short = registry->is_short_of_memory;
    registry->is_short_of_memory = false;
    pthread_mutex_unlock(&registry->mutex);
    hg_residence_reap(registry);
    if (is_short) hg_eviction_relieve(registry);
    pthread_mutex_lock(&registry->mutex);
}

static uint64_t next_poll_ns(const hg_registry *registry) {
    const hg_registry_options *options = &registry->setting.options;
    return options->mode == HG_CONTROL_POLL ? hg_now_ns() + options->poll_ns : UINT64_MAX;
}

void *hg_loader_run(void *context) {
    hg_registry *registry = context;
    pthread_setname_np(pthread_self(), "hg-loader");
    uint64_t poll_at_ns = next_poll_ns(registry);
    pthread_mutex_lock(&registry->mutex);
    while (registry->orders || !registry->is_stopping) {
        const struct timespec wake_at = hg_timespec(poll_at_ns);
        if (registry->orders) {
            take_order(registry);
        } else if (registry->has_unheld || registry->is_short_of_memory) {
            free_memory(registry);
        } else if (hg_now_ns() >= poll_at_ns) {
            poll_repositories(registry);
            poll_at_ns = next_poll_ns(registry);
        } else {
            pthread_cond_clockwait(&registry->has_work, &registry->mutex, CLOCK_MONOTONIC, &wake_at);
        }
    }
    pthread_mutex_unlock(&registry->mutex);
    return NULL;
}
