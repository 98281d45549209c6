#include "tests/server/planning/plans.h"

#include <math.h>

#include "server/planning/archive.h"

static void add_findings(hg_book *book, size_t layer_count, const claimed_plan *plans) {
    hg_error err;
    book->curve = hg_arena_array(&book->arena, book->plan_count, sizeof *book->curve, &err);
    for (; book->curve_count < book->plan_count; book->curve_count++) {
        const hg_verified_plan *each = &book->plans[book->curve_count];
        book->curve[book->curve_count] = (hg_curve_point){.cost = each->cost, each->error};
        memcpy(book->curve[book->curve_count].id, each->plan.id, sizeof each->plan.id);
    }
    book->alternatives = hg_arena_array(&book->arena, layer_count * book->plan_count, sizeof(hg_alternative), &err);
    for (size_t layer = 0; layer < layer_count; layer++)
        for (size_t i = 0; i < book->plan_count; i++)
            book->alternatives[book->alternative_count++] = (hg_alternative){layer,
                                                                             HG_PHASE_PREFILL,
                                                                             plans[i].placement,
                                                                             {1e9, (double)layer + 1},
                                                                             .is_memory_bound = i == 0,
                                                                             i ? NAN : plans[i].bound,
                                                                             .group_size = i == 0};
}

static void fill_book(hg_book *book, const hg_model *model, const hg_device_list *devices, const claimed_plan *plans) {
    hg_error err;
    size_t layer_count;
    hg_model_layers(model, &layer_count);
    for (size_t i = 0; i < book->plan_count; i++) {
        hg_verified_plan *each = &book->plans[i];
        *each = (hg_verified_plan){.cost = {1, plans[i].joules}, .error = plans[i].bound / 2, plans[i].bound, 8};
        each->plan.layers = hg_arena_array(&book->arena, layer_count, sizeof *each->plan.layers, &err);
        for (size_t layer = 0; layer < layer_count; layer++) each->plan.layers[layer] = plans[i].placement;
        if (hg_model_has_phases(model))
            each->plan.decode_layers = hg_arena_array(&book->arena, layer_count, sizeof(hg_placement), &err);
        hg_plan_name(&each->plan, layer_count, devices);
    }
    add_findings(book, layer_count, plans);
    for (hg_budget_level level = HG_BUDGET_HIGH; level < HG_BUDGET_NUMBER; level++)
        book->verdicts[book->verdict_count++].budget.level = level;
}

void shelve_plans(rig *self, const char *path, size_t device_count, const claimed_plan *plans, size_t count) {
    hg_error err;
    hg_model *model;
    hg_shelf *shelf;
    rig_stop(self);
    expect_ok(hg_devices_open(&self->devices, &(hg_cpu_options){.threads = 1}, device_count > 1, &err), &err);
    hg_device_list devices = self->devices.list;
    devices.count = device_count;
    expect_ok(hg_model_load(path, NULL, &model, &err), &err);
    bool is_decoder = hg_model_has_phases(model);
    hg_book book = {
        .key.measure = is_decoder ? HG_MEASURE_KL : HG_MEASURE_L2, .exact_cost = {1, 100}, .plan_count = count};
    expect_ok(hg_book_key_fill(&book.key, model, is_decoder ? path : ".", &devices, &err), &err);
    fill_book(&book, model, &devices, plans);
    expect_ok(hg_shelf_open(self->options.ledger_path, &shelf, &err), &err);
    expect_ok(hg_archive_save(shelf, model, &devices, &book, &err), &err);
    hg_shelf_close(shelf);
    hg_book_fini(&book);
    hg_model_destroy(model);
    rig_stop(self);
}

void set_budget(rig *self, const char *budget) {
    static hg_model_setting setting;
    setting.value = budget;
    self->options.planning.budgets = (hg_model_settings){&setting, 1};
}

/* It uses one of the rig's calls over and over, so that a test may poll with it. */
const char *plan_of(rig *self, const char *input, const char *budget, const char *tenant) {
    static char plan[HG_ROW_PLAN_BYTES];
    call *each = rig_prepare(self, input);
    each->request.budget_text = budget;
    if (tenant) each->request.row.tenant = tenant;
    hg_error err;
    expect_ok(rig_try_submit(each, rig_model(self, NULL)->name, &err), &err);
    call_wait(each);
    expect_ok(each->request.job.status, &each->request.job.error);
    assert_true(call_record(each, 200));
    memcpy(plan, each->request.row.plan, sizeof plan);
    hg_request_fini(&self->calls[--self->call_count].request);
    return plan;
}
