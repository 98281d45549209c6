/* Reductions. Sums and extremes of floats have vector kernels; the rest go a lane at a time, in double or integers. */
#include <math.h>

#include "gemm/cpu/steps/scalar.h"
#include "gemm/cpu/steps/split.h"
#include "gemm/cpu/steps/strips.h"

enum { CHUNK = 256, LANE_COST = 128, SCALAR_COST = 24 };

static bool is_index(hg_reduction r) { return r == HG_REDUCE_ARG_MAX || r == HG_REDUCE_ARG_MIN; }

static hg_function fold_of(hg_reduction reduction) {
    switch (reduction) {
    case HG_REDUCE_PRODUCT: return HG_FN_MUL;
    case HG_REDUCE_MAX:
    case HG_REDUCE_ARG_MAX: return HG_FN_MAX;
    case HG_REDUCE_MIN:
    case HG_REDUCE_ARG_MIN: return HG_FN_MIN;
    default: return HG_FN_ADD;
    }
}

static int64_t divisor_of(const hg_reduce_step *r) { return r->reduction == HG_REDUCE_MEAN ? r->lanes.length : 1; }

static int64_t find_float(const float *x, int64_t length, float wanted, bool from_end) {
    int64_t at = from_end ? length - 1 : 0, step = from_end ? -1 : 1;
    while (x[at] != wanted && !isnan(x[at])) at += step;
    return at;
}

static void run_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step_job *job = context;
    const hg_reduce_step *r = &job->step->reduce;
    for (int64_t row = first; row < end; row++) {
        const float *x = (const float *)job->step->in[0].data + row * r->lanes.length;
        float total =
            (float)(job->kernels->fold_row(fold_of(r->reduction), x, r->lanes.length) / (double)divisor_of(r));
        if (is_index(r->reduction))
            ((int64_t *)job->step->out.data)[row] = find_float(x, r->lanes.length, total, r->picks_last);
        else
            ((float *)job->step->out.data)[row] = total;
    }
}

static void run_strips(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step_job *job = context;
    const hg_reduce_step *r = &job->step->reduce;
    for (int64_t index = first; index < end; index++) {
        hg_strip strip = hg_strip_at(job->step, &r->lanes, 1, index);
        job->kernels->fold_columns(fold_of(r->reduction), &strip);
        if (r->reduction != HG_REDUCE_MEAN) continue;
        float length = (float)r->lanes.length;
        hg_tile_view sums = {strip.out, 0, 1};
        job->kernels->link(&(hg_link_tile){HG_FN_DIV, 1, strip.columns, .out = sums, .x = sums, .y = {&length, 0, 0}});
    }
}

typedef union {
    double real;
    int64_t integer;
} number;

/* Positive if `a` is the larger, or if `wants_largest` is false the smaller. */
static int merit(number a, number b, bool is_real, bool wants_largest) {
    if (is_real && (isnan(a.real) || isnan(b.real))) return !isnan(b.real) - !isnan(a.real);
    int order = is_real ? (a.real > b.real) - (a.real < b.real) : (a.integer > b.integer) - (a.integer < b.integer);
    return wants_largest ? order : -order;
}

static number accumulate(number total, number x, bool is_real, bool is_product) {
    if (is_real) return (number){.real = is_product ? total.real * x.real : total.real + x.real};
    uint64_t wrapping = total.integer;
    return (number){.integer = (int64_t)(is_product ? wrapping * x.integer : wrapping + x.integer)};
}

static hg_run run_at(const hg_operand *operand, int64_t at, int64_t stride) {
    return (hg_run){(char *)operand->data + at * hg_type_bytes(operand->type), operand->type, stride};
}

static void reduce_lane(const hg_step *step, int64_t lane) {
    const hg_reduce_step *r = &step->reduce;
    int64_t length = r->lanes.length, inner = r->lanes.inner, start = lane / inner * length * inner + lane % inner;
    hg_function fold = fold_of(r->reduction);
    bool is_real = step->in[0].type != HG_I64;
    number chunk[CHUNK], total = {0};
    const hg_run buffer = {chunk, is_real ? HG_F64 : HG_I64, 1};
    int64_t best = 0;
    for (int64_t first = 0; first < length; first += CHUNK) {
        int64_t count = hg_min(CHUNK, length - first);
        hg_convert_run(buffer, run_at(step->in, start + first * inner, inner), count);
        if (first == 0) total = chunk[0];
        for (int64_t i = first == 0; i < count; i++) {
            if (fold == HG_FN_ADD || fold == HG_FN_MUL) {
                chunk[i] = total = accumulate(total, chunk[i], is_real, fold == HG_FN_MUL);
            } else if (merit(chunk[i], total, is_real, fold == HG_FN_MAX) + r->picks_last > 0) {
                total = chunk[i];
                best = first + i;
            }
        }
        if (r->reduction == HG_REDUCE_RUNNING_SUM)
            hg_convert_run(run_at(&step->out, start + first * inner, inner), buffer, count);
    }
    chunk[0] = is_real ? (number){.real = total.real / (double)divisor_of(r)}
                       : (number){.integer = total.integer / divisor_of(r)};
    if (is_index(r->reduction))
        ((int64_t *)step->out.data)[lane] = best;
    else if (r->reduction != HG_REDUCE_RUNNING_SUM)
        hg_convert_run(run_at(&step->out, lane, 1), buffer, 1);
}

static void run_lanes(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    for (int64_t lane = first; lane < end; lane++) reduce_lane(context, lane);
}

static hg_status run_reduce(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    const hg_lanes *lanes = &step->reduce.lanes;
    hg_reduction reduction = step->reduce.reduction;
    const hg_step_job job = {step, hg_step_kernels_for(cpu)};
    bool has_kernel = step->in[0].type == HG_F32 && reduction != HG_REDUCE_PRODUCT &&
                      reduction != HG_REDUCE_RUNNING_SUM &&
                      (is_index(reduction) ? lanes->inner == 1 : step->out.type == HG_F32);
    if (!has_kernel)
        hg_cpu_split(cpu, lanes->outer * lanes->inner, LANE_COST + lanes->length * SCALAR_COST, run_lanes, step);
    else if (lanes->inner == 1)
        hg_cpu_split(cpu, lanes->outer, LANE_COST + lanes->length, run_rows, &job);
    else
        hg_cpu_split(cpu, hg_strip_count(lanes), LANE_COST + hg_strip_elements(lanes), run_strips, &job);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_reduce = {hg_cpu_supports_any, hg_cpu_no_scratch, hg_cpu_no_state, run_reduce};
