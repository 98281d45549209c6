/* Timing a binding's steps one by one. */
#pragma once

#include "models/run/binding.h"
#include "models/runner.h"

/* One report for each step and transfer, with no time yet. A packed attention is counted as if each of its rows
 * saw `sequence_tokens` keys. */
hg_step_report *hg_profile_describe(const hg_binding *binding, int64_t sequence_tokens, hg_arena *arena, size_t *count,
                                    hg_error *err);

/* Runs all stages on the inputs that are in place, and keeps each report's best time. `step_ns` has room for one time
 * for each report. */
HG_MUST_CHECK hg_status hg_profile_run(const hg_binding *binding, hg_workspace *workspace, hg_step_report *reports,
                                       uint64_t *step_ns, hg_error *err);
