/* What is asked of a ledger. The command line and HTTP fill it in by the same option names. */
#pragma once

#include "base/arena.h"
#include "store/query/times.h"

typedef enum {
    HG_REPORT_TOTALS,
    HG_REPORT_BILL,
    HG_REPORT_METERS,
    HG_REPORT_POWER,
    HG_REPORT_EVENTS,
    HG_REPORT_LAYERS,
    HG_REPORT_REQUESTS,
    HG_REPORT_REQUEST, /* one, by its id */
} hg_report_kind;

/* What totals are grouped by. All but the time also filter. */
typedef enum { HG_KEY_TENANT, HG_KEY_MODEL, HG_KEY_DEVICE, HG_KEY_PLAN, HG_KEY_TIME, HG_KEY_COUNT } hg_key;

typedef enum { HG_FORMAT_TABLE, HG_FORMAT_JSON, HG_FORMAT_CSV } hg_format;

typedef struct {
    bool has_price, has_co2;
    double price_per_kwh, co2_g_per_kwh;
    const char *currency; /* or NULL */
} hg_energy_factors;

enum { HG_NAME_FILTER_MAX_NAMES = 64 };

/* With no names, it lets all through. */
typedef struct {
    size_t count;
    const char *names[HG_NAME_FILTER_MAX_NAMES];
} hg_name_filter;

/* `name` may be NULL, which is none of its names. */
bool hg_name_filter_passes(const hg_name_filter *filter, const char *name);

/* Ready when zeroed. It borrows the text that it is given. */
typedef struct {
    hg_report_kind kind;
    const char *id;
    hg_name_filter filters[HG_KEY_TIME];
    size_t by_count;
    hg_key by[HG_KEY_COUNT];
    int64_t unit_us; /* a minute, hour or day if it is grouped by time, and otherwise zero */
    int64_t top, last, points;
    bool wants_percentiles;
    hg_format format;
    hg_energy_factors factors;

    /* Once it is finished: */
    hg_zone zone;
    hg_range range;
    int64_t now_us;

    const char *since, *until, *month, *zone_name;
    unsigned given; /* a bit for each option */
} hg_question;

/* `name` is a flag's without its dashes. The caller says which option a failure is about. */
HG_MUST_CHECK hg_status hg_question_set(hg_question *question, const char *name, const char *value, hg_error *err);
/* Sets each option of a URL's query, "since=2h&by=tenant". Their text is in the arena. */
HG_MUST_CHECK hg_status hg_question_set_from_url(hg_question *question, const char *query, hg_arena *arena,
                                                 hg_error *err);
/* Checks that the options suit the report and each other, and settles the range. `report` is NULL for the totals, or
 * with a month for the bill; `id` is NULL unless one of the requests is meant. */
HG_MUST_CHECK hg_status hg_question_finish(hg_question *question, const char *report, const char *id, int64_t now_us,
                                           hg_error *err);

bool hg_question_groups_by(const hg_question *question, hg_key key);
/* "tenant", or for the time "minute", "hour" or "day". */
const char *hg_question_key_name(const hg_question *question, hg_key key);
const char *hg_report_kind_name(hg_report_kind kind);
