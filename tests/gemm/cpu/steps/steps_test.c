/* What the CPU's steps promise beyond conformance, for each instruction set: the accuracy of the vector functions over
 * all of f32, and bits that neither fusing nor padding changes. */
#include <float.h>
#include <stdio.h>

#include "base/half.h"
#include "gemm/reference_parts.h"
#include "tests/gemm/cpu/steps/support.h"

static void run_links(hg_device *device, const hg_link *links, int link_count, float *x, float *y, float *out,
                      int64_t count) {
    hg_step step = {.kind = HG_STEP_MAP, .in = {{x, HG_F32, {1}}, {y, HG_F32, {1}}}, .out = {out, HG_F32, {1}}};
    step.map = (hg_map_step){.shape = {1, {count}}, .domain = HG_F32, .link_count = link_count};
    memcpy(step.map.links, links, link_count * sizeof *links);
    run_step(device, step);
}

/* An error is in units of the last place of the result, or of x if `is_against_x`, but of no less than `least`. */
static const struct {
    hg_function function;
    bool is_against_x;
    double ulps, least;
} accuracies[] = {
    {HG_FN_EXP, false, 2, FLT_MIN},      {HG_FN_LOG, false, 3, FLT_MIN},       {HG_FN_TANH, false, 3, FLT_MIN},
    {HG_FN_ERF, false, 6, FLT_MIN},      {HG_FN_SIGMOID, false, 4, 1e-30},     {HG_FN_SILU, false, 4, 1e-28},
    {HG_FN_SOFTPLUS, false, 4, 1e-30},   {HG_FN_ELU, false, 5, FLT_MIN},       {HG_FN_GELU, true, 3, FLT_MIN},
    {HG_FN_GELU_TANH, true, 3, FLT_MIN}, {HG_FN_HARD_SWISH, true, 2, FLT_MIN}, {HG_FN_FLOOR, false, 0, FLT_MIN},
    {HG_FN_CEIL, false, 0, FLT_MIN},     {HG_FN_ROUND, false, 0, FLT_MIN},
};

static double error_in_ulps(float got, double wanted, double size) {
    if (!isfinite((float)wanted)) return (isnan(wanted) ? isnan(got) : got == (float)wanted) ? 0 : INFINITY;
    return isnan(got) ? INFINITY : fabs(got - wanted) / ldexp(1, ilogb(size) - 23);
}

static void functions_are_within_their_ulps(void **state) {
    enum { COUNT = 1 << 18 };
    float *x = noise(COUNT, 1), *out = noise(COUNT, 2);
    /* A half is where activations live; the rest is every exponent, with the zeros, the infinities and the ties. */
    for (uint32_t i = 0; i < COUNT; i++) x[i] = i % 2 ? x[i] * 4 : hg_bits_float(i % 4 ? i * 2654435761u : i << 14);
    for (size_t f = 0; f < HG_COUNT(accuracies); f++) {
        const hg_link link = {.function = accuracies[f].function, .input = -1, .scalar = 1};
        run_links(*state, &link, 1, x, NULL, out, COUNT);
        for (int i = 0; i < COUNT; i++) {
            double wanted = hg_reference_real_function(link.function, x[i], 1);
            double size = fmax(fabs(accuracies[f].is_against_x ? x[i] : wanted), accuracies[f].least);
            double ulps = error_in_ulps(out[i], wanted, size);
            if (ulps > accuracies[f].ulps)
                fail_msg("function %d of %.9g is %.9g: %.2f ulp from %.9g", link.function, x[i], out[i], ulps, wanted);
        }
    }
    test_free(x);
    test_free(out);
}

static void a_chain_has_the_bits_of_its_links(void **state) {
    enum { COUNT = 1100 };
    float *x = noise(COUNT, 3), *y = noise(COUNT, 4), fused[COUNT], apart[4][COUNT];
    for (hg_function function = HG_FN_IDENTITY; function < HG_FN_SELECT; function++) {
        const hg_link links[] = {{.function = HG_FN_MUL, .input = 1},
                                 {.function = HG_FN_ADD, .input = -1, .scalar = 0.3},
                                 {.function = function, .input = 1},
                                 {.function = HG_FN_SUB, .input = 1, .is_swapped = true}};
        run_links(*state, links, 4, x, y, fused, COUNT);
        for (int i = 0; i < 4; i++) run_links(*state, &links[i], 1, i ? apart[i - 1] : x, y, apart[i], COUNT);
        assert_memory_equal(fused, apart[3], sizeof fused);
    }
    test_free(x);
    test_free(y);
}

/* It is just past a tie between two floats. A double would make it the tie, and then it would round down. */
static void a_large_integer_is_rounded_once(void **state) {
    int64_t integer = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1;
    static const hg_type types[] = {HG_I64, HG_U64};
    for (size_t i = 0; i < HG_COUNT(types); i++) {
        float real = 0;
        run_step(*state, (hg_step){.kind = HG_STEP_MAP,
                                   .in = {{&integer, types[i], {1}}},
                                   .out = {&real, HG_F32, {1}},
                                   .map = {.shape = {1, {1}}, .domain = HG_F32}});
        assert_true(real == 0x1.000002p60f);
    }
}

/* A text padded to a batch's length must come out as it does alone, whichever value its model hides keys with. */
static void hidden_keys_after_the_last_change_no_bit(void **state) {
    enum { DEPTH = 32, PADDED = 300 };
    static const int64_t lengths[] = {1, 5, 17, 64, 255, 257};
    static const float hiders[] = {-INFINITY, -FLT_MAX, -10000};
    float *qkv = noise(PADDED * 3 * DEPTH, 5), mask[PADDED], alone[PADDED * DEPTH], padded[PADDED * DEPTH];
    hg_step step = {.kind = HG_STEP_ATTENTION, .out.strides = {0, 0, DEPTH, 1}};
    for (int i = 0; i < 3; i++) step.in[i] = (hg_operand){qkv + i * DEPTH, HG_F32, {0, 0, 3 * DEPTH, 1}};
    step.in[HG_ATTENTION_MASK] = (hg_operand){mask, HG_F32, {0, 0, 0, 1}};
    for (size_t i = 0; i < HG_COUNT(lengths) * HG_COUNT(hiders); i++) {
        int64_t length = lengths[i / HG_COUNT(hiders)];
        for (int key = 0; key < PADDED; key++) mask[key] = key < length ? 0 : hiders[i % HG_COUNT(hiders)];
        step.attention = (hg_attention_step){1, 1, 1, length, length, DEPTH, DEPTH, 0.2f, false};
        step.out.data = alone;
        run_step(*state, step);
        step.attention.queries = step.attention.keys = PADDED;
        step.out.data = padded;
        run_step(*state, step);
        assert_memory_equal(alone, padded, length * DEPTH * sizeof(float));
    }
    test_free(qkv);
}

/* Early queries see three keys, which are alike, and late ones also a fourth, whose score is far above theirs. */
static void a_key_that_only_others_see_drowns_nothing(void **state) {
    enum { QUERIES = 200, KEYS = 4 };
    float q[QUERIES], k[KEYS] = {0, 0, 0, 1000}, v[KEYS] = {1, 2, 6, 50}, mask[QUERIES][KEYS] = {{0}}, out[QUERIES];
    for (int i = 0; i < QUERIES; i++) q[i] = 1, mask[i][KEYS - 1] = i < QUERIES / 2 ? -INFINITY : 0;
    run_step(*state, (hg_step){.kind = HG_STEP_ATTENTION,
                               .in = {{q, HG_F32, {0, 0, 1, 1}},
                                      {k, HG_F32, {0, 0, 1, 1}},
                                      {v, HG_F32, {0, 0, 1, 1}},
                                      {mask, HG_F32, {0, 0, KEYS, 1}}},
                               .out = {out, HG_F32, {0, 0, 1, 1}},
                               .attention = {1, 1, 1, QUERIES, KEYS, 1, 1, 1, false}});
    for (int i = 0; i < QUERIES; i++) assert_true(fabsf(out[i] - (i < QUERIES / 2 ? 3.0f : 50.0f)) < 1e-5f);
}

static void attention_scratch_does_not_grow_with_the_sequence(void **state) {
    const hg_device *device = *state;
    const hg_step step = {.kind = HG_STEP_ATTENTION, .attention = {8, 12, 12, 50000, 50000, 64, 64, 0.125f, false}};
    assert_in_range(device->ops->scratch_bytes(device, &step), 1, 1 << 20);
}

enum { SEQUENCES = 3, LENGTH = 2400, HEADS = 6, KEY_HEADS = 2, DEPTH = 16, PAGES = LENGTH / HG_PAGE_TOKENS };

/* Fills the pages of some long sequences, and then runs the last `count` tokens of each. */
static float *attend_to_long_sequences(int threads, hg_type type, int64_t window, int32_t count) {
    hg_error err;
    hg_device *device;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = threads}, &device, &err), &err);
    const int64_t width = HEADS * DEPTH, elements = hg_page_elements(KEY_HEADS, DEPTH);
    const size_t cache_bytes = SEQUENCES * PAGES * elements * hg_type_bytes(type);
    float *x = noise(SEQUENCES * LENGTH * width, 7), *out = noise(SEQUENCES * LENGTH * width, 8);
    hg_token_place places[SEQUENCES * LENGTH];
    int32_t pages[SEQUENCES * PAGES];
    for (int32_t i = 0; i < SEQUENCES * PAGES; i++) pages[i] = i;
    for (int32_t i = 0; i < SEQUENCES * LENGTH; i++) places[i] = (hg_token_place){i % LENGTH, 0, i / LENGTH * PAGES};
    hg_step step = {
        .kind = HG_STEP_SELF_ATTENTION,
        .in = {{x, HG_F32, {width, DEPTH}},
               {x + DEPTH, HG_F32, {width, DEPTH}},
               {x + 3 * DEPTH, HG_F32, {width, DEPTH}},
               {places, HG_I32, {1}},
               [HG_SELF_PAGES] = {pages, HG_I32, {1}},
               {NULL, type, {elements}}},
        .out = {out, HG_F32, {width, DEPTH}},
        .self = {SEQUENCES * LENGTH, HEADS, KEY_HEADS, DEPTH, LENGTH, window, .scale = 1, .only_stores = true}};
    expect_ok(device->ops->allocate(device, cache_bytes, &step.in[HG_SELF_CACHE].data, &err), &err);
    run_step(device, step);
    for (int32_t i = 0; i < SEQUENCES * count; i++)
        places[i] = (hg_token_place){LENGTH - count + i % count, 0, i / count * PAGES};
    step.self.rows = SEQUENCES * (int64_t)count;
    step.self.only_stores = false;
    run_step(device, step);
    device->ops->release(device, step.in[HG_SELF_CACHE].data, cache_bytes);
    device->ops->destroy(device);
    test_free(x);
    return out;
}

static void many_threads_share_a_rows_keys_without_changing_its_bits(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++) {
        const hg_type type = i & 1 ? HG_F16 : HG_F32;
        const int32_t window = i & 2 ? 1000 : 0, count = i & 4 ? 5 : 1;
        float *alone = attend_to_long_sequences(1, type, window, count);
        float *shared = attend_to_long_sequences(40, type, window, count);
        assert_memory_equal(alone, shared, sizeof *alone * SEQUENCES * count * HEADS * DEPTH);
        test_free(alone);
        test_free(shared);
    }
}

int main(void) {
    static const char *const instruction_sets[] = {"portable", "avx2", "avx512"};
    int failures = 0;
    for (size_t i = 0; i < HG_COUNT(instruction_sets); i++) {
        hg_error err;
        hg_device *device;
        expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 2, .max_isa = instruction_sets[i]}, &device, &err), &err);
        puts(device->description);
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(functions_are_within_their_ulps, device),
            cmocka_unit_test_prestate(a_chain_has_the_bits_of_its_links, device),
            cmocka_unit_test_prestate(a_large_integer_is_rounded_once, device),
            cmocka_unit_test_prestate(hidden_keys_after_the_last_change_no_bit, device),
            cmocka_unit_test_prestate(a_key_that_only_others_see_drowns_nothing, device),
            cmocka_unit_test_prestate(attention_scratch_does_not_grow_with_the_sequence, device),
        };
        failures += cmocka_run_group_tests_name(instruction_sets[i], tests, NULL, NULL);
        device->ops->destroy(device);
    }
    const struct CMUnitTest threaded[] = {cmocka_unit_test(many_threads_share_a_rows_keys_without_changing_its_bits)};
    return failures + test_attention() + cmocka_run_group_tests(threaded, NULL, NULL);
}
