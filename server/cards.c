/* Which devices a track's requests may go to: copies of busy models, and the CPU's standing in for a card that fails.
 */
#include "gemm/check/record.h"
#include "server/events.h"
#include "server/scheduler_parts.h"

enum { COPY_AT_WAITING = 4 }; /* requests that wait while all of a model's workers are busy */

bool hg_scheduler_finds_live(const hg_scheduler *scheduler, const hg_track *track, size_t device) {
    const hg_replica *replica = &track->replicas[device];
    bool can_move = track->may_move && track->lane->first.replicas[HG_CPU_DEVICE].state == HG_REPLICA_READY;
    uint32_t barred = scheduler->failed_devices | (can_move ? scheduler->avoided_devices : 0);
    return replica->state == HG_REPLICA_READY && !(replica->devices & barred);
}

bool hg_scheduler_finds_live_card(const hg_scheduler *scheduler, const hg_track *track) {
    for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++)
        if (hg_scheduler_finds_live(scheduler, track, card)) return true;
    return false;
}

void hg_scheduler_avoid(hg_scheduler *scheduler, uint32_t devices) {
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->avoided_devices = devices;
    hg_scheduler_reroute(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
}

uint32_t hg_scheduler_barred_devices(const hg_scheduler *scheduler) {
    return scheduler->failed_devices | scheduler->avoided_devices;
}

uint32_t hg_scheduler_failed_devices(const hg_scheduler *scheduler) { return scheduler->failed_devices; }

hg_engine *hg_scheduler_first_engine(hg_scheduler *scheduler, hg_lane *lane) {
    hg_track *track = &lane->first;
    pthread_mutex_lock(&scheduler->mutex);
    bool has_moved = !hg_scheduler_finds_live(scheduler, track, track->home_device) &&
                     hg_scheduler_finds_live(scheduler, track, HG_CPU_DEVICE);
    pthread_mutex_unlock(&scheduler->mutex);
    return track->replicas[has_moved ? HG_CPU_DEVICE : track->home_device].engine;
}

/* One copy at a time, and only in the model's own precision. */
bool hg_scheduler_want_copy(hg_scheduler *scheduler, hg_lane *lane) {
    hg_track *track = &lane->first;
    if (!track->may_move || !lane->draft.layer_count || hg_scheduler_count_waiting(scheduler, lane) < COPY_AT_WAITING)
        return false;
    hg_replica *chosen = NULL;
    for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++) {
        hg_replica *replica = &track->replicas[card];
        if (replica->state == HG_REPLICA_WANTED || replica->state == HG_REPLICA_BUILDING) return false;
        if (!chosen && replica->state == HG_REPLICA_ABSENT && !(hg_scheduler_barred_devices(scheduler) >> card & 1) &&
            !scheduler->devices->devices[card]->only_layers &&
            hg_device_has(scheduler->devices->devices[card], lane->draft.plan.layers[0].precision))
            chosen = replica;
    }
    if (chosen) chosen->state = HG_REPLICA_WANTED;
    return chosen;
}

hg_lane *hg_worker_find_copy(const hg_worker *self) {
    hg_lane *lane = self->device == HG_CPU_DEVICE ? NULL : self->scheduler->lanes;
    while (lane && lane->first.replicas[self->device].state != HG_REPLICA_WANTED) lane = lane->next_scheduled;
    return lane;
}

void hg_worker_build_copy(hg_worker *self, hg_lane *lane) {
    hg_scheduler *scheduler = self->scheduler;
    const size_t card = self->device;
    const char *name = lane->served.name, *card_name = scheduler->devices->devices[card]->name;
    hg_replica *copy = &lane->first.replicas[card];
    hg_error err;
    copy->state = HG_REPLICA_BUILDING;
    lane->worker_count++;
    hg_scheduler_wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
    hg_status status = hg_lane_build_replica(lane, card, &err);
    pthread_mutex_lock(&scheduler->mutex);
    copy->state = status == HG_OK ? HG_REPLICA_READY : HG_REPLICA_REFUSED;
    if (status == HG_OK)
        hg_announce(scheduler->ledger, HG_LOG_INFO, (hg_event){.kind = "plan", .model = name, .device = card_name},
                    "%s is busy, and now runs on %s too", name, card_name);
    else
        hg_log(HG_LOG_WARNING, "%s is busy, but cannot be copied to %s: %s", name, card_name, err.text);
    lane->worker_count--;
    pthread_cond_broadcast(&scheduler->is_drained);
}

/* For a model that had no room for one at the start. Memory may come free, so lacking it is no lasting refusal. */
static hg_status build_late_standby(hg_scheduler *scheduler, hg_lane *lane, hg_error *err) {
    hg_replica *standby = &lane->first.replicas[HG_CPU_DEVICE];
    if (standby->state == HG_REPLICA_ABSENT) {
        pthread_mutex_unlock(&scheduler->mutex);
        hg_scheduler_trim(scheduler);
        hg_status status = hg_lane_build_replica(lane, HG_CPU_DEVICE, err);
        pthread_mutex_lock(&scheduler->mutex);
        if (status != HG_OK) hg_error_prefix(err, "its card cannot run it, nor can the CPU");
        if (status == HG_NO_MEMORY) return status;
        standby->state = status == HG_OK ? HG_REPLICA_READY : HG_REPLICA_REFUSED;
        if (status == HG_OK) return HG_OK;
        lane->cpu_refusal = *err;
        hg_log(HG_LOG_ERROR, "%s: %s", lane->served.name, err->text);
    }
    return hg_fail(err, HG_DEVICE, "%s", lane->cpu_refusal.text);
}

hg_status hg_worker_ready_replica(hg_worker *self, hg_track *track, hg_error *err) {
    if (track->replicas[self->device].state == HG_REPLICA_READY) return HG_OK;
    return build_late_standby(self->scheduler, track->lane, err);
}

static void note_card_failure(hg_scheduler *scheduler, hg_lane *lane, size_t card, const hg_job *job) {
    const char *card_name =
        scheduler->devices->devices[job->status == HG_UNSUPPORTED ? card : job->failed_device]->name;
    hg_event event = {.kind = "plan", .model = lane->served.name, .device = card_name};
    if (job->status != HG_DEVICE) {
        if (!lane->has_warned_of_reruns)
            hg_announce(scheduler->ledger, HG_LOG_WARNING, event,
                        "%s: requests that do not fit on %s run on the CPU: %s", lane->served.name, card_name,
                        job->error.text);
        lane->has_warned_of_reruns = true;
    } else if (!(scheduler->failed_devices >> job->failed_device & 1) &&
               !hg_checks_excuse(scheduler->devices->devices[job->failed_device], &job->error)) {
        event.kind = "device_fault";
        hg_announce(scheduler->ledger, HG_LOG_ERROR, event,
                    "%s is out of service, and its requests run again on the CPU: %s", card_name, job->error.text);
        scheduler->failed_devices |= 1u << job->failed_device;
    }
}

/* Of a job that ran on a card. A card may lack a kernel for sizes that the CPU can run. */
static bool deserves_rerun(const hg_job *job) {
    if (job->status == HG_UNSUPPORTED) return true;
    return (job->status == HG_DEVICE || job->status == HG_NO_MEMORY) && job->failed_device != HG_CPU_DEVICE;
}

/* Never to another card: whatever in a request brought one down could bring down them all. */
bool hg_worker_try_rerun(hg_worker *self, hg_request *request) {
    if (self->device == HG_CPU_DEVICE || request->errand || !deserves_rerun(&request->job)) return false;
    note_card_failure(self->scheduler, request->lane, self->device, &request->job);
    request->track = &request->lane->first;
    hg_scheduler_requeue(self->scheduler, request, true, false);
    hg_scheduler_reroute(self->scheduler);
    return true;
}
