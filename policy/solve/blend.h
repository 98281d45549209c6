/* The best blend of a few plans that keeps the limits on average: a small linear programme. Its dual gives prices. */
#pragma once

#include "policy/solve/problem.h"

enum { HG_BLEND_PLANS = 40 };

typedef struct {
    size_t plan_count, limit_count;
    double gains[HG_BLEND_PLANS];                  /* of each plan, over doing without any */
    double excesses[HG_BLEND_PLANS][HG_USE_COUNT]; /* over each limit; below zero if it is kept */

    /* Set by hg_blend_solve: */
    double gain;
    double shares[HG_BLEND_PLANS]; /* they add up to at most 1 */
    double prices[HG_USE_COUNT];   /* what a unit of each limit's excess would gain; none is below zero */
} hg_blend;

void hg_blend_solve(hg_blend *blend);
