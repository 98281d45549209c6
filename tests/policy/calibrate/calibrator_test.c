#include <math.h>

#include "policy/calibrate/calibration.h"
#include "policy/calibrate/calibrator.h"
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

enum { CHANNELS = 64, ROWS = 96 };

/* The second layer's inputs lie close to a space of six dimensions. */
static const char funnel[] = "input x FP32[N,6]; input noise FP32[N,64]; wide = Add(MatMul(x, FP32[6,64]~1), noise);"
                             "y = MatMul(wide, FP32[64,48]~1); output y FP32[N,48]; output wide FP32[N,64]";

typedef struct {
    subject s;
    hg_calibrator *calibrator;
    hg_runner *runner;
    const hg_layer *layers;
    size_t layer_count, size;
    const void *bytes;
} school;

static void school_open(school *c, const char *folder, const char *model) {
    subject *s = &c->s;
    expect_ok(subject_open_text(s, folder, model, HG_PRECISION_F32), &s->err);
    c->layers = hg_model_layers(s->model, &c->layer_count);
    expect_ok(hg_calibrator_create(s->model, &s->devices, &s->budget, &c->calibrator, &s->err), &s->err);
    expect_ok(hg_runner_create(hg_calibrator_engine(c->calibrator), &c->runner, &s->err), &s->err);
}

static void school_close(school *c) {
    hg_runner_destroy(c->runner);
    hg_calibrator_destroy(c->calibrator);
    subject_close(&c->s);
}

static const hg_tensor *run_on(school *c, hg_runner *runner, const hg_tensor *inputs) {
    hg_job job = {.inputs = inputs, .arena = &c->s.arena};
    hg_runner_run(runner, &(hg_job *){&job}, 1);
    expect_ok(job.status, &job.error);
    return job.outputs;
}

static hg_tensor *funnel_inputs(school *c, uint64_t seed) {
    return subject_tensors(&c->s, seed, "FP32[96,6]~1; FP32[96,64]~0.05");
}

static hg_status read_bytes(school *c, const void *bytes, size_t size, const hg_calibration **out) {
    return hg_calibration_read(bytes, size, c->layers, c->layer_count, &c->s.arena, out, &c->s.err);
}

static const hg_calibration *finish(school *c) {
    const hg_calibration *calibration;
    expect_ok(hg_calibrator_write(c->calibrator, &c->s.arena, &c->bytes, &c->size, &c->s.err), &c->s.err);
    expect_ok(read_bytes(c, c->bytes, c->size, &calibration), &c->s.err);
    return calibration;
}

static double moment(const hg_moments *m, int64_t i, int64_t j) {
    double shared = 0;
    for (int64_t d = 0; d < m->directions; d++)
        shared += m->loadings[i * m->directions + d] * m->loadings[j * m->directions + d] * pow(m->steps[d], 2);
    return (double)m->sizes[i] * m->sizes[j] * (i == j ? 1 : shared);
}

static void moments_are_the_mean_products_in_memory_that_does_not_grow(void **state) {
    enum { RUNS = 12 };
    static double sums[CHANNELS][CHANNELS];
    school c;
    school_open(&c, *state, funnel);
    size_t used_bytes = 0;
    for (int run = 0; run < RUNS; run++) {
        const float *row = run_on(&c, c.runner, funnel_inputs(&c, run))[1].data;
        for (int r = 0; r < ROWS; r++, row += CHANNELS)
            for (int i = 0; i < CHANNELS * CHANNELS; i++)
                sums[i / CHANNELS][i % CHANNELS] += (double)row[i / CHANNELS] * row[i % CHANNELS];
        if (run == 0) used_bytes = hg_memory_used_bytes(&c.s.budget);
    }
    assert_int_equal(hg_memory_used_bytes(&c.s.budget), used_bytes);
    const hg_moments *m = &finish(&c)->layers[1];
    for (int i = 0; i < CHANNELS; i++)
        for (int j = 0; j < CHANNELS; j++)
            assert_float_equal(moment(m, i, j), sums[i][j] / (RUNS * ROWS),
                               (i == j ? 1e-5 : 0.04) * sqrt(sums[i][i] * sums[j][j]) / (RUNS * ROWS));
    school_close(&c);
}

static void a_convolution_is_seen_through_its_window(void **state) {
    enum { SIDE = 9, DEPTH = 8, OUTPUT_SIDE = 5, TAPS = 6 };
    school c;
    school_open(&c, *state,
                "input x FP32[2,8,9,9]; y = Conv<strides=[2,2], dilations=[1,2], pads=[1,1,1,1]>(x, FP32[4,8,3,2]~1);"
                "output y FP32");
    const hg_tensor *x = subject_tensors(&c.s, 1, "FP32[2,8,9,9]~(1,2)");
    run_on(&c, c.runner, x);
    const hg_moments *m = &finish(&c)->layers[0];
    assert_true(m->channels == DEPTH && m->taps == TAPS);
    for (int input = 0; input < TAPS * DEPTH; input++) {
        const int tap = input / DEPTH, pixels = 2 * OUTPUT_SIDE * OUTPUT_SIDE;
        double sum = 0;
        for (int pixel = 0; pixel < pixels; pixel++) {
            const int image = pixel / (OUTPUT_SIDE * OUTPUT_SIDE);
            const int row = pixel / OUTPUT_SIDE % OUTPUT_SIDE * 2 - 1 + tap / 2,
                      column = pixel % OUTPUT_SIDE * 2 - 1 + tap % 2 * 2;
            if (row >= 0 && row < SIDE && column >= 0 && column < SIDE)
                sum += pow(test_tensor_value(x, ((image * DEPTH + input % DEPTH) * SIDE + row) * SIDE + column), 2);
        }
        assert_float_equal(m->sizes[input], sqrt(sum / pixels), 1e-5);
    }
    school_close(&c);
}

static const hg_tensor *answer(school *c, hg_precision precision, const hg_calibration *calibration) {
    hg_placement layers[] = {{0, HG_PRECISION_F32}, {0, precision}};
    hg_engine *engine;
    hg_runner *runner;
    subject *s = &c->s;
    expect_ok(hg_engine_create(s->model, &(hg_plan){.layers = layers, .calibration = calibration}, &s->devices, &engine,
                               &s->err),
              &s->err);
    assert_int_equal(hg_engine_packed(engine, HG_PHASE_PREFILL, 1)->is_calibrated,
                     calibration && precision != HG_PRECISION_F32);
    expect_ok(hg_runner_create(engine, &runner, &s->err), &s->err);
    const hg_tensor *outputs = run_on(c, runner, funnel_inputs(c, 99));
    hg_runner_destroy(runner);
    hg_engine_destroy(engine);
    return outputs;
}

static void stored_bytes_lessen_the_error_on_other_inputs_alike_each_time(void **state) {
    school c;
    school_open(&c, *state, funnel);
    for (int run = 0; run < 4; run++) run_on(&c, c.runner, funnel_inputs(&c, run));
    const hg_calibration *first = finish(&c), *second = finish(&c);
    assert_true(first->id == second->id);
    const hg_tensor *exact = answer(&c, HG_PRECISION_F32, first), *calibrated = answer(&c, HG_PRECISION_W4, first);
    assert_true(test_tensor_error(calibrated, exact) <
                0.6 * test_tensor_error(answer(&c, HG_PRECISION_W4, NULL), exact));
    assert_true(test_tensor_error(answer(&c, HG_PRECISION_W4, second), calibrated) == 0);
    run_on(&c, c.runner, funnel_inputs(&c, 4));
    assert_true(finish(&c)->id != first->id);
    school_close(&c);
}

static void rows_that_are_empty_huge_or_not_finite_teach_nothing(void **state) {
    static const char *const useless[] = {"0", "nan", "inf", "1e30"};
    school c;
    school_open(&c, *state, "input x FP32[N,64]; y = MatMul(x, FP32[64,48]~1); output y FP32[N,48]");
    for (size_t i = 0; i < HG_COUNT(useless); i++) {
        const hg_tensor x = test_tensor(&c.s.arena, 0, "FP32[3,64]{%s}", useless[i]);
        run_on(&c, c.runner, &x);
    }
    assert_int_equal(finish(&c)->layers[0].channels, 0);
    run_on(&c, c.runner, subject_tensors(&c.s, 0, "FP32[1,64]{-3}"));
    assert_true(finish(&c)->layers[0].sizes[5] == 3);
    school_close(&c);
}

static void one_enormous_row_does_not_drown_the_others(void **state) {
    school c;
    school_open(&c, *state, "input x FP32[N,64]; y = MatMul(x, FP32[64,48]~1); output y FP32[N,48]");
    const hg_tensor *x = subject_tensors(&c.s, 0, "FP32[200,64]{1}");
    ((float *)x->data)[7] = 1e4f;
    run_on(&c, c.runner, x);
    assert_true(finish(&c)->layers[0].sizes[7] < 3);
    school_close(&c);
}

static void damaged_bytes_are_refused(void **state) {
    school c;
    school_open(&c, *state, funnel);
    run_on(&c, c.runner, funnel_inputs(&c, 0));
    const hg_calibration *out = finish(&c);
    unsigned char *copy = memcpy(hg_arena_array(&c.s.arena, c.size + 1, 1, &c.s.err), c.bytes, c.size);
    for (size_t at = 0; at < c.size; at++) {
        assert_int_equal(read_bytes(&c, copy, at, &out), HG_INVALID);
        copy[at] ^= 0x80;
        assert_int_equal(read_bytes(&c, copy, c.size, &out), at / 4 == 1 ? HG_UNSUPPORTED : HG_INVALID);
        copy[at] ^= 0x80;
    }
    expect_error(read_bytes(&c, copy, c.size + 1, &out), HG_INVALID, &c.s.err, "damaged");
    c.layers = (hg_layer[]){c.layers[0], {"other", .weight_count = c.layers[1].weight_count}};
    expect_error(read_bytes(&c, copy, c.size, &out), HG_INVALID, &c.s.err, "another model's");
    school_close(&c);
}

/* Their digests are right. */
static void wrong_numbers_and_shapes_are_refused(void **state) {
    school c;
    school_open(&c, *state, funnel);
    static const int8_t loadings[CHANNELS];
    float sizes[CHANNELS] = {NAN};
    hg_moments moments[2] = {[1] = {CHANNELS / 2, 1, 1, sizes, sizes + 1, loadings}};
    const hg_calibration *out;
    subject *s = &c.s;
    expect_ok(hg_calibration_write(moments, c.layers, 2, &s->arena, &c.bytes, &c.size, &s->err), &s->err);
    expect_error(read_bytes(&c, c.bytes, c.size, &out), HG_INVALID, &s->err, "out of range");
    sizes[0] = 1;
    expect_ok(hg_calibration_write(moments, c.layers, 2, &s->arena, &c.bytes, &c.size, &s->err), &s->err);
    expect_ok(read_bytes(&c, c.bytes, c.size, &out), &s->err);
    hg_engine *engine;
    const hg_plan plan = {.layers = (hg_placement[]){{0, HG_PRECISION_W8}, {0, HG_PRECISION_W8}}, .calibration = out};
    expect_error(hg_engine_create(s->model, &plan, &s->devices, &engine, &s->err), HG_INVALID, &s->err,
                 "another shape");
    school_close(&c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(moments_are_the_mean_products_in_memory_that_does_not_grow),
        scratch_test(a_convolution_is_seen_through_its_window),
        scratch_test(stored_bytes_lessen_the_error_on_other_inputs_alike_each_time),
        scratch_test(rows_that_are_empty_huge_or_not_finite_teach_nothing),
        scratch_test(one_enormous_row_does_not_drown_the_others),
        scratch_test(damaged_bytes_are_refused),
        scratch_test(wrong_numbers_and_shapes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
