#include "policy/calibrate/calibration.h"
#include "policy/calibrate/calibrator.h"
#include "tests/models/allocation/failing.h"
#include "tests/models/run/subject.h"

typedef struct {
    hg_calibrator *calibrator;
    hg_runner *runner;
    hg_engine *engine;
    hg_arena arena;
} attempt;

static hg_status calibrate_and_pack(subject *s, const hg_tensor *inputs, attempt *a) {
    HG_TRY(hg_calibrator_create(s->model, &s->devices, &s->budget, &a->calibrator, &s->err));
    HG_TRY(hg_runner_create(hg_calibrator_engine(a->calibrator), &a->runner, &s->err));
    hg_job job = {.inputs = inputs, .arena = &a->arena};
    hg_runner_run(a->runner, &(hg_job *){&job}, 1);
    HG_TRY(job.status);
    const void *bytes;
    size_t size, count;
    const hg_layer *layers = hg_model_layers(s->model, &count);
    hg_plan plan = {.layers = &(hg_placement){0, HG_PRECISION_W4}};
    HG_TRY(hg_calibrator_write(a->calibrator, &a->arena, &bytes, &size, &s->err));
    HG_TRY(hg_calibration_read(bytes, size, layers, count, &a->arena, &plan.calibration, &s->err));
    return hg_engine_create(s->model, &plan, &s->devices, &a->engine, &s->err);
}

static void each_request_for_memory_may_fail(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, "input x FP32[N,64]; y = MatMul(x, FP32[64,8]~1); output y FP32[N,8]",
                                HG_PRECISION_F32),
              &s.err);
    const hg_tensor *inputs = subject_tensors(&s, 1, "FP32[5,64]~1");
    const size_t used_bytes = hg_memory_used_bytes(&s.budget);
    bool has_failed = true;
    for (long nth = 1; has_failed; nth++) {
        attempt a = {.arena.budget = &s.budget};
        fail_allocation(nth);
        const hg_status status = calibrate_and_pack(&s, inputs, &a);
        has_failed = stop_failing();
        assert_true(status == HG_OK || (status == HG_NO_MEMORY && has_failed));
        hg_engine_destroy(a.engine);
        hg_runner_destroy(a.runner);
        hg_calibrator_destroy(a.calibrator);
        hg_arena_fini(&a.arena);
        assert_int_equal(hg_memory_used_bytes(&s.budget), used_bytes);
    }
    subject_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_request_for_memory_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
