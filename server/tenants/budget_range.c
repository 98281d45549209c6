#include "server/tenants/budget_range.h"

static bool is_tighter(hg_budget one, hg_budget other, hg_measure measure) {
    return hg_budget_limit(one, measure) < hg_budget_limit(other, measure);
}

hg_status hg_budget_range_check(const hg_budget_range *range, hg_error *err) {
    const hg_budget usual = range->has_usual ? range->usual : range->least;
    for (int measure = 0; measure < HG_MEASURE_COUNT; measure++)
        if (!is_tighter(usual, range->least, measure) && !(range->has_most && is_tighter(range->most, usual, measure)))
            return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "expected min_budget <= budget <= max_budget, in the order exact, high, balanced, economy");
}

hg_status hg_budget_range_apply(const hg_budget_range *range, hg_measure measure, bool was_asked, hg_budget *budget,
                                hg_error *err) {
    if (!was_asked && range->has_usual) *budget = range->usual;
    if (is_tighter(*budget, range->least, measure)) {
        if (was_asked)
            return hg_fail(err, HG_INVALID, "%s is tighter than this tenant's min_budget of %s",
                           hg_budget_format(*budget).text, hg_budget_format(range->least).text);
        *budget = range->least;
    }
    if (range->has_most && is_tighter(range->most, *budget, measure)) *budget = range->most;
    return HG_OK;
}
