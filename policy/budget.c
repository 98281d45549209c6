#include "policy/budget.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const level_names[HG_BUDGET_NUMBER] = {"exact", "high", "balanced", "economy"};

static const struct {
    const char *name, *words;
    double limits[HG_BUDGET_NUMBER];
} measures[HG_MEASURE_COUNT] = {
    [HG_MEASURE_KL] = {"kl", "mean KL", {0, 0.002, 0.01, 0.05}},
    [HG_MEASURE_COSINE] = {"cosine", "mean 1 - cosine", {0, 0.0002, 0.002, 0.01}},
    [HG_MEASURE_L2] = {"l2", "relative L2", {0, 0.01, 0.05, 0.15}},
};

const char *hg_measure_name(hg_measure measure) { return measures[measure].name; }

const char *hg_measure_words(hg_measure measure) { return measures[measure].words; }

hg_status hg_measure_parse(const char *name, hg_measure *out, hg_error *err) {
    for (*out = 0; *out < HG_MEASURE_COUNT; ++*out)
        if (strcasecmp(name, measures[*out].name) == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "a measure is kl, cosine or l2");
}

hg_status hg_budget_parse(const char *text, hg_budget *out, hg_error *err) {
    for (*out = (hg_budget){0}; out->level < HG_BUDGET_NUMBER; out->level++)
        if (strcasecmp(text, level_names[out->level]) == 0) return HG_OK;
    char *end;
    const double number = strtod(text, &end);
    *out = (hg_budget){0};
    if (end == text || *end || text[strspn(text, "0123456789.eE+-")] || !isfinite(number) || number < 0)
        return hg_fail(err, HG_INVALID, "a budget is exact, high, balanced, economy or a number such as 0.005");
    if (number > 0) *out = (hg_budget){HG_BUDGET_NUMBER, number};
    return HG_OK;
}

double hg_budget_limit(hg_budget budget, hg_measure measure) {
    return budget.level == HG_BUDGET_NUMBER ? budget.number : measures[measure].limits[budget.level];
}

hg_budget_text hg_budget_format(hg_budget budget) {
    hg_budget_text out;
    if (budget.level == HG_BUDGET_NUMBER)
        snprintf(out.text, sizeof out.text, "%.15g", budget.number);
    else
        snprintf(out.text, sizeof out.text, "%s", level_names[budget.level]);
    return out;
}
