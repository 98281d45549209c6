/* The cheapest plan when every use has a price and none a limit, as a shortest path. Between two layers, a state says
 * which devices hold each tensor that is still to be read, so branches and residuals are priced exactly. Where states
 * are too many, those that need the most changes of device are left out. */
#pragma once

#include "policy/solve/problem.h"

typedef struct {
    uint32_t from, to, site;
    hg_cost transfers;
} hg_lattice_edge;

/* One layer: the ways from the states before it to those after it. */
typedef struct {
    size_t state_count, edge_count;
    hg_lattice_edge *edges;
    uint32_t *best_edges;   /* the latest search's, into each state */
    uint32_t *best_options; /* and at each site */
} hg_lattice_level;

typedef struct {
    const hg_problem *problem;
    hg_lattice_level *levels;
    size_t edge_count;
    double *sums[2], *site_prices;
} hg_lattice;

HG_MUST_CHECK hg_status hg_lattice_init(hg_lattice *lattice, const hg_problem *problem, hg_arena *arena, hg_error *err);

/* `is_barred` has a flag for each option. False if they leave no plan. */
bool hg_lattice_search(hg_lattice *lattice, const double prices[HG_USE_COUNT], const bool *is_barred,
                       uint32_t *choices);
