/* The requests of a task that one seat has taken. They stay with it over many turns, each of which is one run of the
 * model for some of them. */
#pragma once

#include "server/tasks/task.h"

/* Zeroed, it is idle. Under its seat's mutex. */
typedef struct {
    const hg_task *task;
    void *worker; /* the task's; made when first needed */
    hg_request_queue taken;
    uint64_t short_since_ns; /* since when every turn has lacked memory, or 0 */
    size_t short_count;      /* steps that have lacked it since */
} hg_stepper;

HG_MUST_CHECK hg_status hg_stepper_prepare(hg_stepper *stepper, const hg_task *task, const hg_task_setting *setting,
                                           hg_error *err);
void hg_stepper_trim(hg_stepper *stepper);
/* It holds no request, and is left zeroed. */
void hg_stepper_fini(hg_stepper *stepper);
