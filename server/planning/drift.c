#include "server/planning/drift.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/mix.h"

#define DRIFTED_NS (UINT64_C(3600) * 1000 * 1000 * 1000)

enum { LEAST_CHECKS = 3, SUSPECT_TIMES = 25 };

static size_t set_of(const void *plan, const char *tenant) {
    uint64_t hash = (uintptr_t)plan;
    for (size_t i = 0; i < HG_ROW_MAX_TEXT_BYTES && tenant[i]; i++) hash = hg_mix_bits(hash + (unsigned char)tenant[i]);
    return hash % HG_DRIFT_SETS;
}

static bool is_for(const hg_drift_watch *watch, const void *plan, const char *tenant) {
    return watch->plan == plan && strncmp(watch->tenant, tenant, HG_ROW_MAX_TEXT_BYTES) == 0;
}

double hg_drift_error(const hg_drift *drift, const void *plan, const char *tenant, uint64_t now_ns) {
    const hg_drift_watch *set = drift->watches[set_of(plan, tenant)];
    for (const hg_drift_watch *each = set; each < set + HG_DRIFT_WAYS; each++)
        if (is_for(each, plan, tenant) && now_ns < each->drifted_until_ns) return each->drifted_error;
    return 0;
}

/* A finding that still holds counts as a use in the future. */
static uint64_t wanted_until_ns(const hg_drift_watch *watch) { return hg_max(watch->used_ns, watch->drifted_until_ns); }

static hg_drift_watch *find_watch(hg_drift *drift, const void *plan, const char *tenant, uint64_t now_ns) {
    hg_drift_watch *set = drift->watches[set_of(plan, tenant)], *found = set;
    for (hg_drift_watch *each = set; each < set + HG_DRIFT_WAYS && !is_for(found, plan, tenant); each++)
        if (is_for(each, plan, tenant) || wanted_until_ns(each) < wanted_until_ns(found)) found = each;
    bool has_lapsed = found->drifted_until_ns && now_ns >= found->drifted_until_ns;
    if (has_lapsed || !is_for(found, plan, tenant)) {
        *found = (hg_drift_watch){plan, .credit = 1};
        snprintf(found->tenant, sizeof found->tenant, "%s", tenant);
    }
    found->used_ns = now_ns;
    return found;
}

bool hg_drift_wants_check(hg_drift *drift, const void *plan, const char *tenant, double share, uint64_t now_ns) {
    if (share <= 0) return false;
    hg_drift_watch *watch = find_watch(drift, plan, tenant, now_ns);
    watch->credit += fmin(watch->is_suspect ? SUSPECT_TIMES * share : share, 1);
    if (watch->credit < 1) return false;
    watch->credit--;
    return true;
}

void hg_drift_forget(hg_drift *drift, const void *plan) {
    for (size_t set = 0; set < HG_DRIFT_SETS; set++)
        for (hg_drift_watch *each = drift->watches[set]; each < drift->watches[set] + HG_DRIFT_WAYS; each++)
            if (each->plan == plan) *each = (hg_drift_watch){0};
}

bool hg_drift_note(hg_drift *drift, const void *plan, const char *tenant, double error, double limit, uint64_t now_ns) {
    hg_drift_watch *watch = find_watch(drift, plan, tenant, now_ns);
    if (watch->drifted_error > limit) return false;
    watch->errors[watch->check_count++ % HG_DRIFT_WINDOW] = isnan(error) ? INFINITY : error;
    size_t count = hg_min(watch->check_count, HG_DRIFT_WINDOW);
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) sum += watch->errors[i];
    double mean = sum / (double)count;
    for (size_t i = 0; i < count; i++) squares += (watch->errors[i] - mean) * (watch->errors[i] - mean);
    watch->is_suspect = mean > limit;

    /* A budget is for the mean, and single inputs often exceed it. One error can be so large, though, that no run of
     * perfect ones would make up for it. */
    bool is_clear = count >= LEAST_CHECKS && mean - 2 * sqrt(squares / (double)(count * (count - 1))) > limit;
    if (!is_clear && sum <= 2 * HG_DRIFT_WINDOW * limit) return false;
    watch->drifted_error = mean;
    watch->drifted_until_ns = now_ns + DRIFTED_NS;
    return true;
}
