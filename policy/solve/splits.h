/* Gives helpers to the layers whose rows several devices would finish sooner than one. Pure, and safe from any thread.
 */
#pragma once

#include "policy/solve/frontier.h"

/* Like hg_solve_frontier, of which `most` is at least eight, with the layers of each plan then split. A split spends
 * energy to save time. So for the least latency every layer that gains is split, and for the least energy only so many
 * as bring a plan inside its latency limit, those that gain most first. */
HG_MUST_CHECK hg_status hg_solve_with_splits(const hg_costs *costs, const hg_goal *goal, size_t most, hg_arena *arena,
                                             hg_solution **out, size_t *count, hg_error *err);
