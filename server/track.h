/* A model under one plan, as the scheduler sees it: its engines, and their runners. */
#pragma once

#include <pthread.h>

#include "policy/planner.h"
#include "server/stepper.h"

/* A card has two workers, so that one's copies overlap the other's kernels. */
enum { HG_SEATS = 2 };

/* A card's worker's runner, or that of all the CPU's. The mutex is held through a run, but not in its pauses; another
 * thread may try it, to trim. */
typedef struct {
    pthread_mutex_t mutex;
    hg_runner *runner; /* made when first needed */
    hg_stepper stepper;
    hg_cache_load cache_load; /* under the scheduler's mutex */
} hg_seat;

typedef enum {
    HG_REPLICA_ABSENT,
    HG_REPLICA_WANTED,
    HG_REPLICA_BUILDING,
    HG_REPLICA_READY,
    HG_REPLICA_REFUSED,
} hg_replica_state;

/* One engine. Only the worker that moved it to BUILDING writes its other fields. */
typedef struct {
    hg_replica_state state;
    hg_engine *engine;
    uint32_t devices; /* a bit for each that the plan uses */
    hg_charger charger;
    hg_seat seats[HG_SEATS];
} hg_replica;

/* Tensors run whole, in one turn; text, speech and errands take many. */
typedef enum { HG_REQUEST_TENSORS, HG_REQUEST_STEPS, HG_REQUEST_ERRAND } hg_request_kind;

/* A lane's first track has the plan that it was loaded with. Only that one is copied to other devices: a later one's
 * error holds for its own placement alone. The first part is fixed; the rest is under the scheduler's mutex. */
typedef struct hg_track {
    struct hg_lane *lane;
    struct hg_track *_Atomic next; /* of the same lane; tracks are only ever added */
    size_t home_device;            /* whose replica it was made with */
    bool may_move;                 /* it is on a card that nobody chose */

    /* By the device whose workers run it. The CPU's uses no card, and so stands by for the others. */
    hg_replica replicas[HG_MAX_DEVICES];
    int solo_turns; /* for so many turns, requests are taken singly */
} hg_track;

void hg_track_init(hg_track *track, struct hg_lane *lane);
/* Frees its engines and runners, and leaves it with none. */
void hg_track_fini(hg_track *track);

/* Takes the engine, and makes it the track's first replica, which is ready. */
void hg_track_open(hg_track *track, hg_engine *engine, uint32_t devices);
/* Takes the engine for one more, but leaves its state alone. */
void hg_track_add_replica(hg_track *track, size_t device, hg_engine *engine);

static inline hg_replica *hg_track_home(hg_track *track) { return &track->replicas[track->home_device]; }

/* Gives back the activations of the runners that are not running, and the caches that no sequence uses. */
void hg_track_trim(hg_track *track);
