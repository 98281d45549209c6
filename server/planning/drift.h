/* What checks of live requests have shown of each plan, for each tenant. Its size is fixed: a watch that has found
 * nothing gives way to a newer one. One thread at a time. */
#pragma once

#include "store/row.h"

enum { HG_DRIFT_WINDOW = 32, HG_DRIFT_SETS = 256, HG_DRIFT_WAYS = 4 };

typedef struct {
    const void *plan; /* NULL if it is unused */
    char tenant[HG_ROW_MAX_TEXT_BYTES + 1];
    uint64_t used_ns;
    double credit; /* towards the next check */
    bool is_suspect;
    size_t check_count;
    double errors[HG_DRIFT_WINDOW]; /* the latest */
    double drifted_error;
    uint64_t drifted_until_ns;
} hg_drift_watch;

/* Empty when zeroed. */
typedef struct {
    hg_drift_watch watches[HG_DRIFT_SETS][HG_DRIFT_WAYS];
} hg_drift;

/* The error that the plan was found to have for the tenant, if that was past a budget within the hour; or else 0. */
double hg_drift_error(const hg_drift *drift, const void *plan, const char *tenant, uint64_t now_ns);

/* Whether to check a request that is about to run: the first, then `share` of them, and more while errors are high. */
bool hg_drift_wants_check(hg_drift *drift, const void *plan, const char *tenant, double share, uint64_t now_ns);

/* For a plan that is about to be freed, since another may get its address. */
void hg_drift_forget(hg_drift *drift, const void *plan);

/* `error` may be infinite. True if the plan has now drifted past `limit`. */
bool hg_drift_note(hg_drift *drift, const void *plan, const char *tenant, double error, double limit, uint64_t now_ns);
