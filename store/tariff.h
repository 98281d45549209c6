/* What a second of a device's busy time costs, learnt from its meter. A counter is too coarse to read for each request
 * and covers more than one, so a request is charged its busy time at this rate. One thread at a time. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

typedef struct {
    double idle_watts;
    double busy_watts; /* above idle */
    bool is_metered;   /* `busy_watts` comes from readings, and is no longer the first estimate */

    double recent_joules, recent_busy_seconds; /* above idle, in the busy windows; older ones fade */
    bool was_quiet, has_seen_rest;
} hg_tariff;

/* The time between two readings. `busy_ns` counts every user of the hardware that we can see. */
typedef struct {
    uint64_t duration_ns, busy_ns, energy_uj;
} hg_meter_window;

/* Whether there was too little work in it to stand out from the draw at rest. */
bool hg_window_is_quiet(const hg_meter_window *window);

/* Start with a zeroed tariff that has first estimates of both watts. */
void hg_tariff_learn(hg_tariff *tariff, const hg_meter_window *window);
