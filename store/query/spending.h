/* What each tenant has used in a range of time, for a server that starts to know what is left of its quotas. */
#pragma once

#include "store/query/times.h"

typedef struct {
    const char *tenant;
    int64_t requests, ran; /* that started in the range */
    int64_t energy_uj;     /* of the windows that did, as in a bill */
} hg_spending;

/* The range is of whole minutes. Each tenant is visited once, and its name lasts only for the call. */
HG_MUST_CHECK hg_status hg_query_spending(const char *ledger_path, hg_range range,
                                          void (*visit)(void *context, const hg_spending *spending), void *context,
                                          hg_error *err);
