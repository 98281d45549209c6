#include "store/tariff.h"

enum { QUIET_BELOW_PERCENT = 5 };

/* How much of the past each new window leaves: about the last five count. */
static const double fade = 0.8;

bool hg_window_is_quiet(const hg_meter_window *window) {
    return window->busy_ns * 100 < window->duration_ns * QUIET_BELOW_PERCENT;
}

static void learn_rest(hg_tariff *tariff, double watts) {
    tariff->idle_watts = tariff->has_seen_rest ? fade * tariff->idle_watts + (1 - fade) * watts : watts;
    tariff->has_seen_rest = true;
}

void hg_tariff_learn(hg_tariff *tariff, const hg_meter_window *window) {
    double seconds = window->duration_ns / 1e9, busy_seconds = window->busy_ns / 1e9, joules = window->energy_uj / 1e6;
    if (hg_window_is_quiet(window)) {
        /* A counter lags and clocks fall slowly, so the first quiet window still holds some of the work before it. */
        double rest_joules = joules - tariff->busy_watts * busy_seconds;
        if (tariff->was_quiet && rest_joules > 0) learn_rest(tariff, rest_joules / seconds);
        tariff->was_quiet = true;
        return;
    }
    tariff->was_quiet = false;
    double work_joules = joules - tariff->idle_watts * seconds;
    if (work_joules <= 0) return; /* the counter is stuck, or the idle estimate too high: work is never free */
    tariff->recent_joules = fade * tariff->recent_joules + work_joules;
    tariff->recent_busy_seconds = fade * tariff->recent_busy_seconds + busy_seconds;
    tariff->busy_watts = tariff->recent_joules / tariff->recent_busy_seconds;
    tariff->is_metered = true;
}
