/* Operators whose work can far exceed their tensors are paused and cancelled from within. */
#include <math.h>

#include "gemm/cpu/device.h"
#include "gemm/cpu/pacer.h"
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

/* More than any of these models has steps. */
enum { MANY_STOPS = 12 };

typedef struct {
    hg_pacer pacer;
    int stops, last_stop;
} counter;

static void count_stop(hg_pacer *pacer) {
    counter *self = (counter *)pacer;
    pacer->is_cancelled = ++self->stops == self->last_stop;
    pacer->is_called = !pacer->is_cancelled;
}

/* It is stopped wherever it can be, and cancelled at stop number `last_stop`. */
static hg_job run_stopped(subject *s, const hg_tensor *inputs, int last_stop) {
    counter self = {{count_stop, .is_called = true, .due_ns = UINT64_MAX}, .last_stop = last_stop};
    hg_cpu_pace(s->devices.devices[0], &self.pacer);
    const hg_job job = subject_run(s, inputs);
    hg_cpu_pace(s->devices.devices[0], NULL);
    assert_true(self.stops >= MANY_STOPS);
    return job;
}

/* On one thread, which does an item between two stops. Several might do none. */
static void open_body(subject *s, const char *folder, const char *input, const char *body) {
    char text[512];
    snprintf(text, sizeof text, "opset 20; input x %.*s; %s; output y FP32", (int)strcspn(input, "["), input, body);
    expect_ok(subject_open_text(s, folder, text, HG_PRECISION_F32), &s->err);
    hg_runner_destroy(s->runner);
    hg_engine_destroy(s->engine);
    hg_device **cpu = s->devices.devices;
    (*cpu)->ops->destroy(*cpu);
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1, .budget = &s->budget}, cpu, &s->err), &s->err);
    expect_ok(
        hg_engine_create(s->model, &(hg_plan){.layers = (hg_placement[2]){{0}}}, &s->devices, &s->engine, &s->err),
        &s->err);
    expect_ok(hg_runner_create(s->engine, &s->runner, &s->err), &s->err);
}

#define SUPPRESSION "y = Cast<to=1>(NonMaxSuppression(x, Reshape(Gather<axis=2>(x, 1), [1,1,-1]), [100000], [0.5]))"

static void each_is_cancelled_midway(void **state) {
    static const char *const examples[][2] = {
        {"FP32[1,8,1]~1", "y = DFT(x, 1048576)"},
        {"FP32[1,20000,4]~1", SUPPRESSION},
        {"FP32[700,700]~1", "y = Det(x)"},
        {"FP32[1400000]~1", "y, _ = TopK(x, [1400000])"},
        {"FP32[400000]~1", "y = Unique(x)"},
        {"INT64[100000]~(0,9)",
         "y = TfIdfVectorizer<mode='TF', min_gram_length=1, max_gram_length=9, max_skip_count=60, "
         "ngram_counts=[0], ngram_indexes=[0], pool_int64s=[3]>(x)"},
        {"INT64[900,900]{1}", "y = Cast<to=1>(MatMul(x, x))"},
        {"FP32[1,1,900,900]{1}", "y = MaxRoiPool<pooled_shape=[1,1]>(x, Tile(FP32[1,5]{0,0,0,899,899}, [9000,1]))"},
        {"FP32[1,1,12000,4]~1", "y = MatMul(Softmax(MatMul(x, Transpose<perm=[0,1,3,2]>(x))), x)"},
        {"FP32[1,1,160,160]~1", "y = MaxPool<kernel_shape=[80,80]>(x)"},
        {"FP32[9000,1,2]~1", "y = RNN(x, FP32[1,2,2]~1, FP32[1,2,2]~1)"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        subject s;
        open_body(&s, *state, examples[i][0], examples[i][1]);
        hg_job job = run_stopped(&s, subject_tensors(&s, 0, examples[i][0]), MANY_STOPS);
        if (job.status != HG_BUSY || !strstr(job.error.text, "cancelled")) fail_msg("%s ran on", examples[i][1]);
        subject_close(&s);
    }
}

/* The transform of an impulse at 1 goes once round the circle. */
static void a_paused_transform_is_right(void **state) {
    enum { LENGTH = 262147 };
    subject s;
    open_body(&s, *state, "FP32", "y = DFT(x, 262147)");
    hg_job job = run_stopped(&s, subject_tensors(&s, 0, "FP32[1,2,1]{0,1}"), -1);
    expect_ok(job.status, &job.error);
    const float *y = job.outputs->data;
    for (int64_t i = 0; i < LENGTH; i += 7)
        assert_true(hypot(y[2 * i] - cos(2 * M_PI * i / LENGTH), y[2 * i + 1] + sin(2 * M_PI * i / LENGTH)) < 1e-7);
    subject_close(&s);
}

/* Pairs of boxes along a line overlap by two thirds, and the further one has the higher score. */
static void a_paused_suppression_is_right(void **state) {
    enum { PAIRS = 3000 };
    subject s;
    open_body(&s, *state, "FP32", SUPPRESSION);
    hg_tensor *boxes = subject_tensors(&s, 0, "FP32[1,6000,4]{0}");
    for (int i = 0; i < 2 * PAIRS; i++) {
        const float left = (float)(5 * i - 4 * (i % 2));
        memcpy((float *)boxes->data + 4 * i, (float[]){0, left, 1, left + 5}, 4 * sizeof(float));
    }
    hg_job job = run_stopped(&s, boxes, -1);
    expect_ok(job.status, &job.error);
    assert_int_equal(job.outputs->shape.dims[0], PAIRS);
    for (int i = 0; i < PAIRS; i++) assert_true(test_tensor_value(job.outputs, 3 * i + 2) == 2 * (PAIRS - i) - 1);
    subject_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_is_cancelled_midway),
                                       scratch_test(a_paused_transform_is_right),
                                       scratch_test(a_paused_suppression_is_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
