/* Measuring a device. Where times matter, the CPU's clock is replaced by a formula. */
#include <math.h>

#include "base/mix.h"
#include "gemm/cpu/device.h"
#include "policy/cost/probes.h"
#include "policy/cost/table.h"
#include "tests/check.h"

static hg_cost_table table;

static struct {
    hg_device_ops ops;
    const hg_device_ops *real;
    const hg_step *steps;
    size_t count;
    uint64_t state;
} fake;

static double formula_ns(const hg_step *step) {
    if (step->kind != HG_STEP_GEMM) return 1000;
    const double m = (double)step->gemm.m, n = (double)step->gemm.n, k = (double)step->gemm.k;
    const bool is_wide = step->precision == HG_PRECISION_F32;
    return 700 + (is_wide ? 0.012 : 0.004) * m * n * k + (is_wide ? 0.02 : 0.4) * m * k + 0.2 * m * n + 0.05 * n * k;
}

static hg_status note_steps(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err) {
    fake.steps = steps, fake.count = count;
    return fake.real->compile(queue, steps, count, out, err);
}

/* Two timings in three meet other work, and one step in sixteen always does. */
static hg_status profile_by_formula(hg_program *program, uint64_t *step_ns, hg_error *err) {
    (void)program, (void)err;
    for (size_t i = 0; i < fake.count; i++) {
        const uint64_t bits = hg_mix_bits(fake.state += HG_MIX_STEP);
        const double delay = bits % 3 || hg_mix_bits(i + 1) % 16 == 0 ? 2 + (double)(bits >> 8 & 15) : 1;
        step_ns[i] = (uint64_t)(formula_ns(&fake.steps[i]) * delay * (0.98 + (double)(bits >> 16 & 255) / 6400));
    }
    return HG_OK;
}

static hg_device *open_cpu(int threads, hg_memory_budget *budget) {
    hg_device *cpu;
    hg_error err;
    expect_ok(hg_cpu_open(&(hg_cpu_options){threads, .budget = budget}, &cpu, &err), &err);
    hg_cost_table_init(&table, cpu);
    return cpu;
}

/* With no clock to stop them, it is the budget that sizes the probes. */
static void it_predicts_other_shapes_from_a_busy_machine(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {
        {1, 49152, 576}, {7, 300, 1000}, {128, 1536, 384}, {1500, 384, 1536}, {3, 32, 64}};
    hg_memory_budget budget = {.limit_bytes = 16 << 20};
    hg_device *cpu = open_cpu(1, &budget);
    fake.ops = *(fake.real = cpu->ops);
    fake.ops.compile = note_steps, fake.ops.profile = profile_by_formula;
    cpu->ops = &fake.ops;
    hg_error err;
    expect_ok(hg_cost_table_measure(&table, cpu, 1 << HG_WORK_DENSE, 1000, &budget, &err), &err);
    assert_true(table.disturbed > 0.5 && table.disturbed < 0.8);
    for (size_t i = 0; i < 2 * HG_COUNT(shapes); i++) {
        hg_probe layer = hg_probe_dense(shapes[i / 2][0], shapes[i / 2][1], shapes[i / 2][2]);
        layer.step.precision = i % 2 ? HG_PRECISION_W4 : HG_PRECISION_F32;
        const hg_work work = hg_work_of_step(&layer.step, layer.setting);
        const hg_cost cost = hg_cost_table_predict(&table, &work, layer.step.precision);
        if (fabs(cost.ns / formula_ns(&layer.step) - 1) > 0.05)
            fail_msg("shape %zu: %g, not %g", i / 2, cost.ns, formula_ns(&layer.step));
        assert_true(fabs(cost.joules / (cost.ns / 1e9 * cpu->meter->busy_watts) - 1) < 1e-9);
    }
    assert_int_equal(hg_memory_used_bytes(&budget), 0);

    const uint64_t state_before = fake.state;
    expect_ok(hg_cost_table_measure(&table, cpu, 1 << HG_WORK_DENSE, 1000, &budget, &err), &err);
    assert_true(fake.state == state_before);
    budget.limit_bytes = 200 << 10;
    expect_error(hg_cost_table_measure(&table, cpu, 1 << HG_WORK_CONV, 1000, &budget, &err), HG_NO_MEMORY, &err,
                 "measuring cpu");
    assert_int_equal(table.kinds, 1 << HG_WORK_DENSE);
    assert_int_equal(hg_memory_used_bytes(&budget), 0);
    cpu->ops->destroy(cpu);
}

static void each_probe_is_of_its_kind(void **state) {
    (void)state;
    for (int bits = 12; bits <= 22; bits++) {
        const double elements = 1 << bits;
        for (hg_work_kind kind = 0; kind < HG_WORK_UPLOAD; kind++) {
            for (int i = 0; i < HG_PROBE_SHAPES * HG_PROBE_SIZES; i++) {
                const hg_probe probe = hg_probe_make(kind, i / HG_PROBE_SIZES, i % HG_PROBE_SIZES,
                                                     (hg_probe_reach){256 * elements, elements, 4 * elements});
                assert_string_equal(hg_work_kind_name(hg_work_of_step(&probe.step, probe.setting).kind),
                                    hg_work_kind_name(kind));
            }
        }
    }
}

static void expect_format(hg_work_kind kind, hg_precision asked, hg_precision runs_in, double weight_bytes) {
    const hg_rates *rates = hg_cost_table_rates(&table, kind, asked);
    assert_int_equal(rates->runs_in, runs_in);
    assert_true(rates->weight_bytes >= weight_bytes && rates->weight_bytes < 1.4 * weight_bytes);
}

/* The formats are those of docs/precisions.md. */
static void the_cpu_runs_every_kind_and_tells_its_formats(void **state) {
    (void)state;
    hg_device *cpu = open_cpu(1, NULL);
    hg_error err;
    expect_ok(hg_cost_table_measure(&table, cpu, UINT32_MAX, 0.001, NULL, &err), &err);
    for (hg_work_kind kind = 0; kind < HG_WORK_UPLOAD; kind++)
        for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
            assert_int_equal(hg_cost_table_rates(&table, kind, p) != NULL,
                             hg_device_has(cpu, p) || kind > HG_WORK_LAST_LAYER);
    expect_format(HG_WORK_DENSE, HG_PRECISION_F32, HG_PRECISION_F32, 4);
    expect_format(HG_WORK_DENSE, HG_PRECISION_W4, HG_PRECISION_W4, 0.54);
    expect_format(HG_WORK_DENSE_HALVES, HG_PRECISION_F32, HG_PRECISION_F32, 2);
    expect_format(HG_WORK_SQUARE_CONV, HG_PRECISION_F32, HG_PRECISION_F32, 16);
    expect_format(HG_WORK_CONV, HG_PRECISION_W4, HG_PRECISION_W8, 1.05);
    expect_format(HG_WORK_SIGNAL_CONV, HG_PRECISION_INT8, HG_PRECISION_INT8, 1);
    const bool has_narrow_attention =
        hg_cost_table_rates(&table, HG_WORK_LONG_ATTENTION, HG_PRECISION_INT8)->runs_in == HG_PRECISION_INT8;
    assert_int_equal(hg_cost_table_rates(&table, HG_WORK_ATTENTION, HG_PRECISION_INT8)->runs_in == HG_PRECISION_INT8,
                     has_narrow_attention);
    expect_format(HG_WORK_STEM_CONV, HG_PRECISION_W8, HG_PRECISION_F32, 4);
    expect_format(HG_WORK_CACHED_ATTENTION, HG_PRECISION_W4, HG_PRECISION_BF16, 2);

    const hg_hardware_key key = table.key;
    hg_device *wider = open_cpu(2, NULL);
    assert_string_not_equal(table.key.text, key.text);
    wider->ops->destroy(wider);
    cpu->ops->destroy(cpu);
}

static void the_two_meanings_of_int8_have_keys_of_their_own(void **state) {
    (void)state;
    hg_hardware_key keys[2];
    for (int keeps_int8 = 0; keeps_int8 < 2; keeps_int8++) {
        hg_device *cpu;
        hg_error err;
        expect_ok(hg_cpu_open(&(hg_cpu_options){1, .max_isa = "avx2", .keeps_int8 = keeps_int8}, &cpu, &err), &err);
        assert_int_equal(hg_cpu_prefers_w8(cpu), !keeps_int8);
        keys[keeps_int8] = hg_hardware_key_of(cpu);
        cpu->ops->destroy(cpu);
    }
    assert_string_not_equal(keys[0].text, keys[1].text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_predicts_other_shapes_from_a_busy_machine),
        cmocka_unit_test(each_probe_is_of_its_kind),
        cmocka_unit_test(the_cpu_runs_every_kind_and_tells_its_formats),
        cmocka_unit_test(the_two_meanings_of_int8_have_keys_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
