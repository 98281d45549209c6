/* The requests of a task that one worker has taken for one replica. They stay with it over many turns, each of which is
 * one run of the model. */
#pragma once

#include "server/charging.h"
#include "server/tasks/task.h"

/* Zeroed, it is idle. One thread at a time. */
typedef struct {
    const hg_task *task;
    void *worker; /* the task's; made when first needed */
    hg_request_queue taken;
    uint64_t short_since_ns; /* since when every turn has lacked memory, or 0 */
} hg_stepper;

HG_MUST_CHECK hg_status hg_stepper_prepare(hg_stepper *stepper, const hg_task *task, const hg_task_setting *setting,
                                           hg_error *err);
void hg_stepper_trim(hg_stepper *stepper);
hg_cache_load hg_stepper_cache_load(const hg_stepper *stepper);
/* It holds no request, and is left zeroed. */
void hg_stepper_fini(hg_stepper *stepper);

/* For a prepared stepper. Takes the `arrivals`, runs once, and charges each request its share. A request that is done,
 * cancelled or failed moves to `ended`, with its `job.status`. False if nothing could run for lack of memory: the
 * caller should free some, and wait a little. */
bool hg_stepper_turn(hg_stepper *stepper, hg_charger *charger, hg_request_queue *arrivals, hg_request_queue *ended);
