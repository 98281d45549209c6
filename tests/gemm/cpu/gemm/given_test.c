/* Layers that keep a file's integers, on every instruction set that this CPU has, against sums in double. */
#include <math.h>
#include <string.h>

#include "base/mix.h"
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/cpu/features.h"
#include "gemm/cpu/gemm/given/layer.h"
#include "gemm/hosted.h"
#include "tests/check.h"

enum { ROWS = 13, OUTPUTS = 83, MOST_CHANNELS = 1100, MOST_BLOCKS = 16 };
enum { EXACT, BYTES, STATIC_GRID, DYNAMIC_GRID };

typedef struct {
    hg_type type;
    int64_t channels, block;
    bool has_zeros;
    int mode;
} form;

typedef struct {
    form form;
    uint64_t seed;
    int8_t integers[OUTPUTS * MOST_CHANNELS];
    float scales[OUTPUTS * MOST_BLOCKS], zeros[OUTPUTS * MOST_BLOCKS], bias[OUTPUTS];
    float a[ROWS * MOST_CHANNELS], residual[ROWS * OUTPUTS], out[ROWS * OUTPUTS];
    hg_checks checks;
    hg_device *cpu;
    hg_queue *queue;
    hg_packed *packed;
    hg_error err;
} trial;

static const hg_grid static_grid = {0x1p-5f, -31, 224, false};

static int draw(trial *t, int low, int high) {
    return low + (int)(hg_mix_bits(t->seed += HG_MIX_STEP) % (uint64_t)(high - low + 1));
}

static bool is_signed(hg_type type) { return type == HG_I8 || type == HG_I4; }

/* Inputs lie on steps of 2^-6 and reach both ends of any grid that covers them, so that rounding them to bytes loses
 * nothing, and half of them are ties on the static grid. */
static void draw_inputs(trial *t) {
    const int64_t channels = t->form.channels;
    for (int64_t i = 0; i < ROWS * channels; i++)
        t->a[i] = 0x1p-6f * (float)(i % channels % 8 == 0 ? 127 : draw(t, -127, 127));
    if (t->form.mode == DYNAMIC_GRID) t->a[1] = -128 * 0x1p-6f;
    for (size_t i = 0; i < HG_COUNT(t->residual); i++) t->residual[i] = (float)draw(t, -9, 9);
}

static trial *open_trial(form f, const char *isa, bool is_checked) {
    trial *t = calloc(1, sizeof *t);
    const int count = 1 << hg_type_bits(f.type), low = is_signed(f.type) ? -count / 2 : 0;
    t->form = f;
    for (int64_t i = 0; i < OUTPUTS * f.channels; i++) t->integers[i] = (int8_t)draw(t, low, low + count - 1);
    for (size_t i = 0; i < HG_COUNT(t->scales); i++) {
        t->scales[i] = (float)draw(t, -999, 999) / 7e4f;
        t->zeros[i] = (float)(f.has_zeros ? draw(t, low, low + count - 1) : low + count / 2);
    }
    for (int i = 0; i < OUTPUTS; i++) t->bias[i] = (float)draw(t, -99, 99) / 10;
    draw_inputs(t);
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 2, .max_isa = isa}, &t->cpu, &t->err), &t->err);
    if (is_checked) hg_cpu_set_checks(t->cpu, &t->checks);
    const hg_weights weights = {t->integers,
                                t->bias,
                                1,
                                OUTPUTS,
                                f.channels,
                                f.channels,
                                1,
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1},
                                .type = f.type,
                                .given = {t->scales, f.has_zeros ? t->zeros : NULL, f.block, f.mode >= STATIC_GRID}};
    const hg_precision precision = f.mode == EXACT ? HG_PRECISION_F32 : HG_PRECISION_INT8;
    expect_ok(t->cpu->ops->pack(t->cpu, &weights, precision, &t->packed, &t->err), &t->err);
    expect_ok(t->cpu->ops->queue_create(t->cpu, &t->queue, &t->err), &t->err);
    return t;
}

static void close_trial(trial *t) {
    t->cpu->ops->queue_destroy(t->queue);
    t->cpu->ops->release_packed(t->cpu, t->packed);
    t->cpu->ops->destroy(t->cpu);
    free(t);
}

static void run_rows(trial *t, int64_t first, int64_t count, float *out) {
    const int64_t channels = t->form.channels;
    hg_step step = {HG_STEP_GEMM,
                    t->packed->precision,
                    "layer",
                    .in[HG_GEMM_A] = {t->a + first * channels, HG_F32, {0, 0, channels, 1}},
                    .in[HG_GEMM_RESIDUAL] = {t->residual + first * OUTPUTS, HG_F32, {0, 0, OUTPUTS, 1}},
                    .out = {out + first * OUTPUTS, HG_F32, {0, 0, OUTPUTS, 1}},
                    .gemm = {{1, 1}, count, OUTPUTS, channels, 1, t->packed, 1, .activation = HG_FN_RELU}};
    if (t->form.mode == STATIC_GRID) step.gemm.input_grid = static_grid;
    step.gemm.input_grid.is_dynamic = t->form.mode == DYNAMIC_GRID;
    expect_ok(hg_hosted_run_alone(t->queue, &step, 1, NULL, &(uint64_t){0}, &t->err), &t->err);
}

static void expect_right_sums(const trial *t) {
    const form *f = &t->form;
    for (int64_t at = 0; at < ROWS * OUTPUTS; at++) {
        const int64_t output = at % OUTPUTS;
        double sum = t->bias[output] + t->residual[at], size = 20;
        for (int64_t c = 0; c < f->channels; c++) {
            const int64_t block = output * hg_divide_up(f->channels, f->block) + c / f->block;
            const int8_t byte = t->integers[output * f->channels + c];
            double x = t->a[at / OUTPUTS * f->channels + c];
            if (f->mode == STATIC_GRID) x = fmax(rint(x / static_grid.scale), static_grid.low) * static_grid.scale;
            const double term =
                x * ((is_signed(f->type) ? byte : (uint8_t)byte) - (double)t->zeros[block]) * t->scales[block];
            sum += term, size += fabs(term);
        }
        if (!(fabs(t->out[at] - fmax(sum, 0)) <= 1e-6 * size))
            fail_msg("%s in blocks of %d, mode %d, on %s: %g is not %g", hg_type_name(f->type), (int)f->block, f->mode,
                     t->cpu->description, t->out[at], sum);
    }
}

static const form forms[] = {
    {HG_U4, 96, 32, false, EXACT},
    {HG_I4, 75, 16, true, EXACT},
    {HG_U2, 64, 16, true, EXACT},
    {HG_U8, 1100, 1100, true, EXACT},
    {HG_I8, 768, 384, false, EXACT},
    {HG_I8, 5, 5, false, EXACT},
    {HG_U4, 96, 32, false, BYTES},
    {HG_I4, 75, 8, true, BYTES},
    {HG_U8, 1100, 256, true, BYTES},
    {HG_I8, 300, 300, false, BYTES},
    {HG_I8, 75, 75, false, STATIC_GRID},
    {HG_U4, 3, 3, false, STATIC_GRID},
    {HG_U8, 1100, 1100, false, DYNAMIC_GRID},
};

static bool has_instruction_set(const char *isa) {
    hg_cpu cpu;
    hg_error err;
    expect_ok(hg_cpu_detect(isa, &cpu, &err), &err);
    return strcmp(hg_cpu_isa_name(cpu.features), isa) == 0;
}

static void sums_are_right_and_the_same_in_any_company(void **state) {
    (void)state;
    static const char *const sets[] = {"portable", "neon", "avx2", "neon_dot", "avx_vnni", "avx512", "avx512_vnni"};
    for (size_t i = 0; i < HG_COUNT(sets) * HG_COUNT(forms); i++) {
        const char *isa = sets[i / HG_COUNT(forms)];
        if (!has_instruction_set(isa)) continue;
        trial *t = open_trial(forms[i % HG_COUNT(forms)], isa, false);
        run_rows(t, 0, ROWS, t->out);
        expect_right_sums(t);
        for (int count = 1; count <= 6 && t->form.mode != DYNAMIC_GRID; count++) {
            float part[ROWS * OUTPUTS];
            run_rows(t, count, count, part);
            assert_memory_equal(part + count * OUTPUTS, t->out + count * OUTPUTS, count * OUTPUTS * sizeof *part);
        }
        close_trial(t);
    }
}

static void checks_pass_sound_layers_and_mend_damaged_ones(void **state) {
    (void)state;
    for (const form *f = forms; f < forms + HG_COUNT(forms); f++) {
        trial *t = open_trial(*f, NULL, true), *unchecked = open_trial(*f, NULL, false);
        run_rows(t, 0, ROWS, t->out);
        run_rows(unchecked, 0, ROWS, unchecked->out);
        assert_memory_equal(t->out, unchecked->out, sizeof t->out);
        assert_true(t->checks.steps == 1 && t->checks.faults == 0 && t->checks.doubts == 0);
        if (hg_packed_is_given_layer(t->packed)) {
            *(float *)((hg_given_layer *)t->packed)->data += 1;
            run_rows(t, 0, ROWS, t->out);
            assert_memory_equal(t->out, unchecked->out, sizeof t->out);
            assert_int_equal(t->checks.faults, 1);
        }
        close_trial(t);
        close_trial(unchecked);
    }
}

static void a_nan_spoils_only_its_row(void **state) {
    (void)state;
    for (int mode = EXACT; mode <= BYTES; mode++) {
        trial *t = open_trial((form){HG_U4, 96, 32, true, mode}, NULL, false);
        t->a[96 + 40] = NAN;
        run_rows(t, 0, ROWS, t->out);
        for (int at = 0; at < ROWS * OUTPUTS; at++) assert_int_equal(isnan(t->out[at]) != 0, at / OUTPUTS == 1);
        close_trial(t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_are_right_and_the_same_in_any_company),
        cmocka_unit_test(checks_pass_sound_layers_and_mend_damaged_ones),
        cmocka_unit_test(a_nan_spoils_only_its_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
