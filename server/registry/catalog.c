/* The names, their versions, and who holds them. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "server/registry/opening.h"
#include "server/registry/parts.h"

hg_source_group hg_source_group_at(const hg_sources *sources, size_t first) {
    hg_source_group group = {&sources->items[first], 1};
    while (group.items->config && first + group.count < sources->count &&
           group.items[group.count].name == group.items->name)
        group.count++;
    return group;
}

hg_version *hg_version_create(const hg_registry *registry, const char *name, const char *number) {
    hg_version *version = calloc(1, sizeof *version);
    if (!version) return NULL;
    hg_lane_init(&version->lane, registry->setting.accounts);
    hg_lane_name(&version->lane, name, number);
    version->hold_count = 1;
    return version;
}

void hg_version_mark(hg_version *version, hg_model_state state, const char *reason) {
    hg_lane *lane = &version->lane;
    hg_error_set(&lane->failure, "%s", reason);
    lane->served.state = state;
    lane->served.failure = lane->failure.text;
}

static int compare_names(const void *one, const void *other) { return strcmp(one, other); }

hg_entry *hg_catalog_find(const hg_registry *registry, const char *name) {
    hg_entry **found = (hg_entry **)tfind(name, &registry->index, compare_names);
    return found ? *found : NULL;
}

hg_entry *hg_catalog_add(hg_registry *registry, const char *name) {
    hg_entry *entry = calloc(1, sizeof *entry);
    if (!entry) return NULL;
    snprintf(entry->name, sizeof entry->name, "%s", name);
    if (!tsearch(entry, &registry->index, compare_names)) {
        free(entry);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&registry->entries, entry, link);
    return entry;
}

void hg_catalog_drop_if_unused(hg_registry *registry, hg_entry *entry) {
    if (entry->versions.count || entry->order_count) return;
    tdelete(entry, &registry->index, compare_names);
    TAILQ_REMOVE(&registry->entries, entry, link);
    free(entry->location);
    free(entry->config_json);
    free(entry);
}

/* Freeing weights takes a while, and the last to let go may be the event loop. */
static void release(hg_registry *registry, hg_version *version) {
    if (--version->hold_count) return;
    if (version->is_resident) {
        registry->has_unheld = true;
        pthread_cond_signal(&registry->has_work);
    } else {
        free(version);
    }
}

void hg_catalog_release_versions(hg_registry *registry, hg_versions versions) {
    for (size_t i = 0; i < versions.count; i++) release(registry, versions.items[i]);
    free(versions.items);
}

void hg_catalog_publish(hg_registry *registry, hg_entry *entry, hg_versions versions) {
    hg_catalog_release_versions(registry, entry->versions);
    entry->versions = versions;
}

static const hg_served_model *hold(hg_version *version) {
    version->hold_count++;
    return &version->lane.served;
}

const hg_served_model *hg_catalog_hold(hg_entry *entry, const char *number) {
    for (size_t i = entry ? entry->versions.count : 0; i-- > 0;)
        if (!number || strcmp(number, entry->versions.items[i]->lane.version) == 0)
            return hold(entry->versions.items[i]);
    return NULL;
}

const hg_served_model *hg_registry_hold(hg_registry *registry, const char *name, const char *version) {
    pthread_mutex_lock(&registry->mutex);
    const hg_served_model *model = hg_catalog_hold(hg_catalog_find(registry, name), version);
    pthread_mutex_unlock(&registry->mutex);
    return model;
}

void hg_registry_release(hg_registry *registry, const hg_served_model *model) {
    if (!model) return;
    pthread_mutex_lock(&registry->mutex);
    release(registry, (hg_version *)model);
    pthread_mutex_unlock(&registry->mutex);
}

hg_status hg_registry_hold_all(hg_registry *registry, hg_version_choice versions, hg_arena *arena, hg_model_list *out,
                               hg_error *err) {
    pthread_mutex_lock(&registry->mutex);
    size_t most = 0;
    const hg_entry *entry;
    TAILQ_FOREACH(entry, &registry->entries, link) most += entry->versions.count;
    *out = (hg_model_list){.items = hg_arena_array(arena, most, sizeof(hg_served_model *), err)};
    for (entry = TAILQ_FIRST(&registry->entries); entry && out->items; entry = TAILQ_NEXT(entry, link))
        for (size_t i = 0; i < entry->versions.count; i++)
            if (versions == HG_ALL_VERSIONS || i + 1 == entry->versions.count)
                out->items[out->count++] = hold(entry->versions.items[i]);
    pthread_mutex_unlock(&registry->mutex);
    return out->items ? HG_OK : HG_NO_MEMORY;
}

hg_load_news hg_registry_load_news(hg_registry *registry, const char *name) {
    hg_load_news news = {0};
    pthread_mutex_lock(&registry->mutex);
    const hg_entry *entry = hg_catalog_find(registry, name);
    if (entry) news = (hg_load_news){.is_loading = entry->load_count > 0, .waiting_count = entry->demand_count};
    if (entry && hg_entry_state(entry) == HG_MODEL_LOADED) news.failure = entry->failure;
    pthread_mutex_unlock(&registry->mutex);
    return news;
}

hg_lane *hg_registry_lane(const hg_served_model *model) { return (hg_lane *)model; }

void hg_registry_note_use(const hg_served_model *model) { ((hg_version *)model)->used_ns = hg_now_ns(); }
