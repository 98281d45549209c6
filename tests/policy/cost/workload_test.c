/* A workload against what an engine really runs and holds. */
#include <math.h>

#include "gemm/cpu/device.h"
#include "policy/cost/costs.h"
#include "policy/cost/rehearsal.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/onnx_writer.h"

static hg_cost_table table;

typedef struct {
    hg_arena arena;
    hg_device_list devices;
    hg_model *model;
    hg_workload workload;
    hg_plan plan;
    hg_engine *engine;
} subject;

static void open_subject(subject *s, const char *path, const hg_typical_request *request, hg_precision precision) {
    hg_error err;
    *s = (subject){.devices.count = 1};
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, s->devices.devices, &err), &err);
    expect_ok(hg_model_load(path, NULL, &s->model, &err), &err);
    expect_ok(hg_workload_describe(s->model, request, &s->arena, &s->workload, &err), &err);
    s->plan.layers = hg_arena_array(&s->arena, s->workload.layer_count, sizeof *s->plan.layers, &err);
    for (size_t i = 0; i < s->workload.layer_count; i++) s->plan.layers[i].precision = precision;
    expect_ok(hg_engine_create(s->model, &s->plan, &s->devices, &s->engine, &err), &err);
}

static void close_subject(subject *s) {
    hg_engine_destroy(s->engine);
    hg_model_destroy(s->model);
    s->devices.devices[0]->ops->destroy(s->devices.devices[0]);
    hg_arena_fini(&s->arena);
}

static void expect_same_steps(subject *s, hg_rehearsal *rehearsal, hg_phase phase) {
    const hg_workload_phase *run = &s->workload.phases[phase];
    hg_step_report *reports;
    size_t count, layer_count;
    uint64_t elapsed_ns;
    hg_error err;
    expect_ok(hg_rehearsal_run(rehearsal, phase, &elapsed_ns, &err), &err);
    expect_ok(hg_rehearsal_profile(rehearsal, 1, &s->arena, &reports, &count, &err), &err);
    assert_int_equal(run->step_count, count);
    const hg_layer *layers = hg_model_layers(s->model, &layer_count);
    for (size_t i = 0; i < count; i++) {
        const hg_workload_step *step = &run->steps[i];
        assert_int_equal(step->work.kind <= HG_WORK_LAST_LAYER, reports[i].is_layer);
        if (reports[i].is_layer) assert_string_equal(layers[step->layer].name, reports[i].name);
        if (step->work.kind <= HG_WORK_PRODUCT)
            assert_true(step->work.amounts[HG_AMOUNT_OPERATIONS] == reports[i].operations);
    }
    for (const hg_workload_tensor *tensor = run->tensors; tensor < run->tensors + run->tensor_count; tensor++)
        for (size_t i = 0; i < tensor->reader_count; i++) assert_true(tensor->readers[i] > tensor->writer);
}

static void each_phase_has_the_steps_that_run(void **state) {
    static const struct {
        const char *architecture;
        double runs[HG_PHASE_COUNT];
    } cases[] = {{"LlamaForCausalLM", {2, 10}},
                 {"GPT2LMHeadModel", {2, 10}},
                 {"BertModel", {1, 0}},
                 {"BertForSequenceClassification", {1, 0}},
                 {"WhisperForConditionalGeneration", {2, 11}}};
    const hg_typical_request request = {.prompt_tokens = 9, .generated_tokens = 11, .streams = 2};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const scratch_path folder = scratch_join(*state, cases[i].architecture);
        test_checkpoint_write(folder.text, &(test_checkpoint){cases[i].architecture, .type = HG_F32});
        subject s;
        open_subject(&s, folder.text, &request, HG_PRECISION_F32);
        hg_rehearsal *rehearsal;
        hg_error err;
        expect_ok(hg_rehearsal_create(s.engine, &request, NULL, &rehearsal, &err), &err);
        for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
            assert_true(s.workload.phases[phase].runs == cases[i].runs[phase]);
            if (cases[i].runs[phase]) expect_same_steps(&s, rehearsal, phase);
        }
        hg_rehearsal_destroy(rehearsal);
        expect_error(
            hg_workload_describe(s.model, &(hg_typical_request){.prompt_tokens = -1}, &s.arena, &s.workload, &err),
            HG_INVALID, &err, "are no request");
        close_subject(&s);
    }
}

static hg_costs *costs_of(subject *s) {
    hg_costs *costs;
    hg_error err;
    expect_ok(hg_costs_create(&s->workload, &(const hg_cost_table *){&table}, 1, &s->arena, &costs, &err), &err);
    return costs;
}

static void a_plans_memory_is_foreseen_and_its_time_is_learnt(void **state) {
    const scratch_path path = scratch_join(*state, "model.onnx");
    test_onnx_write(path.text,
                    "input x FP32[1,32,8,8]; c = Conv<pads=[1,1,1,1]>(x, FP32[32,32,3,3]~0.1);"
                    "h = MatMul(Reshape(Add(c, x), [8,256]), FP32[256,128]~0.1); y = Softmax(h); output y FP32");
    const hg_typical_request request = {.inputs = &(hg_tensor){HG_F32, {4, {1, 32, 8, 8}}, NULL}};
    for (hg_precision precision = HG_PRECISION_F32; precision <= HG_PRECISION_W4; precision += HG_PRECISION_W4) {
        subject s;
        open_subject(&s, path.text, &request, precision);
        hg_error err;
        hg_costs *none;
        hg_cost_table_init(&table, s.devices.devices[0]);
        expect_error(hg_costs_create(&s.workload, &(const hg_cost_table *){&table}, 1, &s.arena, &none, &err),
                     HG_INVALID, &err, "has no dense");
        expect_ok(
            hg_cost_table_measure(&table, s.devices.devices[0], hg_workload_kinds(&s.workload), 0.001, NULL, &err),
            &err);
        const double bytes = hg_costs_predict(costs_of(&s), &s.plan).bytes[0];
        assert_true(fabs(bytes / (double)hg_engine_resident_bytes(s.engine, 0) - 1) < 0.15);

        const hg_step_report seen[] = {{.is_layer = true, .operations = 2.0 * 64 * 32 * 288, .time_ns = 70000},
                                       {.time_ns = 9},
                                       {.is_layer = true, .operations = 2.0 * 8 * 128 * 256, .time_ns = 3000}};
        for (int run = 0; run < 80; run++)
            hg_costs_correct(&table, &s.workload, HG_PHASE_PREFILL, &s.plan, seen, HG_COUNT(seen));
        /* These are of some other run. */
        hg_costs_correct(&table, &s.workload, HG_PHASE_PREFILL, &s.plan, seen + 1, 2);
        for (size_t i = 0; i < 2; i++)
            assert_true(fabs(hg_costs_layer(costs_of(&s), HG_PHASE_PREFILL, i, s.plan.layers[i])->own.ns /
                                 (double)seen[2 * i].time_ns -
                             1) < 0.02);
        close_subject(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_phase_has_the_steps_that_run, scratch_create, scratch_remove),
        cmocka_unit_test_setup_teardown(a_plans_memory_is_foreseen_and_its_time_is_learnt, scratch_create,
                                        scratch_remove),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
