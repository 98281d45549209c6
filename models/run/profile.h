/* Timing a binding's steps one by one. */
#pragma once

#include "models/run/binding.h"
#include "models/runner.h"

typedef struct {
    const hg_binding *binding;
    hg_workspace *workspace;
    const hg_tensor *inputs;
    int repeats;
    int64_t sequence_tokens; /* a packed attention's work is counted as if each row saw so many keys */
} hg_profiled_run;

/* Gives, in `arena`, one report for each step and transfer, with its best time. */
HG_MUST_CHECK hg_status hg_profile_binding(const hg_profiled_run *run, hg_arena *arena, hg_step_report **reports,
                                           size_t *count, hg_error *err);

/* All of a report but its time. */
hg_step_report hg_step_describe(const hg_step *step, size_t device, int64_t sequence_tokens);
