#include "server/lane.h"

#include <stdlib.h>

#include "server/log.h"

void hg_lane_init(hg_lane *lane, hg_accounts *accounts) {
    *lane = (hg_lane){.accounts = accounts, .version = "1"};
    lane->served = (hg_served_model){.name = lane->location.name, .version = lane->version, .draft = &lane->draft};
    hg_track_init(&lane->first, lane);
}

void hg_lane_unload(hg_lane *lane) {
    for (hg_track *track; (track = lane->first.next); free(track)) {
        lane->first.next = track->next;
        hg_track_fini(track);
    }
    hg_track_fini(&lane->first);
    hg_draft_fini(&lane->draft);
    hg_text_model_destroy(lane->text);
    hg_speech_model_destroy(lane->speech);
    hg_model_destroy(lane->model);
    hg_arena_fini(&lane->arena);
    lane->served.text = lane->text = NULL;
    lane->served.speech = lane->speech = NULL;
    lane->task = NULL;
    lane->served.model = lane->model = NULL;
    lane->portfolio = NULL;
    lane->served.signature = NULL;
    lane->served.pictures = NULL;
    lane->served.labels = (hg_labels){0};
}

hg_status hg_lane_draft(hg_lane *lane, const hg_pins *pins, const hg_machine *machine, hg_error *err) {
    size_t layer_count;
    const hg_layer *layers = hg_model_layers(lane->model, &layer_count);
    return hg_draft_init(&lane->draft, layers, layer_count, pins, machine, err);
}

hg_status hg_lane_place(hg_lane *lane, const hg_pins *pins, hg_machine *machine, hg_error *err) {
    size_t layer_count;
    const hg_layer *layers = hg_model_layers(lane->model, &layer_count);
    hg_engine *engine;
    hg_fit_report report;
    HG_TRY(hg_fit_engine(lane->model, &lane->draft, machine, &engine, &report, err));
    if (report.cause.text[0])
        hg_log(HG_LOG_WARNING, "%s: %zu of its %zu layers moved to the CPU: %s", lane->served.name, report.moved_layers,
               layer_count, report.cause.text);

    hg_track *track = &lane->first;
    uint32_t devices = hg_draft_devices(&lane->draft);
    hg_track_open(track, engine, devices);
    for (size_t i = 0; i < layer_count; i++)
        lane->is_lowered |= lane->draft.plan.layers[i].precision != HG_PRECISION_F32;
    track->may_move = track->home_device != HG_CPU_DEVICE && devices == 1u << track->home_device && !pins->device;
    for (size_t i = 0; i < pins->pin_count; i++)
        track->may_move &= !hg_pin_matches_any(&pins->pins[i], layers, layer_count);
    return HG_OK;
}

hg_status hg_lane_build_replica(hg_lane *lane, size_t device, hg_error *err) {
    hg_draft moved;
    HG_TRY(hg_draft_init_moved(&moved, &lane->draft, device, err));
    hg_engine *engine;
    hg_status status = hg_fit_engine_whole(lane->model, &moved, &engine, err);
    if (status == HG_OK) hg_track_add_replica(&lane->first, device, engine);
    hg_draft_fini(&moved);
    return status;
}

hg_subject hg_lane_subject(const hg_lane *lane, hg_memory_budget *budget) {
    hg_subject subject = {lane->model, lane->text, lane->speech, lane->served.pictures, .memory = budget};
    subject.measure = hg_subject_measure(&subject);
    return subject;
}

hg_task_setting hg_lane_task_setting(const hg_lane *lane, const hg_replica *replica, size_t max_sequences,
                                     hg_memory_budget *budget) {
    return (hg_task_setting){replica->engine,        replica->devices, lane->text, lane->speech,
                             lane->most_cache_pages, max_sequences,    budget,     &lane->cache_pages};
}
