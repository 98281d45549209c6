/* Flags for budgets, and the search for plans. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "policy/budget.h"
#include "server/cli/flags.h"

/* A model's name has no slash, so ./a=b is a path. */
static hg_status add_setting(hg_options *options, hg_model_settings *settings, const char **text, hg_error *err) {
    const size_t length = strcspn(*text, "=/");
    const bool is_named = length && (*text)[length] == '=';
    hg_model_setting *items = hg_arena_array(&options->arena, settings->count + 1, sizeof *items, err);
    const char *name = hg_arena_text(&options->arena, *text, length, err);
    if (!items || !name) return HG_NO_MEMORY;
    for (size_t i = 0; i < settings->count; i++) items[i] = settings->items[i];
    if (is_named) *text += length + 1;
    items[settings->count++] = (hg_model_setting){is_named ? name : NULL, *text};
    settings->items = items;
    return HG_OK;
}

static hg_status add_budget(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(add_setting(options, &options->service.planning.budgets, &text, err));
    return hg_budget_parse(text, &(hg_budget){0}, err);
}

static hg_status add_samples(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(add_setting(options, &options->service.planning.samples, &text, err));
    return access(text, R_OK) == 0 ? HG_OK : hg_fail(err, HG_INVALID, "cannot read %s: %s", text, strerror(errno));
}

static hg_status add_measure(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(add_setting(options, &options->service.planning.measures, &text, err));
    return hg_measure_parse(text, &(hg_measure){0}, err);
}

static hg_status set_objective(hg_options *options, const char *text, hg_error *err) {
    options->service.planning.seeks_latency = strcmp(text, "latency") == 0;
    if (options->service.planning.seeks_latency || strcmp(text, "energy") == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected energy or latency");
}

static hg_status set_max_latency(hg_options *options, const char *text, hg_error *err) {
    char *unit;
    const double count = strtod(text, &unit);
    const double ns = count * (strcmp(unit, "s") == 0    ? 1e9
                               : strcmp(unit, "ms") == 0 ? 1e6
                               : strcmp(unit, "us") == 0 ? 1e3
                                                         : 0);
    options->service.planning.max_ns = ns;
    return ns >= 1 && ns < 1e15 ? HG_OK
                                : hg_fail(err, HG_INVALID, "expected a time with its unit: 500us, 40ms or 1.5s");
}

static hg_status set_search_seconds(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(hg_parse_count(text, 1000000, &count, err));
    options->service.planning.search_seconds = (double)count;
    return HG_OK;
}

static hg_status set_drift_share(hg_options *options, const char *text, hg_error *err) {
    char *end;
    const double share = options->service.planning.drift_share = strtod(text, &end);
    return !*end && share >= 0 && share <= 1 ? HG_OK : hg_fail(err, HG_INVALID, "expected a number from 0 to 1");
}

const hg_flag hg_planning_flags[] = {
    {"--budget", "[NAME=]BUDGET", PLANNING, add_budget, 0,
     "the error to accept: exact, high, balanced, economy or a number"},
    {"--samples", "[NAME=]DIR", PLANNING, add_samples, 0,
     "inputs to measure error on; default: samples/ beside the model"},
    {"--measure", "[NAME=]kl|cosine|l2", PLANNING, add_measure, 0,
     "of a tensor model's error; default: by its outputs"},
    {"--objective", "energy|latency", PLANNING, set_objective, 0, "what to spend least of; default: energy"},
    {"--max-latency", "TIME", PLANNING, set_max_latency, 0, "predicted, of a typical request: 40ms, 1.5s"},
    {"--search-seconds", "N", PLANNING, set_search_seconds, 0, "about how long to look for plans; default: 200"},
    {"--live-samples", NULL, SERVE, STORED(service.planning.takes_live_samples),
     "let requests be the samples of a model that has none"},
    {"--drift-share", "FRACTION", SERVE, set_drift_share, 0, "of requests to check against f32; default: 0.01"},
    {"--again", NULL, PLAN, STORED(searches_again), "search even if plans are stored"},
    {"--export", "FILE", PLAN, STORED(plans_out), "also write the plans as JSON"},
    {"--import", "FILE", PLAN, STORED(plans_in), "store those plans in place of a search"},
    {0},
};
