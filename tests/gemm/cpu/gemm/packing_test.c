/* Weights that come in 16 bits, and reading packed ones back. */
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

static hg_packed *pack(bench *b, const trial *t) {
    hg_error err;
    hg_packed *packed;
    expect_ok(hg_layer_pack(&b->cramped, b->kernel, &t->weights, NULL, &packed, &err), &err);
    return packed;
}

static void init_random(bench *b, trial *t) {
    trial_init(t, with_random_options(b, (trial_shape){.rows = 9, .outputs = 75, .channels = 117}));
    fill_random(b, t);
}

static void expect_halves_give_the_same_bits(bench *b, hg_type type) {
    trial t;
    init_random(b, &t);
    floats storage = floats_create(hg_divide_up(t.weight_values.count, 2));
    uint16_t *halves = (uint16_t *)(storage.data + storage.count) - t.weight_values.count;
    for (int64_t i = 0; i < t.weight_values.count; i++) {
        halves[i] = type == HG_F16 ? hg_f16_narrow(t.weight_values.data[i]) : hg_bf16_narrow(t.weight_values.data[i]);
        t.weight_values.data[i] = type == HG_F16 ? hg_f16_widen(halves[i]) : hg_bf16_widen(halves[i]);
    }
    trial_run(&t, &b->cpu, b->kernel);
    memcpy(t.expected.data, t.out.data, t.out.count * sizeof(float));
    t.weights.data = halves, t.weights.type = type;
    trial_run(&t, &b->cramped, b->kernel);
    assert_memory_equal(t.out.data, t.expected.data, t.out.count * sizeof(float));
    expect_error_below(&t, tolerance(b->kernel));
    floats_destroy(storage);
    trial_fini(&t);
}

static void weights_in_16_bits_pack_like_their_values(void **state) {
    for (int i = 0; i < 6; i++) expect_halves_give_the_same_bits(*state, i % 2 ? HG_F16 : HG_BF16);
}

static void outputs_are_read_back_as_they_were_rounded(void **state) {
    bench *b = *state;
    for (int i = 0; i < 4; i++) {
        trial t;
        init_random(b, &t);
        for (int64_t column = 0; i % 2 && column < t.shape.outputs; column++) *trial_weight(&t, column, 3, 0) += 2;
        hg_packed *packed = pack(b, &t);
        floats row = floats_create(t.shape.channels);
        for (int64_t column = 0; column < t.shape.outputs; column++) {
            hg_layer_read_output(packed, column, row.data);
            double distance = 0, size = 0;
            for (int64_t c = 0; c < row.count; c++) {
                distance += pow(row.data[c] - *trial_weight(&t, column, c, 0), 2);
                size += c == 3 ? 0 : pow(row.data[c], 2);
            }
            const double spread = i % 2 ? 10 : 1; /* a centred channel's rests are as large as its weights */
            assert_true(sqrt(distance / size) <=
                        (packed->precision == HG_PRECISION_F32 ? 0 : spread * tolerance(b->kernel)));
        }
        floats_destroy(row);
        hg_layer_release(packed, NULL);
        trial_fini(&t);
    }
}

/* One weight that is no bf16 makes the whole layer f32, and changes its own column alone. */
static void bf16_values_take_half_the_room_for_the_same_bits(void **state) {
    bench *b = *state;
    for (int64_t rows = 1; rows < 200; rows *= 11) {
        trial t;
        trial_init(&t, with_random_options(b, (trial_shape){.rows = rows, .outputs = 75, .channels = 117}));
        fill_random(b, &t);
        for (int64_t i = 0; i < t.weight_values.count; i++)
            t.weight_values.data[i] = hg_bf16_widen(hg_bf16_narrow(t.weight_values.data[i]));
        hg_packed *narrow = pack(b, &t);
        trial_run(&t, &b->cramped, b->kernel);
        memcpy(t.expected.data, t.out.data, t.out.count * sizeof(float));
        *trial_weight(&t, 74, 116, 0) = 0.1f;
        hg_packed *wide = pack(b, &t);
        trial_run(&t, &b->cpu, b->kernel);
        for (int64_t at = 0; at < t.out.count; at += t.step.out.strides[2])
            assert_memory_equal(t.out.data + at, t.expected.data + at, 74 * sizeof(float));
        assert_true(narrow->precision == HG_PRECISION_F32 && (double)narrow->bytes < 0.55 * (double)wide->bytes);
        hg_layer_release(narrow, NULL);
        hg_layer_release(wide, NULL);
        trial_fini(&t);
    }
}

int test_packing(bench *b) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(weights_in_16_bits_pack_like_their_values, b),
        cmocka_unit_test_prestate(outputs_are_read_back_as_they_were_rounded, b),
    };
    const struct CMUnitTest f32_tests[] = {
        cmocka_unit_test_prestate(bf16_values_take_half_the_room_for_the_same_bits, b)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures + (b->kernel->precision == HG_PRECISION_F32 ? cmocka_run_group_tests(f32_tests, NULL, NULL) : 0);
}
