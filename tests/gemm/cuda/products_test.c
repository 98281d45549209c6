/* Layers that reach each of the CUDA device's ways to multiply, on the stand-in or a card. Operands are -1, 0 or 1,
 * which every precision holds almost exactly, so one lost or doubled product shows. */
#include <math.h>

#include "base/arena.h"
#include "gemm/check/record.h"
#include "gemm/reference.h"
#include "gemm/reference_parts.h"
#include "tests/check.h"
#include "tests/gemm/cuda/flip.h"
#include "tests/support/module.h"

typedef struct {
    const char *name;
    int64_t images, input[2], channels, outputs, groups; /* with no input it is plain, and `images` counts rows */
    int64_t kernel[2], stride, pad;
    bool has_residual;
} layer;

/* The tiles named are those of the stand-in's four multiprocessors. */
static const layer layers[] = {
    {"large tiles", 2, {15, 14}, 16, 120, 1, {3, 3}, 1, 1, true},
    {"small tiles", 3, {9, 8}, 16, 40, 1, {3, 3}, 1, 1, false},
    {"split depth", 2, {4, 5}, 240, 24, 1, {3, 3}, 1, 1, true},
    {"ragged groups", 2, {9, 7}, 6, 11, 3, {2, 3}, 1, 1, true},
    {"folded stem", 2, {18, 21}, 3, 16, 1, {7, 7}, 2, 3, false},
    {"patches", 2, {14, 21}, 3, 24, 1, {7, 7}, 7, 0, false},
    {"folded sound", 2, {1, 303}, 1, 16, 1, {1, 10}, 5, 0, false},
    {"pointwise", 2, {5, 6}, 48, 32, 1, {1, 1}, 1, 0, true},
    {"padded pointwise", 2, {5, 6}, 48, 32, 1, {1, 1}, 2, 1, false},
    {"images scaled in parts", 2, {40, 30}, 32, 8, 1, {1, 1}, 3, 0, false},
    {"two rows", 2, {0}, 2600, 40, 1, {1, 1}, 1, 0, false},
    {"some rows", 27, {0}, 1100, 23, 1, {1, 1}, 1, 0, true},
    {"many rows", 70, {0}, 1040, 48, 1, {1, 1}, 1, 0, true},
    {"shallow rows", 130, {0}, 77, 37, 1, {1, 1}, 1, 0, true},
    {"many ragged rows", 35, {0}, 1031, 37, 1, {1, 1}, 1, 0, false},
};

typedef struct {
    hg_queue *queue;
    hg_arena arena;
    uint32_t random;
    hg_weights weights;
    hg_step step;                /* in the host's memory */
    int64_t in_count, out_count; /* elements */
    int64_t images;
    char flipped_bits; /* of the first weight's highest byte; the step must then be refused */
} rig;

static hg_operand draw(rig *r, hg_type type, int64_t count, int64_t row_stride) {
    hg_error err;
    hg_operand operand = {hg_arena_array(&r->arena, count, hg_type_bytes(type), &err), type, {0, 0, row_stride, 1}};
    assert_non_null(operand.data);
    for (int64_t i = 0; i < count; i++) {
        r->random = r->random * 1664525u + 1013904223u;
        hg_reference_set_real(&operand, i, (double)((r->random >> 16) % 3) - 1);
    }
    return operand;
}

static void describe(rig *r, const layer *l, hg_type type) {
    const int64_t taps = l->kernel[0] * l->kernel[1], k = taps * l->channels, n = l->groups * l->outputs;
    hg_gemm_step gemm = {{1, 1}, l->images, n, k, l->groups, .alpha = 1, .activation = HG_FN_RELU};
    gemm.is_windowed = l->input[0] > 0;
    gemm.window.images = r->images = l->images;
    r->weights = (hg_weights){
        draw(r, HG_F32, n * k, 0).data, draw(r, HG_F32, n, 0).data, l->groups, l->outputs, l->channels, k, taps, 1,
        .is_windowed = gemm.is_windowed};
    r->in_count = l->images * l->groups * l->channels;
    for (int axis = 0; axis < 2; axis++) {
        gemm.window.kernel[axis] = r->weights.kernel[axis] = l->kernel[axis];
        gemm.window.stride[axis] = r->weights.stride[axis] = l->stride;
        gemm.window.dilation[axis] = r->weights.dilation[axis] = 1;
        if (!gemm.is_windowed) continue;
        gemm.window.pad_before[axis] = l->pad;
        r->in_count *= gemm.window.input[axis] = l->input[axis];
        gemm.m *= gemm.window.output[axis] = (l->input[axis] + 2 * l->pad - l->kernel[axis]) / l->stride + 1;
    }
    r->out_count = gemm.m * n;
    r->step = (hg_step){.kind = HG_STEP_GEMM, .name = l->name, .gemm = gemm, .out = draw(r, type, r->out_count, n)};
    r->step.in[HG_GEMM_A] = draw(r, type, r->in_count, k);
    if (l->has_residual) r->step.in[HG_GEMM_RESIDUAL] = draw(r, type, r->out_count, n);
}

static void place(const rig *r, hg_operand *operand, int64_t count) {
    if (!operand->data) return;
    const void *host = operand->data;
    hg_device *device = r->queue->device;
    hg_error err;
    const size_t bytes = count * hg_type_bytes(operand->type);
    expect_ok(device->ops->allocate(device, bytes, &operand->data, &err), &err);
    expect_ok(device->ops->upload(r->queue, operand->data, host, bytes, &err), &err);
}

/* Leaves the result in the host's output, and gives the precision that it really ran in. */
static hg_precision run_on_card(const rig *r, hg_precision precision) {
    hg_device *device = r->queue->device;
    const hg_device_ops *ops = device->ops;
    hg_error err;
    hg_packed *packed;
    expect_ok(ops->pack(device, &r->weights, precision, &packed, &err), &err);
    const int64_t weight_bytes = hg_cuda_element_bytes(packed->precision);
    if (r->flipped_bits) flip_on_card(device, packed, weight_bytes - 1, r->flipped_bits);
    hg_step step = r->step;
    step.gemm.packed = packed;
    step.precision = packed->precision;
    assert_true(ops->supports(device, &step));
    const size_t scratch_bytes = ops->scratch_bytes(device, &step), item_bytes = hg_type_bytes(step.out.type);
    if (scratch_bytes) expect_ok(ops->allocate(device, scratch_bytes, &step.scratch, &err), &err);
    place(r, &step.in[HG_GEMM_A], r->in_count);
    place(r, &step.in[HG_GEMM_RESIDUAL], r->out_count);
    place(r, &step.out, r->out_count);

    hg_program *program;
    expect_ok(ops->compile(r->queue, &step, 1, &program, &err), &err);
    expect_ok(ops->submit(program, 0, 1, &err), &err);
    expect_ok(ops->download(r->queue, r->step.out.data, step.out.data, r->out_count * item_bytes, &err), &err);
    const hg_status status = ops->wait(r->queue, &(uint64_t){0}, &err);
    r->flipped_bits ? expect_error(status, HG_DEVICE, &err, "does not match its checksum") : expect_ok(status, &err);
    ops->program_destroy(program);
    if (step.scratch) ops->release(device, step.scratch, scratch_bytes);
    if (step.in[HG_GEMM_RESIDUAL].data) ops->release(device, step.in[HG_GEMM_RESIDUAL].data, r->out_count * item_bytes);
    ops->release(device, step.in[HG_GEMM_A].data, r->in_count * item_bytes);
    ops->release(device, step.out.data, r->out_count * item_bytes);
    ops->release_packed(device, packed);
    return step.precision;
}

static void check_precision(const rig *r, hg_precision wanted_precision, const float *wanted) {
    const hg_precision precision = run_on_card(r, wanted_precision);
    /* A scale that has met NaN spoils all that it scales, which is the first row or image and no more. */
    const bool has_scales = precision == HG_PRECISION_INT8 || precision == HG_PRECISION_FP8;
    for (int64_t i = 0; i < r->out_count; i++) {
        const double found = hg_reference_real(&r->step.out, i);
        const bool must_be_nan = isnan(wanted[i]) || (has_scales && i < r->out_count / r->images);
        /* A block's scale has 8 bits. */
        if (must_be_nan ? isnan(found) : fabs(found - wanted[i]) <= 0.012 * wanted[i] + 0.05) continue;
        fail_msg("%s in %s on %s: element %lld is %g, not %g", r->step.name, hg_precision_name(precision),
                 hg_type_name(r->step.out.type), (long long)i, found, must_be_nan ? NAN : wanted[i]);
    }
}

/* Each layer has one NaN in its first row or image. It must pass ReLU, and reach no window that does not hold it. */
static void check_layers(rig *r, hg_type type, unsigned precisions) {
    for (const layer *l = layers; l < layers + HG_COUNT(layers); l++) {
        describe(r, l, type);
        hg_reference_set_real(&r->step.in[HG_GEMM_A], l->input[1] > 12 ? 12 * l->groups * l->channels : 0, NAN);
        hg_step exact = r->step;
        exact.out = draw(r, HG_F32, r->out_count, r->step.gemm.n);
        hg_error err;
        expect_ok(hg_reference_run(&exact, &r->weights, &err), &err);
        for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
            if (precisions >> p & 1 && hg_device_has(r->queue->device, p)) check_precision(r, p, exact.out.data);
        hg_arena_fini(&r->arena);
    }
}

static void wide_activations_give_the_reference(void **state) {
    check_layers(*state, HG_F32, ~(1u << HG_PRECISION_BF16));
}

static void narrow_activations_give_the_reference(void **state) {
    check_layers(*state, HG_BF16, 1u << HG_PRECISION_BF16 | 1u << HG_PRECISION_FP8 | 1u << HG_PRECISION_W4);
}

static void sums_that_could_overflow_int32_take_a_wider_precision(void **state) {
    rig *r = *state;
    describe(r, &(layer){"deep", 1, {0}, 140000, 1, 1, {1, 1}, 1, 0, false}, HG_F32);
    float *a = r->step.in[HG_GEMM_A].data;
    for (int64_t i = 0; i < r->in_count; i++) a[i] = 1;
    r->weights.data = a;
    r->weights.bias = NULL;
    assert_int_not_equal(run_on_card(r, HG_PRECISION_INT8), HG_PRECISION_INT8);
    assert_true(*(const float *)r->step.out.data == 140000);
    hg_arena_fini(&r->arena);
}

static void look_up(rig *r, hg_precision precision, const int32_t *indices, int64_t count, float *rows) {
    hg_device *device = r->queue->device;
    const hg_device_ops *ops = device->ops;
    hg_error err;
    hg_packed *packed;
    expect_ok(ops->pack(device, &r->weights, precision, &packed, &err), &err);
    const int64_t elements = count * r->weights.channels;
    hg_step step = {.kind = HG_STEP_GATHER, .name = "rows", .out = {.data = rows, .type = HG_F32}};
    step.gather = (hg_gather_step){{1, r->weights.outputs, r->weights.channels}, count, packed};
    step.in[HG_GATHER_INDICES] = (hg_operand){.data = (void *)indices, .type = HG_I32};
    assert_true(ops->supports(device, &step));
    place(r, &step.in[HG_GATHER_INDICES], count);
    place(r, &step.out, elements);
    hg_program *program;
    expect_ok(ops->compile(r->queue, &step, 1, &program, &err), &err);
    expect_ok(ops->submit(program, 0, 1, &err), &err);
    expect_ok(ops->download(r->queue, rows, step.out.data, elements * sizeof *rows, &err), &err);
    expect_error(ops->wait(r->queue, &(uint64_t){0}, &err), HG_INVALID, &err, "rows: index 37 is outside -37 to 36");
    ops->program_destroy(program);
    ops->release(device, step.in[HG_GATHER_INDICES].data, count * sizeof *indices);
    ops->release(device, step.out.data, elements * sizeof *rows);
    ops->release_packed(device, packed);
}

/* Rows and blocks differ in size, so that another's scale shows. The last index is a bad one. */
static void rows_of_packed_weights_can_be_looked_up(void **state) {
    enum { OUTPUTS = 37, CHANNELS = 150 };
    rig *r = *state;
    describe(r, &(layer){"table", 1, {0}, CHANNELS, OUTPUTS, 1, {1, 1}, 1, 0, false}, HG_F32);
    const hg_operand table = draw(r, HG_F16, OUTPUTS * CHANNELS, CHANNELS);
    for (int i = 0; i < OUTPUTS * CHANNELS; i++)
        hg_reference_set_real(&table, i, ldexp(hg_reference_real(&table, i), i / CHANNELS % 5 + i % CHANNELS / 32 % 3));
    r->weights.data = table.data;
    r->weights.type = table.type;
    const int32_t indices[] = {0, 9, 36, -14, 18, OUTPUTS};
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++) {
        if (!hg_device_has(r->queue->device, p)) continue;
        float rows[HG_COUNT(indices)][CHANNELS] = {{0}};
        look_up(r, p, indices, HG_COUNT(indices), rows[0]);
        for (size_t i = 0; i < (HG_COUNT(indices) - 1) * CHANNELS; i++) {
            const double wanted = hg_reference_real(&table, (indices[i / CHANNELS] + OUTPUTS) % OUTPUTS * CHANNELS +
                                                                (int64_t)(i % CHANNELS));
            assert_true(fabs(rows[i / CHANNELS][i % CHANNELS] - wanted) <= 0.012 * fabs(wanted));
        }
    }
    hg_arena_fini(&r->arena);
}

static int open_card(void **state) {
    rig *r = *state = calloc(1, sizeof *r);
    hg_device *device = NULL;
    test_open_module(getenv("HELMGEMM_CUDA_MODULE"), &device, 1);
    hg_error err;
    return !r || !device || device->ops->queue_create(device, &r->queue, &err) != HG_OK;
}

/* The least bit in int8. Elsewhere it changes a weight of 1 by about as much, since the deepest layer's threshold
 * is about a half. */
static char choose_flip(hg_precision precision) {
    switch (precision) {
    case HG_PRECISION_INT8:
    case HG_PRECISION_W4: return 0x01;
    case HG_PRECISION_W8: return (char)0x80;
    case HG_PRECISION_FP8: return 0;
    default: return 0x20;
    }
}

/* Each layer meets a few of the precisions, and each precision every way to multiply. */
static void checks_change_no_answer_and_catch_a_flipped_weight(void **state) {
    rig *r = *state;
    hg_device *device = r->queue->device;
    for (size_t i = 0; i < HG_COUNT(layers); i++) {
        describe(r, &layers[i], HG_F32);
        for (int64_t at = 0; at < r->in_count; at += layers[i].channels) ((float *)r->step.in[HG_GEMM_A].data)[at] = 1;
        *(float *)r->weights.data = 1;
        for (hg_precision precision = i % 4; precision < HG_PRECISION_COUNT; precision += 4) {
            if (!hg_device_has(device, precision)) continue;
            run_on_card(r, precision);
            const float *unchecked = r->step.out.data;
            hg_checks checks = {0};
            device->checks = &checks;
            r->step.out = draw(r, HG_F32, r->out_count, r->step.gemm.n);
            const hg_precision real = run_on_card(r, precision);
            for (int64_t at = 0; at < r->out_count; at++)
                assert_float_equal(((float *)r->step.out.data)[at], unchecked[at], real == HG_PRECISION_FP8 ? 1e-3 : 0);
            r->flipped_bits = choose_flip(real);
            run_on_card(r, precision);
            assert_true(checks.steps == 2 && checks.faults + checks.doubts == !!r->flipped_bits);
            assert_true(checks.faults || real != HG_PRECISION_INT8);
            device->checks = NULL, r->flipped_bits = 0;
        }
    }
}

static int close_card(void **state) {
    rig *r = *state;
    hg_device *device = r->queue->device;
    device->ops->queue_destroy(r->queue);
    device->ops->destroy(device);
    hg_arena_fini(&r->arena);
    free(r);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wide_activations_give_the_reference),
        cmocka_unit_test(narrow_activations_give_the_reference),
        cmocka_unit_test(sums_that_could_overflow_int32_take_a_wider_precision),
        cmocka_unit_test(checks_change_no_answer_and_catch_a_flipped_weight),
        cmocka_unit_test(rows_of_packed_weights_can_be_looked_up),
    };
    return cmocka_run_group_tests(tests, open_card, close_card);
}
