/* Sums over a ledger, which a server may be writing meanwhile. */
#pragma once

#include "base/status.h"

typedef struct {
    const char *model; /* NULL for all the requests that named a model which was not served */
    int64_t requests;
    int64_t failed; /* answered with anything but 200 */
    int64_t ran;    /* reached a device */
    int64_t energy_uj;
    int64_t modelled_uj; /* of the requests whose figure is modelled, wholly or in part */
    const char *sources; /* of the requests that ran, joined by ','; NULL if none did */
} hg_model_totals;

/* The text lasts only for the call. */
typedef void hg_totals_visitor(void *context, const hg_model_totals *totals);

/* Visits each model, the most energy first. Never makes or changes a ledger. */
HG_MUST_CHECK hg_status hg_ledger_totals(const char *path, hg_totals_visitor *visit, void *context, hg_error *err);
