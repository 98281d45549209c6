/* One request over the CPU, the CUDA stand-in and the simulated FPGA, under a plan that the solver chose. */
#include <math.h>

#include "models/runner.h"
#include "policy/solve/frontier.h"
#include "server/devices.h"
#include "tests/policy/frozen.h"
#include "tests/scratch.h"
#include "tests/support/onnx_writer.h"

enum { WIDTH = 16, TYPICAL_ROWS = 512, ROWS = 3 };

/* The card has room for `wide` in 8 bits, and not for `deep` as well. */
static const char model_text[] =
    "input x FP32[rows,16]; first: a = MatMul(x, FP32[16,16]~0.4);"
    "up: b = Relu(MatMul(a, FP32[16,512]~0.4)); wide: c = Relu(MatMul(b, FP32[512,512]~0.1));"
    "deep: d = Relu(MatMul(c, FP32[512,448]~0.1)); down: e = MatMul(d, FP32[448,16]~0.1);"
    "last: y = MatMul(Add(e, a), FP32[16,16]~0.4); output y FP32[rows,16]";
static const size_t free_bytes[FROZEN_COUNT] = {SIZE_MAX, 330 << 10, SIZE_MAX};

static double error_of(const void *context, hg_phase phase, size_t layer, hg_placement placement) {
    (void)context, (void)phase, (void)layer;
    return placement.precision == HG_PRECISION_F32 ? 0 : placement.precision == HG_PRECISION_W8 ? 0.01 : INFINITY;
}

static hg_job run(const hg_model *model, const hg_plan *plan, const hg_device_list *devices, hg_arena *arena) {
    static float x[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++) x[i] = sinf((float)i);
    hg_job job = {.inputs = &(hg_tensor){HG_F32, {2, {ROWS, WIDTH}}, x}, .arena = arena};
    hg_engine *engine;
    hg_runner *runner;
    hg_error err;
    expect_ok(hg_engine_create(model, plan, devices, &engine, &err), &err);
    expect_ok(hg_runner_create(engine, &runner, &err), &err);
    hg_runner_run(runner, &(hg_job *){&job}, 1);
    expect_ok(job.status, &job.error);
    hg_runner_destroy(runner);
    hg_engine_destroy(engine);
    job.inputs = NULL;
    return job;
}

static void open_devices(hg_devices *devices) {
    hg_error err;
    expect_ok(hg_devices_open(devices, &(hg_cpu_options){.threads = 1}, true, &err), &err);
    hg_devices_add_fpgas(devices, "sim", NULL);
    if (devices->list.count != FROZEN_COUNT) fail_msg("%s %s", devices->cuda_absence.text, devices->fpga_absence.text);
}

static void a_request_runs_over_all_three(void **state) {
    const scratch_path path = scratch_join(*state, "model.onnx");
    test_onnx_write(path.text, "%s", model_text);
    hg_devices devices;
    open_devices(&devices);
    hg_arena arena = {0};
    hg_model *model;
    hg_workload workload;
    hg_costs *costs;
    hg_solution found;
    hg_error err;
    expect_ok(hg_model_load(path.text, NULL, &model, &err), &err);
    const hg_typical_request typical = {.inputs = &(hg_tensor){HG_F32, {2, {TYPICAL_ROWS, WIDTH}}, NULL}};
    expect_ok(hg_workload_describe(model, &typical, &arena, &workload, &err), &err);
    expect_ok(hg_costs_create(&workload, frozen_tables(), FROZEN_COUNT, &arena, &costs, &err), &err);
    expect_ok(
        hg_solve(costs, &(hg_goal){HG_LEAST_LATENCY, error_of, .free_bytes = free_bytes}, 0.025, &arena, &found, &err),
        &err);

    hg_placement exact[6] = {0};
    const hg_job expected = run(model, &(hg_plan){.layers = exact}, &devices.list, &arena);
    const hg_job mixed = run(model, &found.plan, &devices.list, &arena);
    for (size_t device = 0; device < FROZEN_COUNT; device++) {
        size_t layers = 0;
        for (size_t i = 0; i < workload.layer_count; i++) layers += found.plan.layers[i].device == device;
        if (!layers || !mixed.busy_ns[device]) fail_msg("%s did nothing", devices.list.devices[device]->name);
    }
    double miss = 0, size = 0;
    for (int i = 0; i < ROWS * WIDTH; i++) {
        miss += pow(hg_tensor_value(mixed.outputs, i) - hg_tensor_value(expected.outputs, i), 2);
        size += pow(hg_tensor_value(expected.outputs, i), 2);
    }
    assert_true(miss > 0 && sqrt(miss / size) < 0.025);
    hg_model_destroy(model);
    hg_arena_fini(&arena);
    hg_devices_close(&devices);
}

static void cards_are_measured_for_what_they_can_run(void **state) {
    (void)state;
    static hg_cost_table table;
    const uint32_t kinds = 1 << HG_WORK_DENSE | 1 << HG_WORK_NORM | 1 << HG_WORK_UPLOAD;
    hg_devices devices;
    open_devices(&devices);
    for (size_t card = GPU; card <= FPGA; card++) {
        hg_device *device = devices.list.devices[card];
        hg_error err;
        device->precisions &= 1 << HG_PRECISION_F32 | 1 << HG_PRECISION_INT8;
        hg_cost_table_init(&table, device);
        expect_ok(hg_cost_table_measure(&table, device, kinds, 0.001, NULL, &err), &err);
        assert_int_equal(table.source, card == FPGA ? HG_COST_SIMULATED : HG_COST_MEASURED);
        assert_non_null(hg_cost_table_rates(&table, HG_WORK_DENSE, HG_PRECISION_INT8));
        assert_non_null(hg_cost_table_rates(&table, HG_WORK_DOWNLOAD, HG_PRECISION_F32));
        assert_int_equal(hg_cost_table_rates(&table, HG_WORK_DENSE, HG_PRECISION_F32) != NULL, card == GPU);
        assert_int_equal(hg_cost_table_rates(&table, HG_WORK_NORM, HG_PRECISION_F32) != NULL, card == GPU);
    }
    hg_devices_close(&devices);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_request_runs_over_all_three, scratch_create, scratch_remove),
        cmocka_unit_test(cards_are_measured_for_what_they_can_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
