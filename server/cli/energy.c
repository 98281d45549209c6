/* `helmgemm energy` */
#include <inttypes.h>
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/cli/table.h"
#include "store/totals.h"

typedef struct {
    hg_table table;
    hg_model_totals sum;
    size_t row_count;
} report;

static void add_row(hg_table *table, const char *name, const hg_model_totals *totals) {
    hg_table_add(table, "%s", name);
    hg_table_add(table, "%" PRId64, totals->requests);
    hg_table_add(table, "%" PRId64, totals->failed);
    hg_table_add(table, "%.6f", totals->energy_uj / 1e6);
    if (totals->ran)
        hg_table_add(table, "%.6f", totals->energy_uj / 1e6 / totals->ran);
    else
        hg_table_skip(table, 1);
    hg_table_add(table, "%s", totals->sources ? totals->sources : "");
}

static void add_model(void *context, const hg_model_totals *totals) {
    report *self = context;
    add_row(&self->table, totals->model ? totals->model : "(not served)", totals);
    self->sum.requests += totals->requests;
    self->sum.failed += totals->failed;
    self->sum.ran += totals->ran;
    self->sum.energy_uj += totals->energy_uj;
    self->sum.modelled_uj += totals->modelled_uj;
    self->row_count++;
}

hg_status hg_command_energy(hg_options *options, hg_error *err) {
    static const char *const headings[] = {"model", "requests", "failed", "joules", "joules/run", "source"};
    report self = {0};
    hg_table_init(&self.table, "lrrrrl", headings, &options->arena, err);
    HG_TRY(hg_ledger_totals(options->service.ledger_path, add_model, &self, err));
    if (!self.row_count) {
        printf("There is no request in %s yet.\n", options->service.ledger_path);
        return HG_OK;
    }
    if (self.row_count > 1) add_row(&self.table, "(all)", &self.sum);
    HG_TRY(hg_table_print(&self.table));
    puts("\nJoules are those that requests added to the draw at rest.");
    if (self.sum.modelled_uj)
        printf("%.3g%% of them are modelled from busy time, with no energy counter behind them.\n",
               100.0 * self.sum.modelled_uj / self.sum.energy_uj);
    return HG_OK;
}
