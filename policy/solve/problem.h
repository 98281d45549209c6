/* What the solver chooses among: one option for each layer. An option places all of the layer's phases. */
#pragma once

#include "policy/solve/frontier.h"

/* What a plan uses up. Each but the objective may have a limit. */
enum { HG_USE_OBJECTIVE, HG_USE_ERROR, HG_USE_NS, HG_USE_BYTES, HG_USE_COUNT = HG_USE_BYTES + HG_MAX_DEVICES };

typedef struct {
    hg_placement placements[HG_PHASE_COUNT];
    hg_cost cost;
    double error;
    double bytes[HG_PHASE_COUNT]; /* on each placement's device */
    size_t site;                  /* of its layer */
} hg_option;

/* The options of a layer that have the same devices, and so the same transfers. None is worse than another in every
 * way. */
typedef struct {
    size_t first, end; /* among all options */
} hg_site_options;

typedef struct {
    size_t site_count;
    hg_site_options *sites;
} hg_layer_options;

typedef struct {
    const hg_costs *costs;
    hg_objective objective;
    size_t layer_count, option_count, use_count;
    hg_layer_options *layers;
    hg_option *options; /* by layer, and then by site */
    hg_cost fixed;      /* of steps that follow no layer */
} hg_problem;

/* HG_NOT_FOUND if the goal forbids all placements of some layer. */
HG_MUST_CHECK hg_status hg_problem_init(hg_problem *problem, const hg_costs *costs, const hg_goal *goal,
                                        hg_arena *arena, hg_error *err);

/* `choices` has an option for each layer. Gives their whole cost, transfers included, and fills in `uses`. */
hg_cost hg_problem_add_up(const hg_problem *problem, const uint32_t *choices, double uses[HG_USE_COUNT]);

/* What a nanosecond and a joule are worth, given a price for each use. */
static inline hg_cost hg_problem_worth(const hg_problem *problem, const double *prices) {
    const bool is_energy = problem->objective == HG_LEAST_ENERGY;
    return (hg_cost){prices[HG_USE_NS] + !is_energy * prices[HG_USE_OBJECTIVE], is_energy * prices[HG_USE_OBJECTIVE]};
}
