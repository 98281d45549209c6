/* What the routes see of a model's plans. Its pointers last as long as the service. */
#pragma once

#include "policy/search/book.h"

/* Of one plan, over all tenants, since the server started. */
typedef struct {
    size_t check_count, step_up_count;
    size_t failure_count; /* checks whose error was no number */
    double error_sum;     /* of the others */
} hg_drift_counts;

typedef struct {
    const hg_verified_plan *verified;
    hg_drift_counts drift;
} hg_plan_in_use;

typedef struct {
    hg_budget budget;
    hg_measure measure;
    const hg_plan *plan;              /* that a request with that budget would get now, unless its tenant has drifted */
    const hg_verified_plan *verified; /* the same; NULL if it is the plan that the model was loaded with */
    double error;                     /* against the model in f32; NAN if it was not measured */
    bool is_searching;
    hg_error news;       /* what the search is doing, or why the budget gets no plan of its own; or empty */
    const hg_book *book; /* with the alternatives and the curve; or NULL */
    size_t in_use_count;
    hg_plan_in_use in_use[HG_MAX_BUDGETS]; /* those that have an engine */
} hg_plan_view;
