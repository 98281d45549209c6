/* The registry's start and end. */
#include <stdlib.h>

#include "server/log.h"
#include "server/registry/load.h"
#include "server/registry/opening.h"

typedef struct {
    hg_load load; /* it has versions while it is under way */
    hg_status status;
    hg_error error;
} first_load;

typedef struct {
    hg_registry *registry;
    hg_sources sources;
    first_load *loads; /* one for each name */
    size_t count, failed_count, put_off_count;
} start;

static bool is_wanted(const hg_registry_options *options, const hg_source *source) {
    if (!source->config || options->mode == HG_CONTROL_NONE || options->mode == HG_CONTROL_POLL) return true;
    for (size_t i = 0; i < options->first_load_count; i++)
        if (strcmp(options->first_loads[i], "*") == 0 || strcmp(options->first_loads[i], source->name) == 0)
            return true;
    return options->mode == HG_CONTROL_AUTO && !options->first_load_count;
}

static hg_status add_entry(start *self, hg_load *load, const char *name, hg_error *err) {
    const hg_source *source = load->sources.items;
    const hg_entry *namesake = hg_catalog_find(self->registry, name);
    for (const first_load *each = self->loads; namesake; each++)
        if (each->load.entry == namesake)
            return hg_fail(err, HG_INVALID, "%s and %s are both named '%s'; rename one with NAME=MODEL",
                           each->load.sources.items->location, source->location, name);
    load->entry = hg_catalog_add(self->registry, name);
    if (load->entry && !source->config) load->entry->location = strdup(source->location);
    if (load->entry && (source->config || load->entry->location)) return HG_OK;
    return hg_fail(err, HG_NO_MEMORY, "no memory to list the models");
}

/* A model from the command line may have a name only once it is found. */
static hg_status list_name(start *self, hg_source_group group, hg_error *err) {
    first_load *first = &self->loads[self->count++];
    hg_load *load = &first->load;
    if (!is_wanted(&self->registry->setting.options, group.items)) {
        *load = (hg_load){self->registry, .sources = group};
        self->put_off_count++;
        HG_TRY(add_entry(self, load, group.items->name, err));
        return hg_listing_show(self->registry, load->entry, group, err);
    }
    HG_TRY(hg_load_init(load, self->registry, group, (hg_versions){0}, NULL, err));
    first->status = hg_load_locate(load, &first->error);
    return add_entry(self, load, load->versions.items[0]->lane.served.name, err);
}

static hg_status list_names(start *self, hg_error *err) {
    self->loads = hg_arena_array(&self->sources.arena, self->sources.count, sizeof *self->loads, err);
    if (!self->loads) return HG_NO_MEMORY;
    for (size_t first = 0; first < self->sources.count; first += self->loads[self->count - 1].load.sources.count)
        HG_TRY(list_name(self, hg_source_group_at(&self->sources, first), err));
    return HG_OK;
}

static hg_status check_names(const hg_registry *registry, const char *flag, hg_model_settings settings, hg_error *err) {
    const hg_registry_options *options = &registry->setting.options;
    for (size_t i = 0; i < settings.count; i++) {
        const char *name = settings.items[i].model;
        if (!name || hg_catalog_find(registry, name)) continue;
        hg_error_set(err, "%s names '%s', which is no model of this server", flag, name);
        if (!options->sources.repository_count || options->mode == HG_CONTROL_NONE) return HG_INVALID;
        hg_log(HG_LOG_WARNING, "%s yet", err->text);
    }
    return HG_OK;
}

static hg_status check_options(const hg_registry *registry, hg_error *err) {
    const hg_registry_options *options = &registry->setting.options;
    if (options->first_load_count && (options->mode == HG_CONTROL_NONE || options->mode == HG_CONTROL_POLL))
        return hg_fail(err, HG_INVALID, "--model-control-mode %s loads every model, so it takes no --load-model",
                       hg_control_mode_name(options->mode));
    for (size_t i = 0; i < options->first_load_count; i++)
        if (strcmp(options->first_loads[i], "*") != 0 && !hg_catalog_find(registry, options->first_loads[i]))
            return hg_fail(err, HG_INVALID, "--load-model names '%s', which is in no model repository",
                           options->first_loads[i]);
    HG_TRY(check_names(registry, "--budget", registry->setting.plans->budgets, err));
    HG_TRY(check_names(registry, "--samples", registry->setting.plans->samples, err));
    return check_names(registry, "--measure", registry->setting.plans->measures, err);
}

/* No request holds memory yet, so only other models can be in the way. */
static void settle_failure(start *self, first_load *first) {
    hg_load *load = &first->load;
    const bool is_in_the_way = first->status == HG_NO_MEMORY && load->room != HG_ROOM_TOO_SMALL &&
                               !load->entry->location && hg_eviction_has_candidate(self->registry, load->entry);
    if (first->status == HG_BUSY || is_in_the_way) {
        hg_log(HG_LOG_INFO, "%s does not fit beside the others, and loads on demand", load->entry->name);
        hg_load_abandon(load, HG_MODEL_ON_DEMAND, "it loads on demand");
        self->put_off_count++;
    } else if (first->status != HG_OK) {
        load->room = HG_ROOM_TOO_SMALL;
        hg_load_fail(load, first->status, &first->error);
        self->failed_count++;
    }
}

static hg_status check_any_loaded(const start *self, hg_error *err) {
    return self->failed_count && self->failed_count == self->count ? hg_fail(err, HG_INVALID, "no model loaded")
                                                                   : HG_OK;
}

/* A pin may be meant for a model that comes later. */
static hg_status check_pins(const start *self, hg_error *err) {
    if (self->put_off_count || !self->count) return HG_OK;
    const hg_pins *pins = &self->registry->setting.options.pins;
    for (size_t i = 0; i < pins->pin_count; i++) {
        hg_pin_search search = {.pin = &pins->pins[i]};
        for (const hg_version *each = LIST_FIRST(&self->registry->residents); each; each = LIST_NEXT(each, link))
            hg_pin_search_lane(&search, &each->lane);
        HG_TRY(hg_pin_search_end(&search, err));
    }
    return HG_OK;
}

/* Caches and standbys get what the weights of all models leave. */
static hg_status load_all(start *self, hg_error *err) {
    first_load *const end = self->loads + self->count;
    for (first_load *each = self->loads; each < end; each++) {
        if (each->load.versions.count && each->status == HG_OK)
            each->status = hg_load_place(&each->load, false, &each->error);
        settle_failure(self, each);
    }
    HG_TRY(check_any_loaded(self, err));
    HG_TRY(check_pins(self, err));
    for (first_load *each = self->loads; each < end; each++) {
        if (!each->load.versions.count) continue;
        each->status = hg_load_equip(&each->load, &each->error);
        settle_failure(self, each);
    }
    for (first_load *each = self->loads; each < end; each++) {
        if (!each->load.versions.count) continue;
        HG_TRY(hg_load_plan(&each->load, err));
        hg_load_publish(&each->load);
    }
    hg_residence_share_out(self->registry);
    return check_any_loaded(self, err);
}

static hg_status fill(hg_registry *registry, hg_error *err) {
    hg_registry_options *options = &registry->setting.options;
    HG_TRY(hg_pins_check(&options->pins, registry->setting.devices, err));
    start self = {.registry = registry};
    options->sources.may_be_empty = options->mode != HG_CONTROL_NONE;
    hg_status status = hg_sources_list(&self.sources, &options->sources, err);
    options->sources.model_count = 0; /* from now on only the repositories are listed */
    options->sources.may_be_empty = true;
    if (status == HG_OK) status = list_names(&self, err);
    if (status == HG_OK) status = check_options(registry, err);
    if (status == HG_OK) status = load_all(&self, err);
    if (status == HG_OK && !self.count && options->sources.repository_count)
        hg_log(HG_LOG_WARNING, "there is no model yet; expected NAME/1/model.onnx");
    for (size_t i = 0; i < self.count; i++) hg_load_discard(&self.loads[i].load);
    hg_arena_fini(&self.sources.arena);
    options->progress = NULL; /* a later download has no terminal's attention */
    HG_TRY(status);
    registry->has_loader = pthread_create(&registry->loader, NULL, hg_loader_run, registry) == 0;
    return registry->has_loader ? HG_OK : hg_fail(err, HG_NO_MEMORY, "the loader's thread cannot be started");
}

hg_status hg_registry_create(const hg_registry_setting *setting, hg_registry **out, hg_error *err) {
    *out = NULL;
    hg_registry *registry = malloc(sizeof *registry);
    if (!registry) return hg_fail(err, HG_NO_MEMORY, "no memory for the registry");
    *registry = (hg_registry){*setting, .mutex = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER,
                              .entries = TAILQ_HEAD_INITIALIZER(registry->entries)};
    const hg_status status = fill(registry, err);
    if (status == HG_OK)
        *out = registry;
    else
        hg_registry_destroy(registry);
    return status;
}

void hg_registry_destroy(hg_registry *registry) {
    if (!registry) return;
    pthread_mutex_lock(&registry->mutex);
    registry->is_stopping = true;
    pthread_cond_signal(&registry->has_work);
    pthread_mutex_unlock(&registry->mutex);
    if (registry->has_loader) pthread_join(registry->loader, NULL);
    for (hg_entry *entry; (entry = TAILQ_FIRST(&registry->entries));) {
        hg_catalog_publish(registry, entry, (hg_versions){0});
        hg_catalog_drop_if_unused(registry, entry);
    }
    for (hg_version *each; (each = LIST_FIRST(&registry->residents)); free(each)) hg_residence_remove(registry, each);
    free(registry);
}
