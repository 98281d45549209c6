/* Keeps the list of names that are not loaded in step with the repositories. */
#include <stdlib.h>

#include "server/registry/parts.h"

static hg_status lack_memory(hg_error *err) { return hg_fail(err, HG_NO_MEMORY, "no memory to list the models"); }

static bool shows(const hg_entry *entry, hg_source_group group) {
    if (entry->versions.count != group.count) return false;
    for (size_t i = 0; i < group.count; i++) {
        const char *number = group.items[group.count - 1 - i].version;
        if (strtoll(entry->versions.items[i]->lane.version, NULL, 10) != (number ? strtoll(number, NULL, 10) : 1))
            return false;
    }
    return true;
}

static void mark_new(const hg_registry *registry, hg_version *version, hg_source_group group) {
    const char *refusal = NULL;
    for (size_t i = 0; i < group.count && !refusal; i++) refusal = group.items[i].refusal;
    if (refusal)
        hg_version_mark(version, HG_MODEL_FAILED, refusal);
    else if (hg_registry_loads_on_demand(registry))
        hg_version_mark(version, HG_MODEL_ON_DEMAND, "it loads on demand");
    else
        hg_version_mark(version, HG_MODEL_UNLOADED, "it has not been loaded");
}

hg_status hg_listing_show(hg_registry *registry, hg_entry *entry, hg_source_group group, hg_error *err) {
    if (shows(entry, group)) return HG_OK;
    const hg_served_model *former = entry->versions.count ? &entry->versions.items[0]->lane.served : NULL;
    hg_versions versions = {.items = calloc(group.count, sizeof(hg_version *))};
    while (versions.items && versions.count < group.count) {
        hg_version *version =
            hg_version_create(registry, entry->name, group.items[group.count - 1 - versions.count].version);
        if (!version) break;
        versions.items[versions.count++] = version;
        if (former && former->state != HG_MODEL_FAILED)
            hg_version_mark(version, former->state, former->failure);
        else
            mark_new(registry, version, group);
    }
    if (versions.count < group.count) {
        hg_catalog_release_versions(registry, versions);
        return lack_memory(err);
    }
    hg_catalog_publish(registry, entry, versions);
    return HG_OK;
}

/* Otherwise it is the loader's to change. */
static bool is_only_listed(const hg_entry *entry) {
    return !entry->location && !entry->order_count && hg_entry_state(entry) != HG_MODEL_LOADED;
}

static hg_status list_group(hg_registry *registry, hg_source_group group, hg_error *err) {
    hg_entry *entry = hg_catalog_find(registry, group.items->name);
    if (!entry) entry = hg_catalog_add(registry, group.items->name);
    if (!entry) return lack_memory(err);
    entry->is_listed = true;
    const hg_status status = is_only_listed(entry) ? hg_listing_show(registry, entry, group, err) : HG_OK;
    hg_catalog_drop_if_unused(registry, entry);
    return status;
}

static hg_status merge(hg_registry *registry, const hg_sources *sources, hg_error *err) {
    hg_entry *entry;
    TAILQ_FOREACH(entry, &registry->entries, link) entry->is_listed = false;
    for (size_t first = 0; first < sources->count;) {
        const hg_source_group group = hg_source_group_at(sources, first);
        HG_TRY(list_group(registry, group, err));
        first += group.count;
    }
    for (hg_entry *each = TAILQ_FIRST(&registry->entries), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->is_listed || !is_only_listed(each)) continue;
        hg_catalog_publish(registry, each, (hg_versions){0});
        hg_catalog_drop_if_unused(registry, each);
    }
    return HG_OK;
}

hg_status hg_listing_refresh(hg_registry *registry, hg_error *err) {
    hg_sources sources;
    hg_status status = hg_sources_list(&sources, &registry->setting.options.sources, err);
    pthread_mutex_lock(&registry->mutex);
    if (status == HG_OK) status = merge(registry, &sources, err);
    pthread_mutex_unlock(&registry->mutex);
    hg_arena_fini(&sources.arena);
    return status;
}

hg_status hg_listing_discover(hg_registry *registry, const char *name, hg_error *err) {
    hg_sources sources;
    hg_status status = hg_sources_find(&sources, &registry->setting.options.sources, name, NULL, err);
    pthread_mutex_lock(&registry->mutex);
    if (status == HG_OK) status = list_group(registry, hg_source_group_at(&sources, 0), err);
    pthread_mutex_unlock(&registry->mutex);
    hg_arena_fini(&sources.arena);
    return status;
}
