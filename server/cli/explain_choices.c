/* The alternatives that `helmgemm explain` predicts: a row for each layer and device, and a column for each precision.
 */
#include <math.h>
#include <stdio.h>

#include "server/cli/explain.h"
#include "server/log.h"

/* A small model needs only small probes, so measuring takes no longer than so many of its runs. */
enum { MEASURING_RUNS = 300 };

static hg_status make_costs(hg_explanation *self, hg_error *err) {
    const double seconds = fmin(fmax(MEASURING_RUNS * (double)self->best_run_ns / 1e9, 0.01), HG_COST_SECONDS);
    HG_TRY(hg_workload_describe(self->lane->model, &self->request, &self->arena, &self->workload, err));
    for (size_t i = 0; i < self->devices->count; i++) {
        const hg_status status =
            hg_cost_table_measure(self->tables[i], self->devices->devices[i], hg_workload_kinds(&self->workload),
                                  seconds, self->arena.budget, err);
        if (status == HG_OK) continue;
        if (i == HG_CPU_DEVICE) return status;
        hg_log(HG_LOG_WARNING, "%s", err->text);
        self->tables[i] = NULL;
    }
    return hg_costs_create(&self->workload, (const hg_cost_table *const *)self->tables, self->devices->count,
                           &self->arena, &self->costs, err);
}

/* NULL unless the phase runs the layer, and can do so in just that placement. */
static const hg_layer_cost *cost_of(const hg_explanation *self, size_t layer, hg_placement placement) {
    const hg_layer_cost *cost = hg_costs_layer(self->costs, self->phase, layer, placement);
    return cost->is_possible && cost->is_used && cost->runs_in == placement.precision ? cost : NULL;
}

/* A bit for each precision. */
static unsigned precisions_of(const hg_explanation *self, size_t layer, size_t device) {
    unsigned precisions = 0;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        if (cost_of(self, layer, (hg_placement){device, p})) precisions |= 1u << p;
    return precisions;
}

static void add_cost_cell(const hg_explanation *self, hg_table *table, size_t layer, hg_placement placement,
                          bool is_chosen) {
    const hg_layer_cost *cost = cost_of(self, layer, placement);
    if (!cost) {
        hg_table_skip(table, 1);
        return;
    }
    const double runs = self->workload.phases[self->phase].runs;
    const hg_alternative *known = hg_book_alternative(&self->book, self->phase, layer, placement);
    char error[32] = "";
    if (known && isfinite(known->error) && placement.precision != HG_PRECISION_F32)
        snprintf(error, sizeof error, " (%.1e)", known->error);
    hg_table_add(table, "%c%.3f %.3f%s", is_chosen ? '*' : ' ', cost->own.ns / runs / 1e6,
                 cost->own.joules / runs * 1e3, error);
}

static void add_row(const hg_explanation *self, hg_table *table, unsigned columns, size_t layer, size_t device) {
    const hg_placement chosen =
        hg_plan_placement(self->plan, self->workload.layers[layer].has_cache ? HG_PHASE_PREFILL : self->phase, layer);
    const hg_layer_cost *cost = hg_costs_layer(self->costs, self->phase, layer, chosen);
    const bool is_here = chosen.device == device && cost->is_possible;
    hg_table_add(table, "%s", self->devices->devices[device]->name);
    hg_table_add(table, "%s", !is_here ? "" : cost->is_memory_bound ? "memory" : "compute");
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        if (columns >> p & 1)
            add_cost_cell(self, table, layer, (hg_placement){device, p}, is_here && cost->runs_in == p);
    hg_table_add(table, "%s", self->lane->draft.layers[layer].name);
}

static hg_status print_table(hg_explanation *self, hg_error *err) {
    const size_t devices = self->devices->count, rows = self->workload.layer_count * devices;
    unsigned columns = 0;
    for (size_t row = 0; row < rows; row++) columns |= precisions_of(self, row / devices, row % devices);
    if (!columns) return HG_OK;
    const char *headings[HG_TABLE_MAX_COLUMNS] = {"device", "bound by"};
    char alignments[HG_TABLE_MAX_COLUMNS + 1] = "";
    size_t count = 2;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        if (columns >> p & 1) headings[count++] = hg_precision_name(p);
    headings[count++] = "layer";
    while (count > 0) alignments[--count] = 'l';
    printf("\nPredicted ms and mJ of each choice; * marks the plan's.");
    if (self->book.alternative_count)
        printf(" In brackets is the %s with that layer alone so placed.", hg_measure_words(self->book.key.measure));
    putchar('\n');
    hg_table table;
    hg_table_init(&table, alignments, headings, &self->arena, err);
    for (size_t row = 0; row < rows; row++)
        if (precisions_of(self, row / devices, row % devices))
            add_row(self, &table, columns, row / devices, row % devices);
    return hg_table_print(&table);
}

hg_status hg_explain_choices(hg_explanation *self, hg_error *err) {
    if (!self->costs && self->phase == HG_PHASE_PREFILL && make_costs(self, err) != HG_OK)
        hg_log(HG_LOG_WARNING, "no costs are predicted: %s", err->text);
    if (!self->costs) return HG_OK;
    HG_TRY(print_table(self, err));
    const hg_prediction whole = hg_costs_predict(self->costs, self->plan);
    const double runs = self->workload.phases[self->phase].runs;
    if (whole.is_possible)
        printf("With its other steps and transfers, a run is predicted to take %.3f ms and %.3f mJ.\n",
               whole.phases[self->phase].ns / runs / 1e6, whole.phases[self->phase].joules / runs * 1e3);
    for (size_t i = 0; i < self->devices->count; i++)
        if (self->tables[i])
            printf("  %s's times are %s, and its joules are modelled at %.3g W above idle\n",
                   self->devices->devices[i]->name, hg_cost_source_name(self->tables[i]->source),
                   self->tables[i]->watts);
    return HG_OK;
}
