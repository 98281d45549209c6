/* The reference against values from outside: PyTorch's in double for reals, and C's and Python's rules for integers. */
#include <math.h>

#include "gemm/reference.h"
#include "tests/check.h"

#define FLOATS(...) (const float[]){__VA_ARGS__}, HG_COUNT(((const float[]){__VA_ARGS__}))

enum { ROOM = 32 };

/* ramps[o][i] is ((i + o) * 7 % 11 - 5) / 4. */
typedef struct {
    float ramps[4][ROOM];
} inputs;

static int set_up(void **state) {
    inputs *in = *state = test_malloc(sizeof *in);
    for (int o = 0; o < 4; o++)
        for (int i = 0; i < ROOM; i++) in->ramps[o][i] = (float)((i + o) * 7 % 11 - 5) / 4;
    return 0;
}

static int tear_down(void **state) {
    test_free(*state);
    return 0;
}

static float *ramp(void **state, int offset) { return ((inputs *)*state)->ramps[offset]; }

static void run(hg_step step, const hg_weights *weights, void *out) {
    hg_error err;
    step.out.data = out;
    expect_ok(hg_reference_run(&step, weights, &err), &err);
}

static void expect_floats(hg_step step, const hg_weights *weights, const float *wanted, size_t count) {
    float out[ROOM] = {0};
    run(step, weights, out);
    for (size_t i = 0; i < ROOM; i++) {
        float value = i < count ? wanted[i] : 0;
        if (isnan(value) ? !isnan(out[i]) : !(fabsf(out[i] - value) <= 2e-7f * fabsf(value)))
            fail_msg("element %zu of a step of kind %d is %.9g, not %.9g", i, step.kind, out[i], value);
    }
}

static hg_step map_of(hg_type type, hg_function function, const void *x, const void *y, int64_t count) {
    return (hg_step){.kind = HG_STEP_MAP,
                     .in = {{(void *)x, type, {1}}, {(void *)y, type, {1}}},
                     .out = {NULL, type, {1}},
                     .map = {{1, {count}}, type, 1, {{.function = function, .input = 1}}}};
}

static void real_functions(void **state) {
    (void)state;
    static const struct {
        hg_function function;
        float values[3];
    } cases[] = {
        {HG_FN_RELU, {0, 0.5, 7}},
        {HG_FN_RELU6, {0, 0.5, 6}},
        {HG_FN_GELU, {-0.0155241633, 0.345731231, 7}},
        {HG_FN_GELU_TANH, {-0.0150842661, 0.34571401, 7}},
        {HG_FN_SILU, {-0.18964545, 0.311229666, 6.99362264}},
        {HG_FN_HARD_SWISH, {-0.208333333, 0.291666667, 7}},
        {HG_FN_SIGMOID, {0.07585818, 0.622459331, 0.999088949}},
        {HG_FN_TANH, {-0.986614298, 0.462117157, 0.999998337}},
        {HG_FN_NEG, {2.5, -0.5, -7}},
        {HG_FN_ABS, {2.5, 0.5, 7}},
        {HG_FN_SIGN, {-1, 1, 1}},
        {HG_FN_SQRT, {NAN, 0.707106781, 2.64575131}},
        {HG_FN_EXP, {0.0820849986, 1.64872127, 1096.63316}},
        {HG_FN_LOG, {NAN, -0.693147181, 1.94591015}},
        {HG_FN_ERF, {-0.999593048, 0.520499878, 1}},
        {HG_FN_SOFTPLUS, {0.0788897343, 0.974076984, 7.00091147}},
        {HG_FN_SIN, {-0.598472144, 0.479425539, 0.656986599}},
        {HG_FN_COS, {-0.801143616, 0.877582562, 0.753902254}},
        {HG_FN_FLOOR, {-3, 0, 7}},
        {HG_FN_CEIL, {-2, 1, 7}},
        {HG_FN_ROUND, {-2, 0, 7}},
        {HG_FN_SUB, {-4.5, 3.5, 0}},
        {HG_FN_DIV, {-1.25, -0.166666667, 1}},
        {HG_FN_POW, {6.25, 8, 823543}},
        {HG_FN_MIN, {-2.5, -3, 7}},
        {HG_FN_MAX, {2, 0.5, 7}},
        {HG_FN_FMOD, {-0.5, 0.5, 0}},
        {HG_FN_MOD, {1.5, -2.5, 0}},
        {HG_FN_PRELU, {-5, 0.5, 7}},
        {HG_FN_ELU, {-1.83583, 0.5, 7}},
        {HG_FN_EQUAL, {0, 0, 1}},
        {HG_FN_LESS, {1, 0, 0}},
        {HG_FN_LESS_EQUAL, {1, 0, 1}},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const float x[] = {-2.5f, 0.5f, 7}, y[] = {2, -3, 7}, elu_y[] = {2, 2, 2};
        hg_function function = cases[i].function;
        expect_floats(map_of(HG_F32, function, x, function == HG_FN_ELU ? elu_y : y, 3), NULL, cases[i].values, 3);
    }
}

static void integer_functions(void **state) {
    (void)state;
    static const int64_t x[] = {-7, 7, 5, INT64_MIN, -1, 3}, y[] = {2, -2, 0, -1, -3, 41};
    static const struct {
        hg_function function;
        int64_t values[6];
    } cases[] = {
        {HG_FN_ADD, {-5, 5, 5, INT64_MAX, -4, 44}},
        {HG_FN_DIV, {-3, -3, 0, INT64_MIN, 0, 0}},
        {HG_FN_FMOD, {-1, 1, 0, 0, -1, 3}},
        {HG_FN_MOD, {1, -1, 0, 0, -1, 3}},
        {HG_FN_POW, {49, 0, 1, 0, -1, -420491770248316829}},
        {HG_FN_ABS, {7, 7, 5, INT64_MIN, 1, 3}},
        {HG_FN_XOR, {0, 0, 1, 0, 0, 0}},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        int64_t out[6];
        run(map_of(HG_I64, cases[i].function, x, y, 6), NULL, out);
        assert_memory_equal(out, cases[i].values, sizeof out);
    }
}

static void casts_truncate_saturate_and_wrap(void **state) {
    (void)state;
    const float reals[] = {-1.9f, 300.5f, NAN, 1e30f, 0.25f};
    hg_step step = map_of(HG_F32, HG_FN_IDENTITY, reals, NULL, 5);
    int64_t wide[5];
    uint8_t narrow[5];
    step.out.type = HG_I64;
    run(step, NULL, wide);
    assert_memory_equal(wide, ((int64_t[]){-1, 300, 0, INT64_MAX, 0}), sizeof wide);
    step.out.type = HG_U8;
    run(step, NULL, narrow);
    assert_memory_equal(narrow, ((uint8_t[]){255, 44, 0, 255, 0}), sizeof narrow);
    step.out.type = HG_BOOL;
    run(step, NULL, narrow);
    assert_memory_equal(narrow, ((uint8_t[]){1, 1, 1, 1, 1}), sizeof narrow);
}

static void norms_and_softmax(void **state) {
    hg_step step = {.kind = HG_STEP_NORM,
                    .in = {{.data = ramp(state, 0)}, {.data = ramp(state, 1)}, {.data = ramp(state, 2)}}};
    step.norm = (hg_norm_step){{1, 3, 2}, .epsilon = 0.25f};
    expect_floats(step, NULL, FLOATS(-0.974341649, -0.413613157, 1.25, 0.774872366, 1.43585412, -1.15378619));
    step.in[HG_NORM_SCALE].data = step.in[HG_NORM_SHIFT].data = NULL;
    step.norm.is_rms = true;
    expect_floats(step, NULL, FLOATS(-1.33630621, 0.489897949, -0.534522484, 1.22474487, 0.267261242, -0.734846923));
    step.kind = HG_STEP_SOFTMAX;
    step.softmax = (hg_softmax_step){{1, 3, 2}, .is_log = false};
    expect_floats(step, NULL, FLOATS(0.131601647, 0.293814775, 0.278600689, 0.622005883, 0.589797664, 0.0841793423));
    step.softmax.is_log = true;
    expect_floats(step, NULL, FLOATS(-2.02797574, -1.22480573, -1.27797574, -0.474805728, -0.527975744, -2.47480573));
}

static void reductions_and_gather(void **state) {
    (void)state;
    float x[] = {2, 1, 5, NAN, 5, 3};
    int64_t indices[2];
    hg_step step = {.kind = HG_STEP_REDUCE, .in = {{.data = x}}, .reduce = {{1, 3, 2}, .reduction = HG_REDUCE_MEAN}};
    expect_floats(step, NULL, FLOATS(4, NAN));
    step.reduce.reduction = HG_REDUCE_MIN;
    expect_floats(step, NULL, FLOATS(2, NAN));
    step.reduce.reduction = HG_REDUCE_RUNNING_SUM;
    expect_floats(step, NULL, FLOATS(2, 1, 7, NAN, 12, NAN));
    step.reduce.reduction = HG_REDUCE_ARG_MAX;
    step.out.type = HG_I64;
    for (int last = 0; last < 2; last++) {
        step.reduce.picks_last = last;
        run(step, NULL, indices);
        assert_memory_equal(indices, ((int64_t[]){1 + last, 1}), sizeof indices);
    }
    step = (hg_step){.kind = HG_STEP_GATHER,
                     .in = {{.data = x}, {.data = (int32_t[]){-1, 0}, .type = HG_I32}},
                     .gather = {{2, 3, 1}, .index_count = 2}};
    expect_floats(step, NULL, FLOATS(5, 2, 3, NAN));
}

static void windows(void **state) {
    const hg_window window = {1, {3, 4}, {2, 2}, {2, 2}, {2, 3}, {1, 2}, {1, 1}};
    const hg_weights weights = {ramp(state, 1), ramp(state, 2), 2, 1, 1, 4, 4, 1, true, {2, 2}, {2, 3},
                                {1, 2},         .type = HG_F32};
    hg_step step = {.kind = HG_STEP_GEMM, .in = {{.data = ramp(state, 0)}}, .out.strides = {0, 0, 2, 1}};
    step.gemm = (hg_gemm_step){{1, 1}, 4, 2, 4, 2, NULL, 1, HG_FN_RELU, true, .window = window};
    expect_floats(step, &weights, FLOATS(0, 0, 0, 1.25, 0, 1, 0.6875, 1.625));

    step = (hg_step){.kind = HG_STEP_DEPTHWISE,
                     .in = {{.data = ramp(state, 0)}, {.data = ramp(state, 1)}, {.data = ramp(state, 2)}}};
    step.depthwise = (hg_depthwise_step){window, 2, HG_FN_IDENTITY};
    expect_floats(step, NULL, FLOATS(-0.5, 0, -0.6875, 0.5, -0.8125, 1.9375, -0.8125, 1.25));

    step = (hg_step){.kind = HG_STEP_POOL, .in = {{.data = ramp(state, 0)}}};
    step.pool = (hg_pool_step){{1, {3, 4}, {2, 3}, {3, 3}, {2, 2}, {1, 1}, {1, 1}}, 2, {1, 1}, false, false};
    expect_floats(step, NULL, FLOATS(-0.25, 1.25, 1.25, 1.25, 1.25, 0.25, 0, 1, 1.25, 0.5, 1.25, 0.5));
    step.pool.is_mean = true;
    expect_floats(
        step, NULL,
        FLOATS(-0.75, 0.3125, 0.375, -0.166666667, 1.125, 0.125, -0.5, -0.125, 0.166666667, -0.375, 0, 0.375));
    step.pool.counts_padding = true;
    expect_floats(step, NULL,
                  FLOATS(-0.333333333, 0.138888889, 0.25, -0.111111111, 0.375, 0.0416666667, -0.222222222,
                         -0.0555555556, 0.111111111, -0.25, 0, 0.125));
}

static void batched_product(void **state) {
    hg_step step = {.kind = HG_STEP_GEMM,
                    .in = {{ramp(state, 0), HG_F32, {0, 6, 3, 1}},
                           {ramp(state, 1), HG_F32, {0, 0, 1, 3}},
                           {ramp(state, 2), HG_F32, {0, 4, 2, 1}}},
                    .out.strides = {0, 4, 2, 1},
                    .gemm = {.batch = {1, 2}, .m = 2, .n = 2, .k = 3, .groups = 1, .alpha = 0.5f}};
    expect_floats(step, NULL, FLOATS(-1.25, 0.65625, 0.03125, -1.0625, 0.625, -0.375, -1.53125, 0.3125));
}

static void attention(void **state) {
    hg_step step = {.kind = HG_STEP_ATTENTION,
                    .in = {{ramp(state, 0), HG_F32, {0, 4, 2, 1}},
                           {ramp(state, 1), HG_F32, {0, 0, 2, 1}},
                           {ramp(state, 2), HG_F32, {0, 0, 2, 1}},
                           {ramp(state, 3), HG_F32, {0, 0, 3, 1}}},
                    .out.strides = {0, 4, 2, 1},
                    .attention = {1, 2, 1, 2, 3, 2, 2, 0.5f, false}};
    expect_floats(step, NULL,
                  FLOATS(-0.00028274445, 0.609990578, 0.0480713853, 0.451327613, -0.260986754, 0.74493631, -0.182711121,
                         0.527805749));
}

/* Three tokens of two heads over one, in a window of two. One pair of each head's three channels is turned. */
static void self_attention(void **state) {
    _Alignas(64) float cache[2 * 2 * HG_PAGE_TOKENS * 6];
    hg_step step = {.kind = HG_STEP_SELF_ATTENTION,
                    .in = {{ramp(state, 0), HG_F32, {6, 3}},
                           {ramp(state, 1), HG_F32, {3, 3}},
                           {ramp(state, 2), HG_F32, {3, 3}},
                           {.data = (hg_token_place[]){{0, 3, 0}, {1, 3, 0}, {2, 3, 0}}, .type = HG_I32}},
                    .out.strides = {6, 3},
                    .self = {3, 2, 1, 3, 3, .scale = 0.5f}};
    expect_floats(step, NULL,
                  FLOATS(-0.77593626, 0.97406374, -0.0259362603, -0.734397845, 1.01560216, 0.0156021553, -0.75, 1, 0,
                         -0.765602155, 0.984397845, -0.0156021553, -0.72406374, 1.02593626, 0.0259362603, -0.739590109,
                         1.01040989, 0.0104098907));

    step.in[HG_SELF_TURNS].data = ramp(state, 3);
    step.in[HG_SELF_PAGES] = (hg_operand){.data = (int32_t[]){1}, .type = HG_I32};
    step.in[HG_SELF_CACHE] = (hg_operand){cache, HG_F32, {hg_page_elements(1, 3)}};
    step.self.window = 2;
    step.self.pairs = 1;
    expect_floats(step, NULL,
                  FLOATS(-0.5, 1.25, 0.25, -0.5, 1.25, 0.25, -0.675223702, 1.0747763, 0.0747762976, -0.672535393,
                         1.07746461, 0.0774646067, -0.901915792, 0.848084208, -0.151915792, -0.909257699, 0.840742301,
                         -0.159257699));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_functions),
        cmocka_unit_test(integer_functions),
        cmocka_unit_test(casts_truncate_saturate_and_wrap),
        cmocka_unit_test(norms_and_softmax),
        cmocka_unit_test(reductions_and_gather),
        cmocka_unit_test(windows),
        cmocka_unit_test(batched_product),
        cmocka_unit_test(attention),
        cmocka_unit_test(self_attention),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
