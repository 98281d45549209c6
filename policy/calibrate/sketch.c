/* Each batch of rows is stacked under the summary, and one round of subspace iteration, begun from the summary itself,
 * finds the mixtures of the stack's rows that keep most of it. Inputs count alike in that, whatever their sizes. */
#include "policy/calibrate/sketch.h"

#include <math.h>
#include <string.h>

#include "base/mix.h"

enum { DIRECTIONS = 32, LONGEST_OVER_TYPICAL = 3, MOST_STEP_ROWS = 384, MOST_INPUTS = 1 << 16 };

typedef struct {
    hg_sketch *sketch;
    int64_t inputs, rows; /* of the stack, whose first rows are the summary */
    float *stack, *probes, *mixtures;
    double *lengths;
} update;

static void read_row(const hg_step *step, int64_t channels, int64_t row, float *to) {
    const float *data = step->in[HG_GEMM_A].data;
    const hg_window *w = &step->gemm.window;
    if (!step->gemm.is_windowed) {
        memcpy(to, data + row * step->in[HG_GEMM_A].strides[2], channels * sizeof *to);
        return;
    }
    const int64_t line = row / w->output[1], image = line / w->output[0];
    for (int64_t tap = 0; tap < w->kernel[0] * w->kernel[1]; tap++, to += channels) {
        const int64_t y = line % w->output[0] * w->stride[0] - w->pad_before[0] + tap / w->kernel[1] * w->dilation[0];
        const int64_t x = row % w->output[1] * w->stride[1] - w->pad_before[1] + tap % w->kernel[1] * w->dilation[1];
        if (y >= 0 && y < w->input[0] && x >= 0 && x < w->input[1])
            memcpy(to, data + ((image * w->input[0] + y) * w->input[1] + x) * channels, channels * sizeof *to);
        else
            memset(to, 0, channels * sizeof *to);
    }
}

static double dot(const float *a, const float *b, int64_t count) {
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int j = 0; j < 4; j++) sums[j] += (double)a[i + j] * b[i + j];
    for (; i < count; i++) sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static void stack_rows(update *u, const hg_step *step, int64_t count) {
    hg_sketch *s = u->sketch;
    memcpy(u->stack, s->summary, s->directions * u->inputs * sizeof *u->stack);
    u->rows = s->directions;
    for (int64_t i = 0; i < count; i++) {
        const int64_t first = step->gemm.m * i / count, end = step->gemm.m * (i + 1) / count;
        float *row = u->stack + u->rows * u->inputs;
        read_row(step, s->channels, first + (int64_t)(hg_mix_bits(s->rows + i) % (end - first)), row);
        const double length = sqrt(dot(row, row, u->inputs));
        if (!(length > 1 / HG_LARGEST_INPUT_SIZE && length < HG_LARGEST_INPUT_SIZE)) continue;
        u->lengths[u->rows++] = length;
        s->log_lengths += log(length);
        s->rows++;
    }
}

/* A language model's first token can be a thousand times as long as the others, and would be all that counted. */
static void count_rows(const update *u) {
    hg_sketch *s = u->sketch;
    const double longest = LONGEST_OVER_TYPICAL * exp(s->log_lengths / (double)s->rows);
    for (int64_t r = s->directions; r < u->rows; r++) {
        const float gain = (float)fmin(1, longest / u->lengths[r]);
        float *row = u->stack + r * u->inputs;
        for (int64_t i = 0; i < u->inputs; i++) {
            row[i] *= gain;
            s->squares[i] += (double)row[i] * row[i];
        }
    }
}

/* A direction that has nothing yet is probed at random. An input that is seldom above zero counts for less. */
static void make_probes(const update *u) {
    const hg_sketch *s = u->sketch;
    double typical = 0;
    for (int64_t i = 0; i < u->inputs; i++) typical += sqrt(s->squares[i]) / (double)u->inputs;
    float *weights = u->probes + s->directions * u->inputs;
    for (int64_t i = 0; i < u->inputs; i++) weights[i] = (float)(1 / (s->squares[i] + typical * typical / 16));
    for (int64_t d = 0; d < s->directions; d++) {
        const float *row = s->summary + d * u->inputs;
        float *probe = u->probes + d * u->inputs;
        const bool is_empty = dot(row, row, u->inputs) == 0;
        for (int64_t i = 0; i < u->inputs && !is_empty; i++) probe[i] = row[i] * weights[i];
        for (int64_t i = 0; i < u->inputs && is_empty; i++)
            probe[i] = hg_mix_bits((d * u->inputs + i + 1) * HG_MIX_STEP) & 1 ? sqrtf(weights[i]) : -sqrtf(weights[i]);
    }
}

/* Gram-Schmidt. A row that those before it all but span becomes zero. */
static void make_orthonormal(float *rows, int64_t count, int64_t length) {
    for (float *row = rows; row < rows + count * length; row += length) {
        const double before = dot(row, row, length);
        for (const float *other = rows; other < row; other += length) {
            const float share = (float)dot(row, other, length);
            for (int64_t i = 0; i < length; i++) row[i] -= share * other[i];
        }
        const double after = dot(row, row, length);
        const float gain = after > before * 1e-8 ? (float)(1 / sqrt(after)) : 0;
        for (int64_t i = 0; i < length; i++) row[i] *= gain;
    }
}

/* out[m, n] = a[m, k] b[k, n]. All are dense, and b may be stored as [n, k]. */
static hg_status multiply(hg_queue *cpu, float *a, float *b, bool is_transposed, float *out, const int64_t sizes[3],
                          hg_arena *scratch, hg_error *err) {
    const int64_t m = sizes[0], n = sizes[1], k = sizes[2];
    const hg_device_ops *ops = cpu->device->ops;
    hg_step step = {
        HG_STEP_GEMM,
        .name = "calibration",
        .in = {{a, HG_F32, {0, 0, k, 1}}, {b, HG_F32, {0, 0, is_transposed ? 1 : n, is_transposed ? k : 1}}},
        .out = {out, HG_F32, {0, 0, n, 1}},
        .gemm = {{1, 1}, m, n, k, .groups = 1, .alpha = 1},
    };
    char *memory = hg_arena_bytes(scratch, ops->scratch_bytes(cpu->device, &step) + HG_DEVICE_ALIGNMENT, err);
    if (!memory) return HG_NO_MEMORY;
    step.scratch = memory + -(uintptr_t)memory % HG_DEVICE_ALIGNMENT;
    hg_program *program;
    HG_TRY(ops->compile(cpu, &step, 1, &program, err));
    const hg_status status = ops->submit(program, 0, 1, err);
    ops->program_destroy(program);
    return status;
}

static hg_status take_in(hg_sketch *s, const hg_step *step, hg_queue *cpu, hg_arena *scratch, hg_error *err) {
    const int64_t count = hg_min(step->gemm.m, MOST_STEP_ROWS), most_rows = s->directions + count;
    update u = {s, .inputs = step->gemm.k};
    u.stack = hg_arena_bytes(scratch, most_rows * u.inputs * sizeof(float), err);
    u.probes = hg_arena_bytes(scratch, (s->directions + 1) * u.inputs * sizeof(float), err);
    u.mixtures = hg_arena_bytes(scratch, s->directions * most_rows * sizeof(float), err);
    u.lengths = hg_arena_bytes(scratch, most_rows * sizeof(double), err);
    if (!u.stack || !u.probes || !u.mixtures || !u.lengths) return HG_NO_MEMORY;
    stack_rows(&u, step, count);
    if (u.rows == s->directions) return HG_OK;
    count_rows(&u);
    make_probes(&u);
    HG_TRY(
        multiply(cpu, u.probes, u.stack, true, u.mixtures, (int64_t[]){s->directions, u.rows, u.inputs}, scratch, err));
    make_orthonormal(u.mixtures, s->directions, u.rows);
    return multiply(cpu, u.mixtures, u.stack, false, s->summary, (int64_t[]){s->directions, u.inputs, u.rows}, scratch,
                    err);
}

hg_status hg_sketch_add(hg_sketch *sketch, const hg_step *step, hg_queue *cpu, hg_arena *arena, hg_error *err) {
    const hg_gemm_step *gemm = &step->gemm;
    if (gemm->groups > 1 || gemm->k > MOST_INPUTS) return HG_OK;
    if (!sketch->summary) {
        sketch->taps = gemm->is_windowed ? gemm->window.kernel[0] * gemm->window.kernel[1] : 1;
        sketch->channels = gemm->k / sketch->taps;
        sketch->directions = hg_min(DIRECTIONS, hg_divide_up(gemm->k, 4));
        sketch->squares = hg_arena_array(arena, gemm->k, sizeof *sketch->squares, err);
        if (sketch->squares) sketch->summary = hg_arena_array(arena, sketch->directions * gemm->k, sizeof(float), err);
        if (!sketch->summary) return HG_NO_MEMORY;
    }
    hg_arena scratch = {.budget = arena->budget};
    const hg_status status = take_in(sketch, step, cpu, &scratch, err);
    hg_arena_fini(&scratch);
    return status;
}

static double loading(const hg_sketch *s, int64_t direction, int64_t input) {
    const double value = s->summary[direction * s->channels * s->taps + input];
    return s->squares[input] > 0 ? fmax(-1, fmin(1, value / sqrt(s->squares[input]))) : 0;
}

hg_status hg_sketch_moments(const hg_sketch *s, hg_arena *arena, hg_moments *out, hg_error *err) {
    *out = (hg_moments){0};
    if (s->rows == 0) return HG_OK;
    const int64_t inputs = s->channels * s->taps;
    float *sizes = hg_arena_array(arena, inputs + s->directions, sizeof *sizes, err);
    int8_t *loadings = hg_arena_array(arena, inputs, s->directions, err);
    if (!sizes || !loadings) return HG_NO_MEMORY;
    float *steps = sizes + inputs;
    for (int64_t i = 0; i < inputs; i++) sizes[i] = (float)sqrt(s->squares[i] / (double)s->rows);
    /* Among few rows, much of what moves together does so by chance. */
    const double trust = sqrt((double)s->rows / (double)(s->rows + s->directions));
    for (int64_t d = 0; d < s->directions; d++) {
        double largest = 0;
        for (int64_t i = 0; i < inputs; i++) largest = fmax(largest, fabs(loading(s, d, i)));
        steps[d] = (float)(trust * largest / INT8_MAX);
        for (int64_t i = 0; i < inputs && largest > 0; i++)
            loadings[i * s->directions + d] = (int8_t)lrint(loading(s, d, i) / largest * INT8_MAX);
    }
    *out = (hg_moments){s->channels, s->taps, s->directions, sizes, steps, loadings};
    return HG_OK;
}
