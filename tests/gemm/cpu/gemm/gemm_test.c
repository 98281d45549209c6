/* Every kernel in the table against the reference. With --emulated the program is linked to emulated kernels, and tests
 * those that this CPU lacks or HELMGEMM_MAX_ISA rules out. `--brief TEXT` is for an emulated CPU: fewer cases, on the
 * kernels whose names hold that text. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "gemm/cpu/features.h"
#include "gemm/reference.h"
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

void expect_error_below(trial *t, double limit) {
    double error = trial_error(t);
    const hg_gemm_step *g = &t->step.gemm;
    if (!(error <= limit)) fail_msg("%ld x %ld x %ld: error %g, above %g", g->m, g->n, g->k, error, limit);
}

/* Twice what rounding both operands gives on evenly spread values. */
double tolerance(const hg_kernel *kernel) {
    if (kernel->blocks) return kernel->precision == HG_PRECISION_W4 ? 0.12 : 2e-2;
    return kernel->precision == HG_PRECISION_F32 ? 3e-6 : kernel->precision == HG_PRECISION_BF16 ? 5e-3 : 1.2e-2;
}

int64_t pick(bench *b, int64_t low, int64_t high) { return low + nrand48(b->seed) % (high - low + 1); }

void fill_random(bench *b, trial *t) {
    float size = 2 / sqrtf((float)t->step.gemm.k);
    floats_fill(t->input, -1, 1, b->seed);
    floats_fill(t->weight_values, -size, size, b->seed);
    floats_fill(t->bias, -1, 1, b->seed);
    floats_fill(t->residual, -1, 1, b->seed);
}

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

trial_shape with_random_options(bench *b, trial_shape shape) {
    shape.row_gap = pick(b, 0, 1) * 3;
    shape.has_bias = pick(b, 0, 1);
    shape.has_residual = pick(b, 0, 1);
    shape.columns_are_dense = pick(b, 0, 1);
    shape.activation = pick(b, 0, 1) ? HG_FN_RELU : HG_FN_IDENTITY;
    return shape;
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

/* One row or image alone on one thread, and then among others that are hostile, cut up in another way. */
static void expect_same_in_company(bench *b, trial_shape shape, int64_t copies) {
    const float neighbours[] = {NAN, FLT_MAX, 0 /* the one under test */, -INFINITY, 1e20f};
    trial alone, crowd;
    trial_init(&alone, shape);
    fill_random(b, &alone);
    trial_run(&alone, &b->cpu, b->kernel);
    expect_error_below(&alone, 1.5 * tolerance(b->kernel)); /* so few outputs err unevenly */
    *(shape.rows ? &shape.rows : &shape.window.images) = copies;
    trial_init(&crowd, shape);
    memcpy(crowd.weight_values.data, alone.weight_values.data, alone.weight_values.count * sizeof(float));
    for (int64_t i = 0; i < crowd.input.count; i++) {
        float neighbour = neighbours[i / alone.input.count % HG_COUNT(neighbours)];
        crowd.input.data[i] = neighbour != 0 ? neighbour : alone.input.data[i % alone.input.count];
    }
    trial_run(&crowd, &b->cramped, b->kernel);
    for (int64_t i = 2; i < copies; i += HG_COUNT(neighbours))
        assert_memory_equal(crowd.out.data + i * alone.out.count, alone.out.data, alone.out.count * sizeof(float));
    assert_true(isnan(crowd.out.data[0]));
    trial_fini(&alone);
    trial_fini(&crowd);
}

static void rows_depend_on_neither_neighbours_nor_threads(void **state) {
    for (int64_t copies = 5; copies < 200; copies = 2 * copies - 2)
        expect_same_in_company(
            *state, (trial_shape){.rows = 1, .outputs = 40, .channels = 333, .activation = HG_FN_GELU}, copies);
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

static void layers_that_a_precision_would_ruin_stay_wider(void **state) {
    (void)state;
    const struct {
        bool is_windowed;
        int64_t channels, height, width;
        hg_precision bf16, int8, w8, w4;
    } cases[] = {
        {false, 3, 1, 1, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W8},
        {false, 66311, 1, 1, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W4},
        {false, 66312, 1, 1, HG_PRECISION_BF16, HG_PRECISION_W8, HG_PRECISION_W8,
         HG_PRECISION_W4}, /* x 255 x 127 passes 2^31 */
        {true, 3, 7, 7, HG_PRECISION_F32, HG_PRECISION_INT8, HG_PRECISION_F32, HG_PRECISION_F32},
        {true, 3, 3, 3, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32},
        {true, 1, 1, 251, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32},
        {true, 63, 1, 1, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16},
        {true, 64, 1, 1, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16},
        {true, 128, 1, 1, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W8},
        {true, 64, 3, 3, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W8},
        {true, 512, 1, 3, HG_PRECISION_BF16, HG_PRECISION_W8, HG_PRECISION_W8, HG_PRECISION_W8},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_weights w = {.is_windowed = cases[i].is_windowed,
                        .outputs = 1,
                        .channels = cases[i].channels,
                        .kernel = {cases[i].height, cases[i].width}};
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_F32), HG_PRECISION_F32);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_BF16), cases[i].bf16);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_INT8), cases[i].int8);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_W8), cases[i].w8);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_W4), cases[i].w4);
        w.moments = &(hg_moments){0};
        const bool is_64_deep = w.channels * cases[i].height * cases[i].width == 64;
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_INT8), is_64_deep ? HG_PRECISION_INT8 : cases[i].int8);
    }
}

static void int8_gives_way_to_blocks_without_a_dot_product(void **state) {
    (void)state;
    const struct {
        unsigned features;
        bool is_windowed;
        const char *kernel;
    } cases[] = {
#ifdef __x86_64__
        {HG_CPU_AVX2, false, "w8_avx2"},
        {HG_CPU_AVX2, true, "int8_avx2"},
        {HG_CPU_AVX2 | HG_CPU_AVX_VNNI, false, "int8_avxvnni"},
        {HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI, false, "int8_avx512vnni"},
#else
        {HG_CPU_NEON, false, "w8_neon"},
        {HG_CPU_NEON, true, "int8_neon"},
        {HG_CPU_NEON | HG_CPU_NEON_DOT, false, "int8_neondot"},
#endif
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_error err;
        const hg_kernel *kernel;
        const hg_weights w = {.is_windowed = cases[i].is_windowed, .outputs = 1, .channels = 128, .kernel = {1, 1}};
        expect_ok(
            hg_layer_choose_kernel(&(hg_cpu){.features = cases[i].features}, &w, HG_PRECISION_INT8, &kernel, &err),
            &err);
        assert_string_equal(kernel->name, cases[i].kernel);
    }
}

static int test_tiles(bench *b) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_tile_size_is_exact, b),
        cmocka_unit_test_prestate(every_depth_is_exact, b),
        cmocka_unit_test_prestate(long_rows_are_exact, b),
        cmocka_unit_test_prestate(many_blocks_and_strips_are_exact, b),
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

static int test_plain_layers(bench *b) {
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

/* A kernel's tiles are tested without its blocks, which would take most plain layers from them. */
static int test_kernel(bench *b, const hg_kernel *kernel) {
    print_message("kernel %s\n", kernel->name);
    b->cpu.features = b->cramped.features = kernel->needs;
    hg_kernel tiled = *kernel;
    tiled.blocks = NULL;
    b->kernel = &tiled;
    int failures = kernel->tile ? test_tiles(b) + test_plain_layers(b) : 0;
    b->kernel = kernel;
    return failures + (kernel->blocks ? test_blocks(b) + test_plain_layers(b) : 0);
}

int main(int argc, char **argv) {
    hg_error err;
    hg_cpu real;
    expect_ok(hg_cpu_detect(NULL, &real, &err), &err);
    const bool has_stand_ins = argc > 1 && !strcmp(argv[1], "--emulated");
    const char *only = argc > 2 && !strcmp(argv[1], "--brief") ? argv[2] : NULL;
    bench b = {.cpu = real, .cramped = real, .is_emulated = has_stand_ins || only, .seed = {1, 2, 3}};
    b.cramped.l2_bytes = 8 << 10;
    expect_ok(hg_pool_create(1, &b.cpu.pool, &err), &err);
    expect_ok(hg_pool_create(3, &b.cramped.pool, &err), &err);
    const struct CMUnitTest tests[] = {cmocka_unit_test(layers_that_a_precision_would_ruin_stay_wider),
                                       cmocka_unit_test(int8_gives_way_to_blocks_without_a_dot_product)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    for (const hg_kernel *const *each = hg_kernels; *each; each++) {
        /* One kernel is always emulated, so that the emulation itself stays in order. */
        bool needs_emulation = !hg_kernel_fits(*each, &real);
        if (only && !strstr((*each)->name, only)) continue;
        if (has_stand_ins ? needs_emulation || each == hg_kernels : !needs_emulation)
            failures += test_kernel(&b, *each);
    }
    hg_pool_destroy(b.cpu.pool);
    hg_pool_destroy(b.cramped.pool);
    return failures != 0;
}
