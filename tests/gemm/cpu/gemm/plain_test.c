/* Layers without a window, on values that could cost them their precision. */
#include <math.h>

#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

static void every_activation_is_close(void **state) {
    bench *b = *state;
    for (hg_function f = HG_FN_IDENTITY; f <= HG_FN_LAST_ACTIVATION; f++) {
        trial t;
        trial_init(&t, (trial_shape){.rows = 8,
                                     .outputs = 75,
                                     .channels = 100,
                                     .row_gap = 1,
                                     .has_bias = true,
                                     .has_residual = true,
                                     .activation = f});
        fill_random(b, &t);
        trial_run(&t, &b->cramped, b->kernel);
        expect_error_below(&t, tolerance(b->kernel));
        trial_fini(&t);
    }
}

static void tiny_and_huge_inputs_keep_their_precision(void **state) {
    bench *b = *state;
    const float sizes[] = {0, 1e-30f, 1e30f};
    for (size_t i = 0; i < HG_COUNT(sizes); i++) {
        trial t;
        trial_init(&t, (trial_shape){.rows = 5, .outputs = 33, .channels = 110});
        fill_random(b, &t);
        floats_fill(t.input, -sizes[i], sizes[i], b->seed);
        trial_run(&t, &b->cpu, b->kernel);
        expect_error_below(&t, tolerance(b->kernel));
        trial_fini(&t);
    }
}

/* As in GPT-2's output layer. The bias takes away what that channel adds to every output, so its error would show. */
static void a_huge_channel_with_even_weights_costs_no_precision(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 130,
                                 .outputs = 70,
                                 .channels = 115,
                                 .row_gap = 1,
                                 .has_bias = true,
                                 .columns_are_dense = pick(b, 0, 1)});
    fill_random(b, &t);
    for (int64_t row = 0; row < t.shape.rows; row++) t.input.data[row * t.pixel_stride + 5] += 200;
    for (int64_t column = 0; column < t.shape.outputs; column++) {
        *trial_weight(&t, column, 5, 0) = 0.25f + *trial_weight(&t, column, 5, 0) / 200;
        t.bias.data[column] = -50;
    }
    trial_run(&t, &b->cramped, b->kernel);
    expect_error_below(&t, fmax(tolerance(b->kernel), 1e-4));
    trial_fini(&t);
}

/* Channel 0 is even over the large columns alone, and channel 1, which meets only zeros, over all of them. */
static void centring_leaves_small_columns_their_precision(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 4, .outputs = 96, .channels = 128});
    fill_random(b, &t);
    for (int64_t row = 0; row < t.shape.rows; row++) t.input.data[row * t.pixel_stride + 1] = 0;
    for (int64_t column = 0; column < t.shape.outputs; column++) {
        for (int64_t c = 0; column >= 64 && c < t.shape.channels; c++) *trial_weight(&t, column, c, 0) *= 1e-3f;
        if (column < 64) *trial_weight(&t, column, 0, 0) = 1;
        *trial_weight(&t, column, 1, 0) = 1e-4f;
    }
    trial_run(&t, &b->cpu, b->kernel);
    trial_error(&t);
    for (int64_t i = 0; i < t.out.count; i++)
        if (i % t.shape.outputs >= 64)
            assert_true(fabsf(t.out.data[i] - t.expected.data[i]) < 2e-3 * tolerance(b->kernel));
    trial_fini(&t);
}

static void a_nan_weight_shows_in_its_column_alone(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 2, .outputs = 3, .channels = 110, .activation = HG_FN_RELU});
    fill_random(b, &t);
    *trial_weight(&t, 1, 40, 0) = NAN;
    trial_run(&t, &b->cpu, b->kernel);
    for (int i = 0; i < 6; i++) assert_int_equal(isnan(t.out.data[i]) != 0, i % 3 == 1);
    trial_fini(&t);
}

static void rows_depend_on_neither_neighbours_nor_threads(void **state) {
    for (int64_t copies = 5; copies < 200; copies = 2 * copies - 2)
        expect_same_in_company(
            *state, (trial_shape){.rows = 1, .outputs = 40, .channels = 333, .activation = HG_FN_GELU}, copies);
}

int test_plain_layers(bench *b) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_activation_is_close, b),
        cmocka_unit_test_prestate(tiny_and_huge_inputs_keep_their_precision, b),
        cmocka_unit_test_prestate(a_huge_channel_with_even_weights_costs_no_precision, b),
        cmocka_unit_test_prestate(centring_leaves_small_columns_their_precision, b),
        cmocka_unit_test_prestate(a_nan_weight_shows_in_its_column_alone, b),
        cmocka_unit_test_prestate(rows_depend_on_neither_neighbours_nor_threads, b),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) + test_packing(b) + test_calibrated(b) + test_checked(b);
}
