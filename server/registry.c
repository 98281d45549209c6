#include "server/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/cache_size.h"
#include "server/events.h"

static void mark_if_failed(const hg_registry *registry, hg_lane *lane, hg_status status) {
    if (status == HG_OK) return;
    if (status == HG_NO_MEMORY) hg_error_prefix(&lane->failure, "it does not fit in --max-memory");
    hg_lane_unload(lane);
    lane->served.state = HG_MODEL_FAILED;
    lane->served.failure = lane->failure.text;
    hg_announce(registry->ledger, HG_LOG_ERROR, (hg_event){.kind = "load_failed", .model = lane->served.name},
                "%s did not load: %s", lane->served.name, lane->failure.text);
}

/* For a source that cannot be found, and so has no default name: its last part, less any ending. */
static void name_after(hg_lane *lane, const char *location) {
    size_t end = strlen(location);
    while (end > 1 && location[end - 1] == '/') end--;
    const char *slash = memrchr(location, '/', end), *last = slash && slash + 1 < location + end ? slash + 1 : location;
    snprintf(lane->location.name, sizeof lane->location.name, "%.*s", (int)(location + end - last), last);
    char *ending = strstr(lane->location.name, ".onnx");
    if (ending && ending != lane->location.name) *ending = '\0';
}

/* The digits of "FOLDER/N/FILE", if a folder led to such a file. */
static const char *version_in_path(const char *folder, const char *path) {
    size_t length = strlen(folder);
    while (length > 0 && folder[length - 1] == '/') length--;
    if (strncmp(path, folder, length) != 0 || path[length] != '/') return NULL;
    const char *below = path + length + 1;
    size_t digits = strspn(below, "0123456789");
    return digits > 0 && digits <= HG_MAX_VERSION_DIGITS && below[digits] == '/' ? below : NULL;
}

static void locate(const hg_registry *registry, hg_lane *lane, const hg_source *source,
                   const hg_registry_options *options) {
    hg_status status = hg_model_locate(source->location, options->progress, options->progress_context, &lane->location,
                                       &lane->failure);
    if (source->name)
        snprintf(lane->location.name, sizeof lane->location.name, "%s", source->name);
    else if (status != HG_OK)
        name_after(lane, source->location);
    const char *version = source->version ? source->version : version_in_path(source->location, lane->location.path);
    if (lane->location.repository[0]) lane->served.repository = lane->location.repository;
    if (version) snprintf(lane->version, sizeof lane->version, "%lld", strtoll(version, NULL, 10));
    if (status == HG_NOT_FOUND && hg_is_repository(source->location))
        hg_error_set(&lane->failure, "%s is a model repository; give it with --model-repository", source->location);
    mark_if_failed(registry, lane, status);
    if (status == HG_OK && strcmp(source->location, lane->location.path) != 0)
        hg_log(HG_LOG_INFO, "%s is read from %s", lane->served.name, lane->location.path);
    if (status == HG_OK && lane->location.warning.text[0]) hg_log(HG_LOG_WARNING, "%s", lane->location.warning.text);
}

static hg_status locate_all(hg_registry *registry, const hg_sources *sources, const hg_registry_options *options,
                            hg_error *err) {
    registry->lanes = calloc(sources->count + 1, sizeof *registry->lanes);
    if (!registry->lanes) return hg_fail(err, HG_NO_MEMORY, "no memory to list %zu models", sources->count);
    for (size_t i = 0; i < sources->count; i++) {
        hg_lane *lane = &registry->lanes[registry->count++];
        hg_lane_init(lane, options->accounts);
        locate(registry, lane, &sources->items[i], options);
        const hg_lane *first = hg_registry_find(registry, lane->served.name);
        if (first != lane)
            return hg_fail(err, HG_INVALID, "%s and %s are both named '%s'; rename one with NAME=MODEL",
                           sources->items[first - registry->lanes].location, sources->items[i].location,
                           lane->served.name);
    }
    return HG_OK;
}

static hg_status check_pin_matches(const hg_registry *registry, const hg_pin *pin, hg_error *err) {
    const char *example = NULL;
    for (size_t i = 0; i < registry->count; i++) {
        if (!registry->lanes[i].model) continue;
        size_t layer_count;
        const hg_layer *layers = hg_model_layers(registry->lanes[i].model, &layer_count);
        if (hg_pin_matches_any(pin, layers, layer_count)) return HG_OK;
        if (layer_count && !example) example = layers[0].name;
    }
    if (!example) return hg_fail(err, HG_INVALID, "--place '%s' matches no layer: there are none", pin->pattern);
    return hg_fail(err, HG_INVALID,
                   "--place '%s' matches no layer. A pattern covers the whole name, and `helmgemm explain` lists the "
                   "names, such as %s",
                   pin->pattern, example);
}

static hg_status check_any_loaded(const hg_registry *registry, hg_error *err) {
    for (size_t i = 0; i < registry->count; i++)
        if (registry->lanes[i].model) return HG_OK;
    return registry->count ? hg_fail(err, HG_INVALID, "no model loaded") : HG_OK;
}

static void announce_placement(const hg_registry *registry, hg_lane *lane) {
    const hg_draft *draft = &lane->draft;
    char places[HG_MAX_DEVICES * 48];
    size_t used = 0, weight_bytes = 0;
    for (size_t device = 0; device < draft->devices->count; device++)
        weight_bytes += hg_engine_resident_bytes(hg_track_home(&lane->first)->engine, device);
    for (size_t device = 0; device < draft->devices->count; device++)
        if (hg_draft_devices(draft) >> device & 1)
            used += snprintf(places + used, sizeof places - used, "%s%s (%zu layers)", used ? " and " : "",
                             draft->devices->devices[device]->name, hg_draft_layers_on(draft, device));
    hg_announce(registry->ledger, HG_LOG_INFO, (hg_event){.kind = "load", .model = lane->served.name},
                "%s runs on %.*s, as plan %s, with %.1f MB of weights", lane->served.name, (int)used, places,
                draft->plan.id, weight_bytes / 1e6);
}

static bool is_onnx(const hg_lane *lane) {
    const char *ending = strrchr(lane->location.path, '.');
    return ending && strcasecmp(ending, ".onnx") == 0;
}

/* A model is of use without either, for tensors. */
static void read_vision_files(hg_lane *lane, hg_memory_budget *budget) {
    const char *folder = lane->location.folder, *name = lane->served.name;
    hg_error err;
    lane->arena.budget = budget;
    if (hg_labels_load(folder, &lane->arena, &lane->served.labels, &err) != HG_OK)
        hg_log(HG_LOG_WARNING, "%s has no labels: %s", name, err.text);
    if (hg_preprocessor_load(folder, lane->model, &lane->arena, &lane->served.pictures, &lane->picture_failure) ==
        HG_OK)
        return;
    lane->served.picture_failure = lane->picture_failure.text;
    hg_log(HG_LOG_WARNING, "%s takes tensors but no pictures: %s", name, lane->picture_failure.text);
}

/* An ONNX file is of use without the files beside it, so a fault in those costs it only the text routes. */
static hg_status read_model(hg_lane *lane, hg_memory_budget *budget, hg_error *err) {
    HG_TRY(hg_model_load(lane->location.path, budget, &lane->model, err));
    read_vision_files(lane, budget);
    HG_TRY(hg_signature_create(NULL, lane->model, &lane->arena, &lane->served.signature, err));
    hg_status status = hg_text_model_load(lane->location.folder, lane->model, budget, &lane->text, err);
    if (status == HG_OK && !lane->text)
        status = hg_speech_model_load(lane->location.folder, lane->model, budget, &lane->speech, err);
    if (lane->speech) lane->task = &hg_transcription_task;
    if (lane->text) lane->task = lane->text->kind == HG_SEQUENCES_DECODER ? &hg_generation_task : &hg_embedding_task;
    const hg_sequence_traits *traits = hg_model_sequence_traits(lane->model);
    if (status != HG_OK && !is_onnx(lane)) return status;
    if (status == HG_OK && !lane->task && traits->kind != HG_SEQUENCES_NONE)
        status = hg_fail(err, HG_NOT_FOUND, "%s has no tokenizer.json", lane->location.folder);
    if (status != HG_OK) {
        lane->text_failure = *err;
        lane->served.text_failure = lane->text_failure.text;
        hg_log(status == HG_NOT_FOUND ? HG_LOG_INFO : HG_LOG_ERROR, "%s serves tensors but no text: %s",
               lane->served.name, err->text);
    }
    if (lane->text && traits->slow_reason.text[0])
        hg_log(HG_LOG_WARNING, "%s runs one text at a time: %s", lane->served.name, traits->slow_reason.text);
    return HG_OK;
}

static bool is_decoder(const hg_lane *lane) { return lane->task == &hg_generation_task; }

static void add_caches(hg_registry *registry, const hg_registry_options *options, const hg_machine *machine,
                       hg_memory_budget *budget) {
    hg_lane *end = registry->lanes + registry->count;
    hg_cache_room room = {.machine = machine,
                          .budget = budget,
                          .max_bytes = options->max_cache_bytes,
                          .max_sequences = options->max_sequences};
    for (hg_lane *lane = registry->lanes; lane < end; lane++)
        for (size_t device = 0; is_decoder(lane) && device < HG_MAX_DEVICES; device++)
            room.decoder_counts[device] += hg_draft_devices(&lane->draft) >> device & 1;
    for (hg_lane *lane = registry->lanes; lane < end; lane++)
        if (is_decoder(lane)) mark_if_failed(registry, lane, hg_lane_add_cache(lane, &room, &lane->failure));
}

static hg_status load_all(hg_registry *registry, const hg_registry_options *options, const hg_device_list *devices,
                          hg_memory_budget *budget, hg_error *err) {
    const hg_pins *pins = &options->pins;
    hg_lane *end = registry->lanes + registry->count;
    for (hg_lane *lane = registry->lanes; lane < end; lane++)
        if (!lane->served.failure) mark_if_failed(registry, lane, read_model(lane, budget, &lane->failure));
    HG_TRY(check_any_loaded(registry, err));
    for (size_t i = 0; i < pins->pin_count; i++) HG_TRY(check_pin_matches(registry, &pins->pins[i], err));

    hg_machine machine = {.devices = devices, .host_budget = budget};
    for (hg_lane *lane = registry->lanes; lane < end; lane++) {
        if (lane->model) mark_if_failed(registry, lane, hg_lane_place(lane, pins, &machine, &lane->failure));
        if (lane->model) announce_placement(registry, lane);
        lane->served.model = lane->model;
        lane->served.text = lane->text;
        lane->served.speech = lane->speech;
    }
    if (options->max_sequences) add_caches(registry, options, &machine, budget);
    return check_any_loaded(registry, err);
}

hg_status hg_registry_load(hg_registry *registry, const hg_registry_options *options, const hg_device_list *devices,
                           hg_memory_budget *budget, hg_error *err) {
    *registry = (hg_registry){.ledger = options->ledger};
    HG_TRY(hg_pins_check(&options->pins, devices, err));
    hg_sources sources;
    hg_status status = hg_sources_list(&sources, &options->sources, err);
    if (status == HG_OK) status = locate_all(registry, &sources, options, err);
    hg_arena_fini(&sources.arena);
    return status == HG_OK ? load_all(registry, options, devices, budget, err) : status;
}

void hg_registry_fini(hg_registry *registry) {
    for (size_t i = 0; i < registry->count; i++) hg_lane_unload(&registry->lanes[i]);
    free(registry->lanes);
    *registry = (hg_registry){0};
}

/* It must leave half of the budget to requests, which matter more than a fault that may never come. */
static hg_status build_standby(hg_lane *lane, hg_memory_budget *budget, hg_error *err) {
    size_t kept_bytes = budget->limit_bytes / 2;
    if (hg_memory_reserve(budget, kept_bytes, err) != HG_OK) return hg_fail(err, HG_NO_MEMORY, "memory is short");
    hg_status status = hg_lane_build_replica(lane, HG_CPU_DEVICE, err);
    hg_memory_release(budget, kept_bytes);
    if (status == HG_NO_MEMORY) hg_error_set(err, "it would fill over half of the memory budget");
    return status;
}

void hg_registry_add_standbys(hg_registry *registry, hg_memory_budget *budget) {
    for (hg_lane *lane = registry->lanes; lane < registry->lanes + registry->count; lane++) {
        if (!lane->model) continue;
        hg_replica *standby = &lane->first.replicas[HG_CPU_DEVICE];
        hg_error err;
        if (standby->state == HG_REPLICA_READY || build_standby(lane, budget, &err) == HG_OK)
            standby->state = HG_REPLICA_READY;
        else
            hg_log(HG_LOG_WARNING, "%s has no copy ready on the CPU (%s); if its card fails, %s must be unchanged",
                   lane->served.name, err.text, lane->location.path);
    }
}

hg_lane *hg_registry_find(const hg_registry *registry, const char *name) {
    for (size_t i = 0; i < registry->count; i++)
        if (strcmp(registry->lanes[i].served.name, name) == 0) return &registry->lanes[i];
    return NULL;
}
