/* Which plan a request gets: by its budget, after a search in the background, and after drift. */
#include <unistd.h>

#include "gemm/cpu/device.h"
#include "server/planning/archive.h"
#include "tests/server/http/client.h"
#include "tests/server/planning/plans.h"
#include "tests/store/query.h"
#include "tests/support/onnx_writer.h"

static const char row[] = "FP32[1,64]~1";

static void shelve_two_plans(rig *self, double w8_bound, double w4_bound) {
    test_onnx_write("m.onnx", "input x FP32[N,64]; y = MatMul(x, FP32[64,64]~1); output y FP32[N,64]");
    const claimed_plan plans[] = {{{0, HG_PRECISION_W8}, w8_bound, 50}, {{0, HG_PRECISION_W4}, w4_bound, 30}};
    shelve_plans(self, "m.onnx", 1, plans, HG_COUNT(plans));
}

#define expect_plan(self, budget, tenant, id) assert_string_equal(plan_of(self, row, budget, tenant), id)
#define await_plan(self, budget, tenant, id) test_wait_until(strcmp(plan_of(self, row, budget, tenant), id) == 0)

static void a_request_gets_the_cheapest_plan_inside_its_own_budget(void **state) {
    rig *self = *state;
    shelve_two_plans(self, 0.02, 0.12);
    set_budget(self, "balanced");
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, NULL, "cpu-w8");
    expect_plan(self, "exact", NULL, "cpu-f32");
    expect_plan(self, "high", NULL, "cpu-f32");
    expect_plan(self, "0.0199", NULL, "cpu-f32");
    expect_plan(self, "0.1199", NULL, "cpu-w8");
    expect_plan(self, "economy", NULL, "cpu-w8"); /* while the cheaper one is built */
    await_plan(self, "economy", NULL, "cpu-w4");
    expect_plan(self, NULL, NULL, "cpu-w8");
    assert_int_equal(rig_count_logged(self, "searching"), 0);
    rig_stop(self);
    expect_rows("ledger.db", "SELECT count(*) FROM events WHERE kind = 'plan' AND model = 'm'", "2");
}

static void a_server_with_no_budget_is_exact_unless_a_request_asks(void **state) {
    rig *self = *state;
    shelve_two_plans(self, 0.02, 0.12);
    rig_start(self, "m.onnx");
    await_plan(self, "Balanced", NULL, "cpu-w8");
    expect_plan(self, NULL, NULL, "cpu-f32");
}

static void plans_for_another_file_are_not_used(void **state) {
    rig *self = *state;
    shelve_two_plans(self, 0.02, 0.12);
    test_onnx_write("m.onnx", "input x FP32[N,64]; y = MatMul(x, FP32[64,64]~2); output y FP32[N,64]");
    set_budget(self, "economy");
    rig_start(self, "m.onnx");
    test_wait_until(rig_count_logged(self, "m stays exact for the budget economy"));
    expect_plan(self, NULL, NULL, "cpu-f32");
}

/* As `helmgemm plan` beside the server would. The latest book is stored again, in that measure. */
static void copy_plans(const char *from, const char *to, hg_measure measure) {
    hg_error err;
    hg_model *model;
    hg_device_list devices = {.count = 1};
    hg_book book = {0};
    hg_shelf *source, *target;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, devices.devices, &err), &err);
    expect_ok(hg_model_load("m.onnx", NULL, &model, &err), &err);
    expect_ok(hg_book_key_fill(&book.key, model, ".", &devices, &err), &err);
    expect_ok(hg_shelf_open(from, &source, &err), &err);
    expect_ok(hg_shelf_open(to, &target, &err), &err);
    expect_ok(hg_archive_load_latest(source, model, &devices, &book, &err), &err);
    book.key.measure = measure;
    expect_ok(hg_archive_save(target, model, &devices, &book, &err), &err);
    hg_shelf_close(source);
    hg_shelf_close(target);
    hg_book_fini(&book);
    hg_model_destroy(model);
    devices.devices[0]->ops->destroy(devices.devices[0]);
}

/* Both bounds are inside `high` as relative L2, which is the model's own measure. */
static void bounds_are_held_to_the_limits_of_their_own_measure(void **state) {
    rig *self = *state;
    shelve_two_plans(self, 0.0001, 0.009);
    copy_plans("ledger.db", "ledger.db", HG_MEASURE_COSINE);
    set_budget(self, "high");
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, NULL, "cpu-w8");
    expect_logged(self, "its mean 1 - cosine was");
}

static void a_plan_that_costs_more_than_f32_is_not_used(void **state) {
    rig *self = *state;
    rig_write_model("m.onnx", 64);
    shelve_plans(self, "m.onnx", 1, &(claimed_plan){{0, HG_PRECISION_BF16}, 0.001, 101}, 1);
    set_budget(self, "economy");
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, NULL, "cpu-f32");
}

static void plans_stored_since_the_start_spare_a_search(void **state) {
    rig *self = *state;
    shelve_two_plans(self, 0.02, 0.12);
    rig_write_model("other.onnx", 64);
    self->options.ledger_path = "running.db";
    self->options.planning.budgets = (hg_model_settings){&(hg_model_setting){"other", "high"}, 1};
    rig_start(self, "m.onnx other.onnx");
    test_wait_until(rig_count_logged(self, "other stays exact")); /* so the shelf has been looked at for m */
    copy_plans("ledger.db", "running.db", HG_MEASURE_L2);
    await_plan(self, "balanced", NULL, "cpu-w8");
    assert_int_equal(rig_count_logged(self, "m: searching"), 0);
}

static void a_plan_that_lacked_memory_is_built_once_there_is_some(void **state) {
    rig *self = *state;
    hg_error err;
    test_onnx_write("m.onnx", "input x FP32[N,64]; y = MatMul(x, FP32[64,16384]~1); output y FP32[N,16384]");
    const claimed_plan plans[] = {{{0, HG_PRECISION_W8}, 0.02, 50}, {{0, HG_PRECISION_W4}, 0.12, 30}};
    shelve_plans(self, "m.onnx", 1, plans, HG_COUNT(plans));
    set_budget(self, "balanced");
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, NULL, "cpu-w8");
    const size_t taken = self->budget.limit_bytes - hg_memory_used_bytes(&self->budget) - (400 << 10);
    expect_ok(hg_memory_reserve(&self->budget, taken, &err), &err);
    expect_plan(self, "economy", NULL, "cpu-w8");
    test_wait_until(rig_count_logged(self, "cannot use the plan cpu-w4"));
    hg_memory_release(&self->budget, taken);
    await_plan(self, "economy", NULL, "cpu-w4");
}

static void a_budget_that_is_none_or_cannot_be_promised_is_refused(void **state) {
    rig *self = *state;
    hg_error err;
    rig_write_model("m.onnx", 64);
    self->options.registry.pins.precision = HG_PRECISION_W8;
    rig_start(self, "m.onnx");
    call *each = rig_prepare(self, row);
    each->request.budget_text = "cheap";
    expect_error(rig_try_submit(each, "m", &err), HG_INVALID, &err, "Helmgemm-Budget");
    each->request.budget_text = "exact";
    expect_error(rig_try_submit(each, "m", &err), HG_INVALID, &err, "m is pinned to the plan cpu-w8");
    set_budget(self, "balanced");
    expect_error(rig_try_start(self, "m.onnx", &err), HG_INVALID, &err, "m is pinned");
    self->options.planning.budgets = (hg_model_settings){&(hg_model_setting){"other", "high"}, 1};
    expect_error(rig_try_start(self, "m.onnx", &err), HG_INVALID, &err, "--budget names 'other'");
}

/* The book claims too much for w4, which is off by about 6% on such rows and by nothing on zeros. */
static void drift_moves_one_tenant_to_a_safer_plan(void **state) {
    rig *self = *state;
    shelve_two_plans(self, 0.009, 0.009);
    set_budget(self, "high");
    self->options.planning.drift_share = 1;
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, "noisy", "cpu-w4");
    await_plan(self, NULL, "noisy", "cpu-w8");
    for (int i = 0; i < 10; i++) assert_string_equal(plan_of(self, "FP32[1,64]{0}", NULL, "calm"), "cpu-w4");
    expect_plan(self, "economy", "noisy", "cpu-w4");
    expect_logged(self, "of tenant noisy");
    hg_plan_view view;
    hg_service_view_plans(self->service, rig_model(self, NULL), NULL, &view);
    assert_int_equal(view.in_use[1].drift.step_up_count, 1);
    rig_stop(self);
    expect_rows("ledger.db", "SELECT tenant, model FROM events WHERE kind = 'drift'", "noisy|m");
}

static hg_cost_table *stored_costs(hg_shelf *shelf, hg_device *cpu, hg_arena *arena) {
    hg_cost_table *tables[HG_MAX_DEVICES];
    hg_error err;
    expect_ok(hg_archive_load_tables(shelf, &(hg_device_list){1, {cpu}}, arena, tables, &err), &err);
    return tables[0];
}

/* The stored table claims that a layer takes an hour. */
static void a_drift_check_also_corrects_the_stored_costs(void **state) {
    rig *self = *state;
    const double hour_ns = 3600e9;
    shelve_two_plans(self, 0.02, 0.12);
    hg_arena arena = {0};
    hg_device *cpu;
    hg_shelf *shelf;
    hg_error err;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, &cpu, &err), &err);
    expect_ok(hg_shelf_open("ledger.db", &shelf, &err), &err);
    hg_cost_table *table = stored_costs(shelf, cpu, &arena);
    table->kinds = 1 << HG_WORK_DENSE;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        table->rates[HG_WORK_DENSE][p] = (hg_rates){true, p, .ns[HG_AMOUNT_STEPS] = hour_ns};
    expect_ok(hg_archive_save_tables(shelf, &table, 1, &err), &err);

    set_budget(self, "balanced");
    self->options.planning.drift_share = 1;
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, NULL, "cpu-w8");
    test_wait_until(stored_costs(shelf, cpu, &arena)->rates[HG_WORK_DENSE][HG_PRECISION_W8].spot_count == 1);
    const hg_rates *rates = stored_costs(shelf, cpu, &arena)->rates[HG_WORK_DENSE];
    assert_true(rates[HG_PRECISION_W8].ns[HG_AMOUNT_STEPS] < hour_ns &&
                rates[HG_PRECISION_F32].ns[HG_AMOUNT_STEPS] < hour_ns);
    assert_true(rates[HG_PRECISION_W4].ns[HG_AMOUNT_STEPS] == hour_ns);
    hg_shelf_close(shelf);
    cpu->ops->destroy(cpu);
    hg_arena_fini(&arena);
}

static const char *plan_of_new_row(rig *self) {
    static int count;
    char input[32];
    snprintf(input, sizeof input, "FP32[1,1024]~%d", ++count);
    return plan_of(self, input, NULL, NULL);
}

/* One row through 16 MB of weights is so much quicker in 8 bits that no disturbed timing hides it. */
static void live_requests_lead_to_a_plan_that_a_restart_reuses(void **state) {
    rig *self = *state;
    test_onnx_write("m.onnx", "input x FP32[N,1024]; y = MatMul(x, FP32[1024,4096]~1); output y FP32[N,4096]");
    set_budget(self, "balanced");
    self->options.planning.takes_live_samples = true;
    self->options.planning.search_seconds = 1;
    rig_start(self, "m.onnx");
    assert_string_equal(plan_of_new_row(self), "cpu-f32");
    test_wait_until(strcmp(plan_of_new_row(self), "cpu-f32") != 0);
    char found[HG_ROW_PLAN_BYTES];
    memcpy(found, plan_of_new_row(self), sizeof found);
    rig_start(self, "m.onnx");
    assert_string_equal(plan_of_new_row(self), found);
    assert_int_equal(rig_count_logged(self, "searching"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        rig_test(a_request_gets_the_cheapest_plan_inside_its_own_budget),
        rig_test(a_server_with_no_budget_is_exact_unless_a_request_asks),
        rig_test(plans_for_another_file_are_not_used),
        rig_test(bounds_are_held_to_the_limits_of_their_own_measure),
        rig_test(a_plan_that_costs_more_than_f32_is_not_used),
        rig_test(plans_stored_since_the_start_spare_a_search),
        rig_test(a_plan_that_lacked_memory_is_built_once_there_is_some),
        rig_test(a_budget_that_is_none_or_cannot_be_promised_is_refused),
        rig_test(drift_moves_one_tenant_to_a_safer_plan),
        rig_test(a_drift_check_also_corrects_the_stored_costs),
        rig_test(live_requests_lead_to_a_plan_that_a_restart_reuses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
