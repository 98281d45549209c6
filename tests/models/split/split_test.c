/* Shares against arithmetic, slices against the reference, and split models against whole ones. */
#include <math.h>

#include "base/clock.h"
#include "base/mix.h"
#include "gemm/cpu/device.h"
#include "gemm/reference.h"
#include "gemm/slice.h"
#include "models/run/parts.h"
#include "models/runner.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

static void shares_end_together_where_that_wins(void **state) {
    (void)state;
    static const struct {
        hg_pace paces[HG_MAX_DEVICES];
        double shares[3];
    } cases[] = {
        {{{0, 1e6, 0}, {0, 3e6, 0}}, {750, 250, 0}},
        {{{0, 1e6, 0}, {200e6, 1e6, 0}}, {600, 400, 0}},
        {{{0, 1e6, 0}, {0, 1e6, 0.5e6}}, {1000.0 / 3, 2000.0 / 3, 0}},
        {{{0, 2e6, 0}, {0, 2e6, 0}, {0, 1e6, 0}}, {250, 250, 500}},
        {{{0, 1e6, 0}, {0, 20e6, 0}}, {1000, 0, 0}},            /* it would save a twentieth */
        {{{0, 20e6, 0}, {0, 0, 0}, {0, 1e6, 0}}, {0, 0, 1000}}, /* and so would the CPU */
        {{{0, 1e6, 0}, {2e9, 1, 0}}, {1000, 0, 0}},
        {{{0, 10, 0}, {0, 10, 0}}, {1000, 0, 0}},    /* a thread takes longer to start */
        {{{9e6, 10, 0}, {0, 30, 20}}, {1000, 0, 0}}, /* its rows would cost the CPU more than its own */
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        double shares[HG_MAX_DEVICES];
        hg_share_rows(cases[i].paces, 1000, shares);
        for (int device = 0; device < 3; device++)
            if (fabs(shares[device] - cases[i].shares[device]) > 1e-3)
                fail_msg("case %zu gives device %d %g rows", i, device, shares[device]);
    }
}

static int64_t draw(uint64_t *seed, int64_t least, int64_t most) {
    return least + (int64_t)(hg_mix_bits(*seed += HG_MIX_STEP) % (uint64_t)(most - least + 1));
}

/* Timings on a busy machine can be anything. */
static void any_paces_share_out_every_row(void **state) {
    (void)state;
    for (uint64_t trial = 0, seed = 0; trial < 2000; trial++) {
        hg_pace paces[HG_MAX_DEVICES] = {0};
        for (int i = 0; i < 3; i++)
            paces[i] = (hg_pace){(double)(draw(&seed, 0, 3) << draw(&seed, 0, 26)),
                                 (double)(draw(&seed, i == 0, 3) << draw(&seed, 0, 20)),
                                 i ? (double)(draw(&seed, 0, 3) << draw(&seed, 0, 20)) : 0};
        const double rows = (double)(draw(&seed, 1, 7) << draw(&seed, 0, 12));
        double shares[HG_MAX_DEVICES];
        const double ns = hg_share_rows(paces, rows, shares);
        assert_true(fabs(shares[0] + shares[1] + shares[2] - rows) < 0.01 * rows);
        assert_true(ns > 0 && ns <= paces[0].start_ns + paces[0].row_ns * rows);
    }
}

static void the_slices_of_a_convolution_make_up_the_whole(void **state) {
    (void)state;
    int cut_count = 0;
    for (uint64_t trial = 0, seed = 0; trial < 300; trial++) {
        hg_arena arena = {0};
        hg_weights weights = {
            .groups = draw(&seed, 1, 2), 2, 3, .channel_stride = 1, .tap_stride = 3, true, .type = HG_F32};
        hg_window w = {.images = 2};
        for (int axis = 0; axis < 2; axis++) {
            const bool is_flat = axis == 0 && trial % 3 == 0;
            weights.kernel[axis] = is_flat ? 1 : draw(&seed, 1, 4);
            weights.stride[axis] = draw(&seed, 1, 3), weights.dilation[axis] = draw(&seed, 1, 2);
            w.input[axis] = is_flat ? 1 : draw(&seed, 1, 14), w.pad_before[axis] = is_flat ? 0 : draw(&seed, 0, 2);
            w.output[axis] = is_flat ? 1 : draw(&seed, 1, w.input[axis] / weights.stride[axis] + 2);
        }
        weights.output_stride = 3 * weights.kernel[0] * weights.kernel[1];
        weights.data = test_tensor(&arena, trial, "FP32[4,%d]~1", (int)weights.output_stride).data;
        hg_step step = hg_gemm_step_for(&weights, &(hg_packed){0}, 0, &w);
        step.in[HG_GEMM_A].data = test_tensor(&arena, 1, "FP32[2,14,14,6]~1").data;
        const hg_tensor whole = test_tensor(&arena, 2, "FP32[%d]~1", (int)(step.gemm.m * step.gemm.n));
        step.out.data = whole.data;
        step.in[HG_GEMM_RESIDUAL] = step.out;
        step.in[HG_GEMM_RESIDUAL].data = test_tensor(&arena, 3, "FP32[2,16,16,4]~1").data;
        hg_error err;
        expect_ok(hg_reference_run(&step, &weights, &err), &err);
        step.out.data = test_tensor(&arena, 4, "FP32[2,16,16,4]~1").data;
        cut_count += hg_slice_lines(&step) > 1;
        for (int64_t image = 0, lines = hg_slice_lines(&step); image < 2; image++) {
            const hg_step unit = hg_slice_of_units(&step, image, 1);
            for (int64_t first = 0, count; first < lines; first += count) {
                const hg_step slice = hg_slice_of_lines(&unit, first, count = draw(&seed, 1, lines - first));
                assert_true(slice.gemm.window.input[0] > 0 && slice.gemm.window.input[1] > 0);
                expect_ok(hg_reference_run(&slice, &weights, &err), &err);
            }
        }
        assert_memory_equal(step.out.data, whole.data, hg_tensor_bytes(&whole));
        hg_arena_fini(&arena);
    }
    assert_true(cut_count > 100);
}

enum { DEVICES = 3 };

/* Three CPUs, of which two pass for cards. While `is_meeting`, no GEMM starts until each device has one. */
static struct {
    hg_device_ops real, changed;
    hg_device_list list;
    pthread_mutex_t lock;
    pthread_cond_t has_grown;
    bool is_meeting;
    int arrivals;
    const hg_device *failing;
} rig = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_grown = PTHREAD_COND_INITIALIZER};

static hg_status meet_and_submit(hg_program *program, size_t first, size_t count, hg_error *err) {
    if (program->queue->device == rig.failing) return hg_fail(err, HG_DEVICE, "the card has died");
    const struct timespec limit = hg_timespec(hg_now_ns() + UINT64_C(60000000000));
    int result = 0;
    pthread_mutex_lock(&rig.lock);
    const int wanted = rig.is_meeting ? (rig.arrivals++ / DEVICES + 1) * DEVICES : 0;
    pthread_cond_broadcast(&rig.has_grown);
    while (rig.arrivals < wanted && !result)
        result = pthread_cond_clockwait(&rig.has_grown, &rig.lock, CLOCK_MONOTONIC, &limit);
    pthread_mutex_unlock(&rig.lock);
    return result ? hg_fail(err, HG_DEVICE, "the parts do not overlap") : rig.real.submit(program, first, count, err);
}

static int open_rig(void **state) {
    hg_error err;
    for (rig.list.count = 0; rig.list.count < DEVICES; rig.list.count++) {
        hg_device **device = &rig.list.devices[rig.list.count];
        expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, device, &err), &err);
        rig.changed = rig.real = *(*device)->ops;
        rig.changed.submit = meet_and_submit;
        (*device)->ops = &rig.changed;
        (*device)->is_host = rig.list.count == 0;
    }
    rig.arrivals = 0;
    rig.failing = NULL;
    return scratch_create(state);
}

static int close_rig(void **state) {
    for (size_t i = 0; i < DEVICES; i++) rig.real.destroy(rig.list.devices[i]);
    return scratch_remove(state);
}

typedef struct {
    hg_model *model;
    hg_engine *engines[2]; /* whole, and split */
    hg_runner *runners[2];
    hg_arena arena;
} subject;

/* The model has one layer. The timed paces give way to ones by which the second card is as quick as the rest together.
 */
static subject load(const char *folder, const char *text) {
    subject self = {0};
    hg_error err;
    test_onnx_write(scratch_join(folder, "m.onnx").text, "%s", text);
    expect_ok(hg_model_load(scratch_join(folder, "m.onnx").text, NULL, &self.model, &err), &err);
    for (uint32_t i = 0; i < 2; i++) {
        const hg_plan plan = {.layers = &(hg_placement){0}, .helpers = &(uint32_t){i * 6}};
        expect_ok(hg_engine_create(self.model, &plan, &rig.list, &self.engines[i], &err), &err);
        expect_ok(hg_runner_create(self.engines[i], &self.runners[i], &err), &err);
    }
    for (size_t i = 0; i < DEVICES; i++) {
        hg_pace *pace = &self.engines[1]->shared[0]->team.paces[i];
        assert_true(pace->row_ns > 0 && hg_engine_resident_bytes(self.engines[1], i) > 0);
        *pace = (hg_pace){.row_ns = i == 2 ? 1e4 : 2e4};
    }
    return self;
}

static void unload(subject *self) {
    for (int i = 0; i < 2; i++) {
        hg_runner_destroy(self->runners[i]);
        hg_engine_destroy(self->engines[i]);
    }
    hg_model_destroy(self->model);
    hg_arena_fini(&self->arena);
}

static hg_job run(subject *self, int is_split, const hg_tensor *input) {
    hg_job job = {input, .arena = &self->arena};
    hg_runner_run(self->runners[is_split], (hg_job *[]){&job}, 1);
    return job;
}

static void expect_split(subject *self, const char *shape, const int64_t rows[DEVICES]) {
    const hg_tensor input = test_tensor(&self->arena, 1, "FP32%s~1", shape);
    const hg_job whole = run(self, false, &input), split = run(self, true, &input);
    expect_ok(split.status, &split.error);
    assert_memory_equal(split.outputs->data, whole.outputs->data, hg_tensor_bytes(whole.outputs));
    for (size_t i = 1; i < DEVICES; i++) assert_int_equal(split.busy_ns[i] > 0, rows[i] > 0);
    hg_step_report *reports;
    size_t count;
    hg_error err;
    expect_ok(hg_runner_profile(self->runners[1], &input, 1, &self->arena, &reports, &count, &err), &err);
    while (!reports->is_layer) reports++;
    assert_memory_equal(reports->split_rows, rows, DEVICES * sizeof *rows);
}

static const char dense[] = "input x FP32[N,24]; y = Relu(Add(MatMul(x, FP32[24,24]~1), x)); output y FP32[N,24]";

static void rows_go_by_speed_and_give_the_same_bits(void **state) {
    subject self = load(*state, dense);
    expect_split(&self, "[400,24]", (int64_t[]){100, 100, 200});
    expect_split(&self, "[1,24]", (int64_t[]){0, 0, 1});
    self.engines[1]->shared[0]->team.paces[1].start_ns = self.engines[1]->shared[0]->team.paces[2].start_ns = 1e6;
    expect_split(&self, "[30,24]", (int64_t[]){0, 0, 0});
    unload(&self);
    self = load(*state, "input x FP32[N,16,H,W]; y = Conv<pads=[1,1,1,1]>(x, FP32[16,16,3,3]~1, FP32[16]~1);"
                        "output y FP32[N,16,H,W]");
    expect_split(&self, "[1,16,31,10]", (int64_t[]){80, 80, 150});
    expect_split(&self, "[4,16,9,10]", (int64_t[]){90, 90, 180});
    unload(&self);
}

static void the_parts_overlap_and_a_fault_names_its_device(void **state) {
    subject self = load(*state, dense);
    const hg_tensor input = test_tensor(&self.arena, 1, "FP32[400,24]~1");
    rig.is_meeting = true;
    hg_job job = run(&self, true, &input);
    rig.is_meeting = false;
    expect_ok(job.status, &job.error);
    assert_int_equal(rig.arrivals, DEVICES);
    rig.failing = rig.list.devices[2];
    job = run(&self, true, &input);
    expect_error(job.status, HG_DEVICE, &job.error, "has died");
    assert_int_equal(job.failed_device, 2);
    unload(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_end_together_where_that_wins),
        cmocka_unit_test(any_paces_share_out_every_row),
        cmocka_unit_test(the_slices_of_a_convolution_make_up_the_whole),
        cmocka_unit_test_setup_teardown(rows_go_by_speed_and_give_the_same_bits, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(the_parts_overlap_and_a_fault_names_its_device, open_rig, close_rig),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
