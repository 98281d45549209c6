/* Cases of GEMM steps: layers, convolutions, products of two run-time operands, and experts. */
#include <inttypes.h>
#include <math.h>

#include "tests/gemm/conformance/trial.h"

/* The error allowed to a sum of k products of factors spread evenly from -1 to 1. Their roundings are independent, so
 * this is some seven deviations; the sum's own rounding, and a narrow output's, are added. */
static double sum_slack(const trial *t, const hg_gemm_step *g) {
    hg_precision precision = t->step.precision;
    double k = (double)g->k, weight = precision_rounding(precision);
    /* Rotated, such factors are bell-shaped, and a deviation gets 38 steps where it had 73. */
    if (precision == HG_PRECISION_W8 && !g->is_windowed) weight *= 73.0 / 38;
    double activation = precision == HG_PRECISION_W4 ? precision_rounding(HG_PRECISION_W8) : weight;
    double slack = sqrt(k) * (2.5 * hypot(weight, activation) + 2 * type_rounding(t->step.out.type)) + k * 0x1p-23;
    /* Winograd's transforms magnify rounding. */
    if (g->is_windowed && g->window.kernel[0] == 3 && g->window.kernel[1] == 3) slack += sqrt(k) * 0x1p-16;
    /* No activation is steeper than this. */
    return g->activation == HG_FN_IDENTITY ? slack : 1.5 * slack;
}

static void add_matrix(trial *t, int which, hg_type type, int64_t rows, int64_t columns, bool may_have_gaps) {
    int64_t row_stride = columns + (may_have_gaps && draw_one_in(t, 3) ? draw_between(t, 1, 16) : 0);
    trial_add(t, which, type, (hg_shape){4, {1, 1, rows, columns}}, (int64_t[]){0, 0, row_stride, 1});
}

static void describe_gemm(trial *t) {
    const hg_step *s = &t->step;
    trial_describe(t, "m %" PRId64 " n %" PRId64 " k %" PRId64 " activation %d %s to %s", s->gemm.m, s->gemm.n,
                   s->gemm.k, s->gemm.activation, hg_type_name(s->in[HG_GEMM_A].type), hg_type_name(s->out.type));
    if (s->in[HG_GEMM_RESIDUAL].data) trial_describe(t, "residual %s", hg_type_name(s->in[HG_GEMM_RESIDUAL].type));
}

/* Rows and columns differ in size, as real ones do, so that one scale for all of them would show. */
static double *draw_scales(trial *t, int64_t count) {
    double *scales = trial_array(t, count, sizeof *scales);
    for (int64_t i = 0; i < count; i++) scales[i] = exp2(draw_real(t, 2) - 1);
    return scales;
}

static void draw_weights(trial *t, hg_weights *w, const double *scales) {
    int64_t n = w->groups * w->outputs, taps = w->kernel[0] * w->kernel[1], k = w->channels * taps;
    bool is_output_first = draw_one_in(t, 2), is_channel_first = !draw_one_in(t, 3);
    int64_t unit = is_output_first ? 1 : n;
    w->output_stride = is_output_first ? k : 1;
    w->channel_stride = unit * (is_channel_first ? taps : 1);
    w->tap_stride = unit * (is_channel_first ? 1 : w->channels);
    float *data = trial_array(t, n * k, sizeof *data), *bias = trial_array(t, n, sizeof *bias);
    int64_t dead_column = draw_between(t, 0, 4 * n);
    for (int64_t i = 0; i < n * k; i++) {
        int64_t column = is_output_first ? i / k : i % n;
        data[i] = column == dead_column ? 0 : (float)draw_real(t, scales[column]);
    }
    for (int64_t i = 0; i < n; i++) bias[i] = (float)draw_real(t, 1);
    w->data = data;
    w->bias = draw_one_in(t, 4) ? NULL : bias;
    t->weights = w;
    trial_describe(t, w->bias ? "bias" : "no bias");
}

/* `a` is there already, as `units` rows or images that lie `unit_stride` apart. */
static void try_layer(trial *t, hg_weights *weights, int64_t units, int64_t unit_stride) {
    hg_gemm_step *g = &t->step.gemm;
    const double *unit_scales = draw_scales(t, units), *column_scales = draw_scales(t, g->n);
    draw_weights(t, weights, column_scales);
    bool is_positive = draw_one_in(t, 3);
    int64_t dead_unit = draw_between(t, 0, 4 * units), unit_rows = g->m / units;
    for (int64_t at = 0; at < t->buffers[HG_GEMM_A].count; at++) {
        double value = at / unit_stride == dead_unit ? 0 : draw_real(t, unit_scales[at / unit_stride]);
        trial_set(t, HG_GEMM_A, at, is_positive ? fabs(value) : value);
    }
    add_matrix(t, TRIAL_OUT, draw_real_type(t), g->m, g->n, true);
    if (draw_one_in(t, 2)) {
        add_matrix(t, HG_GEMM_RESIDUAL, draw_one_in(t, 3) ? draw_real_type(t) : t->step.out.type, g->m, g->n, true);
        trial_fill(t, HG_GEMM_RESIDUAL, 0, 1);
    }
    describe_gemm(t);
    if (!trial_run(t)) return;
    double slack = sum_slack(t, g);
    for (int64_t row = 0; row < g->m; row++)
        for (int64_t column = 0; column < g->n; column++)
            t->slack[row * t->step.out.strides[2] + column] =
                slack * unit_scales[row / unit_rows] * column_scales[column];
    trial_judge(t, 1e-6 + 4 * type_rounding(t->step.out.type), 1e-6);

    hg_step part = t->step;
    int64_t first = draw_between(t, 0, units - 1), count = draw_one_in(t, 2) ? 1 : draw_between(t, 1, units - first);
    part.gemm.m = count * unit_rows;
    part.gemm.window.images = count;
    trial_advance(&part, HG_GEMM_A, first * unit_stride);
    trial_advance(&part, HG_GEMM_RESIDUAL, first * unit_rows * part.in[HG_GEMM_RESIDUAL].strides[2]);
    trial_advance(&part, TRIAL_OUT, first * unit_rows * part.out.strides[2]);
    trial_judge_part(t, &part);
}

static hg_gemm_step *begin_gemm(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_GEMM, .precision = t->precision};
    t->step.gemm = (hg_gemm_step){.batch = {1, 1}, .groups = 1, .alpha = 1, .activation = draw_activation(t)};
    return &t->step.gemm;
}

/* Keeps the reference quick. */
static int64_t affordable(const trial *t, int64_t size, int64_t products_for_each) {
    return hg_max(1, hg_min(size, (t->is_full ? 1 << 23 : 1 << 16) / products_for_each));
}

void case_layer(trial *t) {
    hg_gemm_step *g = begin_gemm(t);
    g->n = draw_size(t, 72, 520);
    g->k = draw_size(t, 136, draw_one_in(t, 4) ? 3100 : 400);
    g->m = affordable(t, draw_size(t, 34, 300), g->n * g->k);
    hg_weights weights = {.groups = 1, .outputs = g->n, .channels = g->k};
    for (int axis = 0; axis < 2; axis++) weights.kernel[axis] = weights.stride[axis] = weights.dilation[axis] = 1;
    add_matrix(t, HG_GEMM_A, draw_real_type(t), g->m, g->k, true);
    try_layer(t, &weights, g->m, t->step.in[HG_GEMM_A].strides[2]);
}

void case_convolution(trial *t) {
    hg_gemm_step *g = begin_gemm(t);
    int64_t pad_after[2];
    const hg_window *window = &g->window;
    g->is_windowed = true;
    g->window = draw_window(t, 7, 22, pad_after);
    g->groups = draw_one_in(t, 4) ? draw_between(t, 2, 4) : 1;
    g->m = window->images * window->output[0] * window->output[1];
    int64_t taps = window->kernel[0] * window->kernel[1];
    hg_weights weights = {.groups = g->groups, .is_windowed = true};
    weights.channels = affordable(t, draw_size(t, 32, 136), g->m * taps * g->groups * 8);
    /* It leaves thin layers to the CPU. */
    if (t->device->only_layers && !draw_one_in(t, 8)) weights.channels += 8 + 64 / taps;
    weights.outputs = affordable(t, draw_size(t, 40, 136), g->m * taps * g->groups * weights.channels);
    for (int axis = 0; axis < 2; axis++) {
        weights.kernel[axis] = window->kernel[axis];
        weights.stride[axis] = window->stride[axis];
        weights.dilation[axis] = window->dilation[axis];
    }
    g->n = g->groups * weights.outputs;
    g->k = taps * weights.channels;
    trial_describe(t, "groups %" PRId64, g->groups);
    int64_t pixels = window->input[0] * window->input[1], channels = g->groups * weights.channels;
    add_matrix(t, HG_GEMM_A, draw_real_type(t), window->images * pixels, channels, false);
    try_layer(t, &weights, window->images, pixels * channels);
}

static void add_batched(trial *t, int which, hg_type type, int64_t rows, int64_t columns) {
    bool is_transposed = which == HG_GEMM_B && draw_one_in(t, 2);
    hg_shape shape = {4, {t->step.gemm.batch[0], t->step.gemm.batch[1], rows, columns}};
    hg_shape stored = {4, {shape.dims[0], shape.dims[1], shape.dims[2 + is_transposed], shape.dims[3 - is_transposed]}};
    int64_t s[4];
    draw_strides(t, &stored, s);
    for (int axis = 0; axis < 2; axis++)
        if (which != TRIAL_OUT && draw_one_in(t, 5)) s[axis] = 0;
    trial_add(t, which, type, shape, (int64_t[]){s[0], s[1], s[2 + is_transposed], s[3 - is_transposed]});
    if (which != TRIAL_OUT) trial_fill(t, which, 0, 1);
    if (is_transposed) trial_describe(t, "b transposed");
}

void case_matmul(trial *t) {
    hg_gemm_step *g = begin_gemm(t);
    g->batch[0] = draw_between(t, 1, 2);
    g->batch[1] = draw_between(t, 1, 3);
    g->n = draw_size(t, 40, 200);
    g->k = draw_size(t, 48, 600);
    g->m = affordable(t, draw_size(t, 20, 150), g->batch[0] * g->batch[1] * g->n * g->k);
    if (draw_one_in(t, 2)) g->alpha = (float)draw_real(t, 2);
    trial_describe(t, "batch %" PRId64 "x%" PRId64 " alpha %g", g->batch[0], g->batch[1], g->alpha);
    hg_type type = draw_real_type(t);
    add_batched(t, HG_GEMM_A, type, g->m, g->k);
    add_batched(t, HG_GEMM_B, draw_one_in(t, 3) ? draw_real_type(t) : type, g->k, g->n);
    if (draw_one_in(t, 3)) add_batched(t, HG_GEMM_RESIDUAL, draw_real_type(t), g->m, g->n);
    add_batched(t, TRIAL_OUT, draw_real_type(t), g->m, g->n);
    describe_gemm(t);
    if (!trial_run(t)) return;
    trial_judge(t, fabsf(g->alpha) * sum_slack(t, g) + 1e-6 + 2 * type_rounding(t->step.out.type), 1e-6);

    hg_step part = t->step;
    int64_t first = draw_between(t, 0, g->m - 1);
    part.gemm.batch[0] = 1;
    part.gemm.m = draw_between(t, 1, g->m - first);
    for (int which = 0; which < TRIAL_OPERANDS; which++) {
        const int64_t *strides = trial_operand(&part, which)->strides;
        trial_advance(&part, which, (g->batch[0] - 1) * strides[0] + (which == HG_GEMM_B ? 0 : first * strides[2]));
    }
    trial_judge_part(t, &part);
}

/* The same b is packed in every other case. Sums in f32 would miss by a million times the slack. */
void case_f64(trial *t) {
    hg_gemm_step *g = begin_gemm(t);
    g->activation = HG_FN_IDENTITY;
    g->n = draw_size(t, 72, 600);
    g->k = draw_size(t, 136, 1200);
    g->m = affordable(t, draw_size(t, 34, 220), 4 * g->n * g->k);
    add_batched(t, HG_GEMM_A, HG_F64, g->m, g->k);
    add_batched(t, HG_GEMM_B, HG_F64, g->k, g->n);
    add_batched(t, TRIAL_OUT, HG_F64, g->m, g->n);
    const hg_operand b = t->step.in[HG_GEMM_B];
    const hg_weights weights = {.data = b.data,
                                .type = HG_F64,
                                .groups = 1,
                                .outputs = g->n,
                                .channels = g->k,
                                .output_stride = b.strides[3],
                                .channel_stride = b.strides[2],
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1}};
    if (t->number % 2) t->weights = &weights, t->step.in[HG_GEMM_B] = (hg_operand){0};
    describe_gemm(t);
    if (!trial_run(t)) return;
    trial_judge(t, (double)g->k * 0x1p-51, 0);

    hg_step part = t->step;
    const int64_t first = draw_between(t, 0, g->m - 1);
    part.gemm.m = draw_between(t, 1, g->m - first);
    trial_advance(&part, HG_GEMM_A, first * part.in[HG_GEMM_A].strides[2]);
    trial_advance(&part, TRIAL_OUT, first * part.out.strides[2]);
    trial_judge_part(t, &part);
}

/* Some experts have no rows, and in the first case one has more than a single product takes. */
void case_experts(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_EXPERTS, .precision = t->precision};
    hg_experts_step *e = &t->step.experts;
    const bool is_tall = t->number == 0, is_transposed = draw_one_in(t, 2);
    e->experts = draw_between(t, 1, is_tall ? 2 : 6);
    e->n = draw_size(t, is_tall ? 2 : 40, is_tall ? 2 : 100);
    e->k = draw_size(t, is_tall ? 8 : 136, is_tall ? 64 : 400);
    e->m = is_tall ? 2050 : draw_size(t, 12, 60);
    trial_describe(t, "experts %" PRId64 " m %" PRId64 " n %" PRId64 " k %" PRId64, e->experts, e->m, e->n, e->k);
    float *data = trial_array(t, e->experts * e->n * e->k, sizeof *data);
    for (int64_t i = 0; i < e->experts * e->n * e->k; i++) data[i] = (float)draw_real(t, 1);
    const hg_weights weights = {.data = data,
                                .groups = 1,
                                .outputs = e->n,
                                .channels = e->k,
                                .output_stride = is_transposed ? e->k : 1,
                                .channel_stride = is_transposed ? 1 : e->n,
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1},
                                .experts = e->experts,
                                .expert_stride = e->n * e->k};
    t->weights = &weights;
    trial_add_dense(t, HG_EXPERTS_A, HG_F32, e->m * e->k);
    trial_fill(t, HG_EXPERTS_A, 0, 1);
    trial_add_dense(t, HG_EXPERTS_ENDS, HG_I64, e->experts);
    int64_t *ends = t->step.in[HG_EXPERTS_ENDS].data;
    ends[e->experts - 1] = e->m;
    for (int64_t i = e->experts - 1; i > 0; i--)
        ends[i - 1] = draw_one_in(t, 3) ? ends[i] : draw_between(t, 0, ends[i]);
    trial_add_dense(t, TRIAL_OUT, HG_F32, e->m * e->n);
    if (!trial_run(t)) return;
    trial_judge(t, sum_slack(t, &(hg_gemm_step){.k = e->k}) + 1e-6, 1e-6);
    trial_judge_again(t, t->twin, "on another count of threads");
}
