#include "server/registry/opening.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/events.h"

void hg_lane_name(hg_lane *lane, const char *name, const char *number) {
    snprintf(lane->location.name, sizeof lane->location.name, "%s", name);
    snprintf(lane->version, sizeof lane->version, "%lld", number ? strtoll(number, NULL, 10) : 1);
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

hg_status hg_lane_locate(hg_lane *lane, const hg_source *source, const hg_registry_options *options, hg_error *err) {
    if (source->refusal) return hg_fail(err, HG_INVALID, "%s", source->refusal);
    const hg_status status =
        hg_model_locate(source->location, options->progress, options->progress_context, &lane->location, err);
    if (source->name)
        snprintf(lane->location.name, sizeof lane->location.name, "%s", source->name);
    else if (status != HG_OK)
        name_after(lane, source->location);
    const char *version = source->version ? NULL : version_in_path(source->location, lane->location.path);
    if (version) snprintf(lane->version, sizeof lane->version, "%lld", strtoll(version, NULL, 10));
    if (lane->location.repository[0]) lane->served.repository = lane->location.repository;
    if (status == HG_NOT_FOUND && hg_is_repository(source->location))
        hg_error_set(err, "%s is a model repository; give it with --model-repository", source->location);
    HG_TRY(status);
    if (strcmp(source->location, lane->location.path) != 0)
        hg_log(HG_LOG_INFO, "%s is read from %s", lane->served.name, lane->location.path);
    if (lane->location.warning.text[0]) hg_log(HG_LOG_WARNING, "%s", lane->location.warning.text);
    return HG_OK;
}

static bool is_onnx(const hg_lane *lane) {
    const char *ending = strrchr(lane->location.path, '.');
    return ending && strcasecmp(ending, ".onnx") == 0;
}

/* A model is of use without either, for tensors. But a passing lack of memory must not cost it them for good. */
static hg_status read_vision_files(hg_lane *lane, hg_error *err) {
    const char *folder = lane->location.folder, *name = lane->served.name;
    hg_status status = hg_labels_load(folder, &lane->arena, &lane->served.labels, err);
    if (status == HG_NO_MEMORY) return status;
    if (status != HG_OK) hg_log(HG_LOG_WARNING, "%s has no labels: %s", name, err->text);
    status = hg_preprocessor_load(folder, lane->model, &lane->arena, &lane->served.pictures, err);
    if (status == HG_OK || status == HG_NO_MEMORY) return status;
    lane->picture_failure = *err;
    lane->served.picture_failure = lane->picture_failure.text;
    hg_log(HG_LOG_WARNING, "%s takes tensors but no pictures: %s", name, err->text);
    return HG_OK;
}

/* An ONNX file is of use without the files beside it, so a fault in those costs it only the text routes. */
static hg_status read_text_files(hg_lane *lane, hg_memory_budget *budget, hg_error *err) {
    hg_status status = hg_text_model_load(lane->location.folder, lane->model, budget, &lane->text, err);
    if (status == HG_OK && !lane->text)
        status = hg_speech_model_load(lane->location.folder, lane->model, budget, &lane->speech, err);
    if (lane->speech) lane->task = &hg_transcription_task;
    if (lane->text) lane->task = lane->text->kind == HG_SEQUENCES_DECODER ? &hg_generation_task : &hg_embedding_task;
    const hg_sequence_traits *traits = hg_model_sequence_traits(lane->model);
    if (status == HG_NO_MEMORY || (status != HG_OK && !is_onnx(lane))) return status;
    if (status == HG_OK && !lane->task && traits->kind != HG_SEQUENCES_NONE)
        status = hg_fail(err, HG_NOT_FOUND, "%s has no tokenizer.json", lane->location.folder);
    if (status == HG_OK && !lane->task && traits->tensors_reason.text[0])
        status = hg_fail(err, HG_NOT_FOUND, "%s", traits->tensors_reason.text);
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

static hg_status check_port_types(const hg_port *ports, size_t count, hg_error *err) {
    for (const hg_port *port = ports; port < ports + count; port++)
        if (hg_type_is_small(port->type))
            return hg_fail(err, HG_UNSUPPORTED, "%.100s is %s, which no protocol carries; give the model a Cast there",
                           port->name, hg_type_name(port->type));
    return HG_OK;
}

static hg_status check_ports(const hg_model *model, hg_error *err) {
    size_t input_count, output_count;
    const hg_port *inputs = hg_model_inputs(model, &input_count), *outputs = hg_model_outputs(model, &output_count);
    HG_TRY(check_port_types(inputs, input_count, err));
    return check_port_types(outputs, output_count, err);
}

hg_status hg_lane_read(hg_lane *lane, const hg_model_config *config, hg_memory_budget *budget, hg_error *err) {
    lane->arena.budget = budget;
    HG_TRY(hg_model_load(lane->location.path, budget, &lane->model, err));
    HG_TRY(check_ports(lane->model, err));
    HG_TRY(read_vision_files(lane, err));
    if (!(lane->served.statistics = hg_statistics_create(&lane->arena, err))) return HG_NO_MEMORY;
    HG_TRY(hg_signature_create(config, lane->model, &lane->arena, &lane->served.signature, err));
    if (lane->served.signature->warning)
        hg_log(HG_LOG_WARNING, "%s: %s", lane->served.name, lane->served.signature->warning);
    return read_text_files(lane, budget, err);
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

void hg_lane_add_standby(hg_lane *lane, hg_memory_budget *budget) {
    hg_replica *standby = &lane->first.replicas[HG_CPU_DEVICE];
    hg_error err;
    if (standby->state == HG_REPLICA_READY || build_standby(lane, budget, &err) == HG_OK)
        standby->state = HG_REPLICA_READY;
    else
        hg_log(HG_LOG_WARNING, "%s has no copy ready on the CPU (%s); if its card fails, %s must be unchanged",
               lane->served.name, err.text, lane->location.path);
}

void hg_lane_open(hg_lane *lane, hg_ledger *ledger) {
    lane->served.model = lane->model;
    lane->served.text = lane->text;
    lane->served.speech = lane->speech;
    const hg_draft *draft = &lane->draft;
    char places[HG_MAX_DEVICES * 48];
    size_t used = 0, weight_bytes = 0;
    for (size_t device = 0; device < draft->devices->count; device++)
        weight_bytes += hg_engine_resident_bytes(hg_track_home(&lane->first)->engine, device);
    for (size_t device = 0; device < draft->devices->count; device++)
        if (hg_draft_devices(draft) >> device & 1)
            used += snprintf(places + used, sizeof places - used, "%s%s (%zu layers)", used ? " and " : "",
                             draft->devices->devices[device]->name, hg_draft_layers_on(draft, device));
    hg_announce(ledger, HG_LOG_INFO, (hg_event){.kind = "load", .model = lane->served.name},
                "%s runs on %.*s, as plan %s, with %.1f MB of weights; its version is %s", lane->served.name, (int)used,
                places, draft->plan.id, weight_bytes / 1e6, lane->version);
}

void hg_pin_search_lane(hg_pin_search *search, const hg_lane *lane) {
    size_t layer_count;
    const hg_layer *layers = hg_model_layers(lane->model, &layer_count);
    search->has_matched |= hg_pin_matches_any(search->pin, layers, layer_count);
    if (layer_count) search->example = layers[0].name;
}

hg_status hg_pin_search_end(const hg_pin_search *search, hg_error *err) {
    const char *pattern = search->pin->pattern;
    if (search->has_matched) return HG_OK;
    if (!search->example) return hg_fail(err, HG_INVALID, "--place '%s' matches no layer: there are none", pattern);
    return hg_fail(err, HG_INVALID,
                   "--place '%s' matches no layer. A pattern covers the whole name, and `helmgemm explain` lists the "
                   "names, such as %s",
                   pattern, search->example);
}

static hg_status blame(const hg_lane *lane, hg_status status, hg_error *err) {
    if (status == HG_NO_MEMORY) hg_error_prefix(err, "it does not fit in --max-memory");
    if (status != HG_OK) hg_log(HG_LOG_ERROR, "%s did not load: %s", lane->served.name, err->text);
    return status == HG_OK ? HG_OK : hg_fail(err, HG_INVALID, "no model loaded");
}

hg_status hg_lane_load_alone(hg_lane *lane, const hg_registry_options *options, const hg_device_list *devices,
                             hg_memory_budget *budget, hg_error *err) {
    const hg_pins *pins = &options->pins;
    hg_lane_init(lane, NULL);
    HG_TRY(hg_pins_check(pins, devices, err));
    hg_sources sources;
    hg_status status = hg_sources_list(&sources, &options->sources, err);
    if (status == HG_OK) status = blame(lane, hg_lane_locate(lane, sources.items, options, err), err);
    hg_arena_fini(&sources.arena);
    HG_TRY(status);
    HG_TRY(blame(lane, hg_lane_read(lane, NULL, budget, err), err));
    for (size_t i = 0; i < pins->pin_count; i++) {
        hg_pin_search search = {.pin = &pins->pins[i]};
        hg_pin_search_lane(&search, lane);
        HG_TRY(hg_pin_search_end(&search, err));
    }
    hg_machine machine = {.devices = devices, .host_budget = budget};
    HG_TRY(blame(lane, hg_lane_draft(lane, pins, &machine, err), err));
    HG_TRY(blame(lane, hg_lane_place(lane, pins, &machine, err), err));
    hg_lane_open(lane, NULL);
    return HG_OK;
}
