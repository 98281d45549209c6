/* The Verilated core against plain C. The arguments are the parameters that it was built with. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "tests/check.h"
#include "tests/fpga/rtl/problem.h"

enum { LATENCY_CYCLES = 100, USUAL_SIZE = 16 };

static hg_core_build build;

static hg_core_model *power_up(int latency_cycles, int stall_percent) {
    hg_core_model *model = hg_core_model_create((hg_core_timing){latency_cycles, stall_percent, draw()});
    assert_non_null(model);
    return model;
}

static void run_random(hg_core_model *model, hg_core_mode mode, int rows, int columns, int depth) {
    problem p = problem_make(build, mode, rows, columns, depth, draw() % 2 ? 32 : 64);
    problem_run(&p, model);
    problem_free(&p);
}

static void run_once(problem *p) {
    hg_core_model *model = power_up(10, 0);
    problem_run(p, model);
    hg_core_model_destroy(model);
}

static float result_at(const problem *p, int index) {
    float value;
    memcpy(&value, &p->results[index], sizeof value);
    return value;
}

static void registers_describe_the_build(void **state) {
    (void)state;
    hg_core_model *model = power_up(1, 50);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_CONTROL), HG_CORE_IDLE);
    hg_core_model_write(model, HG_CORE_REG_IDENTITY, 0);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_IDENTITY), HG_CORE_IDENTITY);
    const hg_core_build told = hg_core_build_of(hg_core_model_read(model, HG_CORE_REG_BUILD));
    assert_int_equal(told.size, build.size);
    assert_int_equal(told.modes, (1 << HG_CORE_MODE_COUNT) - 1);
    assert_int_equal(told.exponent_bits, build.exponent_bits);
    assert_int_equal(told.mantissa_bits, build.mantissa_bits);
    assert_int_equal(told.has_infinity, build.has_infinity);

    const uint32_t first = hg_core_argument_offset(0);
    for (uint32_t at = first; at < HG_CORE_REG_IDENTITY; at += 4) hg_core_model_write(model, at, ~at);
    for (uint32_t at = first; at < HG_CORE_REG_IDENTITY; at += 4) {
        const int argument = (int)(at - first) / 8;
        const bool exists = argument < HG_CORE_ARG_COUNT && at % 8 < hg_core_argument_bytes(argument);
        assert_int_equal(hg_core_model_read(model, at), exists ? ~at : 0);
    }
    assert_null(hg_core_model_violation(model));
    hg_core_model_destroy(model);
}

static void the_handshake_is_ap_ctrl_hs(void **state) {
    (void)state;
    hg_core_model *model = power_up(LATENCY_CYCLES, 20);
    problem p = problem_make(build, HG_CORE_INT8, 30, 20, 40, 32);
    placed card = problem_place(&p, model);
    core_start(model, card.arguments);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_CONTROL), HG_CORE_START);
    /* Neither of these disturbs the run. */
    for (int i = 0; i < HG_CORE_ARG_COUNT; i++) hg_core_model_write(model, hg_core_argument_offset(i), 0);
    hg_core_model_write(model, HG_CORE_REG_CONTROL, HG_CORE_START);
    hg_core_model_write(model, HG_CORE_REG_GLOBAL_INTERRUPT, 0);
    hg_core_model_write(model, HG_CORE_REG_INTERRUPT_ENABLE, 3);

    assert_false(hg_core_model_run(model, 5000));
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_CONTROL), HG_CORE_DONE | HG_CORE_IDLE | HG_CORE_READY);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_CONTROL), HG_CORE_IDLE);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_INTERRUPT_STATUS), 3);
    hg_core_model_write(model, HG_CORE_REG_GLOBAL_INTERRUPT, 1);
    hg_core_model_write(model, HG_CORE_REG_INTERRUPT_STATUS, 1);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_INTERRUPT_STATUS), 2);
    assert_true(hg_core_model_run(model, 0));
    hg_core_model_write(model, HG_CORE_REG_INTERRUPT_STATUS, 2);
    assert_false(hg_core_model_run(model, 0));

    problem_collect(&p, &card, model);
    problem_check(&p);
    problem_free(&p);
    hg_core_model_destroy(model);
}

/* One core runs them all, so each run also meets what the last one left behind. */
static void every_mode_takes_ragged_shapes(void **state) {
    (void)state;
    const int size = build.size;
    const int shapes[][3] = {{1, 1, 1},     {size, size, size}, {size + 1, size + 1, size + 1},
                             {2, 3, 33},    {128, 2, 64},       {129, 65, 65},
                             {3, 193, 130}, {385, 3, 5}};
    hg_core_model *model = power_up(30, 25);
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        /* Tiles are the same in all builds, and a small array is slow, so there one mode does for many tiles. */
        const bool is_long = size < USUAL_SIZE && shapes[i][0] * shapes[i][1] * shapes[i][2] > 50000;
        for (int mode = 0; mode < HG_CORE_MODE_COUNT; mode++)
            if (!is_long || mode == (i % 2 ? HG_CORE_FLOAT : HG_CORE_W4))
                run_random(model, mode, shapes[i][0], shapes[i][1], shapes[i][2]);
    }
    hg_core_model_destroy(model);
}

/* From a memory that answers at once to one so slow that every buffer fills. */
static void any_memory_gives_the_same_answers(void **state) {
    (void)state;
    static const int timings[][2] = {{0, 0}, {1, 50}, {400, 5}, {20, 90}};
    for (size_t i = 0; i < sizeof timings / sizeof *timings; i++) {
        hg_core_model *model = power_up(timings[i][0], timings[i][1]);
        for (int mode = 0; mode < HG_CORE_MODE_COUNT; mode++)
            run_random(model, mode, 1 + draw() % 40, 1 + draw() % 100, 1 + draw() % 200);
        run_random(model, HG_CORE_INT8, 300, 65, 2);
        hg_core_model_destroy(model);
    }
}

static void extreme_integers_do_not_overflow(void **state) {
    (void)state;
    for (int mode = 0; mode < HG_CORE_FLOAT; mode++) {
        problem p = problem_make(build, mode, 2, 2, 256, 64);
        p.levels[0] = INT8_MIN;
        for (int k = 0; k < p.depth; k++) {
            p.activations[k] = 0x80, p.activations[p.depth + k] = 0x7f;
            p.weights[2 * k] = hg_core_has_nibbles(mode) ? 0 : 0x80;
            p.weight_scales[k / HG_CORE_BLOCK * 2] = mode == HG_CORE_W8 ? 0xff : 0x80;
        }
        run_once(&p);
        problem_free(&p);
    }
}

/* Each row's scales lie around one power of two, from the subnormal to the overflowing. Small sums make ties and zeros.
 */
static void blocks_are_scaled_as_by_fmaf(void **state) {
    (void)state;
    static const float specials[] = {0, -0.0f, INFINITY, -INFINITY, NAN, FLT_MAX, FLT_MIN, FLT_TRUE_MIN, -FLT_TRUE_MIN};
    enum { ROWS = 300, BLOCKS = 4, DEPTH = BLOCKS * 32 };
    problem p = problem_make(build, HG_CORE_W8, ROWS, 32, DEPTH, 32);
    for (int i = 0; i < ROWS * DEPTH; i++) {
        if (i / DEPTH % 2) p.activations[i] = i % 32 ? 0 : 1;
    }
    for (int i = 0; i < DEPTH * p.columns; i += 2) p.weights[i] = (uint8_t)(draw() % 5 - 2);
    for (int i = 0; i < BLOCKS * p.columns; i += 2) p.weight_scales[i] = 1;
    for (int i = 0; i < ROWS * BLOCKS; i++) {
        const int row = i / BLOCKS, spread = row % 3 ? 2 : 64;
        const float fraction = row % 5 ? 1 + (draw() >> 41) * 0x1p-23f : 1 + draw() % 3 * 0x1p-23f;
        p.activation_scales[i] = ldexpf(draw() % 2 ? fraction : -fraction, row - 165 + (int)(draw() % spread));
        if (draw() % 20 == 0) p.activation_scales[i] = specials[draw() % (sizeof specials / sizeof *specials)];
    }
    run_once(&p);
    problem_free(&p);
}

/* Makes one column's sum over a block of 64, which has zeros for weights, come to `sum` in every row. */
static void set_block_sum(problem *p, int column, int block, int sum) {
    for (int i = 0; i < p->rows * 64; i++) p->activations[i / 64 * p->depth + block * 64 + i % 64] = i % 64 ? 0x80 : 1;
    uint16_t *weights = &p->weights[block * 64 * p->columns + column];
    p->weight_scales[2 * block * p->columns + column] = 1;
    p->weight_scales[(2 * block + 1) * p->columns + column] = 128;
    weights[0] = sum % 128, weights[p->columns] = (uint8_t)(0 - sum / 128 % 128);
    for (int k = 32, left = sum >> 14; left > 0; k++, left -= 128)
        weights[k * p->columns] = (uint8_t)(left < 128 ? -left : -128);
}

/* Random values hardly ever come this near to a tie. 641 * 6700417 is 2^32 + 1, so its last bit lies far below. */
static void ties_and_carries_round_as_in_c(void **state) {
    (void)state;
    static const int sums[] = {1, 3, 641, (1 << 24) + 1, (1 << 24) + 3, (1 << 25) - 1, (1 << 25) + 2, (1 << 25) + 3};
    static const float scales[] = {1,        -1,        1 + 0x1p-23f,       1 + 0x3p-23f,        0x1p-24f, -0x1p-25f,
                                   0x1p-70f, -0x1p-70f, 6700417 * 0x1p-56f, -6700417 * 0x1p-57f, FLT_MAX,  0x1p103f};
    enum { SUMS = sizeof sums / sizeof *sums, SCALES = sizeof scales / sizeof *scales };
    problem p = problem_make(build, HG_CORE_W8, SCALES * SCALES, SUMS * SUMS, 128, 64);
    memset(p.weights, 0, sizeof *p.weights * p.depth * p.columns);
    for (int n = 0; n < p.columns; n++)
        set_block_sum(&p, n, 0, sums[n / SUMS]), set_block_sum(&p, n, 1, sums[n % SUMS]);
    for (int row = 0; row < p.rows; row++)
        p.activation_scales[2 * row] = scales[row / SCALES], p.activation_scales[2 * row + 1] = scales[row % SCALES];
    run_once(&p);
    assert_true(result_at(&p, 8 * p.columns + 2) == 1 + 0x1p-23f); /* 1 * 1 + 641 * 6700417 * 2^-56 */
    problem_free(&p);
}

static void floats_are_close_to_double(void **state) {
    (void)state;
    problem p = problem_make(build, HG_CORE_FLOAT, 16, 16, 1000, 32);
    run_once(&p);
    for (int i = 0; i < p.rows * p.columns; i++) {
        double sum = 0, size = 0;
        for (int k = 0; k < p.depth; k++) {
            const double product = float_value(build, p.activations[i / p.columns * p.depth + k]) *
                                   float_value(build, p.weights[k * p.columns + i % p.columns]);
            sum += product, size += fabs(product);
        }
        assert_true(fabs(result_at(&p, i) - sum) <= 2 * FLT_EPSILON * size);
    }
    problem_free(&p);
}

/* Zero, the ends of the subnormal and the finite ranges, one, infinity and NaN, with either sign. */
static uint16_t edge_value(int index) {
    const int one = 1 << build.mantissa_bits, sign = one << build.exponent_bits, top = sign - one;
    const int values[] = {0, 1, one - 1, one, sign / 2 - one, top - 1, top, top + 1, sign - 2, sign - 1};
    return values[index / 2 % 10] | (index % 2 ? sign : 0);
}

static void a_lone_product_is_as_in_c(void **state) {
    (void)state;
    problem p = problem_make(build, HG_CORE_FLOAT, 20, 20, 1, 32);
    for (int i = 0; i < 20; i++) p.activations[i] = p.weights[i] = edge_value(i);
    run_once(&p);
    for (int i = 0; i < 20 * 20; i++) {
        const float wanted = (float)(float_value(build, edge_value(i / 20)) * float_value(build, edge_value(i % 20)));
        assert_true(isnan(wanted) ? isnan(result_at(&p, i)) : result_at(&p, i) == wanted);
    }
    problem_free(&p);
}

static void floats_of_any_size_are_summed(void **state) {
    (void)state;
    const int values = 2 << (build.exponent_bits + build.mantissa_bits);
    for (int sparseness = 2; sparseness <= 32; sparseness *= 4) {
        problem p = problem_make(build, HG_CORE_FLOAT, 60, 32, 2 * build.size + 3, 32);
        uint16_t *const operands[] = {p.activations, p.weights};
        for (int side = 0; side < 2; side++) {
            for (int i = 0; i < p.depth * (side ? p.columns : p.rows); i++) {
                if (draw() % sparseness == 0) operands[side][i] = draw() % values;
                if (draw() % 40 == 0) operands[side][i] = edge_value(draw() % 20);
                if (side == 0 && i / p.depth % 3 == 0) operands[side][i] %= 4 << build.mantissa_bits;
            }
        }
        run_once(&p);
        problem_free(&p);
    }
}

static void nibbles_halve_the_weights_traffic(void **state) {
    (void)state;
    uint64_t weight_bytes[2];
    for (int mode = HG_CORE_INT8; mode <= HG_CORE_INT4; mode++) {
        hg_core_model *model = power_up(10, 0);
        run_random(model, mode, 1, 64, 128);
        weight_bytes[mode] = hg_core_model_counts(model).read_bytes - 128;
        hg_core_model_destroy(model);
    }
    assert_int_equal(weight_bytes[HG_CORE_INT8], 64 * 128);
    assert_int_equal(weight_bytes[HG_CORE_INT4], 64 * 128 / 2);
}

static void bad_arguments_touch_no_memory(void **state) {
    (void)state;
    static const uint32_t wrong[][2] = {{HG_CORE_ARG_ACTIVATIONS, 32},
                                        {HG_CORE_ARG_WEIGHTS, 1},
                                        {HG_CORE_ARG_RESULTS, 4},
                                        {HG_CORE_ARG_ROWS, 0},
                                        {HG_CORE_ARG_COLUMNS, 0},
                                        {HG_CORE_ARG_DEPTH, 0},
                                        {HG_CORE_ARG_ROWS, HG_CORE_MAX_SIDE + 2},
                                        {HG_CORE_ARG_MODE, HG_CORE_MODE_COUNT},
                                        {HG_CORE_ARG_MODE, 8},
                                        {HG_CORE_ARG_BLOCK, 16}};
    hg_core_model *model = power_up(10, 10);
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        uint64_t arguments[HG_CORE_ARG_COUNT] = {0, 0, 0, 0, 0, 1, 1, 1, HG_CORE_W8, 32};
        arguments[wrong[i][0]] = wrong[i][1];
        core_start(model, arguments);
        assert_int_equal(core_wait(model), HG_CORE_BAD_ARGUMENTS);
    }
    assert_int_equal(hg_core_model_counts(model).read_bytes + hg_core_model_counts(model).written_bytes, 0);
    run_random(model, HG_CORE_W8, 5, 5, 5);
    hg_core_model_destroy(model);
}

static void bus_errors_are_reported(void **state) {
    (void)state;
    hg_core_model *model = power_up(10, 10);
    for (int i = 0; hg_core_argument_is_buffer(i); i++) {
        problem p = problem_make(build, HG_CORE_INT8, 20, 10, 70, 32);
        placed card = problem_place(&p, model);
        const int64_t bytes[] = {card.layout.activation_bytes, card.layout.weight_bytes, card.layout.result_bytes};
        assert_true(hg_core_model_map(model, card.arguments[i], card.buffers[i], bytes[i] - 1));
        core_start(model, card.arguments);
        assert_int_equal(core_wait(model), i == HG_CORE_ARG_RESULTS ? HG_CORE_WRITE_ERROR : HG_CORE_READ_ERROR);
        problem_collect(&p, &card, model);
        problem_run(&p, model);
        problem_free(&p);
    }
    hg_core_model_destroy(model);
}

/* The model counts the cycles, from before the first argument is written. */
static void the_multipliers_are_kept_busy(void **state) {
    (void)state;
    const int side = 512;
    const uint64_t useful_cycles = (uint64_t)side * side * side / build.size / build.size;
    hg_core_model *model = power_up(LATENCY_CYCLES, 10);
    run_random(model, HG_CORE_INT8, side, side, side);
    const uint64_t cycles = hg_core_model_counts(model).cycles;
    printf("%d^3 in %llu cycles: %.1f%% multiply\n", side, (unsigned long long)cycles, 100.0 * useful_cycles / cycles);
    assert_true(useful_cycles * 100 >= cycles * 85);
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_BUSY_CYCLES), useful_cycles);
    assert_in_range(hg_core_model_read(model, HG_CORE_REG_CYCLES), cycles - 200, cycles);
    hg_core_model_destroy(model);
}

int main(int argc, char **argv) {
    if (argc != 5) return fprintf(stderr, "usage: %s SIZE EXPONENT_BITS MANTISSA_BITS HAS_INFINITY\n", argv[0]), 2;
    build = (hg_core_build){.size = atoi(argv[1]),
                            .exponent_bits = atoi(argv[2]),
                            .mantissa_bits = atoi(argv[3]),
                            .has_infinity = atoi(argv[4])};
    const struct CMUnitTest every_build[] = {
        cmocka_unit_test(registers_describe_the_build),     cmocka_unit_test(every_mode_takes_ragged_shapes),
        cmocka_unit_test(extreme_integers_do_not_overflow), cmocka_unit_test(floats_are_close_to_double),
        cmocka_unit_test(a_lone_product_is_as_in_c),        cmocka_unit_test(floats_of_any_size_are_summed),
    };
    /* What these try is the same in all builds. */
    const struct CMUnitTest usual_build[] = {
        cmocka_unit_test(the_handshake_is_ap_ctrl_hs),       cmocka_unit_test(any_memory_gives_the_same_answers),
        cmocka_unit_test(blocks_are_scaled_as_by_fmaf),      cmocka_unit_test(ties_and_carries_round_as_in_c),
        cmocka_unit_test(nibbles_halve_the_weights_traffic), cmocka_unit_test(bad_arguments_touch_no_memory),
        cmocka_unit_test(bus_errors_are_reported),           cmocka_unit_test(the_multipliers_are_kept_busy),
    };
    const int failed = cmocka_run_group_tests(every_build, NULL, NULL);
    return failed + (build.size == USUAL_SIZE ? cmocka_run_group_tests(usual_build, NULL, NULL) : 0);
}
