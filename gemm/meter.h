/* A device's energy counter, or the model that stands in for one. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef struct hg_meter hg_meter;

/* The first member of each meter's own type. Its device owns it. */
struct hg_meter {
    /* Microjoules since the meter was opened; never falls. It may take milliseconds, so it is called from one
     * sampling thread and never on a request's path. */
    hg_status (*read)(hg_meter *meter, uint64_t *total_uj, hg_error *err);
    const char *source; /* "rapl", "nvml", "hwmon", "model", "simulated" or "remote" */
    /* First estimates, until readings give better ones: the draw at rest, and what being busy adds to it. A CPU's
     * `busy_watts` are those of one thread, and a card's are the most that it can add. */
    double idle_watts, busy_watts;
    char note[160];  /* for the operator: what is read, or why a model stands in */
    char name[64];   /* the same in every process that reads this counter, and unique on the host; or empty */
    bool is_stepped; /* its counter moves only some ten times a second */
    /* Of a remote device, whose energy is on another server's books: the watts that it last reported for its work. */
    const _Atomic double *remote_watts;
};
