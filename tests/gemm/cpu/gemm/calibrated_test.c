/* Weights that are rounded with their inputs' moments. The inputs here are drawn to have just those moments. */
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

enum { CHANNELS = 117, DIRECTIONS = 5, MOST_INPUTS = 2 * CHANNELS };

typedef struct {
    hg_moments moments;
    float sizes[MOST_INPUTS], steps[DIRECTIONS];
    int8_t loadings[MOST_INPUTS][DIRECTIONS];
} source;

/* The directions explain 99% of each channel. With two taps each has its own, as two pixels do that are unrelated. */
static void source_init(bench *b, source *s, int64_t channels, int64_t taps, float outlier) {
    *s = (source){.moments = {channels, taps, DIRECTIONS, s->sizes, s->steps, s->loadings[0]}};
    for (int d = 0; d < DIRECTIONS; d++) s->steps[d] = sqrtf(0.99f) / INT8_MAX;
    for (int i = 0; i < taps * channels; i++) {
        s->sizes[i] = i % channels % 40 == 3 ? outlier : 1;
        s->loadings[i][pick(b, 0, DIRECTIONS - 1)] = pick(b, 0, 1) ? INT8_MAX : -INT8_MAX;
    }
}

static float draw(bench *b) { return (float)(sqrt(12) * (erand48(b->seed) - 0.5)); }

/* Outliers meet small weights, as they do in trained models. */
static void fill_from(bench *b, const source *s, trial *t) {
    const int64_t channels = s->moments.channels, inputs = s->moments.taps * channels;
    fill_random(b, t);
    for (int64_t pixel = 0; pixel < t->pixels; pixel += s->moments.taps) {
        float along[DIRECTIONS];
        for (int d = 0; d < DIRECTIONS; d++) along[d] = draw(b);
        for (int64_t i = 0; i < inputs; i++) {
            float x = 0.1f * draw(b);
            for (int d = 0; d < DIRECTIONS; d++) x += along[d] * s->steps[d] * (float)s->loadings[i][d];
            t->input.data[(pixel + i / channels) * t->pixel_stride + i % channels] = x * s->sizes[i];
        }
    }
    for (int64_t column = 0; column < t->shape.outputs; column++)
        for (int64_t i = 0; i < inputs; i++) *trial_weight(t, column, i % channels, i / channels) /= s->sizes[i];
}

static double error_ratio(bench *b, trial *t, const hg_moments *moments) {
    trial_run(t, &b->cpu, b->kernel);
    const double plain = trial_error(t);
    t->weights.moments = moments;
    trial_run(t, &b->cpu, b->kernel);
    const double calibrated = trial_error(t);
    memcpy(t->expected.data, t->out.data, t->out.count * sizeof(float));
    trial_run(t, &b->cramped, b->kernel);
    assert_memory_equal(t->out.data, t->expected.data, t->out.count * sizeof(float));
    return calibrated / plain;
}

/* In 8 bits the activations' error remains, which is as large as the weights' was. */
static void errors_cancel_on_inputs_that_move_together(void **state) {
    bench *b = *state;
    const bool is_w4 = b->kernel->precision == HG_PRECISION_W4;
    for (int64_t taps = 1; taps <= (b->kernel->blocks ? 1 : 2); taps++) {
        const hg_window pairs = {.images = 12, .input = {1, 2}, .kernel = {1, 2}};
        source s;
        trial t;
        source_init(b, &s, CHANNELS, taps, 1);
        trial_init(
            &t, with_random_options(b, (trial_shape){taps == 1 ? 12 : 0, pairs, .outputs = 43, .channels = CHANNELS}));
        fill_from(b, &s, &t);
        const double ratio = error_ratio(b, &t, &s.moments);
        if (!(ratio < (is_w4 ? 0.45 : 0.9))) fail_msg("%ld taps: the error is %g of what it was", taps, ratio);
        trial_fini(&t);
    }
}

/* The second time, one channel also has nearly the same weight for every output. There are rows for several items. */
static void outlier_channels_cost_little(void **state) {
    bench *b = *state;
    for (int has_even_channel = 0; has_even_channel < 2; has_even_channel++) {
        source s;
        trial t;
        source_init(b, &s, CHANNELS, 1, 100);
        trial_init(&t, with_random_options(b, (trial_shape){75, .outputs = 35, .channels = CHANNELS}));
        fill_from(b, &s, &t);
        for (int64_t column = 0; has_even_channel && column < t.shape.outputs; column++)
            *trial_weight(&t, column, 7, 0) += 1;
        assert_true(error_ratio(b, &t, &s.moments) < 0.2);
        expect_error_below(&t, tolerance(b->kernel));
        trial_fini(&t);
    }
}

/* Its pixels are read in one run, then with gaps, and then among padding. */
static void a_shallow_convolutions_outliers_cost_little(void **state) {
    enum { SHALLOW = 64 };
    bench *b = *state;
    for (int i = 0; i < 3 && b->kernel->tile; i++) {
        const hg_window window = {2, {9, 11}, .kernel = {1, 1}, .stride = {1, 1 + i % 2}, .pad_before = {i / 2, i / 2}};
        source s;
        trial t;
        source_init(b, &s, SHALLOW, 1, 100);
        trial_init(&t, with_random_options(b, (trial_shape){.window = window, .outputs = 35, .channels = SHALLOW}));
        fill_from(b, &s, &t);
        assert_true(error_ratio(b, &t, &s.moments) < 0.2);
        trial_fini(&t);
    }
}

/* Samples may mislead, and a stored calibration may hold any numbers in range. */
static void wrong_moments_do_bounded_harm(void **state) {
    bench *b = *state;
    static const float sizes[] = {0, 1e-30f, 1, HG_LARGEST_INPUT_SIZE};
    for (size_t i = 0; i < HG_COUNT(sizes); i++) {
        source s;
        trial t;
        source_init(b, &s, CHANNELS, 1, 1);
        for (int c = 0; c < CHANNELS; c++) s.sizes[c] = c % 3 ? sizes[i] : 0;
        trial_init(&t, with_random_options(b, (trial_shape){7, .outputs = 43, .channels = CHANNELS}));
        fill_random(b, &t);
        assert_true(error_ratio(b, &t, &s.moments) < 4);
        trial_fini(&t);
    }
}

static void a_nan_weight_stays_in_its_column(void **state) {
    bench *b = *state;
    source s;
    trial t;
    source_init(b, &s, CHANNELS, 1, 1);
    trial_init(&t, (trial_shape){1, .outputs = 43, .channels = CHANNELS});
    fill_from(b, &s, &t);
    *trial_weight(&t, 5, 9, 0) = NAN;
    t.weights.moments = &s.moments;
    trial_run(&t, &b->cpu, b->kernel);
    for (int64_t column = 0; column < t.out.count; column++) assert_int_equal(!!isnan(t.out.data[column]), column == 5);
    trial_fini(&t);
}

int test_calibrated(const bench *shared) {
    bench own = *shared, *b = &own;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(errors_cancel_on_inputs_that_move_together, b),
        cmocka_unit_test_prestate(outlier_channels_cost_little, b),
        cmocka_unit_test_prestate(a_shallow_convolutions_outliers_cost_little, b),
        cmocka_unit_test_prestate(wrong_moments_do_bounded_harm, b),
        cmocka_unit_test_prestate(a_nan_weight_stays_in_its_column, b),
    };
    return b->kernel->precision >= HG_PRECISION_INT8 ? cmocka_run_group_tests(tests, NULL, NULL) : 0;
}
