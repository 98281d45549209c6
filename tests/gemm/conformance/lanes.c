/* Cases of the steps that work along one axis: norm, softmax, reduce and gather. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/gemm/conformance/trial.h"

static int64_t elements(const hg_lanes *l) { return l->outer * l->length * l->inner; }

static hg_lanes draw_lanes(trial *t) {
    hg_lanes l = {.inner = draw_one_in(t, 2) ? 1 : draw_size(t, 40, 200)};
    int64_t room = t->is_full ? 1 << 18 : 1 << 12;
    l.length = hg_min(draw_one_in(t, 6) ? draw_size(t, 2100, 60000) : draw_size(t, 140, 1100), room / l.inner);
    l.outer = hg_min(draw_size(t, 9, 200), room / (l.inner * l.length));
    trial_describe(t, "lanes [%" PRId64 ",%" PRId64 ",%" PRId64 "]", l.outer, l.length, l.inner);
    return l;
}

static void add_input_and_output(trial *t, hg_type input, int64_t count, hg_type output, int64_t output_count) {
    trial_add_dense(t, 0, input, count);
    trial_add_dense(t, TRIAL_OUT, output, output_count);
    trial_describe(t, "%s to %s", hg_type_name(input), hg_type_name(output));
}

/* `lanes` are those of `part`. */
static void judge_one_slab(trial *t, hg_step *part, hg_lanes *lanes) {
    int64_t slab = draw_between(t, 0, lanes->outer - 1);
    trial_advance(part, 0, slab * lanes->length * lanes->inner);
    trial_advance(part, TRIAL_OUT, slab * (t->buffers[TRIAL_OUT].count / lanes->outer));
    lanes->outer = 1;
    trial_judge_part(t, part);
}

void case_norm(trial *t) {
    t->step.kind = HG_STEP_NORM;
    hg_norm_step *n = &t->step.norm;
    n->lanes = draw_lanes(t);
    n->is_rms = draw_one_in(t, 4);
    n->epsilon = n->lanes.length < 8 || draw_one_in(t, 3) ? 0.1f : 1e-5f;
    hg_type type = draw_real_type(t);
    add_input_and_output(t, type, elements(&n->lanes), draw_real_type(t), elements(&n->lanes));
    /* Far from zero, a variance taken as the mean square less the squared mean has no digits left. */
    double middle = type == HG_F32 && draw_one_in(t, 3) ? 300 : 0.5;
    trial_fill(t, HG_NORM_X, middle, 2);
    if (draw_one_in(t, 6)) trial_sprinkle(t, HG_NORM_X, 3 * n->lanes.length, NAN);
    for (int which = HG_NORM_SCALE; which <= HG_NORM_SHIFT; which++) {
        if (draw_one_in(t, 3)) continue;
        trial_add_dense(t, which, HG_F32, n->lanes.length);
        trial_fill(t, which, 0, 1);
    }
    trial_describe(t, "rms %d around %g", n->is_rms, middle);
    if (!trial_run(t)) return;
    trial_judge(t, 3e-6 + middle * 0x1p-20, 4e-6);
    hg_step part = t->step;
    judge_one_slab(t, &part, &part.norm.lanes);
}

void case_softmax(trial *t) {
    t->step.kind = HG_STEP_SOFTMAX;
    hg_softmax_step *s = &t->step.softmax;
    s->lanes = draw_lanes(t);
    s->is_log = draw_one_in(t, 3);
    hg_type type = draw_real_type(t);
    add_input_and_output(t, type, elements(&s->lanes), draw_real_type(t), elements(&s->lanes));
    trial_fill(t, 0, draw_one_in(t, 3) ? draw_real(t, 500) : 0, draw_one_in(t, 4) ? 60 : 5);
    if (draw_one_in(t, 3)) trial_sprinkle(t, 0, 2, type == HG_F32 && draw_one_in(t, 2) ? -FLT_MAX : -INFINITY);
    if (draw_one_in(t, 6)) trial_sprinkle(t, 0, 3 * s->lanes.length, draw_one_in(t, 2) ? NAN : INFINITY);
    trial_describe(t, "log %d", s->is_log);
    if (!trial_run(t)) return;
    trial_judge(t, s->is_log ? 1e-5 : 1e-12, 1e-5);
    /* A near certainty keeps its small logarithm. */
    if (s->is_log) trial_judge(t, 1e-12, 1e-3);
    hg_step part = t->step;
    judge_one_slab(t, &part, &part.softmax.lanes);
}

static void fill_reduced(trial *t, hg_type type) {
    const hg_reduce_step *r = &t->step.reduce;
    bool is_product = r->reduction == HG_REDUCE_PRODUCT, has_ties = draw_one_in(t, 2);
    for (int64_t at = 0; at < t->buffers[0].count; at++) {
        if (type == HG_I64)
            ((int64_t *)t->step.in[0].data)[at] =
                has_ties ? draw_between(t, -5, 5) | is_product : (int64_t)draw_bits(t);
        else if (is_product)
            trial_set(t, 0, at, (draw_one_in(t, 4) ? -1 : 1) * exp2(draw_real(t, 1 / sqrt((double)r->lanes.length))));
        else
            trial_set(t, 0, at, has_ties ? round(draw_real(t, 1)) : draw_real(t, 1));
    }
    if (type == HG_I64 || !draw_one_in(t, 3)) return;
    trial_sprinkle(t, 0, r->lanes.length, NAN);
    trial_sprinkle(t, 0, 2 * r->lanes.length, INFINITY);
    trial_sprinkle(t, 0, 2 * r->lanes.length, -INFINITY);
}

void case_reduce(trial *t) {
    t->step.kind = HG_STEP_REDUCE;
    hg_reduce_step *r = &t->step.reduce;
    r->lanes = draw_lanes(t);
    r->reduction = (hg_reduction)(t->number % (HG_REDUCE_RUNNING_SUM + 1));
    r->picks_last = draw_one_in(t, 2);
    bool is_index = r->reduction == HG_REDUCE_ARG_MAX || r->reduction == HG_REDUCE_ARG_MIN;
    hg_type type = draw_one_in(t, 4) ? HG_I64 : draw_one_in(t, 2) ? HG_F32 : (hg_type)draw_between(t, HG_F32, HG_F64);
    hg_type out_type = is_index || type == HG_I64 ? HG_I64 : draw_one_in(t, 2) ? type : HG_F32;
    int64_t count = elements(&r->lanes);
    add_input_and_output(t, type, count, out_type,
                         r->reduction == HG_REDUCE_RUNNING_SUM ? count : count / r->lanes.length);
    fill_reduced(t, type);
    trial_describe(t, "reduction %d last %d", r->reduction, r->picks_last);
    if (!trial_run(t)) return;
    double length = (double)r->lanes.length;
    switch (r->reduction) {
    case HG_REDUCE_SUM:
    case HG_REDUCE_RUNNING_SUM: trial_judge(t, length * 0x1p-22, 0); break;
    case HG_REDUCE_MEAN: trial_judge(t, 0x1p-22, 0); break;
    case HG_REDUCE_PRODUCT: trial_judge(t, 0, length * 0x1p-23); break;
    default: trial_judge(t, 0, 0);
    }
    hg_step part = t->step;
    judge_one_slab(t, &part, &part.reduce.lanes);
}

static void draw_gather(trial *t) {
    t->step.kind = HG_STEP_GATHER;
    hg_gather_step *g = &t->step.gather;
    g->lanes = draw_lanes(t);
    int64_t slab = g->lanes.outer * g->lanes.inner;
    g->index_count = hg_min(draw_size(t, 40, 1000), (t->is_full ? 1 << 18 : 1 << 12) / slab);
    hg_type type = draw_one_in(t, 2) ? HG_F32 : (hg_type)draw_between(t, 0, HG_PLAIN_TYPE_COUNT - 1);
    add_input_and_output(t, type, elements(&g->lanes), type, slab * g->index_count);
    trial_fill(t, HG_GATHER_TABLE, 0, 1000);
    trial_add_dense(t, HG_GATHER_INDICES, draw_one_in(t, 2) ? HG_I32 : HG_I64, g->index_count);
    for (int64_t i = 0; i < g->index_count; i++)
        trial_set(t, HG_GATHER_INDICES, i, (double)draw_between(t, -g->lanes.length, g->lanes.length - 1));
    trial_describe(t, "%" PRId64 " indices", g->index_count);
}

void case_gather(trial *t) {
    draw_gather(t);
    if (!trial_run(t)) return;
    trial_judge(t, 0, 0);
    hg_step part = t->step;
    judge_one_slab(t, &part, &part.gather.lanes);
}

void case_bad_index(trial *t) {
    draw_gather(t);
    int64_t length = t->step.gather.lanes.length, place = draw_between(t, 0, t->step.gather.index_count - 1);
    int64_t far = t->step.in[HG_GATHER_INDICES].type == HG_I64 ? INT64_C(1) << 32 : INT32_MAX;
    const int64_t indices[] = {length, -length - 1, far, -far};
    int64_t index = indices[t->number % HG_COUNT(indices)];
    trial_set(t, HG_GATHER_INDICES, place, (double)index);

    hg_error err = {{0}};
    char index_text[24], last_text[24];
    snprintf(index_text, sizeof index_text, "%" PRId64, index);
    snprintf(last_text, sizeof last_text, "%" PRId64, length - 1);
    hg_status status = trial_execute(t, t->device, &t->step, &t->result, &err);
    if (t->is_declined) return;
    if (status != HG_INVALID || !strstr(err.text, "the trial") || !strstr(err.text, index_text) ||
        !strstr(err.text, last_text))
        trial_fail(t, "index %s gave status %d, \"%s\": expected HG_INVALID, with the step, the index and the range",
                   index_text, status, err.text);
    trial_set(t, HG_GATHER_INDICES, place, 0);
    if (trial_run(t)) trial_judge(t, 0, 0);
}
