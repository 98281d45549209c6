#include "server/registry/load.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/mix.h"
#include "server/events.h"
#include "server/registry/opening.h"
#include "server/registry/stamp.h"

enum { MOST_RETRY_DOUBLINGS = 6 };

static const hg_source *source_at(const hg_load *load, size_t index) {
    return &load->sources.items[load->sources.count - 1 - index];
}

/* Otherwise it was in service before this load. */
static bool is_new(const hg_version *version) { return !version->lane.served.model; }

static hg_version *hold_unchanged(hg_registry *registry, hg_versions present, uint64_t stamp) {
    for (size_t i = 0; stamp && i < present.count; i++) {
        if (is_new(present.items[i]) || present.items[i]->stamp != stamp) continue;
        pthread_mutex_lock(&registry->mutex);
        present.items[i]->hold_count++;
        pthread_mutex_unlock(&registry->mutex);
        return present.items[i];
    }
    return NULL;
}

hg_status hg_load_init(hg_load *load, hg_registry *registry, hg_source_group sources, hg_versions present,
                       const char *config_json, hg_error *err) {
    *load = (hg_load){registry, .sources = sources, .versions.items = calloc(sources.count, sizeof(hg_version *))};
    for (size_t i = 0; load->versions.items && i < sources.count; i++) {
        const hg_source *source = source_at(load, i);
        const uint64_t stamp = source->config ? hg_stamp_text(hg_source_stamp(source), config_json) : 0;
        hg_version *version = hold_unchanged(registry, present, stamp);
        if (!version) version = hg_version_create(registry, source->name ? source->name : "", source->version);
        if (!version) break;
        version->stamp = stamp;
        load->stamp = hg_mix_bits(load->stamp + stamp);
        load->versions.items[load->versions.count++] = version;
    }
    if (load->versions.count == sources.count) return HG_OK;
    hg_load_discard(load);
    return hg_fail(err, HG_NO_MEMORY, "no memory to list a model's versions");
}

static hg_status blame(const hg_load *load, const hg_version *version, hg_status status, hg_error *err) {
    if (status == HG_OK || load->versions.count == 1) return status;
    return hg_context(err, status, "version %s", version->lane.version);
}

hg_status hg_load_locate(hg_load *load, hg_error *err) {
    for (size_t i = 0; i < load->versions.count; i++) {
        hg_version *version = load->versions.items[i];
        if (!is_new(version)) continue;
        HG_TRY(blame(load, version,
                     hg_lane_locate(&version->lane, source_at(load, i), &load->registry->setting.options, err), err));
    }
    return HG_OK;
}

/* A graph and a tokenizer take memory too, and how much is known only once they are read. */
static hg_status read_version(hg_load *load, size_t index, bool may_evict, hg_error *err) {
    const hg_registry_setting *setting = &load->registry->setting;
    hg_lane *lane = &load->versions.items[index]->lane;
    for (bool has_trimmed = false;; has_trimmed = true) {
        const hg_status status = hg_lane_read(lane, source_at(load, index)->config, setting->budget, err);
        if (status != HG_NO_MEMORY) return status;
        hg_lane_unload(lane);
        if (!has_trimmed)
            hg_scheduler_trim(setting->scheduler);
        else if (!may_evict || !hg_eviction_evict_idle(load->registry, load->entry))
            return status;
    }
}

/* Adds to `size` what the version will take. */
static hg_status draft_version(hg_load *load, size_t index, bool may_evict, hg_engine_size *size, hg_error *err) {
    hg_registry *registry = load->registry;
    hg_version *version = load->versions.items[index];
    hg_lane *lane = &version->lane;
    version->entry = load->entry;
    hg_residence_add(registry, version);
    HG_TRY(read_version(load, index, may_evict, err));
    const hg_machine machine = hg_residence_machine(registry, version);
    HG_TRY(hg_lane_draft(lane, &registry->setting.options.pins, &machine, err));
    const hg_engine_size own = hg_engine_estimate(lane->model, &lane->draft.plan);
    version->weight_bytes[HG_CPU_DEVICE] = own.host_bytes;
    size->peak_host_bytes = hg_max(size->peak_host_bytes, size->host_bytes + own.peak_host_bytes);
    size->host_bytes += own.host_bytes;
    return HG_OK;
}

static hg_status place_version(hg_registry *registry, hg_version *version, hg_error *err) {
    hg_machine machine = hg_residence_machine(registry, version);
    HG_TRY(hg_lane_place(&version->lane, &registry->setting.options.pins, &machine, err));
    for (size_t device = 0; device < registry->setting.devices->count; device++)
        version->weight_bytes[device] = hg_engine_resident_bytes(hg_track_home(&version->lane.first)->engine, device);
    return HG_OK;
}

/* Those that have no engine yet. */
static hg_status place_versions(hg_load *load, hg_error *err) {
    for (size_t i = 0; i < load->versions.count; i++) {
        hg_version *version = load->versions.items[i];
        if (!hg_track_home(&version->lane.first)->engine)
            HG_TRY(blame(load, version, place_version(load->registry, version, err), err));
    }
    return HG_OK;
}

static bool is_among(hg_versions versions, const hg_version *version) {
    for (size_t i = 0; i < versions.count; i++)
        if (versions.items[i] == version) return true;
    return false;
}

hg_status hg_load_place(hg_load *load, bool may_evict, hg_error *err) {
    hg_registry *registry = load->registry;
    hg_version **items = load->versions.items;
    const hg_versions present = load->entry->versions;
    hg_engine_size size = {0};
    bool has_new = false;
    load->start_ns = hg_now_ns();
    for (size_t i = 0; i < present.count; i++)
        present.items[i]->is_being_replaced = !is_among(load->versions, present.items[i]);
    for (size_t i = 0; i < load->versions.count; i++) {
        if (!is_new(items[i])) continue;
        has_new = true;
        HG_TRY(blame(load, items[i], draft_version(load, i, may_evict, &size, err), err));
    }
    if (!has_new) return HG_OK;
    const size_t extra_bytes = hg_max(size.peak_host_bytes - size.host_bytes, size.host_bytes / 8);
    load->room = hg_eviction_judge(registry, load->entry, extra_bytes);
    if (load->room == HG_ROOM_TAKEN && !may_evict) return hg_fail(err, HG_BUSY, "other models fill the memory");
    const bool makes_room = may_evict && load->room != HG_ROOM_TOO_SMALL;
    if (makes_room)
        hg_eviction_make_room(registry, load->entry, extra_bytes, size.peak_host_bytes);
    else
        hg_scheduler_reclaim_memory(registry->setting.scheduler);
    const hg_status status = place_versions(load, err);
    if (status != HG_NO_MEMORY || !makes_room) return status;
    return hg_eviction_evict_another(registry, load->entry, size.peak_host_bytes) ? place_versions(load, err) : status;
}

hg_status hg_load_equip(hg_load *load, hg_error *err) {
    for (size_t i = 0; i < load->versions.count; i++) {
        hg_version *version = load->versions.items[i];
        hg_lane *lane = &version->lane;
        if (!is_new(version)) continue;
        if (lane->task == &hg_generation_task)
            HG_TRY(blame(load, version, hg_residence_add_cache(load->registry, version, err), err));
        hg_lane_add_standby(lane, load->registry->setting.budget);
        const hg_engine *on_cpu = lane->first.replicas[HG_CPU_DEVICE].engine;
        if (on_cpu) version->weight_bytes[HG_CPU_DEVICE] = hg_engine_resident_bytes(on_cpu, HG_CPU_DEVICE);
    }
    return HG_OK;
}

hg_status hg_load_plan(hg_load *load, hg_error *err) {
    const hg_registry_setting *setting = &load->registry->setting;
    for (size_t i = 0; i < load->versions.count; i++) {
        hg_version *version = load->versions.items[i];
        if (!is_new(version)) continue;
        hg_scheduler_add_lane(setting->scheduler, &version->lane);
        version->is_scheduled = true;
        HG_TRY(hg_planning_add(setting->planning, &version->lane, err));
    }
    return HG_OK;
}

static void open_version(hg_load *load, hg_version *version) {
    const hg_registry_setting *setting = &load->registry->setting;
    hg_lane_open(&version->lane, setting->ledger);
    version->used_ns = hg_now_ns();
    hg_metrics_count_model_event(setting->metrics, load->entry->name, "load");
}

void hg_load_publish(hg_load *load) {
    hg_registry *registry = load->registry;
    hg_entry *entry = load->entry;
    bool has_new = false;
    hg_metrics_add_model(registry->setting.metrics, entry->name);
    for (size_t i = 0; i < load->versions.count; i++) {
        has_new |= is_new(load->versions.items[i]);
        if (is_new(load->versions.items[i])) open_version(load, load->versions.items[i]);
    }
    for (size_t i = 0; i < entry->versions.count; i++)
        if (!is_among(load->versions, entry->versions.items[i]))
            hg_version_retire(registry, entry->versions.items[i], "unload", "it is replaced");
    hg_residence_share_out(registry);
    entry->failed_stamp = entry->strike_count = 0;
    pthread_mutex_lock(&registry->mutex);
    hg_catalog_publish(registry, entry, load->versions);
    entry->failure = (hg_error){""};
    entry->retry_ns = 0;
    pthread_mutex_unlock(&registry->mutex);
    load->versions = (hg_versions){0};
    if (!has_new) return;
    hg_metrics_time_load(registry->setting.metrics, entry->name, (int64_t)(hg_now_ns() - load->start_ns) / 1000);
    malloc_trim(0); /* loading leaves the heap full of holes */
}

static void unload_new_versions(hg_load *load) {
    for (size_t i = 0; load->entry && i < load->entry->versions.count; i++)
        load->entry->versions.items[i]->is_being_replaced = false;
    for (size_t i = 0; i < load->versions.count; i++) {
        hg_version *version = load->versions.items[i];
        if (is_new(version) && version->is_resident) hg_residence_remove(load->registry, version);
    }
    if (load->start_ns) hg_residence_share_out(load->registry);
}

void hg_load_discard(hg_load *load) {
    unload_new_versions(load);
    pthread_mutex_lock(&load->registry->mutex);
    hg_catalog_release_versions(load->registry, load->versions);
    pthread_mutex_unlock(&load->registry->mutex);
    load->versions = (hg_versions){0};
}

void hg_load_abandon(hg_load *load, hg_model_state state, const char *reason) {
    if (hg_entry_state(load->entry) == HG_MODEL_LOADED) {
        hg_load_discard(load);
        return;
    }
    unload_new_versions(load);
    for (size_t i = 0; i < load->versions.count; i++) hg_version_mark(load->versions.items[i], state, reason);
    pthread_mutex_lock(&load->registry->mutex);
    hg_catalog_publish(load->registry, load->entry, load->versions);
    pthread_mutex_unlock(&load->registry->mutex);
    load->versions = (hg_versions){0};
}

hg_status hg_load_fail(hg_load *load, hg_status status, hg_error *err) {
    hg_registry *registry = load->registry;
    hg_entry *entry = load->entry;
    const bool may_pass = status == HG_NO_MEMORY || status == HG_IO || status == HG_DEVICE || status == HG_BUSY;
    const bool is_crowded_out = status == HG_NO_MEMORY && load->room != HG_ROOM_TOO_SMALL;
    const bool stays = hg_entry_state(entry) == HG_MODEL_LOADED;
    if (status == HG_NO_MEMORY)
        hg_error_prefix(err, is_crowded_out ? "memory is short"
                             : stays        ? "it does not fit in --max-memory beside the version in service"
                                            : "it does not fit in --max-memory");
    const bool comes_on_demand = is_crowded_out && !entry->location && hg_registry_loads_on_demand(registry);
    hg_load_abandon(load, comes_on_demand ? HG_MODEL_ON_DEMAND : HG_MODEL_FAILED, err->text);
    entry->failed_stamp = may_pass ? 0 : load->stamp;
    entry->strike_count = may_pass ? entry->strike_count + 1 : 0;
    pthread_mutex_lock(&registry->mutex);
    entry->failure = *err;
    entry->retry_ns = hg_now_ns() + (HG_RETRY_NS << hg_min(entry->strike_count - may_pass, MOST_RETRY_DOUBLINGS));
    pthread_mutex_unlock(&registry->mutex);
    hg_metrics_add_model(registry->setting.metrics, entry->name);
    hg_metrics_count_model_event(registry->setting.metrics, entry->name, "load_failed");
    hg_announce(registry->setting.ledger, HG_LOG_ERROR, (hg_event){.kind = "load_failed", .model = entry->name},
                "%s did not load%s: %s", entry->name, stays ? " anew, and stays as it was" : "", err->text);
    return is_crowded_out ? HG_BUSY : status == HG_NO_MEMORY ? HG_INVALID : status;
}
