/* Loading and unloading a name while the server runs. */
#include <stdlib.h>

#include "base/clock.h"
#include "server/events.h"
#include "server/registry/load.h"
#include "server/registry/opening.h"

void hg_version_retire(hg_registry *registry, hg_version *version, const char *kind, const char *reason) {
    const hg_registry_setting *setting = &registry->setting;
    const hg_served_model *served = &version->lane.served;
    if (!served->model) return;
    version->entry = NULL;
    hg_planning_retire(setting->planning, &version->lane);
    hg_metrics_count_model_event(setting->metrics, served->name, kind);
    hg_announce(setting->ledger, HG_LOG_INFO, (hg_event){.kind = kind, .model = served->name},
                "%s, version %s, leaves service: %s", served->name, served->version, reason);
}

static void replace_versions(hg_registry *registry, hg_entry *entry, hg_versions listed, const char *kind,
                             const char *reason) {
    for (size_t i = 0; i < entry->versions.count; i++)
        hg_version_retire(registry, entry->versions.items[i], kind, reason);
    entry->failed_stamp = entry->strike_count = 0;
    pthread_mutex_lock(&registry->mutex);
    hg_catalog_publish(registry, entry, listed);
    entry->failure = (hg_error){""};
    entry->retry_ns = 0;
    pthread_mutex_unlock(&registry->mutex);
    hg_residence_share_out(registry);
}

hg_status hg_entry_unload(hg_registry *registry, hg_entry *entry, hg_model_state state, const char *reason,
                          hg_error *err) {
    const size_t count = entry->versions.count;
    hg_versions listed = {.items = calloc(count, sizeof(hg_version *))};
    for (; listed.items && listed.count < count; listed.count++) {
        hg_version *version =
            hg_version_create(registry, entry->name, entry->versions.items[listed.count]->lane.version);
        if (!version) break;
        hg_version_mark(version, state, reason);
        listed.items[listed.count] = version;
    }
    if (listed.count < count) {
        hg_catalog_release_versions(registry, listed);
        return hg_fail(err, HG_NO_MEMORY, "no memory to list a model's versions");
    }
    replace_versions(registry, entry, listed, state == HG_MODEL_ON_DEMAND ? "evict" : "unload", reason);
    return HG_OK;
}

bool hg_entry_forget_if_gone(hg_registry *registry, hg_entry *entry) {
    if (entry->location) return false;
    hg_sources sources;
    hg_error ignored;
    const hg_status status = hg_sources_find(&sources, &registry->setting.options.sources, entry->name, NULL, &ignored);
    hg_arena_fini(&sources.arena);
    if (status != HG_NOT_FOUND) return false;
    replace_versions(registry, entry, (hg_versions){0}, "unload", "it has left its repository");
    return true;
}

static hg_status run_stages(hg_load *load, hg_error *err) {
    HG_TRY(hg_load_locate(load, err));
    HG_TRY(hg_load_place(load, true, err));
    HG_TRY(hg_load_equip(load, err));
    return hg_load_plan(load, err);
}

static hg_status refuse_again(hg_load *load, hg_error *err) {
    hg_load_discard(load);
    pthread_mutex_lock(&load->registry->mutex);
    load->entry->retry_ns = hg_now_ns() + HG_RETRY_NS;
    pthread_mutex_unlock(&load->registry->mutex);
    return hg_fail(err, HG_INVALID, "%s", load->entry->failure.text);
}

static hg_status load_sources(hg_registry *registry, hg_entry *entry, hg_source_group sources, bool by_order,
                              const char *config_json, hg_error *err) {
    hg_load load;
    HG_TRY(hg_load_init(&load, registry, sources, entry->versions, config_json, err));
    load.entry = entry;
    if (!by_order && load.stamp == entry->failed_stamp) return refuse_again(&load, err);
    const hg_status status = run_stages(&load, err);
    if (status != HG_OK) return hg_load_fail(&load, status, err);
    hg_load_publish(&load);
    return HG_OK;
}

static hg_status load_from_repository(hg_registry *registry, hg_entry *entry, bool by_order, const char *config_json,
                                      hg_error *err) {
    hg_sources sources;
    hg_status status = hg_sources_find(&sources, &registry->setting.options.sources, entry->name, config_json, err);
    if (status == HG_OK)
        status = load_sources(registry, entry, hg_source_group_at(&sources, 0), by_order, config_json, err);
    else if (status == HG_NOT_FOUND && hg_entry_state(entry) != HG_MODEL_LOADED)
        hg_entry_forget_if_gone(registry, entry);
    else if (!by_order && status != HG_NOT_FOUND)
        status = HG_BUSY; /* the repository cannot be read, which is no fault of the request */
    hg_arena_fini(&sources.arena);
    return status;
}

hg_status hg_entry_load(hg_registry *registry, hg_entry *entry, bool by_order, const char *config_json, hg_error *err) {
    if (entry->location && config_json)
        return hg_fail(err, HG_INVALID, "model \"%s\" is from the command line, and can have no config", entry->name);
    if (entry->location) {
        const hg_source source = {entry->name, .location = entry->location};
        return load_sources(registry, entry, (hg_source_group){&source, 1}, true, NULL, err);
    }
    if (!by_order) return load_from_repository(registry, entry, false, entry->config_json, err);
    char *kept = config_json ? strdup(config_json) : NULL;
    if (config_json && !kept) return hg_fail(err, HG_NO_MEMORY, "no memory for a config");
    const hg_status status = load_from_repository(registry, entry, true, config_json, err);
    free(status == HG_OK ? entry->config_json : kept);
    if (status == HG_OK) entry->config_json = kept;
    if (config_json) entry->failed_stamp = 0; /* it may be no fault of the files */
    return status;
}
