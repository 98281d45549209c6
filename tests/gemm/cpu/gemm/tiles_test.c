/* A kernel's tiles at every size and depth, and the convolutions that run on them. */
#include <math.h>

#include "gemm/reference.h"
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

/* Small whole numbers, with the extremes that make every 8-bit scale exactly one. All precisions are exact on them. */
static void fill_exact(bench *b, trial *t, bool is_signed) {
    const trial_shape *s = &t->shape;
    int64_t taps = s->window.kernel[0] * s->window.kernel[1];
    hg_packed_layer layer = hg_layer_describe(b->kernel, s->groups, s->outputs, s->channels, taps);
    is_signed = is_signed && s->channels > 1;
    floats_fill_whole(t->input, is_signed ? -9 : 0, 9, b->seed);
    floats_fill_whole(t->weight_values, -9, 9, b->seed);
    floats_fill_whole(t->bias, -99, 99, b->seed);
    floats_fill_whole(t->residual, -99, 99, b->seed);
    for (int64_t c = 0; c < s->channels; c += layer.block_words * b->kernel->depth) {
        for (int64_t i = 0; i < t->pixels * s->groups; i++) {
            float *block = t->input.data + i / s->groups * t->pixel_stride + i % s->groups * s->channels + c;
            block[0] = is_signed ? -127 : 255;
            if (is_signed && b->kernel->precision == HG_PRECISION_INT8) block[1] = 128;
        }
        for (int64_t i = 0; i < t->step.gemm.n * taps; i++)
            *trial_weight(t, i / taps, c, i % taps) = pick(b, 0, 1) ? 127 : -127;
    }
    /* It is no bf16, so the layer stays in 32 bits. */
    if (b->kernel->precision == HG_PRECISION_F32 && pick(b, 0, 1)) t->weight_values.data[0] = 257;
}

static void expect_exact(bench *b, trial_shape shape) {
    trial t;
    trial_init(&t, shape);
    fill_exact(b, &t, pick(b, 0, 1));
    trial_run(&t, pick(b, 0, 1) ? &b->cpu : &b->cramped, b->kernel);
    expect_error_below(&t, 0);
    trial_fini(&t);
}

static void every_tile_size_is_exact(void **state) {
    bench *b = *state;
    for (int64_t m = 1; m <= HG_TILE_ROWS + 1; m++)
        for (int64_t n = 1; n <= b->kernel->columns + b->kernel->lanes + 1; n += b->is_emulated ? 5 : 1)
            expect_exact(b, with_random_options(b, (trial_shape){.rows = m, .outputs = n, .channels = pick(b, 1, 9)}));
}

static void every_depth_is_exact(void **state) {
    bench *b = *state;
    for (int64_t k = 1; k <= 3 * HG_W8_BLOCK + 1; k += b->is_emulated ? 7 : 1)
        expect_exact(
            b, with_random_options(b, (trial_shape){.rows = pick(b, 1, 13), .outputs = pick(b, 1, 70), .channels = k}));
}

static void long_rows_are_exact(void **state) {
    bench own = *(bench *)*state, *b = &own;
    for (int64_t k = 250; k < 330; k += 13)
        expect_exact(b, with_random_options(b, (trial_shape){.rows = pick(b, 1, 40), .outputs = 5, .channels = k}));
}

static void many_blocks_and_strips_are_exact(void **state) {
    bench *b = *state;
    expect_exact(b, with_random_options(b, (trial_shape){.rows = 601, .outputs = 70, .channels = 20}));
    /* Rows enough for bf16 to be widened once, in several chunks if the cache is cramped. */
    if (b->kernel->widened_tile)
        expect_exact(b, with_random_options(b, (trial_shape){.rows = 600, .outputs = 35, .channels = 90}));
    expect_exact(b, with_random_options(b, (trial_shape){.rows = 7, .outputs = 1100, .channels = 130}));
}

/* A residual that lies apart keeps a layer from tall tiles. The rows leave each remainder. */
static void tall_tiles_have_the_bits_of_short_ones(void **state) {
    bench own = *(bench *)*state, *b = &own;
    const hg_function activations[] = {HG_FN_RELU, HG_FN_IDENTITY, HG_FN_GELU};
    for (int i = 0; i < HG_TILE_ROWS; i++) {
        trial t;
        trial_init(&t, (trial_shape){.rows = (i % 2 ? 30 : 240) + i,
                                     .outputs = (1 + i % 2) * b->kernel->columns + i % 3,
                                     .channels = pick(b, 17, 40),
                                     .row_gap = i % 2,
                                     .has_bias = true,
                                     .has_residual = true,
                                     .activation = activations[i % 3]});
        fill_random(b, &t);
        trial_run(&t, &b->cpu, b->kernel);
        expect_error_below(&t, tolerance(b->kernel));
        memcpy(t.expected.data, t.out.data, t.out.count * sizeof(float));
        t.shape.overwrites_residual = true;
        trial_run(&t, &b->cpu, b->kernel);
        assert_memory_equal(t.out.data, t.expected.data, t.out.count * sizeof(float));
        trial_fini(&t);
    }
}

static void random_convolutions_are_exact(void **state) {
    bench *b = *state;
    for (int i = 0; i < (b->is_emulated ? 30 : 200); i++) {
        trial_shape shape = {.window.images = pick(b, 1, 2), .groups = pick(b, 1, 3), .outputs = pick(b, 1, 15)};
        shape.channels = i % 8 ? pick(b, 1, 9) : pick(b, 60, 70);
        for (int axis = 0; axis < 2; axis++) {
            shape.window.input[axis] = pick(b, 1, 9);
            shape.window.kernel[axis] = pick(b, 1, 3);
            shape.window.stride[axis] = pick(b, 1, 4);
            shape.window.dilation[axis] = pick(b, 1, 3);
            shape.window.pad_before[axis] = i % 3 ? pick(b, 0, 3) : 0;
        }
        expect_exact(b, with_random_options(b, shape));
    }
}

static void convolutions_of_real_models_are_exact(void **state) {
    const trial_shape shapes[] = {
        {.window = {1, {17, 18}, .kernel = {7, 7}, .stride = {2, 2}, .pad_before = {3, 3}},
         .outputs = 64,
         .channels = 3},
        {.window = {1, {2, 531}, .kernel = {2, 2}}, .outputs = 2, .channels = 3},
        {.window = {2, {32, 32}, .kernel = {16, 16}, .stride = {16, 16}}, .outputs = 24, .channels = 3},
        {.window = {2, {1, 203}, .kernel = {1, 10}, .stride = {1, 5}}, .outputs = 80, .channels = 1},
        {.window = {1, {1, 9}, .kernel = {1, 128}, .pad_before = {0, 64}}, .groups = 2, .outputs = 48, .channels = 12},
        {.window = {2, {9, 9}, .kernel = {1, 1}, .stride = {2, 2}}, .outputs = 16, .channels = 128},
    };
    for (size_t i = 0; i < HG_COUNT(shapes); i++) expect_exact(*state, with_random_options(*state, shapes[i]));
}

/* Each stretch of the signal is a thousand times as loud as the one before, and is judged by itself. */
static void quiet_parts_of_a_signal_keep_their_precision(void **state) {
    enum { STRETCH = 30, OUTPUTS = 64 };
    bench own = *(bench *)*state, *b = &own;
    for (int64_t channels = 70; channels <= 72; channels += 2) {
        trial t;
        const hg_window window = {2, {1, 3 * STRETCH}, .kernel = {1, 3}, .stride = {1, 2}, .pad_before = {0, 1}};
        trial_init(&t, (trial_shape){.window = window, .outputs = OUTPUTS, .channels = channels});
        fill_random(b, &t);
        for (int64_t i = 0; i < t.input.count; i++) t.input.data[i] *= powf(1e3f, (float)(i / channels / STRETCH % 3));
        trial_run(&t, &b->cramped, b->kernel);
        trial_error(&t);
        for (int64_t i = 0; i < t.out.count; i++) {
            const double loudness = pow(1e3, (double)(i / OUTPUTS / (STRETCH / 2) % 3));
            assert_true(fabsf(t.out.data[i] - t.expected.data[i]) < 4 * tolerance(b->kernel) * loudness);
        }
        trial_fini(&t);
    }
}

/* In f32 these go by Winograd's method, which is not exact on whole numbers. */
static void dense_3x3_convolutions_are_close(void **state) {
    bench *b = *state;
    for (int i = 0; i < (b->is_emulated ? 4 : 24); i++) {
        hg_window window = {pick(b, 1, 2),
                            {pick(b, 3, i % 4 ? 9 : 30), pick(b, 3, 17)},
                            .kernel = {3, 3},
                            .pad_before = {pick(b, 0, 2), pick(b, 0, 1)}};
        trial_shape shape = with_random_options(
            b, (trial_shape){.window = window, .outputs = pick(b, 16, i % 4 ? 140 : 20), .channels = pick(b, 16, 35)});
        if (i % 3 == 0) shape.activation = HG_FN_SILU;
        trial t;
        trial_init(&t, shape);
        fill_random(b, &t);
        trial_run(&t, pick(b, 0, 1) ? &b->cpu : &b->cramped, b->kernel);
        expect_error_below(&t, tolerance(b->kernel));
        trial_fini(&t);
    }
}

static void wide_3x3_convolutions_are_close_in_small_patches(void **state) {
    bench *b = *state;
    const hg_window window = {2, {3, b->is_emulated ? 1 : 6}, .kernel = {3, 3}, .pad_before = {1, 1}};
    trial t;
    trial_init(&t, with_random_options(b, (trial_shape){.window = window, .outputs = 261, .channels = 253}));
    fill_random(b, &t);
    trial_run(&t, &b->cramped, b->kernel);
    expect_error_below(&t, tolerance(b->kernel));
    trial_fini(&t);
}

static void padding_that_no_tap_reads_costs_nothing(void **state) {
    const int64_t far = 1 << 30;
    hg_window sparse = {1, {3, 3}, .kernel = {2, 2}, .stride = {far, far}, .pad_before = {far, far}};
    expect_exact(*state, (trial_shape){.window = sparse, .outputs = 5, .channels = 8, .has_bias = true});
}

/* Adding two such products in 16 bits would saturate. */
static void extreme_bytes_do_not_saturate(void **state) {
    bench *b = *state;
    trial t;
    trial_init(&t, (trial_shape){.rows = 2, .outputs = 2, .channels = 512});
    for (int64_t c = 0; c < t.shape.channels; c++) {
        t.input.data[c] = 255, t.input.data[t.pixel_stride + c] = b->kernel->precision == HG_PRECISION_W8 ? -127 : -255;
        *trial_weight(&t, 0, c, 0) = 127, *trial_weight(&t, 1, c, 0) = -127;
    }
    trial_run(&t, &b->cramped, b->kernel);
    assert_true(t.out.data[0] == 512 * 255 * 127 && t.out.data[1] == -512 * 255 * 127);
    expect_error_below(&t, 0);
    trial_fini(&t);
}

static void images_depend_on_neither_neighbours_nor_threads(void **state) {
    const trial_shape shapes[] = {
        {.window = {1, {7, 5}, .kernel = {3, 3}, .pad_before = {1, 1}}, .outputs = 32, .channels = 33},
        {.window = {1, {1, 21}, .kernel = {1, 3}, .stride = {1, 2}}, .groups = 2, .outputs = 20, .channels = 9},
        {.window = {1, {5, 5}, .kernel = {1, 1}, .stride = {2, 2}}, .outputs = 70, .channels = 67},
    };
    for (size_t i = 0; i < HG_COUNT(shapes); i++) expect_same_in_company(*state, shapes[i], 5);
}

static void expect_run_time_b_exact(bench *b, int64_t m, int64_t n, int64_t k, bool is_transposed) {
    floats a = floats_create(6 * m * k), weights = floats_create(3 * k * n), residual = floats_create(n);
    floats out = floats_create(6 * m * n), expected = floats_create(out.count);
    floats_fill_whole(a, -9, 9, b->seed);
    floats_fill_whole(weights, -9, 9, b->seed);
    floats_fill_whole(residual, 1, 9, b->seed);
    hg_step step = {
        .kind = HG_STEP_GEMM,
        .in = {{a.data, HG_F32, {3 * m * k, k, 3 * k, 1}},
               {weights.data, HG_F32, {0, k * n, is_transposed ? 1 : n, is_transposed ? k : 1}},
               {residual.data, HG_F32, {0, 0, 0, 1}}},
        .out = {out.data, HG_F32, {3 * m * n, m * n, n, 1}},
        .gemm = {.batch = {2, 3}, .m = m, .n = n, .k = k, .groups = 1, .alpha = 0.25f},
    };
    run_gemm_step(&b->cramped, step);
    hg_error err;
    step.out.data = expected.data;
    expect_ok(hg_reference_run(&step, NULL, &err), &err);
    assert_memory_equal(out.data, expected.data, out.count * sizeof(float));
    const floats buffers[] = {a, weights, residual, out, expected};
    for (size_t i = 0; i < HG_COUNT(buffers); i++) floats_destroy(buffers[i]);
}

static void run_time_b_is_exact_in_both_layouts(void **state) {
    bench *b = *state;
    for (int i = 0; i < (b->is_emulated ? 6 : 40); i++)
        expect_run_time_b_exact(b, pick(b, 1, 14), pick(b, 1, 140), pick(b, 1, 70), i % 2);
}

int test_tiles(bench *b) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_tile_size_is_exact, b),
        cmocka_unit_test_prestate(every_depth_is_exact, b),
        cmocka_unit_test_prestate(long_rows_are_exact, b),
        cmocka_unit_test_prestate(many_blocks_and_strips_are_exact, b),
        cmocka_unit_test_prestate(tall_tiles_have_the_bits_of_short_ones, b),
        cmocka_unit_test_prestate(random_convolutions_are_exact, b),
        cmocka_unit_test_prestate(convolutions_of_real_models_are_exact, b),
        cmocka_unit_test_prestate(quiet_parts_of_a_signal_keep_their_precision, b),
        cmocka_unit_test_prestate(dense_3x3_convolutions_are_close, b),
        cmocka_unit_test_prestate(padding_that_no_tap_reads_costs_nothing, b),
        cmocka_unit_test_prestate(extreme_bytes_do_not_saturate, b),
        cmocka_unit_test_prestate(images_depend_on_neither_neighbours_nor_threads, b),
    };
    const struct CMUnitTest f32_tests[] = {
        cmocka_unit_test_prestate(wide_3x3_convolutions_are_close_in_small_patches, b),
        cmocka_unit_test_prestate(run_time_b_is_exact_in_both_layouts, b),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures + (b->kernel->precision == HG_PRECISION_F32 ? cmocka_run_group_tests(f32_tests, NULL, NULL) : 0);
}
