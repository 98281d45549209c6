/* `helmgemm plan`: finds, reuses or imports one model's plans, and stores them where `serve` looks. */
#include <errno.h>
#include <stdio.h>

#include "base/utf8.h"
#include "base/wire/table.h"
#include "models/weight_file.h"
#include "policy/plan_file.h"
#include "server/cli/commands.h"
#include "server/cli/progress.h"
#include "server/log.h"
#include "server/planning/research.h"
#include "server/registry/opening.h"

typedef struct {
    hg_options *options;
    const hg_device_list *devices;
    const hg_lane *lane;
    hg_shelf *shelf;
    hg_arena arena;
    hg_subject subject;
    hg_research research;
    hg_book book;
} planning;

static bool show_progress(void *context, const char *stage, double share, const uint64_t *busy_ns) {
    (void)busy_ns;
    hg_progress_stage(context, stage, share);
    return true;
}

static hg_status check_settings(const planning *self, hg_error *err) {
    const hg_planning_options *given = &self->options->service.planning;
    const hg_model_settings all[] = {given->budgets, given->samples, given->measures};
    for (size_t flag = 0; flag < HG_COUNT(all); flag++)
        for (size_t i = 0; i < all[flag].count; i++)
            if (all[flag].items[i].model && strcmp(all[flag].items[i].model, self->lane->served.name) != 0)
                return hg_fail(err, HG_INVALID, "the model is named %s, not %s", self->lane->served.name,
                               all[flag].items[i].model);
    if (given->measures.count && (self->subject.text || self->subject.speech))
        return hg_fail(err, HG_INVALID, "--measure is for a tensor model; this one's error is its %s",
                       hg_measure_words(self->subject.measure));
    return HG_OK;
}

static hg_status find_plans(planning *self, hg_error *err) {
    hg_research *research = &self->research;
    hg_book *book = &self->book;
    const hg_status status = hg_research_recall(research, book, err);
    if (status != HG_NOT_FOUND) HG_TRY(status);
    bool is_enough = status == HG_OK && !self->options->searches_again;
    for (size_t i = 0; i < research->budget_count; i++)
        is_enough &= hg_book_verdict(book, research->budgets[i]) != NULL;
    if (is_enough) {
        hg_log(HG_LOG_INFO, "these plans were stored before; --again searches anew");
        return HG_OK;
    }
    for (size_t i = 0; i < book->verdict_count; i++) hg_research_add_budget(research, book->verdicts[i].budget);
    hg_book_fini(book);
    HG_TRY(hg_research_search(research, book, err));
    if (!research->folder && !self->subject.text)
        hg_log(HG_LOG_WARNING, "give real inputs with --samples DIR, or put them in %s/samples",
               self->lane->location.folder);
    return HG_OK;
}

static hg_status read_plans(planning *self, const hg_weight_file *file, hg_error *err) {
    const size_t bytes = hg_weight_file_bytes(file);
    if (bytes > HG_MAX_PLAN_FILE_BYTES)
        return hg_fail(err, HG_INVALID, "a plan file has %d MiB at most", HG_MAX_PLAN_FILE_BYTES >> 20);
    char *text = hg_arena_bytes(&self->arena, bytes, err);
    if (!text) return HG_NO_MEMORY;
    HG_TRY(hg_weight_file_read(file, 0, bytes, text, err));
    self->book = (hg_book){.arena.budget = self->arena.budget, .key = self->research.key};
    return hg_plan_file_read((hg_span){text, bytes}, self->lane->model, self->devices, &self->book, err);
}

static hg_status import_plans(planning *self, const char *path, hg_error *err) {
    hg_weight_file *files = NULL, *file;
    HG_TRY(hg_weight_file_open(&files, path, &file, err));
    hg_status status = read_plans(self, file, err);
    hg_weight_files_close(files);
    if (status == HG_OK) status = hg_research_adopt(&self->research, &self->book, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s is not imported", path);
}

static hg_status export_plans(planning *self, const char *path, hg_error *err) {
    hg_span text;
    HG_TRY(hg_plan_file_write(&self->book, self->lane->model, self->devices, &self->arena, &text, err));
    FILE *file = fopen(path, "we");
    const bool is_written = file && fwrite(text.data, 1, text.bytes, file) == text.bytes;
    if (!file || fclose(file) != 0 || !is_written)
        return hg_fail(err, HG_IO, "cannot write %s: %s", path, strerror(errno));
    return HG_OK;
}

static void add_row(const planning *self, hg_table *table, hg_budget budget) {
    const hg_book *book = &self->book;
    const hg_verified_plan *chosen = hg_book_choose(book, budget);
    const hg_cost cost = chosen ? chosen->cost : book->exact_cost;
    hg_table_add(table, "%s", hg_budget_format(budget).text);
    hg_table_add(table, "%g", hg_budget_limit(budget, book->key.measure));
    hg_table_add(table, "%s", chosen ? chosen->plan.id : self->lane->draft.plan.id);
    hg_table_add(table, "%.3g", chosen ? chosen->error : 0);
    hg_table_add(table, "%.3g", chosen ? chosen->bound : 0);
    if (!(cost.joules > 0)) {
        hg_table_skip(table, 3);
        return;
    }
    hg_table_add(table, "%.3f", cost.ns / 1e6);
    hg_table_add(table, "%.3g", cost.joules);
    hg_table_add(table, "%.2fx", book->exact_cost.joules / cost.joules);
}

static void print_makeup(const planning *self, const hg_plan *plan) {
    printf("%s", plan->id);
    for (hg_phase phase = 0; phase <= (plan->decode_layers ? HG_PHASE_DECODE : HG_PHASE_PREFILL); phase++) {
        size_t counts[HG_MAX_DEVICES * HG_PRECISION_COUNT] = {0};
        for (size_t layer = 0; layer < self->lane->draft.layer_count; layer++) {
            const hg_placement each = hg_plan_placement(plan, phase, layer);
            counts[each.device * HG_PRECISION_COUNT + each.precision]++;
        }
        const char *before = !plan->decode_layers        ? " has "
                             : phase == HG_PHASE_PREFILL ? " prefills with "
                                                         : "; it decodes with ";
        for (size_t i = 0; i < HG_COUNT(counts); i++) {
            if (!counts[i]) continue;
            printf("%s%zu %s:%s", before, counts[i], self->devices->devices[i / HG_PRECISION_COUNT]->name,
                   hg_precision_name(i % HG_PRECISION_COUNT));
            before = ", ";
        }
    }
    size_t split_count = 0;
    uint32_t helpers = 0;
    for (size_t layer = 0; plan->helpers && layer < self->lane->draft.layer_count; layer++) {
        split_count += plan->helpers[layer] != 0;
        helpers |= plan->helpers[layer];
    }
    if (split_count)
        printf(" layers, and splits %zu among %s\n", split_count, hg_team_format(self->devices, helpers).text);
    else
        puts(" layers");
}

static hg_status report(planning *self, hg_error *err) {
    static const char *const headings[] = {"budget", "limit", "plan", "error", "bound", "ms", "joules", "saving"};
    const hg_book *book = &self->book;
    hg_table table;
    hg_table_init(&table, "lrlrrrrr", headings, &self->arena, err);
    add_row(self, &table, (hg_budget){0});
    for (size_t i = 0; i < book->verdict_count; i++) add_row(self, &table, book->verdicts[i].budget);
    HG_TRY(hg_table_print(&table));
    putchar('\n');
    size_t held_out = 0;
    for (const hg_verified_plan *each = book->plans; each < book->plans + book->plan_count; each++) {
        print_makeup(self, &each->plan);
        held_out = hg_max(held_out, each->sample_count);
    }
    if (held_out)
        printf("The error is the %s on %zu held-out samples, and the bound is for inputs like them.\n"
               "Times and joules are predicted for one request; the CPU's energy source is '%s'.\n",
               hg_measure_words(book->key.measure), held_out, self->devices->devices[HG_CPU_DEVICE]->meter->source);
    for (const hg_verdict *each = book->verdicts; each < book->verdicts + book->verdict_count; each++) {
        char reason[sizeof each->reason * HG_ESCAPE_BYTES + 1];
        hg_escape_controls(reason, each->reason.text);
        if (*reason) printf("%s stays exact: %s\n", hg_budget_format(each->budget).text, reason);
    }
    return HG_OK;
}

static hg_status plan(planning *self, hg_error *err) {
    hg_options *options = self->options;
    const hg_registry_options *registry = &options->service.registry;
    HG_TRY(hg_research_subject(&options->service.planning, self->lane, &options->budget, &self->subject, err));
    HG_TRY(check_settings(self, err));
    const hg_research_setting setting = {&options->service.planning,
                                         self->lane,
                                         &self->subject,
                                         self->devices,
                                         registry->pins.device,
                                         self->lane->first.replicas[self->lane->first.home_device].engine,
                                         .shelf = self->shelf,
                                         .on_progress = show_progress,
                                         .context = registry->progress_context};
    HG_TRY(hg_research_init(&self->research, &setting, err));
    HG_TRY(options->plans_in ? import_plans(self, options->plans_in, err) : find_plans(self, err));
    hg_progress_stage(registry->progress_context, NULL, 0);
    if (self->research.is_stored) hg_log(HG_LOG_INFO, "the plans are stored in %s", options->service.ledger_path);
    HG_TRY(report(self, err));
    return options->plans_out ? export_plans(self, options->plans_out, err) : HG_OK;
}

hg_status hg_command_plan(hg_options *options, hg_error *err) {
    hg_devices devices;
    HG_TRY(hg_command_open_devices(options, &devices, err));
    planning self = {options, &devices.list, .arena.budget = &options->budget};
    hg_lane lane;
    hg_lane_init(&lane, NULL);
    hg_status status = hg_shelf_open(options->service.ledger_path, &self.shelf, err);
    if (status == HG_OK)
        status = hg_lane_load_alone(&lane, &options->service.registry, &devices.list, &options->budget, err);
    self.lane = &lane;
    if (status == HG_OK) status = plan(&self, err);
    hg_book_fini(&self.book);
    hg_research_fini(&self.research);
    hg_arena_fini(&self.arena);
    hg_lane_unload(&lane);
    hg_shelf_close(self.shelf);
    hg_devices_close(&devices);
    return status;
}
