/* What a tenant's section says of budgets. */
#pragma once

#include "policy/budget.h"

/* Zeroed, it says nothing. */
typedef struct hg_budget_range {
    bool has_usual, has_most;
    hg_budget usual, least, most; /* `least` allows the least error */
} hg_budget_range;

/* HG_INVALID if no model's measure puts the three in order. */
HG_MUST_CHECK hg_status hg_budget_range_check(const hg_budget_range *range, hg_error *err);

/* `*budget` is what the request asked for, or else the model's own, and becomes the one to use. A budget is a promise,
 * so it is tightened without a word, but one that was asked for is never loosened: that is HG_INVALID. */
HG_MUST_CHECK hg_status hg_budget_range_apply(const hg_budget_range *range, hg_measure measure, bool was_asked,
                                              hg_budget *budget, hg_error *err);
