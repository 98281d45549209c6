/* What the ledger is told when one meter's window closes. It is committed whole or not at all. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "store/row.h"

#define HG_SOURCE_MODEL "model"         /* no counter stands behind the figure */
#define HG_SOURCE_SIMULATED "simulated" /* no hardware does either */
#define HG_SOURCE_REMOTE "remote"       /* the figure is zero, for the energy is in another server's ledger */

/* Two servers that read the same hardware give the same `host_id` and `name`. */
typedef struct {
    const char *host_id, *host_name;
    const char *name;   /* unique on its host: "rapl", "nvml:GPU-5f0c…", "model:cpu" */
    const char *device; /* "cpu", "cuda:0" */
    const char *source; /* "rapl", "nvml", "hwmon", or one of those above */
} hg_meter_identity;

static inline bool hg_source_is_counter(const char *source) {
    return strcmp(source, HG_SOURCE_MODEL) != 0 && strcmp(source, HG_SOURCE_SIMULATED) != 0 &&
           strcmp(source, HG_SOURCE_REMOTE) != 0;
}

static inline bool hg_meter_has_counter(const hg_meter_identity *meter) { return hg_source_is_counter(meter->source); }

/* meter_uj = requests_uj + idle_uj + server_uj + other_uj, and none is negative. A meter's windows follow one another
 * with nothing between them, though `started_us` jumps when the clock does. */
typedef struct {
    size_t meter;
    int64_t started_us;  /* by the wall clock */
    int64_t duration_us; /* by the monotonic clock */
    int64_t meter_uj, requests_uj, idle_uj, server_uj, other_uj;
    bool is_gap; /* the counter could not be read, so all of it has the source "model" */
} hg_meter_window;

/* Makes one window of the two, if they are alike and `next` has no request in it. */
static inline bool hg_window_extend(hg_meter_window *window, const hg_meter_window *next) {
    enum { MAX_CLOCK_SLIP_US = 100000 }; /* more is a jump */
    if (next->requests_uj || window->is_gap != next->is_gap ||
        llabs(window->started_us + window->duration_us - next->started_us) > MAX_CLOCK_SLIP_US)
        return false;
    window->duration_us += next->duration_us;
    window->meter_uj += next->meter_uj;
    window->idle_uj += next->idle_uj;
    window->server_uj += next->server_uj;
    window->other_uj += next->other_uj;
    return true;
}

/* A request's figures over all the windows that have closed so far, on every meter. */
typedef struct {
    const char *id, *tenant, *model, *route, *plan;
    int64_t started_us;
    /* Its row was appended before, and this replaces the row's figures for good. Otherwise more will follow, and its
     * row may be still to come: the ledger keeps these figures in case the server dies first. */
    bool is_final;
    int64_t window_uj; /* its part of this window's `requests_uj` */
    int64_t decode_uj;
    size_t share_count;
    const hg_share *shares;
    int64_t estimated_uj; /* what its row has been charged so far, at the tariffs of the time */
} hg_settlement;

/* One layer's part of the window. The layer "" stands for the steps that belong to none. */
typedef struct {
    const char *model, *plan, *layer, *precision;
    int64_t busy_ns, energy_uj;
} hg_layer_share;

/* Both the settlements' `window_uj` and the layers' `energy_uj` add up to the window's `requests_uj`. */
typedef struct {
    hg_meter_window window;
    size_t settlement_count, layer_count;
    const hg_settlement *settlements;
    const hg_layer_share *layers;
} hg_closing;
