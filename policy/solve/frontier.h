/* Chooses plans: a device and a precision for each layer and phase. Pure, and safe from any thread. */
#pragma once

#include "policy/cost/costs.h"

typedef enum { HG_LEAST_ENERGY, HG_LEAST_LATENCY } hg_objective;

static inline double hg_objective_of(hg_objective objective, hg_cost cost) {
    return objective == HG_LEAST_ENERGY ? cost.joules : cost.ns;
}

/* What a layer adds to the output's error when it is so placed in one phase, or INFINITY to forbid that. It is asked
 * only about phases that run the layer, and placements that are possible, and gives the same
 * answer each time. */
typedef double hg_error_source(const void *context, hg_phase phase, size_t layer, hg_placement placement);

typedef struct {
    hg_objective objective;
    hg_error_source *error; /* NULL allows only f32 */
    const void *context;
    double max_ns;            /* for the typical request; 0 for no limit */
    const size_t *free_bytes; /* for each device; NULL for no limit */
    bool splits_phases;       /* a layer's phases may be placed apart, and its weights then held twice */
} hg_goal;

typedef struct {
    hg_plan plan; /* with no id: see hg_plan_name */
    double error;
    hg_cost cost;
} hg_solution;

/* The cheapest plan whose errors add up to no more than `max_error`, in `arena`. HG_NOT_FOUND if there is none. */
HG_MUST_CHECK hg_status hg_solve(const hg_costs *costs, const hg_goal *goal, double max_error, hg_arena *arena,
                                 hg_solution *out, hg_error *err);

/* Up to `most` such plans, at least two being asked for, from the least error to the least cost. Error rises and cost
 * falls, in steps that are as even as the layers allow. */
HG_MUST_CHECK hg_status hg_solve_frontier(const hg_costs *costs, const hg_goal *goal, size_t most, hg_arena *arena,
                                          hg_solution **out, size_t *count, hg_error *err);
