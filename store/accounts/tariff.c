#include "store/accounts/tariff.h"

#include <math.h>

#include "store/accounts/dealer.h"

/* Quiet work takes this share of the window's time, or of its energy at rest. */
static const double quiet_share = 0.05;
/* How much of the past each new window leaves: about the last five count. */
static const double fade = 0.8;

static double microjoules(double watts, uint64_t time_ns) { return watts * (double)time_ns / 1000; }

static uint64_t busy_ns(const hg_meter_usage *usage) { return usage->requests_ns + usage->server_ns + usage->other_ns; }

bool hg_tariff_finds_quiet(const hg_tariff *tariff, const hg_meter_usage *usage) {
    double quiet_ns = quiet_share * (double)usage->duration_ns;
    if ((double)(usage->requests_ns + usage->server_ns) >= quiet_ns) return false;
    /* A host with many cores is never still. */
    return (double)usage->other_ns < quiet_ns ||
           (double)usage->other_ns * tariff->busy_watts < quiet_ns * tariff->idle_watts;
}

static bool knows_rest(const hg_tariff *tariff) { return tariff->has_seen_rest || tariff->is_rest_given; }

/* What is neither is other programs'. */
typedef struct {
    double idle_uj, work_uj;
} parts;

static parts expect(const hg_tariff *tariff, const hg_meter_usage *usage) {
    return (parts){microjoules(tariff->idle_watts, usage->duration_ns),
                   microjoules(tariff->busy_watts, busy_ns(usage))};
}

/* Taking the draw at rest from the reading is right only when that draw is known and the work stands out from its
 * noise. Otherwise it would often leave nothing, and work is never free: the estimates' proportions then decide. */
static parts divide(const hg_tariff *tariff, const hg_meter_usage *usage, bool is_quiet) {
    parts expected = expect(tariff, usage);
    double meter_uj = (double)usage->energy_uj;
    double work_uj = meter_uj * expected.work_uj / fmax(expected.work_uj + expected.idle_uj, 1);
    if (is_quiet)
        work_uj = fmin(work_uj, expected.work_uj);
    else if (knows_rest(tariff) && meter_uj > expected.idle_uj)
        work_uj = meter_uj - expected.idle_uj;
    double idle_uj = meter_uj - work_uj;
    if (tariff->max_busy_watts) work_uj = fmin(work_uj, microjoules(tariff->max_busy_watts, busy_ns(usage)));
    if (knows_rest(tariff) || tariff->max_busy_watts) idle_uj = fmin(idle_uj, expected.idle_uj);
    return (parts){idle_uj, work_uj};
}

static void learn_rest(hg_tariff *tariff, double watts) {
    bool is_strangers =
        tariff->max_busy_watts && watts > tariff->idle_watts + HG_STRANGER_SHARE * tariff->max_busy_watts;
    if (tariff->is_rest_given || is_strangers) return;
    tariff->idle_watts = tariff->has_seen_rest ? fade * tariff->idle_watts + (1 - fade) * watts : watts;
    tariff->has_seen_rest = true;
}

static void learn(hg_tariff *tariff, const hg_meter_usage *usage, bool is_quiet, parts found) {
    double seconds = (double)usage->duration_ns / 1e9;
    /* A counter lags and clocks fall slowly, so the first quiet window still holds some of the work before it. */
    if (is_quiet && tariff->was_quiet) learn_rest(tariff, ((double)usage->energy_uj - found.work_uj) / 1e6 / seconds);
    tariff->was_quiet = is_quiet;
    if (is_quiet) return;
    /* Less at work than at rest: what was learnt was not rest. */
    if (tariff->has_seen_rest && (double)usage->energy_uj <= expect(tariff, usage).idle_uj)
        learn_rest(tariff, found.idle_uj / 1e6 / seconds);
    /* With no draw at rest to go by, both estimates move alike and so keep their proportions. */
    if (!knows_rest(tariff) && !tariff->max_busy_watts) tariff->idle_watts = found.idle_uj / 1e6 / seconds;
    double kept = knows_rest(tariff) ? fade : 0;
    tariff->recent_joules = kept * tariff->recent_joules + found.work_uj / 1e6;
    tariff->recent_busy_seconds = kept * tariff->recent_busy_seconds + (double)busy_ns(usage) / 1e9;
    tariff->busy_watts = tariff->recent_joules / tariff->recent_busy_seconds;
    tariff->is_metered = true;
}

void hg_tariff_split(hg_tariff *tariff, const hg_meter_usage *usage, hg_meter_window *window) {
    bool is_quiet = hg_tariff_finds_quiet(tariff, usage);
    parts found = usage->has_energy ? divide(tariff, usage, is_quiet) : expect(tariff, usage);
    int64_t work_uj = llround(found.work_uj), idle_uj = llround(found.idle_uj);
    window->meter_uj = usage->has_energy ? usage->energy_uj : work_uj + idle_uj;
    work_uj = hg_min(work_uj, window->meter_uj);
    window->idle_uj = hg_min(idle_uj, window->meter_uj - work_uj);

    hg_dealer work = {.amount = work_uj, .whole = busy_ns(usage)};
    window->requests_uj = hg_deal(&work, usage->requests_ns);
    window->server_uj = hg_deal(&work, usage->server_ns);
    window->other_uj = window->meter_uj - window->idle_uj - window->requests_uj - window->server_uj;
    if (usage->has_energy) learn(tariff, usage, is_quiet, found);
}
