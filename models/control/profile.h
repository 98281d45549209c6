/* Timing a walk's steps one by one. */
#pragma once

#include "models/control/walk.h"
#include "models/runner.h"

/* As hg_runner_profile. A step that runs many times has one report, with its sums. The last is of the walk itself. */
HG_MUST_CHECK hg_status hg_walker_profile(hg_walker *walker, const hg_tensor *inputs, int repeats, hg_arena *arena,
                                          hg_step_report **reports, size_t *count, hg_error *err);
