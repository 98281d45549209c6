/* Gives helpers to the layers whose rows several devices would finish sooner than one. Pure, and safe from any thread.
 */
#pragma once

#include "policy/solve/frontier.h"

/* A split spends more energy to save time. So for the least latency it splits every layer that gains, and for the least
 * energy only so many as bring the plan inside its latency limit, those that gain most first. `helpers` is in `arena`.
 */
HG_MUST_CHECK hg_status hg_split_layers(const hg_costs *costs, const hg_goal *goal, hg_solution *solution,
                                        hg_arena *arena, hg_error *err);

/* Like hg_solve_frontier, with the layers of each plan then split. Where only splits can meet the latency limit, some
 * of its plans may still miss that. */
HG_MUST_CHECK hg_status hg_solve_with_splits(const hg_costs *costs, const hg_goal *goal, size_t most, hg_arena *arena,
                                             hg_solution **out, size_t *count, hg_error *err);
