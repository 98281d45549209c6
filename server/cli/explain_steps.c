/* The times that `helmgemm explain` measured. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/wire/text.h"
#include "server/cli/explain.h"

/* Steps of one kind, taken together. */
typedef struct {
    const char *kind;
    size_t count;
    uint64_t time_ns;
    double operations, ns_at_peak;
} step_sum;

static bool runs_on(const hg_step_report *step, size_t device) {
    return step->predicted_ns ? step->split_rows[device] > 0 : step->placement.device == device;
}

static hg_status measure_peaks(hg_explanation *self, hg_error *err) {
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        for (size_t i = 0; i < self->devices->count; i++) {
            hg_device *device = self->devices->devices[i];
            double *peak = &self->peaks[i][step->placement.precision];
            if (step->is_layer && runs_on(step, i) && *peak == 0 && hg_device_has(device, step->placement.precision))
                HG_TRY(device->ops->measure_peak(device, step->placement.precision, peak, err));
        }
    }
    return HG_OK;
}

static void add_to_sum(const hg_explanation *self, step_sum *sum, const hg_step_report *step) {
    sum->count++;
    sum->time_ns += step->time_ns;
    if (!step->is_layer) return;
    sum->operations += step->operations;
    double peak = 0;
    for (size_t i = 0; i < self->devices->count; i++)
        if (runs_on(step, i)) peak += self->peaks[i][step->placement.precision];
    sum->ns_at_peak += 1e9 * step->operations / peak;
}

static void add_speed_cells(hg_table *table, const step_sum *sum) {
    if (sum->operations == 0 || sum->time_ns == 0) {
        hg_table_skip(table, 2);
        return;
    }
    hg_table_add(table, "%.1f", sum->operations / sum->time_ns);
    hg_table_add(table, "%.1f%%", 100 * sum->ns_at_peak / sum->time_ns);
}

static hg_status print_steps(hg_explanation *self, hg_error *err) {
    static const char *const headings[] = {"kind",      "batch", "M",     "N",       "K",    "device",
                                           "precision", "ms",    "Gop/s", "of peak", "layer"};
    hg_table table;
    hg_table_init(&table, "lrrrrllrrrl", headings, &self->arena, err);
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        if (!step->is_layer && !self->options->lists_all_steps) continue;
        hg_table_add(&table, "%s", step->kind);
        const int64_t sizes[] = {step->batch, step->m, step->n, step->k};
        for (size_t i = 0; step->is_layer && i < HG_COUNT(sizes); i++) hg_table_add(&table, "%" PRId64, sizes[i]);
        hg_table_skip(&table, step->is_layer ? 0 : HG_COUNT(sizes));
        hg_table_add(&table, "%s", step->predicted_ns ? "split" : self->devices->devices[step->placement.device]->name);
        hg_table_add(&table, "%s", step->is_layer ? hg_precision_name(step->placement.precision) : "");
        hg_table_add(&table, "%.3f", step->time_ns / 1e6);
        step_sum alone = {0};
        add_to_sum(self, &alone, step);
        add_speed_cells(&table, &alone);
        hg_table_add(&table, "%s", step->name ? step->name : "");
    }
    return hg_table_print(&table);
}

static hg_status print_splits(hg_explanation *self, hg_error *err) {
    static const char *const headings[] = {"predicted ms", "ms", "rows of each device", "split layer"};
    hg_table table;
    hg_table_init(&table, "rrll", headings, &self->arena, err);
    bool has_any = false;
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        if (!step->predicted_ns) continue;
        has_any = true;
        hg_text rows = {.arena = &self->arena, .err = err};
        for (size_t i = 0; i < self->devices->count; i++)
            if (runs_on(step, i))
                hg_text_print(&rows, "%s%s %" PRId64, rows.bytes ? ", " : "", self->devices->devices[i]->name,
                              step->split_rows[i]);
        HG_TRY(hg_text_status(&rows));
        hg_table_add(&table, "%.3f", step->predicted_ns / 1e6);
        hg_table_add(&table, "%.3f", step->time_ns / 1e6);
        hg_table_add(&table, "%.*s", (int)rows.bytes, rows.data);
        hg_table_add(&table, "%s", step->name);
    }
    if (!has_any) return HG_OK;
    putchar('\n');
    return hg_table_print(&table);
}

static int slowest_first(const void *a, const void *b) {
    uint64_t a_ns = ((const step_sum *)a)->time_ns, b_ns = ((const step_sum *)b)->time_ns;
    return (a_ns < b_ns) - (a_ns > b_ns);
}

static hg_status print_kinds(hg_explanation *self, hg_error *err) {
    static const char *const headings[] = {"kind", "steps", "ms", "share", "Gop/s", "of peak"};
    step_sum *sums = hg_arena_array(&self->arena, self->step_count + 1, sizeof *sums, err), all = {.kind = "all"};
    if (!sums) return HG_NO_MEMORY;
    size_t kind_count = 0;
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        size_t kind = 0;
        while (kind < kind_count && strcmp(sums[kind].kind, step->kind) != 0) kind++;
        if (kind == kind_count) sums[kind_count++].kind = step->kind;
        add_to_sum(self, &sums[kind], step);
        add_to_sum(self, &all, step);
    }
    qsort(sums, kind_count, sizeof *sums, slowest_first);
    sums[kind_count++] = all;

    hg_table table;
    hg_table_init(&table, "lrrrrr", headings, &self->arena, err);
    for (const step_sum *sum = sums; sum < sums + kind_count; sum++) {
        hg_table_add(&table, "%s", sum->kind);
        hg_table_add(&table, "%zu", sum->count);
        hg_table_add(&table, "%.3f", sum->time_ns / 1e6);
        hg_table_add(&table, "%.1f%%", 100.0 * sum->time_ns / hg_max(all.time_ns, 1));
        add_speed_cells(&table, sum);
    }
    return hg_table_print(&table);
}

static void print_summary(const hg_explanation *self) {
    for (size_t i = 0; i < self->devices->count; i++) {
        const hg_device *device = self->devices->devices[i];
        bool is_used = false;
        for (size_t s = 0; s < self->step_count; s++) is_used |= runs_on(&self->steps[s], i);
        if (is_used) printf("%s is %s\n", device->name, device->description);
        if (is_used && device->is_remote)
            printf("  its layers' times include the link's, and its peak is the best that it has reported\n");
        else if (is_used && device->only_layers)
            printf("  its layers' times are cycles at that clock, without the host's part\n");
        for (hg_precision precision = 0; precision < HG_PRECISION_COUNT; precision++)
            if (self->peaks[i][precision] > 0)
                printf("  its %speak in %s is %.1f Gop/s\n", device->only_layers ? "" : "measured ",
                       hg_precision_name(precision), self->peaks[i][precision] / 1e9);
    }
    printf(
        "Under plan %s a whole run takes %.3f ms, the best of %d. The first, which binds the shapes, took %.3f ms.\n",
        self->plan->id, self->best_run_ns / 1e6, self->options->repeats, self->first_run_ns / 1e6);
}

hg_status hg_explain_steps(hg_explanation *self, hg_error *err) {
    HG_TRY(measure_peaks(self, err));
    putchar('\n');
    HG_TRY(print_steps(self, err));
    HG_TRY(print_splits(self, err));
    putchar('\n');
    HG_TRY(print_kinds(self, err));
    putchar('\n');
    print_summary(self);
    return HG_OK;
}
