/* The kernels of plain layers in w8 and w4. */
#include "gemm/cpu/gemm/blocks/format.h"
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

/* Of both operands in 8 bits. */
static const double byte_tolerance = 2e-2;

/* Runs the trial, and then gives the reference the weights that the kernel had, which leaves the activations' error. */
static void expect_close_to_rounded_weights(bench *b, trial *t) {
    hg_error err;
    hg_packed *packed;
    trial_run(t, pick(b, 0, 1) ? &b->cpu : &b->cramped, b->kernel);
    expect_ok(hg_layer_pack(&b->cpu, b->kernel, &t->weights, NULL, &packed, &err), &err);
    assert_true(((hg_packed_layer *)packed)->is_blocked);
    floats row = floats_create(t->shape.channels);
    for (int64_t column = 0; column < t->shape.outputs; column++) {
        hg_layer_read_output(packed, column, row.data);
        for (int64_t c = 0; c < row.count; c++) *trial_weight(t, column, c, 0) = row.data[c];
    }
    expect_error_below(t, byte_tolerance);
    floats_destroy(row);
    hg_layer_release(packed, NULL);
}

static void expect_shape_close(bench *b, int64_t rows, int64_t outputs, int64_t channels) {
    trial t;
    trial_init(&t, with_random_options(b, (trial_shape){.rows = rows, .outputs = outputs, .channels = channels}));
    t.step.gemm.activation = HG_FN_IDENTITY;
    fill_random(b, &t);
    expect_close_to_rounded_weights(b, &t);
    trial_fini(&t);
}

static void every_size_is_close(void **state) {
    bench *b = *state;
    const int64_t columns = b->kernel->blocks->columns, step = b->is_emulated ? 13 : 1;
    for (int64_t m = 1; m <= 2 * HG_TILE_ROWS + 1; m++)
        for (int64_t n = columns; n <= 2 * columns; n += step) expect_shape_close(b, m, n, pick(b, 48, HG_SPAN));
    for (int64_t k = 3 * HG_SPAN; k <= 4 * HG_SPAN; k += step) expect_shape_close(b, pick(b, 4, 9), pick(b, 5, 20), k);
    expect_shape_close(b, 211, 70, 100);
    expect_shape_close(b, 7, 600, 128);
}

/* A row that lies along a column gives the greatest sums. Even values are the longest unrotated, and sparse ones once
 * they are rotated; the others put all of a span's length into a few rotated values. */
static void rows_that_equal_columns_do_not_overflow(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 96, .outputs = 48, .channels = 2 * HG_SPAN});
    for (int64_t column = 0; column < t.shape.outputs; column++) {
        const int64_t kind = column % 6, period = (int64_t)1 << column / 6 % 7;
        for (int c = 0; c < t.shape.channels; c++) {
            const float kept = c % period ? 0.0f : 1.0f, sign = hg_span_sign(c % HG_SPAN);
            const float values[] = {1,           (float)pick(b, 0, 1) * 2 - 1,    kept,
                                    kept * sign, c % HG_SPAN < period ? sign : 0, (float)pick(b, -9, 9) / 9};
            *trial_weight(&t, column, c, 0) = t.input.data[2 * column * t.pixel_stride + c] = values[kind];
            t.input.data[(2 * column + 1) * t.pixel_stride + c] = -values[kind];
        }
    }
    expect_close_to_rounded_weights(b, &t);
    for (int64_t row = 0; row < t.shape.rows; row++) {
        const int64_t at = row * t.shape.outputs + row / 2;
        assert_true(fabsf(t.out.data[at] / t.expected.data[at] - 1) < 0.04f);
    }
    trial_fini(&t);
}

static void a_gated_step_multiplies_its_halves(void **state) {
    bench *b = *state;
    const hg_function gates[] = {HG_FN_SILU, HG_FN_RELU, HG_FN_GELU_TANH, HG_FN_IDENTITY};
    for (size_t i = 0; i < HG_COUNT(gates); i++) {
        trial t;
        trial_init(&t, (trial_shape){.rows = 1 + 5 * (int64_t)i,
                                     .outputs = 192,
                                     .channels = 100,
                                     .has_bias = i % 2,
                                     .activation = gates[i]});
        t.step.gemm.is_gated = true, t.step.gemm.n /= 2;
        fill_random(b, &t);
        expect_close_to_rounded_weights(b, &t);
        trial_fini(&t);
    }
}

static void gating_is_declined_unless_halves_have_whole_panels(void **state) {
    bench *b = *state;
    hg_error err;
    hg_packed *packed;
    trial t;
    trial_init(&t, (trial_shape){.rows = 1, .outputs = 3 * (int64_t)b->kernel->blocks->columns, .channels = HG_SPAN});
    expect_ok(hg_layer_pack(&b->cpu, b->kernel, &t.weights, NULL, &packed, &err), &err);
    t.step.gemm.packed = packed, t.step.gemm.is_gated = true, t.step.gemm.n /= 2;
    assert_false(hg_cpu_gemm.supports(&b->cpu, &t.step));
    hg_layer_release(packed, NULL);
    trial_fini(&t);
}

/* Unrotated, a step would be 100 / 127, and the others would be rounded to 0 or 1 of them: an error of a third. */
static void an_outlier_spares_its_neighbours(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 8, .outputs = HG_SPAN, .channels = HG_SPAN});
    floats_fill(t.input, -1, 1, b->seed);
    for (int64_t row = 0; row < t.shape.rows; row++) t.input.data[row * t.pixel_stride] = 100;
    for (int64_t c = 1; c < HG_SPAN; c++) *trial_weight(&t, c, c, 0) = 1;
    trial_run(&t, &b->cpu, b->kernel);
    expect_error_below(&t, 0.2);
    trial_fini(&t);
}

/* Each block of weights is the levels times a whole scale, and each of activations has a step of one. */
static void weights_on_the_levels_are_exact(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 8, .outputs = 37, .channels = 3 * HG_SPAN});
    floats_fill_whole(t.input, -9, 9, b->seed);
    for (int64_t i = 0; i < t.input.count; i += HG_W4_BLOCK) t.input.data[i + pick(b, 0, HG_W4_BLOCK - 1)] = -127;
    for (int64_t column = 0; column < t.shape.outputs; column++) {
        for (int64_t first = 0; first < t.shape.channels; first += HG_W4_BLOCK) {
            const int64_t scale = (first ? pick(b, 1, 120) : 120) * (pick(b, 0, 1) * 2 - 1);
            for (int64_t c = 0; c < HG_W4_BLOCK; c++)
                *trial_weight(&t, column, first + c, 0) =
                    (float)(scale * (hg_w4_levels[c ? pick(b, 0, 15) : 0] - HG_W4_ZERO));
        }
    }
    trial_run(&t, &b->cramped, b->kernel);
    expect_error_below(&t, 1e-6);
    trial_fini(&t);
}

/* Sixteen even steps out to each block's largest value err by 8.6% on these. */
static void bell_shaped_weights_err_less_than_in_even_steps(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 32, .outputs = 128, .channels = 256});
    floats_fill(t.input, -1, 1, b->seed);
    for (int64_t i = 0; i < t.weight_values.count; i++)
        t.weight_values.data[i] = (float)(sqrt(-2 * log(1 - erand48(b->seed))) * cos(2 * M_PI * erand48(b->seed)));
    trial_run(&t, &b->cpu, b->kernel);
    expect_error_below(&t, 0.081);
    trial_fini(&t);
}

static void values_keep_eight_bits(void **state) {
    bench *b = *state;
    enum { OUTPUTS = 100, VALUES = 30 };
    for (int64_t rows = 1; rows < 200; rows *= 11) {
        trial t;
        trial_init(&t, with_random_options(b, (trial_shape){.rows = rows, .outputs = OUTPUTS, .channels = 128}));
        t.weights.value_outputs = VALUES;
        fill_random(b, &t);
        trial_run(&t, &b->cramped, b->kernel);
        trial_error(&t);
        float worst[2] = {0, 0};
        for (int64_t at = 0; at < t.out.count; at++) {
            const int64_t column = at % t.step.out.strides[2];
            float *slot = &worst[column >= OUTPUTS - VALUES];
            if (column < OUTPUTS) *slot = fmaxf(*slot, fabsf(t.out.data[at] - t.expected.data[at]));
        }
        assert_true(worst[0] > 0.05f && worst[1] < 0.05f);
        expect_close_to_rounded_weights(b, &t);
        trial_fini(&t);
    }
}

int test_blocks(bench *b) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_size_is_close, b),
        cmocka_unit_test_prestate(rows_that_equal_columns_do_not_overflow, b),
        cmocka_unit_test_prestate(a_gated_step_multiplies_its_halves, b),
        cmocka_unit_test_prestate(gating_is_declined_unless_halves_have_whole_panels, b),
    };
    const struct CMUnitTest w8_tests[] = {cmocka_unit_test_prestate(an_outlier_spares_its_neighbours, b)};
    const struct CMUnitTest w4_tests[] = {
        cmocka_unit_test_prestate(values_keep_eight_bits, b),
        cmocka_unit_test_prestate(weights_on_the_levels_are_exact, b),
        cmocka_unit_test_prestate(bell_shaped_weights_err_less_than_in_even_steps, b),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (b->kernel->blocks->precision == HG_PRECISION_W8) return failures + cmocka_run_group_tests(w8_tests, NULL, NULL);
    return failures + cmocka_run_group_tests(w4_tests, NULL, NULL);
}
