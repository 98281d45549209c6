#include "server/track.h"

#include <strings.h>

#include "server/lane.h"

void hg_track_init(hg_track *track, hg_lane *lane) {
    *track = (hg_track){.lane = lane};
    for (size_t device = 0; device < HG_MAX_DEVICES; device++)
        for (size_t seat = 0; seat < HG_SEATS; seat++)
            pthread_mutex_init(&track->replicas[device].seats[seat].mutex, NULL);
}

void hg_track_fini(hg_track *track) {
    for (hg_replica *replica = track->replicas; replica < track->replicas + HG_MAX_DEVICES; replica++) {
        for (hg_seat *seat = replica->seats; seat < replica->seats + HG_SEATS; seat++) {
            hg_runner_destroy(seat->runner);
            hg_stepper_fini(&seat->stepper);
            seat->runner = NULL;
        }
        if (replica->charger.deployment)
            hg_accounts_retire_deployment(replica->charger.accounts, replica->charger.deployment);
        replica->charger.deployment = NULL;
        hg_engine_destroy(replica->engine);
        replica->engine = NULL;
        replica->state = HG_REPLICA_ABSENT;
    }
}

static void fill_replica(const hg_lane *lane, hg_replica *replica, hg_engine *engine, uint32_t devices) {
    replica->engine = engine;
    replica->devices = devices;
    if (lane->accounts)
        hg_charger_init(&replica->charger, lane->accounts, lane->served.name, lane->model, engine, devices);
}

void hg_track_open(hg_track *track, hg_engine *engine, uint32_t devices) {
    uint32_t cards = devices & ~(1u << HG_CPU_DEVICE);
    track->home_device = cards ? (size_t)ffs((int)cards) - 1 : HG_CPU_DEVICE;
    fill_replica(track->lane, hg_track_home(track), engine, devices);
    hg_track_home(track)->state = HG_REPLICA_READY;
}

void hg_track_add_replica(hg_track *track, size_t device, hg_engine *engine) {
    fill_replica(track->lane, &track->replicas[device], engine, 1u << device);
}

void hg_track_trim(hg_track *track) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) {
        for (size_t i = 0; i < HG_SEATS; i++) {
            hg_seat *seat = &track->replicas[device].seats[i];
            if (pthread_mutex_trylock(&seat->mutex) != 0) continue;
            if (seat->runner) hg_runner_trim(seat->runner);
            hg_stepper_trim(&seat->stepper);
            pthread_mutex_unlock(&seat->mutex);
        }
    }
}
