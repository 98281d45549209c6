#include "tests/gemm/cpu/gemm/bench.h"

#include <float.h>
#include <math.h>

#include "tests/check.h"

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

trial_shape with_random_options(bench *b, trial_shape shape) {
    shape.row_gap = pick(b, 0, 1) * 3;
    shape.has_bias = pick(b, 0, 1);
    shape.has_residual = pick(b, 0, 1);
    shape.columns_are_dense = pick(b, 0, 1);
    shape.activation = pick(b, 0, 1) ? HG_FN_RELU : HG_FN_IDENTITY;
    return shape;
}

void expect_same_in_company(bench *b, trial_shape shape, int64_t copies) {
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
