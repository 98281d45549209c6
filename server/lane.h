/* One served model: its files, and a track for each plan that it runs under. */
#pragma once

#include "models/hub/locate.h"
#include "policy/fit.h"
#include "policy/samples/subject.h"
#include "server/service.h"
#include "server/track.h"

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
    const hg_task *task;            /* what it does with either, or NULL */
    size_t most_cache_pages;        /* of each replica of a decoder, were it the only model */
    _Atomic size_t cache_pages;     /* its share of those, as models come and go */
    hg_draft draft;                 /* the plan that it was loaded with */
    bool is_lowered;                /* by that plan, so its error is unknown */
    hg_track first;                 /* of that plan; the lane owns those that follow it */
    struct hg_portfolio *portfolio; /* the planning's */

    struct hg_lane *next_scheduled;
    size_t worker_count;             /* that are at work on it */
    hg_error cpu_refusal;            /* why the first track's replica on the CPU is REFUSED */
    _Atomic size_t unfinished_count; /* waiting or running */
    bool has_warned_of_reruns;
} hg_lane;

void hg_lane_init(hg_lane *lane, hg_accounts *accounts);

/* For a lane whose model is read: drafts the plan that `pins` give. */
HG_MUST_CHECK hg_status hg_lane_draft(hg_lane *lane, const hg_pins *pins, const hg_machine *machine, hg_error *err);
/* Opens the first track under that plan, and logs a warning if layers had to move to the CPU. */
HG_MUST_CHECK hg_status hg_lane_place(hg_lane *lane, const hg_pins *pins, hg_machine *machine, hg_error *err);
/* Gives that track one more replica, whole on `device`, but leaves its state alone. */
HG_MUST_CHECK hg_status hg_lane_build_replica(hg_lane *lane, size_t device, hg_error *err);

hg_task_setting hg_lane_task_setting(const hg_lane *lane, const hg_replica *replica, size_t max_sequences,
                                     hg_memory_budget *budget);

/* Frees the model and all that was made from it. */
void hg_lane_unload(hg_lane *lane);

/* The model as the policy sees it. */
hg_subject hg_lane_subject(const hg_lane *lane, hg_memory_budget *budget);
