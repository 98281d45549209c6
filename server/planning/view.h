/* What the routes see of a model's plans. Its pointers last as long as the model is held. */
#pragma once

#include <string.h>

#include "policy/search/book.h"

/* Of one plan, over all tenants, since it was built. */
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
    const hg_plan *plan;              /* for that budget, and a tenant that has not drifted */
    const hg_verified_plan *verified; /* the same; NULL if it is the plan that the model was loaded with */
    bool is_pinned;                   /* to a plan whose error is unknown, whatever the budget */
    hg_error exact_reason;            /* why a budget that allows some error gets f32; or empty */
    bool is_searching;
    hg_error news;       /* what that search is doing; empty while it waits for its turn */
    double search_share; /* of that stage */
    const hg_book *book; /* with the alternatives and the curve; or NULL */
    size_t in_use_count;
    hg_plan_in_use in_use[HG_MAX_BUDGETS]; /* those that have an engine, each once */
} hg_plan_view;

/* An index into `in_use`, or its count. */
static inline size_t hg_plan_view_find(const hg_plan_view *view, const char *id) {
    size_t at = 0;
    while (at < view->in_use_count && strcmp(view->in_use[at].verified->plan.id, id) != 0) at++;
    return at;
}
