/* One tenant's limits, and what it has used of them. A period is one of the calendar's, in UTC, so that the ledger's
 * sums can tell a server that starts how much of it is gone. Nothing here locks, or reads a clock. */
#pragma once

#include <stdbool.h>

#include "base/status.h"
#include "store/query/times.h"

typedef enum {
    HG_PERIOD_SECOND,
    HG_PERIOD_MINUTE,
    HG_PERIOD_HOUR,
    HG_PERIOD_DAY,
    HG_PERIOD_WEEK, /* from Monday */
    HG_PERIOD_MONTH,
    HG_PERIOD_COUNT
} hg_quota_period;

const char *hg_period_name(hg_quota_period period);
hg_range hg_period_around(hg_quota_period period, int64_t at_us);

/* Zero is no limit. */
typedef struct {
    int64_t concurrency;
    int64_t requests[HG_PERIOD_COUNT], energy_uj[HG_PERIOD_COUNT];
} hg_quota_limits;

/* Each adds "20/second, 5000/day" or "500/hour, 2 kWh/month" to the limits. */
HG_MUST_CHECK hg_status hg_quota_parse_requests(const char *text, hg_quota_limits *limits, hg_error *err);
HG_MUST_CHECK hg_status hg_quota_parse_joules(const char *text, hg_quota_limits *limits, hg_error *err);

typedef struct {
    hg_range range;
    int64_t requests, energy_uj;
    bool was_found_spent;
} hg_quota_tally;

/* Ready when zeroed. Every period is counted, limited or not, so that a limit that a reload adds finds its past. */
typedef struct {
    hg_quota_tally tallies[HG_PERIOD_COUNT];
    int64_t in_flight;
    int64_t reserved_uj; /* what the requests in flight are expected to use yet */
    int64_t typical_uj;  /* of a recent request */
} hg_quota_use;

/* Begins the periods whose time has come. The others here expect that it was just called. */
void hg_quota_advance(hg_quota_use *use, int64_t now_us);

/* From the mildest. */
typedef enum {
    HG_QUOTA_FREE,
    HG_QUOTA_CONCURRENCY,
    HG_QUOTA_RESERVED, /* the joules that are left are promised to requests in flight */
    HG_QUOTA_REQUESTS,
    HG_QUOTA_JOULES,
} hg_quota_kind;

typedef struct {
    hg_quota_kind kind;
    hg_quota_period period;
    int64_t wait_us; /* until no limit that is reached now still is; 0 if that is up to the requests in flight */
} hg_quota_verdict;

/* What holds up one more request the longest. Only concurrency holds up one that is not work. */
hg_quota_verdict hg_quota_check(const hg_quota_use *use, const hg_quota_limits *limits, bool is_work, int64_t now_us);

/* One request's claim on the joules. */
typedef struct {
    int64_t reserved_uj, charged_uj;
} hg_quota_claim;

/*   hg_quota_begin_work -> hg_quota_charge... -> hg_quota_end_work */
hg_quota_claim hg_quota_begin_work(hg_quota_use *use);
void hg_quota_charge(hg_quota_use *use, hg_quota_claim *claim, int64_t more_uj);
void hg_quota_end_work(hg_quota_use *use, const hg_quota_claim *claim);

/* A request that was charged an estimate turned out to have used that much more, or less. */
void hg_quota_correct(hg_quota_use *use, int64_t started_us, int64_t more_uj);

/* True if forgetting the use would give the tenant nothing. */
bool hg_quota_is_untouched(const hg_quota_use *use, const hg_quota_limits *limits);
