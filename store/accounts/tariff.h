/* What one meter's hardware draws at rest and at work, learnt from its windows, and the rule that splits a window's
 * energy by it. One thread at a time. */
#pragma once

#include "store/closing.h"

/* A card that draws this share of its range while we leave it alone is working for someone else. */
#define HG_STRANGER_SHARE 0.25

/* Start with a zeroed one that has the first four fields. */
typedef struct {
    double idle_watts;
    double busy_watts; /* above idle */
    /* For hardware whose other users cannot be seen: the most that our own busy time can add. Otherwise 0. */
    double max_busy_watts;
    bool is_rest_given; /* by the operator, so `idle_watts` is never learnt */

    bool is_metered;                           /* `busy_watts` comes from readings */
    double recent_joules, recent_busy_seconds; /* above idle, in the busy windows; older ones fade */
    bool was_quiet, has_seen_rest;

    const _Atomic double *remote_watts; /* of a remote device, whose other watts are zero; or NULL */
} hg_tariff;

/* The time between two readings, and for whom the hardware worked in it. */
typedef struct {
    uint64_t duration_ns, requests_ns, server_ns, other_ns;
    bool has_energy; /* if not, the tariff's watts stand in */
    int64_t energy_uj;
} hg_meter_usage;

/* Whether there was too little work to stand out from the draw at rest. */
bool hg_tariff_finds_quiet(const hg_tariff *tariff, const hg_meter_usage *usage);

/* Fills the window's five energies, and then learns from it. */
void hg_tariff_split(hg_tariff *tariff, const hg_meter_usage *usage, hg_meter_window *window);
