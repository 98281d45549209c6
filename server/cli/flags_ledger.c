/* Flags for what the ledger keeps, and for its reports. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "server/cli/flags.h"

enum { DAY_S = 86400 };

/* A bare "m" could mean minutes or months, and the mistake would delete rows. */
static hg_status parse_age(const char *text, int64_t *out_us, hg_error *err) {
    static const struct {
        const char *name;
        int seconds;
    } units[] = {{"s", 1},         {"min", 60},        {"h", 3600},       {"d", DAY_S},
                 {"w", 7 * DAY_S}, {"mo", 31 * DAY_S}, {"y", 366 * DAY_S}};
    *out_us = 0;
    if (strcmp(text, "forever") == 0) return HG_OK;
    char *unit = "";
    double count = isdigit((unsigned char)*text) ? strtod(text, &unit) : 0;
    for (size_t i = 0; count && i < HG_COUNT(units); i++) {
        double seconds = count * units[i].seconds;
        if (strcmp(unit, units[i].name) == 0 && seconds >= 1 && seconds < 0x1p40) *out_us = (int64_t)(seconds * 1e6);
    }
    if (*out_us) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected forever, or an age such as 90s, 30min, 12h, 7d, 2w, 13mo or 5y");
}

static hg_status set_durability(hg_options *options, const char *text, hg_error *err) {
    options->service.survives_power_loss = strcmp(text, "power") == 0;
    if (options->service.survives_power_loss || strcmp(text, "crash") == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected crash or power");
}

static hg_status set_keep_rows(hg_options *options, const char *text, hg_error *err) {
    return parse_age(text, &options->service.keep_rows_us, err);
}

static hg_status set_keep_totals(hg_options *options, const char *text, hg_error *err) {
    return parse_age(text, &options->service.keep_totals_us, err);
}

static hg_status add_ledger(hg_options *options, const char *text, hg_error *err) {
    (void)err;
    options->energy.ledgers[options->energy.ledger_count++] = text;
    return HG_OK;
}

static hg_status ask(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(hg_question_set(&options->energy.question, options->flag_name + strlen("--"), text, err));
    options->service.factors = options->energy.question.factors;
    return HG_OK;
}

const hg_flag hg_ledger_flags[] = {
    {"--db", "FILE", SERVE | PLAN, STORED(service.ledger_path),
     "the ledger; default: ~/.local/state/helmgemm/ledger.db"},
    {"--durability", "crash|power", SERVE, set_durability, 0,
     "what an answered request's row survives; default: a crash of the server"},
    {"--keep-rows", "AGE", SERVE, set_keep_rows, 0, "prune older requests and windows, as in 30d; default: forever"},
    {"--keep-totals", "AGE", SERVE, set_keep_totals, 0, "default: 13mo, and at least as long as their rows"},
    {"--db", "FILE", ENERGY, add_ledger, 0, "repeat it to add up a fleet; default: ~/.local/state/helmgemm/ledger.db"},
    {"--since", "TIME", ENERGY, ask, 0, "2h, 7d, today, 14:05, 2026-03-01 or 2026-03-01T14:05:30+01:00"},
    {"--until", "TIME", ENERGY, ask, 0, "the same; it is the first time that is left out"},
    {"--month", "YYYY-MM|this|last", ENERGY, ask, 0, "in place of both; with --by tenant, it gives the bill"},
    {"--tz", "ZONE", ENERGY, ask, 0, "UTC (the default), local, Europe/Berlin or +05:30"},
    {"--by", "GROUP,...", ENERGY, ask, 0, "tenant, model (the default), device, plan; minute, hour or day"},
    {"--tenant", "NAME", ENERGY, ask, 0, "only this tenant; repeatable"},
    {"--model", "NAME", ENERGY, ask, 0, "only this model; repeatable"},
    {"--device", "NAME", ENERGY, ask, 0, "only this device; repeatable"},
    {"--plan", "ID", ENERGY, ask, 0, "only this plan; repeatable"},
    {"--top", "N", ENERGY, ask, 0, "only the N rows with the most energy"},
    {"--last", "N", ENERGY, ask, 0, "the newest N requests or events; default: 50"},
    {"--points", "N", ENERGY, ask, 0, "of power, at most; default: 60"},
    {"--percentiles", NULL, ENERGY, ask, 0, "add p50, p95 and p99 of a request's joules and latency"},
    {"--format", "table|json|csv", ENERGY, ask, 0, "default: table"},
    {"--price-per-kwh", "N", SERVE | ENERGY, ask, 0, "to give the cost of energy"},
    {"--currency", "CODE", SERVE | ENERGY, ask, 0, "of that price"},
    {"--co2-per-kwh", "GRAMS", SERVE | ENERGY, ask, 0, "to give its emissions"},
    {0},
};
