/* Checked layers on one kernel: they give the unchecked bits, blame no input, and outlive flipped bits in their weights
 * and accumulators. Thresholds are worked out here from the source weights, by the manual's formula. */
#include <float.h>
#include <math.h>

#include "gemm/check/record.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/gemm.h"
#include "gemm/cpu/gemm/plan.h"
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

typedef struct {
    trial t;
    hg_cpu cpu;
    hg_checks checks;
    hg_packed_layer *layer;
    hg_moments moments;
    float *right; /* the unchecked output */
} subject;

static size_t out_bytes(const subject *s) { return s->t.out.count * sizeof(float); }

static trial_shape draw_shape(bench *b) {
    const int64_t outputs = pick(b, 1, b->is_emulated ? 40 : 150);
    if (b->kernel->blocks || pick(b, 0, 1))
        return (trial_shape){pick(b, 1, 20), .outputs = outputs, .channels = pick(b, b->kernel->blocks ? 96 : 1, 200)};
    const int64_t side = pick(b, 1, 3), stride = pick(b, 1, 3) / 3 + 1;
    const hg_window window = {pick(b, 1, 2),
                              {pick(b, 3, 7), pick(b, 3, 7)},
                              .kernel = {side, side},
                              .stride = {stride, stride},
                              .pad_before = {side / 2, pick(b, 0, 1)}};
    return (trial_shape){0, window, pick(b, 1, 4) / 4 + 1, hg_min(outputs, 70), .channels = pick(b, 1, 40)};
}

/* In f32 it goes by Winograd's method. */
static const trial_shape dense_3x3 = {0, {1, {9, 6}, .kernel = {3, 3}, .pad_before = {1, 1}}, 1, 70, .channels = 19};

/* After the operands are filled. Some plain layers are calibrated, which gives them spreads. */
static void open_subject_on(bench *b, subject *s, hg_cpu cpu) {
    hg_error err;
    static float sizes[300];
    floats_fill((floats){sizes, HG_COUNT(sizes)}, 0.5f, 1, b->seed);
    s->moments = (hg_moments){s->t.shape.channels, 1, .sizes = sizes};
    if (s->t.shape.rows && pick(b, 0, 2) == 0) s->t.weights.moments = &s->moments;
    s->cpu = cpu;
    trial_run(&s->t, &s->cpu, b->kernel);
    s->right = memcpy(malloc(out_bytes(s)), s->t.out.data, out_bytes(s));
    s->checks = (hg_checks){0};
    s->cpu.checks = &s->checks;
    expect_ok(hg_layer_pack(&s->cpu, b->kernel, &s->t.weights, NULL, (hg_packed **)&s->layer, &err), &err);
    s->t.step.gemm.packed = &s->layer->base, s->t.step.precision = s->layer->base.precision;
}

static void open_subject(bench *b, subject *s) { open_subject_on(b, s, pick(b, 0, 1) ? b->cpu : b->cramped); }

static void open_random(bench *b, subject *s, trial_shape shape) {
    trial_init(&s->t, shape);
    fill_random(b, &s->t);
    open_subject(b, s);
}

static void close_subject(subject *s) {
    hg_layer_release(&s->layer->base, NULL);
    free(s->right);
    trial_fini(&s->t);
}

static hg_status try_checked(subject *s, hg_error *err) {
    const hg_step *step = &s->t.step;
    for (int64_t i = 0; i < s->t.out.count; i++)
        if (i % step->out.strides[2] < step->gemm.n) s->t.out.data[i] = 7;
    return try_gemm_step(&hg_cpu_checked_gemm, &s->cpu, *step, err);
}

/* Gives the faults that it counted. */
static uint64_t run_checked(subject *s) {
    hg_error err;
    const uint64_t before = s->checks.faults;
    expect_ok(try_checked(s, &err), &err);
    return s->checks.faults - before;
}

static void expect_right_bits(const subject *s) { assert_memory_equal(s->t.out.data, s->right, out_bytes(s)); }

/* Scalar loops need not add a pair of bf16 products in the instruction's order. */
static void expect_recomputed(const subject *s, bool is_by_spare) {
    if (!is_by_spare || s->layer->kernel->precision != HG_PRECISION_BF16 || s->layer->kernel->depth == 1) {
        expect_right_bits(s);
        return;
    }
    for (int64_t i = 0; i < s->t.out.count; i++) assert_true(fabsf(s->t.out.data[i] - s->right[i]) < 1e-5f);
}

/* The greatest of any row's, for inputs of at most 1. A quarter more allows for the rounding of the operands. */
static double stated_threshold(const subject *s, bool is_lasting) {
    const double points = (double)hg_layer_points(s->layer);
    const double k = (double)(s->layer->patch_side ? s->layer->channels : s->t.step.gemm.k) + 64 * s->layer->is_blocked;
    const double n = points * (double)s->layer->outputs;
    double size = 0;
    for (int64_t i = 0; i < s->t.weight_values.count; i++) size += fabsf(s->t.weight_values.data[i]);
    /* Winograd has four times the weights, and its transforms magnify a point's error on its way to an output. */
    if (s->layer->patch_side) size *= 100;
    return 1.25 * FLT_EPSILON / 2 * size * (is_lasting ? 2 * k + n + 32 : 8 + sqrt(k) / 2 + 2 * sqrt(k / n));
}

/* A fault that was counted leaves no trace. One that was not has moved no row's sum by more than the threshold. */
static void expect_caught_or_small(const subject *s, uint64_t faults, bool is_lasting) {
    if (faults || s->layer->base.precision == HG_PRECISION_INT8) {
        expect_recomputed(s, is_lasting);
        return;
    }
    const int64_t n = s->t.step.gemm.n;
    for (int64_t row = 0; row < s->t.step.gemm.m; row++) {
        double moved = 0;
        for (int64_t i = row * n; i < (row + 1) * n; i++) moved += (double)s->t.out.data[i] - s->right[i];
        if (!(fabs(moved) <= stated_threshold(s, is_lasting))) fail_msg("a row's sum moved by %g unseen", moved);
    }
}

static int rounds(const bench *b, int count) { return b->is_emulated ? count / 4 : count; }

static void answers_are_the_unchecked_ones(void **state) {
    bench *b = *state;
    for (int round = 0; round < rounds(b, 16); round++) {
        subject s;
        trial_shape shape = with_random_options(b, round == 0 && !b->kernel->blocks ? dense_3x3 : draw_shape(b));
        const bool is_gated = b->kernel->blocks && round == 1;
        if (round == 2 && shape.rows) shape.channels = 128;
        if (round == 3 && shape.rows) shape.rows = 200; /* several bands of rows */
        if (is_gated)
            shape.outputs = 4 * (int64_t)b->kernel->blocks->columns, shape.channels = 128, shape.has_residual = false;
        shape.activation = (hg_function)pick(b, 0, HG_FN_LAST_ACTIVATION);
        trial_init(&s.t, shape);
        fill_random(b, &s.t);
        if (is_gated) s.t.step.gemm.is_gated = true, s.t.step.gemm.n /= 2;
        if (shape.rows && round == 2) s.t.weights.value_outputs = shape.outputs / 2;
        open_subject(b, &s);
        assert_int_equal(run_checked(&s) + s.checks.doubts, 0);
        assert_int_equal(s.checks.steps, 1);
        expect_right_bits(&s);
        close_subject(&s);
    }
}

/* Their s needs more than two digits in int8. */
static void many_columns_of_one_sign_add_up(void **state) {
    bench *b = *state;
    subject s;
    trial_init(&s.t, (trial_shape){7, .outputs = 700, .channels = 64});
    fill_random(b, &s.t);
    floats_fill(s.t.weight_values, 0.5f, 1, b->seed);
    open_subject(b, &s);
    assert_int_equal(run_checked(&s), 0);
    expect_right_bits(&s);
    close_subject(&s);
}

static void spoil(bench *b, floats values) {
    static const float scales[] = {1, 1, 1e-42f, 1e-37f, 1e-20f, 1e-10f, 1e10f, 1e19f, 1e30f, 1e36f, 3e38f};
    static const float oddities[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 1e25f, 0x1p24f, 1e-44f, 0};
    const float scale = scales[pick(b, 0, HG_COUNT(scales) - 1)];
    const int64_t pattern = pick(b, 0, 4);
    for (int64_t i = 0; i < values.count; i++) {
        const float patterns[] = {values.data[i], 0.1f, i % 2 ? 0.3f : -0.3f, fabsf(values.data[i]), 0};
        values.data[i] = scale * patterns[pattern];
    }
    for (int64_t left = pick(b, -2, 3); left > 0; left--)
        values.data[pick(b, 0, values.count - 1)] = oddities[pick(b, 0, HG_COUNT(oddities) - 1)];
}

static void no_operands_count_against_the_device(void **state) {
    bench *b = *state;
    for (int round = 0; round < rounds(b, 40); round++) {
        subject s;
        trial_shape shape = draw_shape(b);
        shape.rows = hg_min(shape.rows, 4), shape.outputs = hg_min(shape.outputs, 20);
        trial_init(&s.t, with_random_options(b, shape));
        fill_random(b, &s.t);
        spoil(b, s.t.input), spoil(b, s.t.weight_values), spoil(b, s.t.residual);
        open_subject(b, &s);
        assert_int_equal(run_checked(&s), 0);
        expect_right_bits(&s);
        close_subject(&s);
    }
}

static void flipped_weights_are_mended(void **state) {
    bench *b = *state;
    uint64_t caught = 0;
    for (int round = 0; round < rounds(b, 4); round++) {
        subject s;
        trial_shape shape = round == 1 && !b->kernel->blocks ? dense_3x3 : draw_shape(b);
        shape.has_bias = true;
        open_random(b, &s, shape);
        const int64_t bytes = s.layer->checksums.guarded_bytes;
        for (int flip = 0; flip < 16; flip++) {
            char *byte = flip ? s.layer->panels + pick(b, 0, bytes - 1) : (char *)s.layer->bias;
            const char sound = *byte;
            *byte = (char)(sound ^ 1 << pick(b, 0, 7));
            const uint64_t faults = run_checked(&s);
            expect_caught_or_small(&s, faults, false);
            assert_true(faults ? *byte == sound : flip > 0);
            if (s.layer->base.precision >= HG_PRECISION_W8 && byte < (char *)s.layer->bias) assert_int_equal(faults, 1);
            *byte = sound;
            caught += faults;
        }
        close_subject(&s);
    }
    assert_true(caught > (uint64_t)rounds(b, 4));
}

/* One row alone meets the damaged weight, which is in the first panel or in the last. The rows leave each remainder. */
static void every_row_of_a_tall_layer_is_checked(void **state) {
    bench *b = *state;
    for (int i = 0; i < HG_TILE_ROWS && b->kernel->tall_tiles[1]; i += b->is_emulated ? 3 : 1) {
        subject s;
        const int64_t rows = (i == 5 ? 120 : 24) + i, columns = b->kernel->columns;
        const int64_t panels = i == 4 ? 1 : 3, channels = i == 2 ? 300 : 70;
        trial_init(&s.t, (trial_shape){rows, .outputs = panels * columns - i % 2 * 3, .channels = channels,
                                       .activation = i == 0 ? HG_FN_GELU : HG_FN_RELU});
        fill_random(b, &s.t);
        floats_fill(s.t.input, 0, 1, b->seed); /* or a zero point would meet the weight too */
        for (int64_t row = 0; row < rows; row++) s.t.input.data[row * channels] = 0;
        open_subject_on(b, &s, b->cpu);
        assert_int_equal(run_checked(&s) + s.checks.doubts, 0);
        expect_right_bits(&s);
        const int value_bytes = s.layer->kernel->lane_bytes / s.layer->kernel->depth;
        for (int64_t row = rows - 1; row >= 0; row -= row > rows - 12 ? 1 : 5) {
            char *byte = s.layer->panels + row % 2 * (panels - 1) * columns * s.layer->column_bytes + value_bytes - 1;
            s.t.input.data[row * channels] = 1;
            *byte ^= 0x40;
            assert_int_equal(run_checked(&s), 1);
            s.t.input.data[row * channels] = 0;
        }
        close_subject(&s);
    }
}

static void a_step_that_has_lost_its_residual_asks_for_another_run(void **state) {
    bench *b = *state;
    if (b->kernel->blocks) return;
    subject s;
    hg_error err;
    trial_init(&s.t, (trial_shape){50, .outputs = 70, .channels = 70, .has_bias = true, .has_residual = true});
    fill_random(b, &s.t);
    open_subject_on(b, &s, b->cpu);
    s.t.step.in[HG_GEMM_RESIDUAL] = s.t.step.out;
    *(char *)s.layer->bias ^= 1;
    assert_true(hg_checks_asks_again(try_checked(&s, &err), &err));
    memcpy(s.t.out.data, s.t.residual.data, out_bytes(&s));
    expect_ok(try_gemm_step(&hg_cpu_checked_gemm, &s.cpu, s.t.step, &err), &err);
    assert_int_equal(s.checks.faults, 1);
    expect_right_bits(&s);
    close_subject(&s);
}

static void weights_beyond_mending_fail_the_step(void **state) {
    bench *b = *state;
    subject s;
    hg_error err;
    open_random(b, &s, (trial_shape){2, .outputs = 128, .channels = 256});
    memset(s.layer->panels, 0x55, 3 * 4096);
    expect_error(try_checked(&s, &err), HG_DEVICE, &err, "beyond mending");
    assert_int_equal(s.checks.faults, 1);
    close_subject(&s);
}

enum { HUGE_BIT = 30 }; /* the top of a float's exponent */

/* A kernel that flips one bit of one accumulator, in the tile that starts the output. */
static struct {
    const hg_kernel *real;
    hg_kernel kernel;
    hg_block_kernel blocks;
    const float *first_out;
    int bit;
    bool is_lasting;
    atomic_int flips;
} faulty;

static bool takes_flip(const float *out) {
    return out == faulty.first_out && (faulty.is_lasting || !faulty.flips) && ++faulty.flips;
}

/* The real tile pauses, and then takes up its sums again over one word of zeros. */
static void run_faulty(void (*real)(const hg_tile *), const hg_tile *t) {
    static const char zeros[1024];
    static const char *const zero_rows[HG_TILE_ROWS] = {zeros, zeros, zeros, zeros, zeros, zeros};
    if (!t->row_lanes || !takes_flip(t->out)) {
        real(t);
        return;
    }
    hg_tile before = *t, after = *t;
    before.pauses = true, before.row_lanes = NULL;
    real(&before);
    t->out[0] = hg_bits_float(hg_float_bits(t->out[0]) ^ 1u << faulty.bit);
    after.resumes = true, after.row_starts = zero_rows, after.weights = zeros;
    after.segments = &(hg_segment){0, 1}, after.segment_count = 1;
    real(&after);
}

static void faulty_tile(const hg_tile *t) { run_faulty(faulty.real->tile, t); }
static void faulty_widened_tile(const hg_tile *t) { run_faulty(faulty.real->widened_tile, t); }

/* It cannot pause, so its first row takes the second's place. */
static void faulty_tall_tile(const hg_tile *t) {
    const char *starts[HG_MOST_BLOCK_ROWS];
    hg_tile changed = *t;
    changed.row_starts = memcpy(starts, t->row_starts, t->rows * sizeof *starts);
    if (takes_flip(t->out)) starts[1] = starts[0];
    hg_kernel_run_tall(faulty.real, &changed);
}

/* A block's sums begin from its `start`. Where weights have no zero they do not, and its scale is flipped. So it is for
 * the flip that must be caught: all columns share a start, and under w4's signed scales their errors can cancel. */
static void faulty_block_tile(const hg_block_tile *t) {
    hg_block_tile changed = *t;
    char *copy = NULL;
    if (takes_flip(t->out)) {
        changed.activations = copy =
            memcpy(malloc(t->blocks * t->block_stride_bytes), t->activations, t->blocks * t->block_stride_bytes);
        const size_t field = faulty.blocks.zero && faulty.bit != HUGE_BIT ? offsetof(hg_block_tail, start)
                                                                          : offsetof(hg_block_tail, scale);
        copy[faulty.blocks.block + field + faulty.bit / 8] ^= (char)(1 << faulty.bit % 8);
    }
    faulty.real->blocks->tile(&changed);
    free(copy);
}

static uint64_t run_with_flip(subject *s, int bit, bool is_lasting) {
    faulty.kernel = *(faulty.real = s->layer->kernel);
    faulty.kernel.tile = faulty_tile, faulty.kernel.tall_tiles[1] = faulty_tall_tile;
    if (faulty.kernel.widened_tile) faulty.kernel.widened_tile = faulty_widened_tile;
    if (s->layer->is_blocked) {
        faulty.blocks = *faulty.real->blocks;
        faulty.blocks.tile = faulty_block_tile, faulty.kernel.blocks = &faulty.blocks;
    }
    faulty.first_out = s->t.out.data, faulty.bit = bit, faulty.is_lasting = is_lasting, faulty.flips = 0;
    s->layer->kernel = &faulty.kernel;
    const uint64_t faults = run_checked(s);
    s->layer->kernel = faulty.real;
    assert_true(faulty.flips > 0);
    return faults;
}

static void flipped_accumulators_are_computed_again(void **state) {
    bench *b = *state;
    subject s;
    open_random(b, &s, (trial_shape){7, .outputs = 21, .channels = 100});
    for (int bit = 0; bit < 32; bit += b->is_emulated ? 5 : 1) {
        for (int is_lasting = 0; is_lasting < 2; is_lasting++) {
            const uint64_t faults = run_with_flip(&s, bit, is_lasting);
            expect_caught_or_small(&s, faults, is_lasting);
            assert_true(faults == 1 || (s.layer->base.precision != HG_PRECISION_INT8 && bit != HUGE_BIT));
        }
    }
    close_subject(&s);
}

/* So the scalar loops are tried on every kind of layer. ReLU often leaves no trace of the wrong sum. */
static void a_kernel_that_stays_wrong_is_replaced_under_any_epilogue(void **state) {
    bench *b = *state;
    for (int round = 0; round < rounds(b, 8); round++) {
        subject s;
        trial_shape shape = with_random_options(b, draw_shape(b));
        shape.activation = round % 2 ? HG_FN_RELU : HG_FN_GELU;
        shape.channels = shape.rows ? shape.channels : hg_min(shape.channels, 15);
        if (round == 1) shape = (trial_shape){50, .outputs = 70, .channels = 100}; /* for tall tiles */
        open_random(b, &s, shape);
        assert_int_equal(run_with_flip(&s, HUGE_BIT, true), 1);
        expect_recomputed(&s, true);
        close_subject(&s);
    }
}

int test_checked(const bench *shared) {
    bench own = *shared, *b = &own;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(answers_are_the_unchecked_ones, b),
        cmocka_unit_test_prestate(many_columns_of_one_sign_add_up, b),
        cmocka_unit_test_prestate(no_operands_count_against_the_device, b),
        cmocka_unit_test_prestate(flipped_weights_are_mended, b),
        cmocka_unit_test_prestate(every_row_of_a_tall_layer_is_checked, b),
        cmocka_unit_test_prestate(a_step_that_has_lost_its_residual_asks_for_another_run, b),
        cmocka_unit_test_prestate(weights_beyond_mending_fail_the_step, b),
        cmocka_unit_test_prestate(flipped_accumulators_are_computed_again, b),
        cmocka_unit_test_prestate(a_kernel_that_stays_wrong_is_replaced_under_any_epilogue, b),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
