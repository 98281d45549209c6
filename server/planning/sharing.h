/* Tells from a card's windows whether another program keeps it busy. */
#pragma once

#include "store/accounts/tariff.h"

/* Zeroed, the card is free. */
typedef struct {
    bool is_taken;
    int64_t contrary_us; /* for so long, every window has said otherwise */
} hg_sharing;

/* `busy_watts` is the most that work adds to the card's draw. True if `is_taken` has changed. It is quick to leave and
 * slow to come back, so that bursts do not bounce a model between devices. */
static inline bool hg_sharing_note(hg_sharing *sharing, const hg_meter_window *window, double busy_watts) {
    enum { LEAVE_AFTER_US = 3 * 1000 * 1000, RETURN_AFTER_US = 15 * 1000 * 1000 };
    if (window->is_gap) return false;
    bool seems_taken = (double)window->other_uj > HG_STRANGER_SHARE * busy_watts * (double)window->duration_us;
    sharing->contrary_us = seems_taken == sharing->is_taken ? 0 : sharing->contrary_us + window->duration_us;
    if (sharing->contrary_us < (sharing->is_taken ? RETURN_AFTER_US : LEAVE_AFTER_US)) return false;
    *sharing = (hg_sharing){.is_taken = seems_taken};
    return true;
}
