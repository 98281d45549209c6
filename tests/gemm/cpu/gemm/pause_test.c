/* A large layer stops by its pacer many times, and that changes no bit. */
#include "gemm/cpu/device.h"
#include "gemm/cpu/pacer.h"
#include "tests/check.h"

enum { M = 260, N = 4096, K = 1024, FEWEST_STOPS = 22 /* staging the input gives at most 18 */ };

typedef struct {
    hg_pacer pacer;
    int stops;
} counter;

/* It leaves `is_called` set, so that every chance to stop is taken. */
static void count_stop(hg_pacer *pacer) { ((counter *)pacer)->stops++; }

static float *make_values(size_t count) {
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = (float)(i * i % 101) / 50 - 1;
    return values;
}

static void expect_stops(hg_device *cpu, hg_precision precision, float *a, const float *b) {
    const hg_device_ops *ops = cpu->ops;
    const hg_weights weights = {b,
                                .groups = 1,
                                .outputs = N,
                                .channels = K,
                                .output_stride = K,
                                .channel_stride = 1,
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1},
                                .type = HG_F32};
    hg_error err;
    hg_packed *packed;
    expect_ok(ops->pack(cpu, &weights, precision, &packed, &err), &err);
    float *whole = calloc((size_t)M * N, sizeof *whole), *out = calloc((size_t)M * N, sizeof *out);
    hg_step step = {HG_STEP_GEMM,
                    packed->precision,
                    "layer",
                    {{a, HG_F32, {0, 0, K, 1}}},
                    {out, HG_F32, {0, 0, N, 1}},
                    .gemm = {{1, 1}, M, N, K, .groups = 1, .packed = packed, .alpha = 1}};
    const size_t scratch_bytes = ops->scratch_bytes(cpu, &step) + 1;
    expect_ok(ops->allocate(cpu, scratch_bytes, &step.scratch, &err), &err);
    hg_queue *queue;
    hg_program *program;
    expect_ok(ops->queue_create(cpu, &queue, &err), &err);
    expect_ok(ops->compile(queue, &step, 1, &program, &err), &err);
    expect_ok(ops->submit(program, 0, 1, &err), &err);
    memcpy(whole, out, (size_t)M * N * sizeof *out);
    memset(out, 0, (size_t)M * N * sizeof *out);

    counter stopping = {.pacer = {.stop_by = count_stop, .is_called = true}};
    hg_cpu_pace(cpu, &stopping.pacer);
    expect_ok(ops->submit(program, 0, 1, &err), &err);
    hg_cpu_pace(cpu, NULL);
    if (stopping.stops < FEWEST_STOPS) fail_msg("%s stopped %d times", hg_precision_name(precision), stopping.stops);
    assert_memory_equal(whole, out, (size_t)M * N * sizeof *out);

    ops->program_destroy(program);
    ops->queue_destroy(queue);
    ops->release(cpu, step.scratch, scratch_bytes);
    ops->release_packed(cpu, packed);
    free(whole);
    free(out);
}

/* With more threads, how many stops there are depends on how fast the others take the items. */
static void a_lone_thread_pauses_inside_a_layer(void **state) {
    (void)state;
    hg_device *cpu;
    hg_error err;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1, .keeps_int8 = true}, &cpu, &err), &err);
    float *a = make_values((size_t)M * K), *b = make_values((size_t)N * K);
    expect_stops(cpu, HG_PRECISION_F32, a, b);
    expect_stops(cpu, HG_PRECISION_W8, a, b);
    free(a);
    free(b);
    cpu->ops->destroy(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_lone_thread_pauses_inside_a_layer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
