#include "server/lane.h"

#include <strings.h>

#include "server/log.h"

/* Past this much input a batch gains no speed, and only holds back its first replies. */
enum { MAX_BATCH_INPUT_BYTES = 32 << 20 };

void hg_lane_init(hg_lane *lane) {
    *lane = (hg_lane){.version = "1"};
    lane->served = (hg_served_model){.name = lane->location.name, .version = lane->version};
    for (size_t device = 0; device < HG_MAX_DEVICES; device++)
        for (size_t seat = 0; seat < HG_SEATS; seat++)
            pthread_mutex_init(&lane->replicas[device].seats[seat].mutex, NULL);
}

void hg_lane_fini(hg_lane *lane) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) {
        hg_replica *replica = &lane->replicas[device];
        for (size_t seat = 0; seat < HG_SEATS; seat++) hg_runner_destroy(replica->seats[seat].runner);
        hg_engine_destroy(replica->engine);
    }
    hg_draft_fini(&lane->draft);
    hg_model_destroy(lane->model);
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
    size_t first_card = cards ? (size_t)ffs((int)cards) - 1 : HG_CPU_DEVICE;
    hg_replica *replica = &lane->replicas[first_card];
    replica->state = HG_REPLICA_READY;
    replica->engine = engine;
    replica->devices = devices;

    lane->may_copy = cards && devices == 1u << first_card && !pins->device;
    for (size_t i = 0; i < pins->pin_count; i++)
        lane->may_copy &= !hg_pin_matches_any(&pins->pins[i], layers, layer_count);
    return HG_OK;
}

hg_status hg_lane_build_replica(hg_lane *lane, size_t device, hg_error *err) {
    hg_draft moved;
    HG_TRY(hg_draft_init_moved(&moved, &lane->draft, device, err));
    hg_status status = hg_fit_engine_whole(lane->model, &moved, &lane->replicas[device].engine, err);
    lane->replicas[device].devices = 1u << device;
    hg_draft_fini(&moved);
    return status;
}

void hg_lane_trim(hg_lane *lane) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) {
        for (size_t i = 0; i < HG_SEATS; i++) {
            hg_seat *seat = &lane->replicas[device].seats[i];
            if (pthread_mutex_trylock(&seat->mutex) != 0) continue;
            if (seat->runner) hg_runner_trim(seat->runner);
            pthread_mutex_unlock(&seat->mutex);
        }
    }
}

void hg_request_queue_push(hg_request_queue *queue, hg_request *request) {
    request->next = NULL;
    *(queue->count ? &queue->last->next : &queue->first) = request;
    queue->last = request;
    queue->count++;
    queue->input_bytes += request->input_bytes;
}

static void unlink_request(hg_request_queue *queue, hg_request *before, const hg_request *request) {
    *(before ? &before->next : &queue->first) = request->next;
    if (queue->last == request) queue->last = before;
    queue->count--;
    queue->input_bytes -= request->input_bytes;
}

bool hg_request_queue_remove(hg_request_queue *queue, const hg_request *request) {
    for (hg_request *before = NULL, *each = queue->first; each; before = each, each = each->next) {
        if (each != request) continue;
        unlink_request(queue, before, each);
        return true;
    }
    return false;
}

size_t hg_request_queue_take_batch(hg_request_queue *queue, const hg_model *model, size_t max_count,
                                   hg_request **batch) {
    size_t count = 0, bytes = 0;
    for (hg_request *before = NULL, *each = queue->first; each && count < max_count; each = each->next) {
        if (count && !hg_model_can_join(model, batch[0]->job.inputs, each->job.inputs)) {
            before = each;
            continue;
        }
        bytes += each->input_bytes;
        if (count && bytes > MAX_BATCH_INPUT_BYTES) break;
        unlink_request(queue, before, each);
        batch[count++] = each;
    }
    return count;
}
