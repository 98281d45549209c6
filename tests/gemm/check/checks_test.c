/* The guard of packed bytes, a device's record, and the CPU's checks of run-time operands and of f64. */
#include <float.h>

#include "gemm/check/parity.h"
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/cpu/features.h"
#include "gemm/cpu/gemm/check/product.h"
#include "gemm/reference.h"
#include "tests/check.h"

static const uint64_t second_ns = 1000000000;

typedef struct {
    hg_arena arena;
    unsigned short seed[3];
    hg_checks checks;
    hg_device *plain, *checked;
} bench;

static int64_t pick(bench *b, int64_t low, int64_t high) { return low + nrand48(b->seed) % (high - low + 1); }

static void *take(bench *b, size_t bytes) {
    char *memory = hg_arena_array(&b->arena, bytes + HG_DEVICE_ALIGNMENT, 1, &(hg_error){""});
    assert_non_null(memory);
    return memory + -(uintptr_t)memory % HG_DEVICE_ALIGNMENT;
}

static void any_byte_is_mended_and_so_is_a_long_run(void **state) {
    bench *b = *state;
    for (int round = 0; round < 24; round++) {
        const int64_t bytes = round ? 8 * pick(b, 1, 3000) : 4 << 18, all = bytes + (int64_t)hg_parity_bytes(bytes);
        char *data = take(b, all), *sound = take(b, all);
        for (int64_t i = 0; i < bytes; i++) data[i] = (char)pick(b, 0, 255);
        hg_parity_write(data, bytes, data + bytes);
        memcpy(sound, data, all);
        assert_int_equal(hg_parity_mend(data, bytes, data + bytes), HG_BYTES_INTACT);
        data[round % 4 == 3 ? all - 1 : pick(b, 0, bytes - 1)] ^= 0x10;
        assert_int_equal(hg_parity_mend(data, bytes, data + bytes), HG_BYTES_MENDED);
        if (!round) memset(data + 8192, 0, bytes / 64);
        assert_int_equal(hg_parity_mend(data, bytes, data + bytes), round ? HG_BYTES_INTACT : HG_BYTES_MENDED);
        assert_memory_equal(data, sound, all);
        if (round) continue;
        memset(data, 0, bytes / 32);
        assert_int_equal(hg_parity_mend(data, bytes, data + bytes), HG_BYTES_LOST);
    }
}

static void count_removals(void *context, const hg_checks *checks, const char *what, bool puts_out) {
    (void)checks, (void)what;
    *(int *)context += puts_out;
}

static void three_faults_within_an_hour_put_a_device_out(void **state) {
    (void)state;
    int removals = 0;
    hg_checks checks = {.listener = count_removals, .listener_context = &removals};
    const hg_device device = {.checks = &checks};
    hg_error err;
    for (int i = 0; i < 10; i++) assert_int_equal(hg_checks_refuse(&checks, "layer", false, &err), HG_DEVICE);
    hg_error_prefix(&err, "a model");
    assert_true(hg_checks_excuse(&device, &err));
    assert_false(hg_checks_excuse(&device, &(hg_error){"the kernel hangs"}));
    for (uint64_t i = 0; i < 10; i++) hg_checks_note_fault(&checks, "a fault", i * 1900 * second_ns);
    assert_false(hg_device_is_out(&device));
    for (int i = 0; i < 3; i++) hg_checks_note_fault(&checks, "a fault", 9 * 1900 * second_ns);
    assert_true(hg_device_is_out(&device) && removals == 1 && checks.doubts == 10 && checks.faults == 13);
    assert_false(hg_checks_excuse(&device, &err));
    expect_error(hg_checks_admit(&checks, &err), HG_DEVICE, &err, "too many wrong results");
}

static hg_operand draw_operand(bench *b, hg_type type, int64_t products, int64_t rows, int64_t columns, double scale) {
    const hg_operand operand = {take(b, products * rows * columns * 8), type, {0, rows * columns, columns, 1}};
    const bool is_constant = scale != 1 && pick(b, 0, 1);
    for (int64_t i = 0; i < products * rows * columns; i++)
        hg_reference_set_real(&operand, i, scale * (is_constant ? 0.1 : 2 * erand48(b->seed) - 1));
    return operand;
}

static double draw_scale(bench *b, hg_type type, bool is_hostile) {
    static const double powers[] = {-1.1, -1, -0.5, 0.1, 0.5, 0.99, 1.1};
    return is_hostile ? pow(type == HG_F64 ? DBL_MAX : FLT_MAX, powers[pick(b, 0, HG_COUNT(powers) - 1)]) : 1;
}

static hg_step draw_product(bench *b, hg_type type, bool is_hostile) {
    const int64_t products = type == HG_F64 ? 1 : pick(b, 1, 3), m = pick(b, 1, 15), n = pick(b, 1, 70),
                  k = pick(b, 1, 300);
    hg_step step = {HG_STEP_GEMM, .name = "product", .out = draw_operand(b, type, products, m, n, 1),
                    .gemm = {{1, products}, m, n, k, 1, .alpha = 1}};
    step.in[HG_GEMM_A] = draw_operand(b, type, products, m, k, draw_scale(b, type, is_hostile));
    step.in[HG_GEMM_B] = draw_operand(b, type, products, k, n, draw_scale(b, type, is_hostile));
    if (pick(b, 0, 1)) step.in[HG_GEMM_B].strides[2] = 1, step.in[HG_GEMM_B].strides[3] = k;
    if (type == HG_F64) return step;
    step.gemm.alpha = -0.5f * (float)draw_scale(b, type, is_hostile);
    if (pick(b, 0, 1))
        step.in[HG_GEMM_RESIDUAL] = draw_operand(b, type, products, m, n, draw_scale(b, type, is_hostile));
    return step;
}

static size_t out_bytes(const hg_step *step) {
    return step->gemm.batch[1] * step->gemm.m * step->gemm.n * hg_type_bytes(step->out.type);
}

static void *run_on(bench *b, hg_device *device, hg_step step) {
    hg_queue *queue;
    hg_program *program;
    hg_error err;
    step.out.data = take(b, out_bytes(&step));
    step.scratch = take(b, device->ops->scratch_bytes(device, &step));
    expect_ok(device->ops->queue_create(device, &queue, &err), &err);
    expect_ok(device->ops->compile(queue, &step, 1, &program, &err), &err);
    expect_ok(device->ops->submit(program, 0, 1, &err), &err);
    device->ops->program_destroy(program);
    device->ops->queue_destroy(queue);
    return step.out.data;
}

static void products_keep_their_bits_and_blame_no_operand(void **state) {
    bench *b = *state;
    for (int round = 0; round < 300; round++) {
        hg_step step = draw_product(b, round % 3 ? HG_F32 : HG_F64, round >= 40);
        if (step.out.type == HG_F32) step.gemm.activation = (hg_function)pick(b, 0, HG_FN_LAST_ACTIVATION);
        assert_memory_equal(run_on(b, b->checked, step), run_on(b, b->plain, step), out_bytes(&step));
        assert_true(b->checks.faults == 0 && (round >= 40 || b->checks.doubts == 0));
    }
    assert_int_equal(b->checks.steps, 300);
}

static double first_rows_threshold(const hg_step *step) {
    const hg_gemm_step *g = &step->gemm;
    const hg_operand *weights = &step->in[HG_GEMM_B], *residual = &step->in[HG_GEMM_RESIDUAL];
    double size = 0;
    for (int64_t column = 0; column < g->n; column++) {
        if (residual->data) size += fabs(hg_reference_real(residual, column));
        for (int64_t k = 0; k < g->k; k++)
            size += fabs(g->alpha * hg_reference_real(&step->in[HG_GEMM_A], k) *
                         hg_reference_real(weights, k * weights->strides[2] + column * weights->strides[3]));
    }
    return (8 + sqrt((double)g->k) / 2 + 2 * sqrt((double)g->k / (double)g->n)) * size *
           (step->out.type == HG_F64 ? 0x1p-53 : 0x1p-24);
}

/* The product's own rounding may hide a part of the threshold. */
static void every_flipped_output_above_the_threshold_shows(void **state) {
    bench *b = *state;
    hg_cpu cpu;
    hg_error err;
    const hg_kernel *kernel;
    expect_ok(hg_cpu_detect(NULL, &cpu, &err), &err);
    expect_ok(hg_pool_create(2, &cpu.pool, &err), &err);
    expect_ok(hg_kernel_find(&cpu, HG_PRECISION_F32, &kernel, &err), &err);
    for (int round = 0; round < 12; round++) {
        hg_step step = draw_product(b, round % 2 ? HG_F32 : HG_F64, false);
        char *bytes = step.out.data = run_on(b, b->plain, step);
        step.scratch = take(b, hg_product_check_bytes(&step));
        const double right = hg_reference_real(&step.out, 0), threshold = first_rows_threshold(&step);
        for (size_t bit = 0; bit < 8 * hg_type_bytes(step.out.type); bit++) {
            bytes[bit / 8] ^= (char)(1 << bit % 8);
            const double moved = fabs(hg_reference_real(&step.out, 0) - right);
            const hg_row_verdict verdict = hg_product_check(&step, NULL, kernel->routines, cpu.pool);
            assert_true(verdict == HG_VERDICT_RIGHT ? moved < 1.25 * threshold : !(moved < 0.75 * threshold));
            bytes[bit / 8] ^= (char)(1 << bit % 8);
        }
    }
    hg_pool_destroy(cpu.pool);
}

static void packed_f64_weights_are_mended(void **state) {
    bench *b = *state;
    hg_step step = draw_product(b, HG_F64, false);
    const void *right = run_on(b, b->plain, step);
    const hg_operand *from = &step.in[HG_GEMM_B];
    const hg_weights weights = {from->data,
                                NULL,
                                1,
                                step.gemm.n,
                                step.gemm.k,
                                from->strides[3],
                                from->strides[2],
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1},
                                .type = HG_F64};
    hg_packed *packed;
    hg_error err;
    expect_ok(b->checked->ops->pack(b->checked, &weights, HG_PRECISION_F32, &packed, &err), &err);
    step.gemm.packed = packed, step.in[HG_GEMM_B].data = NULL;
    char *first_weight = memmem(packed, packed->bytes, weights.data, sizeof(double));
    assert_non_null(first_weight);
    for (uint64_t byte = 3; byte < sizeof(double); byte++) {
        assert_memory_equal(run_on(b, b->checked, step), right, out_bytes(&step));
        assert_int_equal(b->checks.faults, byte - 3);
        first_weight[byte] ^= 0x40;
    }
    b->checked->ops->release_packed(b->checked, packed);
}

static int set_up(void **state) {
    static bench b;
    hg_error err;
    *state = memset(&b, 0, sizeof b);
    b.seed[0] = 11;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, &b.plain, &err), &err);
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 2}, &b.checked, &err), &err);
    hg_cpu_set_checks(b.checked, &b.checks);
    return 0;
}

static int tear_down(void **state) {
    bench *b = *state;
    b->plain->ops->destroy(b->plain);
    b->checked->ops->destroy(b->checked);
    hg_arena_fini(&b->arena);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_byte_is_mended_and_so_is_a_long_run, set_up, tear_down),
        cmocka_unit_test(three_faults_within_an_hour_put_a_device_out),
        cmocka_unit_test_setup_teardown(products_keep_their_bits_and_blame_no_operand, set_up, tear_down),
        cmocka_unit_test_setup_teardown(every_flipped_output_above_the_threshold_shows, set_up, tear_down),
        cmocka_unit_test_setup_teardown(packed_f64_weights_are_mended, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
