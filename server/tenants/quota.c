#include "server/tenants/quota.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TYPICAL_OVER_REQUESTS = 8 };

static const struct {
    const char *name, *symbol;
    int64_t length_us;
} periods[HG_PERIOD_COUNT] = {
    {"second", "s", HG_SECOND_US}, {"minute", "min", HG_MINUTE_US}, {"hour", "h", HG_HOUR_US},
    {"day", "d", HG_DAY_US},       {"week", "w", 7 * HG_DAY_US},    {"month", "mo", 31 * HG_DAY_US},
};

const char *hg_period_name(hg_quota_period period) { return periods[period].name; }

static hg_range month_around(int64_t at_us) {
    struct tm now;
    gmtime_r(&(time_t){at_us / HG_SECOND_US}, &now);
    return (hg_range){timegm(&(struct tm){.tm_year = now.tm_year, .tm_mon = now.tm_mon, .tm_mday = 1}) * HG_SECOND_US,
                      timegm(&(struct tm){.tm_year = now.tm_year, .tm_mon = now.tm_mon + 1, .tm_mday = 1}) *
                          HG_SECOND_US};
}

hg_range hg_period_around(hg_quota_period period, int64_t at_us) {
    if (period == HG_PERIOD_MONTH) return month_around(at_us);
    const int64_t since_a_monday_us = at_us + 3 * HG_DAY_US; /* 1970 began on a Thursday */
    const int64_t since_us = at_us - since_a_monday_us % periods[period].length_us;
    return (hg_range){since_us, since_us + periods[period].length_us};
}

typedef struct {
    const char *name;
    double factor;
} unit;

static bool take_word(const char **text, const char *word, const char *followers) {
    const char *start = *text + strspn(*text, " \t");
    const size_t length = strcspn(start, followers);
    if (length != strlen(word) || strncmp(start, word, length) != 0) return false;
    *text = start + length + strspn(start + length, " \t");
    return true;
}

/* "2 kWh/day". `units` ends with a zeroed entry. */
static bool take_limit(const char **text, const unit *units, double *amount, int *period) {
    *text += strspn(*text, " \t");
    if (!isdigit((unsigned char)**text)) return false;
    char *end;
    *amount = strtod(*text, &end);
    *text = end;
    while (units->name && !take_word(text, units->name, " \t/")) units++;
    if (!units->name || *(*text)++ != '/') return false;
    *amount *= units->factor;
    for (*period = 0; *period < HG_PERIOD_COUNT; ++*period)
        if (take_word(text, periods[*period].name, " \t,") || take_word(text, periods[*period].symbol, " \t,"))
            return *amount >= 1 && *amount <= 0x1p62 && (!**text || **text == ',');
    return false;
}

static hg_status parse_limits(const char *text, const unit *units, const char *example, int64_t *out, hg_error *err) {
    do {
        double amount;
        int period;
        if (!take_limit(&text, units, &amount, &period) || (units->factor == 1 && amount != floor(amount)))
            return hg_fail(err, HG_INVALID,
                           "expected amounts above 0 for a second, minute, hour, day, week or month, such as %s",
                           example);
        if (out[period]) return hg_fail(err, HG_INVALID, "a limit for a %s is given twice", periods[period].name);
        out[period] = llround(amount);
    } while (*text++);
    return HG_OK;
}

hg_status hg_quota_parse_requests(const char *text, hg_quota_limits *limits, hg_error *err) {
    static const unit units[] = {{"", 1}, {0}};
    return parse_limits(text, units, "20/second, 5000/day", limits->requests, err);
}

hg_status hg_quota_parse_joules(const char *text, hg_quota_limits *limits, hg_error *err) {
    static const unit units[] = {{"", 1e6}, {"J", 1e6}, {"kJ", 1e9}, {"MJ", 1e12}, {"Wh", 36e8}, {"kWh", 36e11}, {0}};
    return parse_limits(text, units, "500/hour, 2 kWh/month", limits->energy_uj, err);
}

/* A clock that steps back a little begins no period anew. One that was far ahead must not hold a tenant up. */
void hg_quota_advance(hg_quota_use *use, int64_t now_us) {
    for (int period = 0; period < HG_PERIOD_COUNT; period++) {
        hg_quota_tally *tally = &use->tallies[period];
        if (now_us >= tally->range.until_us || now_us < tally->range.since_us - periods[period].length_us)
            *tally = (hg_quota_tally){.range = hg_period_around(period, now_us)};
    }
}

static void keep_worse(hg_quota_verdict *worst, hg_quota_verdict other) {
    if (other.wait_us > worst->wait_us || (other.wait_us == worst->wait_us && other.kind > worst->kind)) *worst = other;
}

hg_quota_verdict hg_quota_check(const hg_quota_use *use, const hg_quota_limits *limits, bool is_work, int64_t now_us) {
    hg_quota_verdict worst = {0};
    if (limits->concurrency && use->in_flight >= limits->concurrency) worst.kind = HG_QUOTA_CONCURRENCY;
    for (int period = 0; is_work && period < HG_PERIOD_COUNT; period++) {
        const hg_quota_tally *tally = &use->tallies[period];
        const int64_t wait_us = tally->range.until_us - now_us, most_uj = limits->energy_uj[period];
        if (limits->requests[period] && tally->requests >= limits->requests[period])
            keep_worse(&worst, (hg_quota_verdict){HG_QUOTA_REQUESTS, period, wait_us});
        if (most_uj && tally->energy_uj >= most_uj)
            keep_worse(&worst, (hg_quota_verdict){HG_QUOTA_JOULES, period, wait_us});
        else if (most_uj && tally->energy_uj + use->reserved_uj >= most_uj)
            keep_worse(&worst, (hg_quota_verdict){HG_QUOTA_RESERVED, period, 0});
    }
    return worst;
}

hg_quota_claim hg_quota_begin_work(hg_quota_use *use) {
    for (int period = 0; period < HG_PERIOD_COUNT; period++) use->tallies[period].requests++;
    use->reserved_uj += use->typical_uj;
    return (hg_quota_claim){.reserved_uj = use->typical_uj};
}

void hg_quota_charge(hg_quota_use *use, hg_quota_claim *claim, int64_t more_uj) {
    const int64_t redeemed_uj = hg_min(more_uj, claim->reserved_uj);
    for (int period = 0; period < HG_PERIOD_COUNT; period++) use->tallies[period].energy_uj += more_uj;
    claim->charged_uj += more_uj;
    claim->reserved_uj -= redeemed_uj;
    use->reserved_uj -= redeemed_uj;
}

void hg_quota_end_work(hg_quota_use *use, const hg_quota_claim *claim) {
    use->reserved_uj -= claim->reserved_uj;
    if (!claim->charged_uj) return;
    use->typical_uj += (claim->charged_uj - use->typical_uj) / (use->typical_uj ? TYPICAL_OVER_REQUESTS : 1);
}

/* A period that began after the request was charged at most a part of its estimate. */
void hg_quota_correct(hg_quota_use *use, int64_t started_us, int64_t more_uj) {
    for (hg_quota_tally *tally = use->tallies; tally < use->tallies + HG_PERIOD_COUNT; tally++)
        if (started_us >= tally->range.since_us) tally->energy_uj = hg_max(tally->energy_uj + more_uj, 0);
}

bool hg_quota_is_untouched(const hg_quota_use *use, const hg_quota_limits *limits) {
    for (int period = 0; period < HG_PERIOD_COUNT; period++)
        if ((limits->requests[period] && use->tallies[period].requests) ||
            (limits->energy_uj[period] && use->tallies[period].energy_uj))
            return false;
    return !use->in_flight;
}
