#include "server/lane.h"

#include <math.h>
#include <strings.h>

#include "server/log.h"

void hg_lane_init(hg_lane *lane, hg_accounts *accounts) {
    *lane = (hg_lane){.accounts = accounts, .version = "1"};
    lane->served = (hg_served_model){
        .name = lane->location.name, .version = lane->version, .plan = lane->draft.plan.id, .draft = &lane->draft};
    for (size_t device = 0; device < HG_MAX_DEVICES; device++)
        for (size_t seat = 0; seat < HG_SEATS; seat++)
            pthread_mutex_init(&lane->replicas[device].seats[seat].mutex, NULL);
}

void hg_lane_unload(hg_lane *lane) {
    for (hg_replica *replica = lane->replicas; replica < lane->replicas + HG_MAX_DEVICES; replica++) {
        for (hg_seat *seat = replica->seats; seat < replica->seats + HG_SEATS; seat++) {
            hg_runner_destroy(seat->runner);
            hg_stepper_fini(&seat->stepper);
            seat->runner = NULL;
        }
        hg_engine_destroy(replica->engine);
        replica->engine = NULL;
        replica->state = HG_REPLICA_ABSENT;
    }
    hg_draft_fini(&lane->draft);
    hg_text_model_destroy(lane->text);
    hg_speech_model_destroy(lane->speech);
    hg_model_destroy(lane->model);
    hg_arena_fini(&lane->arena);
    lane->served.text = lane->text = NULL;
    lane->served.speech = lane->speech = NULL;
    lane->task = NULL;
    lane->served.model = lane->model = NULL;
}

static void open_replica(hg_lane *lane, hg_replica *replica, hg_engine *engine, uint32_t devices) {
    replica->engine = engine;
    replica->devices = devices;
    if (lane->accounts)
        hg_charger_init(&replica->charger, lane->accounts, lane->served.name, lane->model, engine, devices);
}

hg_status hg_lane_place(hg_lane *lane, const hg_pins *pins, hg_machine *machine, hg_error *err) {
    size_t layer_count;
    const hg_layer *layers = hg_model_layers(lane->model, &layer_count);
    HG_TRY(hg_draft_init(&lane->draft, layers, layer_count, pins, machine, err));
    hg_engine *engine;
    hg_fit_report report;
    HG_TRY(hg_fit_engine(lane->model, &lane->draft, machine, &engine, &report, err));
    if (report.cause.text[0])
        hg_log(HG_LOG_WARNING, "%s: %zu of its %zu layers moved to the CPU: %s", lane->served.name, report.moved_layers,
               layer_count, report.cause.text);

    uint32_t devices = hg_draft_devices(&lane->draft), cards = devices & ~(1u << HG_CPU_DEVICE);
    size_t first_card = lane->home_device = cards ? (size_t)ffs((int)cards) - 1 : HG_CPU_DEVICE;
    hg_replica *replica = &lane->replicas[first_card];
    replica->state = HG_REPLICA_READY;
    open_replica(lane, replica, engine, devices);

    for (size_t i = 0; i < layer_count; i++)
        if (lane->draft.plan.layers[i].precision != HG_PRECISION_F32) lane->served.plan_error = NAN;
    lane->may_copy = cards && devices == 1u << first_card && !pins->device;
    for (size_t i = 0; i < pins->pin_count; i++)
        lane->may_copy &= !hg_pin_matches_any(&pins->pins[i], layers, layer_count);
    return HG_OK;
}

hg_status hg_lane_build_replica(hg_lane *lane, size_t device, hg_error *err) {
    hg_draft moved;
    HG_TRY(hg_draft_init_moved(&moved, &lane->draft, device, err));
    hg_engine *engine;
    hg_status status = hg_fit_engine_whole(lane->model, &moved, &engine, err);
    if (status == HG_OK) open_replica(lane, &lane->replicas[device], engine, 1u << device);
    hg_draft_fini(&moved);
    return status;
}

void hg_lane_trim(hg_lane *lane) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) {
        for (size_t i = 0; i < HG_SEATS; i++) {
            hg_seat *seat = &lane->replicas[device].seats[i];
            if (pthread_mutex_trylock(&seat->mutex) != 0) continue;
            if (seat->runner) hg_runner_trim(seat->runner);
            hg_stepper_trim(&seat->stepper);
            pthread_mutex_unlock(&seat->mutex);
        }
    }
}

hg_task_setting hg_lane_task_setting(const hg_lane *lane, size_t device, size_t max_sequences,
                                     hg_memory_budget *budget) {
    const hg_replica *replica = &lane->replicas[device];
    return (hg_task_setting){replica->engine,   replica->devices, lane->text, lane->speech,
                             lane->cache_pages, max_sequences,    budget};
}
