/* A runner's memory and its cache of shapes, and an engine's hold on its weights. */
#include <unistd.h>

#include "models/run/cache.h"
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

static const char sums[] = "input x FP32[N,64]; y = Relu(MatMul(x, FP32[64,64]{0.5})); output y FP32[N,64]";

static hg_job run_rows(subject *s, int rows) {
    hg_tensor input = test_tensor(&s->arena, 0, "FP32[%d,64]{%d}", rows, rows);
    return subject_run(s, &input);
}

static void expect_sums(subject *s, int rows) {
    hg_job job = run_rows(s, rows);
    expect_ok(job.status, &job.error);
    hg_tensor expected = test_tensor(&s->arena, 0, "FP32[%d,64]{%d}", rows, 32 * rows);
    assert_true(test_tensor_error(job.outputs, &expected) == 0);
}

static void many_shapes_take_bounded_memory(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, sums, HG_PRECISION_F32), &s.err);
    size_t idle_bytes = hg_memory_used_bytes(&s.budget), used_bytes[3];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2 * HG_CACHED_BINDINGS; i++) expect_sums(&s, 1 + i * 37 % (2 * HG_CACHED_BINDINGS));
        used_bytes[round] = hg_memory_used_bytes(&s.budget);
    }
    assert_int_equal(used_bytes[2], used_bytes[1]);
    hg_runner_trim(s.runner);
    assert_int_equal(hg_memory_used_bytes(&s.budget), idle_bytes);
    expect_sums(&s, 5);
    subject_close(&s);
}

static void a_shape_past_the_budget_is_refused_and_others_still_run(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, sums, HG_PRECISION_F32), &s.err);
    s.budget.limit_bytes = hg_memory_used_bytes(&s.budget) + (2 << 20);
    expect_sums(&s, 3);
    hg_job job = run_rows(&s, 8000);
    expect_error(job.status, HG_INVALID, &job.error, "can never give");
    s.budget.limit_bytes += 8 << 20;
    expect_ok(hg_memory_reserve(&s.budget, 8 << 20, &s.err), &s.err);
    job = run_rows(&s, 8000);
    hg_memory_release(&s.budget, 8 << 20);
    expect_error(job.status, HG_NO_MEMORY, &job.error, "activations on cpu");
    expect_sums(&s, 3);
    subject_close(&s);
}

static void activations_share_memory(void **state) {
    enum { LAYERS = 40, BYTES = 1 << 20 };
    char text[LAYERS * 40], *end = text + sprintf(text, "input h0 FP32[N]");
    for (int i = 0; i < LAYERS; i++) end += sprintf(end, "; h%d = Softmax(h%d)", i + 1, i);
    sprintf(end, "; output h%d FP32[N]", LAYERS);
    subject s;
    expect_ok(subject_open_text(&s, *state, text, HG_PRECISION_F32), &s.err);
    s.budget.limit_bytes = hg_memory_used_bytes(&s.budget) + 3 * BYTES;
    hg_tensor input = test_tensor(&s.arena, 0, "FP32[%d]~1", BYTES / 4);
    hg_job job = subject_run(&s, &input);
    expect_ok(job.status, &job.error);
    subject_close(&s);
}

static void inputs_that_decide_shapes_are_part_of_the_key(void **state) {
    subject s;
    expect_ok(
        subject_open_text(&s, *state, "input n INT64[1]; y = Slice([4,5,6], [0], n); output y INT64", HG_PRECISION_F32),
        &s.err);
    static const char *const cases[] = {"[2]; [4,5]", "[3]; [4,5,6]", "[2]; [4,5]", "[1]; [4]"};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_tensor *tensors = subject_tensors(&s, 0, cases[i]);
        hg_job job = subject_run(&s, tensors);
        expect_ok(job.status, &job.error);
        assert_true(test_tensor_error(job.outputs, &tensors[1]) == 0);
    }
    subject_close(&s);
}

static void outputs_may_be_inputs_constants_or_unwanted(void **state) {
    subject s;
    const char *text = "input x FP32[2]; c = FP32[2000]{7}; y = Neg(x); z = Identity(y);"
                       "output x FP32; output c FP32; output y FP32; output z FP32";
    expect_ok(subject_open_text(&s, *state, text, HG_PRECISION_F32), &s.err);
    hg_tensor *expected = subject_tensors(&s, 0, "[1.0,2]; FP32[2000]{7}; [-1.0,-2]");
    hg_job job = {.inputs = expected, .wanted = (bool[]){true, true, true, false}, .arena = &s.arena};
    hg_runner_run(s.runner, &(hg_job *){&job}, 1);
    expect_ok(job.status, &job.error);
    for (int i = 0; i < 3; i++) assert_true(test_tensor_error(&job.outputs[i], &expected[i]) == 0);
    assert_null(job.outputs[3].data);
    subject_close(&s);
}

static void a_changed_file_stops_new_engines_only(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, sums, HG_PRECISION_F32), &s.err);
    assert_int_equal(truncate(scratch_join(*state, "model.onnx").text, 10), 0);
    expect_sums(&s, 2);
    hg_engine *second;
    expect_ok(hg_engine_create(s.model, hg_engine_plan(s.engine), &s.devices, &second, &s.err), &s.err);
    hg_engine_destroy(second);
    const hg_plan narrower = {.layers = &(hg_placement){0, HG_PRECISION_BF16}};
    expect_error(hg_engine_create(s.model, &narrower, &s.devices, &second, &s.err), HG_IO, &s.err, "model.onnx");
    subject_close(&s);
}

static void inputs_are_checked_against_their_ports(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, sums, HG_PRECISION_F32), &s.err);
    expect_error(hg_model_check_inputs(s.model, subject_tensors(&s, 0, "FP16[1,64]~1"), &s.err), HG_INVALID, &s.err,
                 "input x is FP16; expected FP32");
    expect_error(hg_model_check_inputs(s.model, subject_tensors(&s, 0, "FP32[1,63]~1"), &s.err), HG_INVALID, &s.err,
                 "input x has shape [1,63]; expected [-1,64]");
    subject_close(&s);
}

static void a_model_that_can_never_run_does_not_load(void **state) {
    static const struct {
        const char *text, *words;
        hg_status status;
    } cases[] = {
        {"input x FP32[1,5]; y = MatMul(x, FP32[4,3]~1); output y FP32", "the weights expect 4", HG_INVALID},
        {"input x FP64[N,1,4]; y = ConvTranspose(x, FP64[1,1,3]~1); output y FP64", "input 0 is FP64", HG_UNSUPPORTED},
    };
    subject s;
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        expect_error(subject_open_text(&s, *state, cases[i].text, HG_PRECISION_F32), cases[i].status, &s.err,
                     cases[i].words);
        subject_close(&s);
    }
    expect_ok(
        subject_open_text(&s, *state, "input x FP32[N,K]; y = MatMul(x, FP32[4,3]~1); output y FP32", HG_PRECISION_F32),
        &s.err);
    subject_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_model_that_can_never_run_does_not_load),
        scratch_test(many_shapes_take_bounded_memory),
        scratch_test(a_shape_past_the_budget_is_refused_and_others_still_run),
        scratch_test(activations_share_memory),
        scratch_test(inputs_that_decide_shapes_are_part_of_the_key),
        scratch_test(outputs_may_be_inputs_constants_or_unwanted),
        scratch_test(a_changed_file_stops_new_engines_only),
        scratch_test(inputs_are_checked_against_their_ports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
