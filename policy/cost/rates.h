/* The formula for a step's time, and fitting its rates to timings. */
#pragma once

#include "policy/cost/work.h"

typedef struct {
    hg_work work;
    double ns; /* above zero */
} hg_timing;

/* The amounts before the operations take their times in turn. Computing and fetching overlap, but not wholly: they add
 * as the sides of a right angle. */
double hg_rates_time(const double ns[HG_AMOUNT_COUNT], const double amounts[HG_AMOUNT_COUNT]);

/* Finds the rates, none negative, that give the least relative error. A few wild timings hardly count. */
void hg_rates_fit(const hg_timing *timings, size_t count, double ns[HG_AMOUNT_COUNT]);
