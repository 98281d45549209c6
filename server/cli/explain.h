/* What the parts of `helmgemm explain` share. */
#pragma once

#include "base/wire/table.h"
#include "policy/search/book.h"
#include "server/cli/options.h"

typedef struct {
    hg_options *options;
    const hg_device_list *devices;
    const hg_lane *lane;
    hg_arena arena;
    const hg_plan *plan;
    hg_typical_request request;

    /* From the ledger, where it has them: */
    hg_book book;
    hg_cost_table *tables[HG_MAX_DEVICES];

    hg_workload workload;
    hg_costs *costs;                                  /* NULL until a phase has run */
    double peaks[HG_MAX_DEVICES][HG_PRECISION_COUNT]; /* operations a second; 0 where no layer runs */

    /* Of the phase that ran last: */
    hg_phase phase;
    uint64_t first_run_ns, best_run_ns;
    hg_step_report *steps;
    size_t step_count;
} hg_explanation;

/* Prints what was measured: the steps, their kinds, and the whole run. */
HG_MUST_CHECK hg_status hg_explain_steps(hg_explanation *self, hg_error *err);
/* Prints what the cost model predicts of each layer in each placement. */
HG_MUST_CHECK hg_status hg_explain_choices(hg_explanation *self, hg_error *err);
