/* Lets one thread's long work be paused and cancelled from within. Costs are roughly in the time of copying one float
 * within the cache. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { HG_BEAT_COST = 1 << 24 };

typedef struct hg_pulse {
    bool (*beat)(void *context); /* may pause. False ends the work */
    void *context;
    int64_t cost; /* since the last beat */
    bool has_stopped;
} hg_pulse;

/* False from the beat that ends the work on. It may then be left half done, since whoever made the pulse discards it.
 * A NULL pulse never stops. */
static inline bool hg_pulse_spend(hg_pulse *pulse, int64_t cost) {
    if (!pulse) return true;
    pulse->cost += cost;
    if (pulse->cost >= HG_BEAT_COST && !pulse->has_stopped)
        pulse->cost = 0, pulse->has_stopped = !pulse->beat(pulse->context);
    return !pulse->has_stopped;
}
