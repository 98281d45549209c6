/* The cheapest plan inside limits, by branch and bound. Prices on the limits turn the problem into the lattice's, whose
 * answer is a lower bound. Where two plans are equally cheap at those prices, their splices are tried, and the search
 * splits on the largest layer in which they differ. One thread at a time. */
#pragma once

#include "policy/solve/problem.h"

typedef struct hg_brancher hg_brancher;

HG_MUST_CHECK hg_status hg_brancher_create(const hg_problem *problem, hg_arena *arena, hg_brancher **out,
                                           hg_error *err);

/* An option for each layer, good until the next call, or NULL if it finds no plan. `limits` may be infinite. `start` is
 * a plan inside them to beat, or NULL. It stops when no plan can be 0.2% better, or after about `effort` nanoseconds'
 * worth of work, which is counted and not timed. */
const uint32_t *hg_brancher_solve(hg_brancher *brancher, const double limits[HG_USE_COUNT], const uint32_t *start,
                                  double effort);
