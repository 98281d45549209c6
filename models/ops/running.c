/* Running totals along an axis. */
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"
#include "models/ops/splice.h"

enum { ELEMENT_COST = 100 };
typedef enum { SUM, PRODUCT, LOG_SUM_EXP } total_kind;

typedef struct {
    hg_lanes lanes;
    total_kind kind;
} running;

static double log_sum_exp(double x, double y) {
    if (isnan(x) || isnan(y)) return NAN;
    const double larger = fmax(x, y);
    return isinf(larger) ? larger : larger + log1p(exp(fmin(x, y) - larger));
}

static hg_status run_lanes(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    running r;
    memcpy(&r, step->host.parameters, sizeof r);
    for (int64_t lane = range->first; lane < range->end; lane++) {
        double real = r.kind == PRODUCT ? 1 : -INFINITY;
        uint64_t integer = 1;
        for (int64_t i = 0, at = hg_lane_start(&r.lanes, lane); i < r.lanes.length; i++, at += r.lanes.inner) {
            if (hg_type_is_float(step->out.type)) {
                const double x = hg_reference_real(&step->in[0], at);
                real = r.kind == PRODUCT ? real * x : log_sum_exp(real, x);
                hg_reference_set_real(&step->out, at, real);
            } else {
                integer *= (uint64_t)hg_reference_integer(&step->in[0], at);
                hg_reference_set_integer(&step->out, at, (int64_t)integer);
            }
        }
    }
    return HG_OK;
}

static hg_status emit_running(hg_lowering *at, int axis, hg_view *view) {
    const running r = {hg_lanes_along(&view->shape, axis), at->node->op->variant};
    at->kept_rows = axis != 0;
    if (r.kind == SUM) return hg_emit_reduce(at, view, 1u << axis, HG_REDUCE_RUNNING_SUM, view);
    const hg_host_call call = {run_lanes,    &r, sizeof r, r.lanes.outer * r.lanes.inner, ELEMENT_COST * r.lanes.length,
                               .in = {*view}};
    return hg_emit_host(at, &call, hg_view_type(view), &view->shape, view);
}

static hg_status lower_cumulative(hg_lowering *at) {
    int64_t named = 0;
    int axis;
    HG_TRY(hg_read_one_int(at, 1, "axis", &named));
    HG_TRY(hg_resolve_axis(at, named, at->in[0].shape.rank, &axis));
    const int64_t dim = at->in[0].shape.dims[axis], step = hg_node_int(at->node, "reverse", 0) ? -1 : 1;
    int64_t before[HG_MAX_RANK] = {0};
    before[axis] = dim > 0 && hg_node_int(at->node, "exclusive", 0);
    hg_view view = hg_view_slice(&at->in[0], axis, step > 0 ? 0 : dim - 1, dim - before[axis], step), neutral;
    HG_TRY(hg_new_integer(at, hg_view_type(&view), at->node->op->variant == PRODUCT, &neutral));
    HG_TRY(hg_emit_pad(at, &view, &neutral, before, (const int64_t[HG_MAX_RANK]){0}, &view));
    HG_TRY(emit_running(at, axis, &view));
    at->out[0] = hg_view_slice(&view, axis, step > 0 ? 0 : dim - 1, dim, step);
    return HG_OK;
}

static hg_status lower_log_sum_exp(hg_lowering *at) {
    int axis;
    HG_TRY(hg_check_real(at, 0));
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), at->in[0].shape.rank, &axis));
    at->out[0] = at->in[0];
    return emit_running(at, axis, &at->out[0]);
}

static const hg_op ops[] = {
    {"CumSum", {2, 2}, lower_cumulative, "exclusive:i reverse:i", SUM, .bind_inputs = 1 << 1},
    {"CumProd", {2, 2}, lower_cumulative, "exclusive:i reverse:i", PRODUCT, .bind_inputs = 1 << 1},
    {"LogCumSumExp", {1, 1}, lower_log_sum_exp, "axis:i", .variant = LOG_SUM_EXP},
};

const hg_op_family hg_running_ops = {ops, HG_COUNT(ops), "reductions"};
