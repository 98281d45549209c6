/* Attention in every precision, where random conformance cases do not reach: scores of any size, and heads that are
 * cut into several tasks. */
#include <math.h>

#include "tests/gemm/cpu/steps/support.h"

enum { DEPTH = 8, QUERIES = 208, KEYS = 141, HEADS = 6 };

static const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8};

static hg_device *open_cpu(int threads) {
    hg_error err;
    hg_device *device;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = threads}, &device, &err), &err);
    return device;
}

/* Keys and values are all 0 or 1 and a query is a power of two, so only the softmax can err. A third of the keys score
 * `gap` more than the rest, and have the value 1. */
static void weights_are_right_for_scores_of_any_size(void **state) {
    enum { GAPS = 64, MOST_DEPTH = 272, HIGH_KEYS = KEYS / 3 };
    hg_device *device = *state;
    float *q = test_malloc(sizeof *q * GAPS * MOST_DEPTH), *k = test_malloc(sizeof *k * KEYS * MOST_DEPTH);
    float v[KEYS], out[GAPS], gaps[GAPS];
    for (int i = 0; i < GAPS; i++) gaps[i] = ldexpf(i % 2 ? -1 : 1, i / 2 - 12);
    for (int64_t depth = 1; depth <= MOST_DEPTH; depth = depth * 4 + depth / 4) {
        for (int64_t i = 0; i < GAPS * depth; i++) q[i] = gaps[i / depth];
        for (int64_t i = 0; i < KEYS * depth; i++) k[i] = v[i / depth] = (float)(i / depth % 3 == 2);
        for (const hg_precision *precision = precisions; precision < precisions + HG_COUNT(precisions); precision++) {
            const hg_step step = {
                .kind = HG_STEP_ATTENTION,
                .precision = *precision,
                .in = {{q, HG_F32, {0, 0, depth, 1}}, {k, HG_F32, {0, 0, depth, 1}}, {v, HG_F32, {0, 0, 1, 1}}},
                .out = {out, HG_F32, {0, 0, 1, 1}},
                .attention = {1, 1, 1, GAPS, KEYS, depth, 1, 1 / (float)depth, false}};
            if (!device->ops->supports(device, &step)) continue;
            run_step(device, step);
            for (int i = 0; i < GAPS; i++)
                assert_true(fabs(out[i] - HIGH_KEYS / (HIGH_KEYS + (KEYS - HIGH_KEYS) * exp(-(double)gaps[i]))) < 0.01);
        }
    }
    test_free(q);
    test_free(k);
}

/* One thread takes each head whole. Two cut them up, and keep a head's keys and values from one task to the next. Here
 * all heads have the same keys and pairs have the same values, but each head hides other keys. */
static void a_head_in_several_tasks_has_the_same_bits(void **state) {
    enum { FLOATS = HEADS * QUERIES * DEPTH };
    hg_device *alone = open_cpu(1);
    float *x = noise(FLOATS, 7), *mask = test_malloc(sizeof *mask * HEADS * QUERIES * KEYS);
    float *whole = noise(FLOATS, 1), *cut = noise(FLOATS, 2);
    for (int i = 0; i < HEADS * QUERIES * KEYS; i++)
        mask[i] = i % KEYS > i / KEYS % QUERIES + 33 * (i / KEYS / QUERIES) ? -INFINITY : 0;
    const hg_operand masks[] = {
        {0}, {mask, HG_F32, {0, QUERIES * KEYS, KEYS, 1}}, {mask, HG_F32, {0, QUERIES * KEYS, 0, 1}}};
    for (size_t i = 0; i < HG_COUNT(precisions) * HG_COUNT(masks); i++) {
        hg_step step = {.kind = HG_STEP_ATTENTION,
                        .precision = precisions[i / HG_COUNT(masks)],
                        .in = {{x, HG_F32, {0, QUERIES * DEPTH, DEPTH, 1}},
                               {x + 1, HG_F32, {0, 0, DEPTH, 1}},
                               {x + 2, HG_F32, {0, KEYS * DEPTH, DEPTH, 1}},
                               masks[i % HG_COUNT(masks)]},
                        .out = {whole, HG_F32, {0, QUERIES * DEPTH, DEPTH, 1}},
                        .attention = {1, HEADS, HEADS / 2, QUERIES, KEYS, DEPTH, DEPTH, 0.5f, false}};
        if (!alone->ops->supports(alone, &step)) continue;
        run_step(alone, step);
        step.out.data = cut;
        run_step(*state, step);
        assert_memory_equal(whole, cut, FLOATS * sizeof *cut);
    }
    test_free(x), test_free(mask), test_free(whole), test_free(cut);
    alone->ops->destroy(alone);
}

int test_attention(void) {
    hg_device *device = open_cpu(2);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(weights_are_right_for_scores_of_any_size, device),
        cmocka_unit_test_prestate(a_head_in_several_tasks_has_the_same_bits, device),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    device->ops->destroy(device);
    return failures;
}
