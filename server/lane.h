/* One served model as the scheduler sees it: its engines, and the requests that wait for them. */
#pragma once

#include <pthread.h>

#include "models/hub/locate.h"
#include "policy/fit.h"
#include "server/service.h"
#include "server/stepper.h"

/* A card has two workers, so that one's copies overlap the other's kernels. */
enum { HG_SEATS = 2 };

/* One worker's runner. The mutex is held through a run; another thread may try it, to trim. */
typedef struct {
    pthread_mutex_t mutex;
    hg_runner *runner; /* made when first needed */
    hg_stepper stepper;
    size_t stepped_count; /* how many requests that holds; under the scheduler's mutex, as is the next */
    hg_cache_load cache_load;
} hg_seat;

typedef enum {
    HG_REPLICA_ABSENT,
    HG_REPLICA_WANTED,
    HG_REPLICA_BUILDING,
    HG_REPLICA_READY,
    HG_REPLICA_REFUSED,
} hg_replica_state;

/* The model under one plan. Only the worker that moved it to BUILDING writes its other fields. */
typedef struct {
    hg_replica_state state;
    hg_engine *engine;
    uint32_t devices; /* a bit for each that the plan uses */
    hg_charger charger;
    hg_seat seats[HG_SEATS];
} hg_replica;

/* Tensors run whole, in one turn; text and speech take many. */
typedef enum { HG_WORK_TENSORS, HG_WORK_STEPS, HG_WORK_KINDS } hg_work_kind;

/* The first part is fixed once loaded; the rest is under the scheduler's mutex. */
typedef struct hg_lane {
    hg_served_model served; /* first, so that a route's pointer leads here */
    hg_accounts *accounts;  /* NULL if nothing is served */
    hg_model_location location;
    char version[24];
    hg_error failure, text_failure, picture_failure;
    hg_arena arena; /* for what `served` has of pictures and labels */
    hg_model *model;
    hg_text_model *text;
    hg_speech_model *speech;
    const hg_task *task; /* what it does with either, or NULL */
    size_t cache_pages;  /* of each replica of a decoder */
    size_t home_device;  /* whose replica it was loaded with */
    hg_draft draft;      /* the plan that it was loaded with */
    bool may_copy;       /* it is whole on a card that nobody chose */

    /* By the device whose workers run it. The CPU's uses no card, and so stands by for the others. */
    hg_replica replicas[HG_MAX_DEVICES];
    hg_error cpu_refusal; /* why the CPU's is REFUSED */
    hg_request_queue waiting[HG_WORK_KINDS];
    hg_request_queue reruns[HG_WORK_KINDS]; /* those that a card failed; only the CPU takes them */
    size_t unfinished_count;                /* waiting or running */
    int solo_turns;                         /* for so many turns, requests are taken singly */
    bool has_warned_of_reruns;
} hg_lane;

void hg_lane_init(hg_lane *lane, hg_accounts *accounts);

/* Makes the first replica, under the plan that `pins` give, and logs a warning if layers had to move to the CPU. */
HG_MUST_CHECK hg_status hg_lane_place(hg_lane *lane, const hg_pins *pins, hg_machine *machine, hg_error *err);
/* Fills one more replica, whole on `device`, but leaves its state alone. */
HG_MUST_CHECK hg_status hg_lane_build_replica(hg_lane *lane, size_t device, hg_error *err);

hg_task_setting hg_lane_task_setting(const hg_lane *lane, size_t device, size_t max_sequences,
                                     hg_memory_budget *budget);

/* Frees the model and all that was made from it. */
void hg_lane_unload(hg_lane *lane);

/* Gives back the activations of the runners that are not running, and the caches that no sequence uses. */
void hg_lane_trim(hg_lane *lane);
