#include "models/ops/reduce.h"

#include <math.h>

#include "models/bind/chain.h"
#include "models/ops/op.h"

/* False if other axes come between the chosen ones, or these are out of order. */
static bool find_lanes(const hg_shape *shape, hg_order order, unsigned axes, hg_lanes *out) {
    *out = (hg_lanes){1, 1, 1};
    int last_chosen = -1;
    for (int i = 0; i < shape->rank; i++) {
        int axis = order.axes[i];
        int64_t dim = shape->dims[axis];
        if (dim == 1) continue;
        if (axes >> axis & 1) {
            if (out->inner != 1 || axis < last_chosen) return false;
            last_chosen = axis;
            out->length *= dim;
        } else {
            *(last_chosen < 0 ? &out->outer : &out->inner) *= dim;
        }
    }
    return true;
}

hg_status hg_emit_arranged(hg_lowering *at, const hg_view *x, unsigned axes, hg_arranged *out) {
    out->order = hg_view_order(x);
    if (!find_lanes(&x->shape, out->order, axes, &out->lanes)) {
        int count = 0;
        for (unsigned is_chosen = 0; is_chosen < 2; is_chosen++)
            for (int axis = 0; axis < x->shape.rank; axis++)
                if ((axes >> axis & 1) == is_chosen) out->order.axes[count++] = axis;
        find_lanes(&x->shape, out->order, axes, &out->lanes);
    }
    return hg_emit_dense(at, x, out->order, &out->view);
}

static bool is_index(hg_reduction reduction) {
    return reduction == HG_REDUCE_ARG_MAX || reduction == HG_REDUCE_ARG_MIN;
}

static hg_status reduce_nothing(hg_lowering *at, hg_type type, const hg_shape *shape, hg_reduction reduction,
                                hg_view *out) {
    if (is_index(reduction)) return hg_fail(at->err, HG_INVALID, "the axis to search is empty");
    if (!hg_type_is_float(type) && reduction != HG_REDUCE_SUM && reduction != HG_REDUCE_PRODUCT)
        return hg_fail(at->err, HG_INVALID, "the axes to reduce are empty, and %s has no value for that",
                       hg_type_name(type));
    static const double results[HG_REDUCE_RUNNING_SUM + 1] = {[HG_REDUCE_SUM] = 0,
                                                              [HG_REDUCE_MEAN] = NAN,
                                                              [HG_REDUCE_PRODUCT] = 1,
                                                              [HG_REDUCE_MAX] = -INFINITY,
                                                              [HG_REDUCE_MIN] = INFINITY};
    return hg_new_filled(at, type, results[reduction], shape, out);
}

hg_status hg_emit_reduce(hg_lowering *at, const hg_view *x, unsigned axes, hg_reduction reduction, hg_view *out) {
    hg_type type = hg_view_type(x), wide = hg_type_is_float(type) ? HG_F32 : HG_I64;
    if (type == HG_F64 || type == HG_U64)
        return hg_fail(at->err, HG_UNSUPPORTED, "reducing %s is not supported", hg_type_name(type));
    hg_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank && reduction != HG_REDUCE_RUNNING_SUM; axis++)
        if (axes >> axis & 1) shape.dims[axis] = 1;
    if (hg_view_elements(x) == 0 && hg_shape_elements(&shape) > 0)
        return reduce_nothing(at, type, &shape, reduction, out);
    hg_arranged in;
    HG_TRY(hg_emit_cast(at, x, wide, &in.view));
    HG_TRY(hg_emit_arranged(at, &in.view, axes, &in));
    bool picks_last = hg_node_int(at->node, "select_last_index", 0);
    hg_traced reduce = {.step = {.kind = HG_STEP_REDUCE, .reduce = {in.lanes, reduction, picks_last}}, .in = {in.view}};
    HG_TRY(hg_new_view(at, is_index(reduction) ? HG_I64 : wide, &shape, in.order, &reduce.out));
    HG_TRY(hg_emit(at, &reduce));
    return hg_emit_cast(at, &reduce.out, is_index(reduction) ? HG_I64 : type, out);
}

hg_status hg_emit_softmax(hg_lowering *at, const hg_view *x, unsigned axes, bool is_log, hg_view *out) {
    hg_arranged in;
    HG_TRY(hg_emit_arranged(at, x, axes, &in));
    HG_TRY(hg_new_view(at, HG_F32, &in.view.shape, in.order, out));
    return hg_emit(
        at,
        &(hg_traced){.step = {.kind = HG_STEP_SOFTMAX, .softmax = {in.lanes, is_log}}, .in = {in.view}, .out = *out});
}

hg_status hg_softmax_axes(hg_lowering *at, int rank, unsigned *out) {
    bool is_flattened = at->node->opset < 13;
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", is_flattened ? 1 : -1), rank, &axis));
    *out = is_flattened ? hg_axes_from(axis, rank) : 1u << axis;
    return HG_OK;
}

static hg_status lower_softmax(hg_lowering *at) {
    unsigned axes;
    HG_TRY(hg_softmax_axes(at, at->in[0].shape.rank, &axes));
    at->kept_rows = !(axes & 1);
    return hg_emit_softmax(at, &at->in[0], axes, at->node->op->variant, &at->out[0]);
}

static hg_status read_axes(hg_lowering *at, unsigned *out) {
    int rank = at->in[0].shape.rank;
    hg_int_list list;
    HG_TRY(hg_read_ints(at, 1, "axes", &list));
    HG_TRY(hg_resolve_axes(at, &list, rank, out));
    if (list.count == 0 && !hg_node_int(at->node, "noop_with_empty_axes", 0)) *out = hg_axes_from(0, rank);
    return HG_OK;
}

static hg_status finish(hg_lowering *at, unsigned axes) {
    if (!hg_node_int(at->node, "keepdims", 1)) at->out[0] = hg_view_drop_axes(&at->out[0], axes);
    at->kept_rows = !(axes & 1);
    return HG_OK;
}

static hg_status lower_reduce(hg_lowering *at) {
    unsigned axes;
    HG_TRY(read_axes(at, &axes));
    HG_TRY(hg_emit_reduce(at, &at->in[0], axes, at->node->op->variant, &at->out[0]));
    return finish(at, axes);
}

static hg_status apply(hg_lowering *at, hg_function function, hg_view *view) {
    if (function == HG_FN_IDENTITY) return HG_OK;
    hg_chain chain = hg_chain_start(view);
    if (function == HG_FN_MUL)
        hg_chain_binary(&chain, function, view);
    else
        hg_chain_unary(&chain, function);
    return hg_chain_emit(at, &chain, HG_F32, view);
}

/* The variant holds a function for before the sum, MUL being the square, and one for after it. */
#define AROUND(before, after) (HG_FN_##before << 8 | HG_FN_##after)

static hg_status lower_mapped_sum(hg_lowering *at) {
    unsigned axes;
    hg_view *out = &at->out[0];
    *out = at->in[0];
    HG_TRY(read_axes(at, &axes));
    HG_TRY(apply(at, at->node->op->variant >> 8, out));
    HG_TRY(hg_emit_reduce(at, out, axes, HG_REDUCE_SUM, out));
    HG_TRY(apply(at, at->node->op->variant & 0xff, out));
    return finish(at, axes);
}

static hg_status lower_index(hg_lowering *at) {
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), at->in[0].shape.rank, &axis));
    HG_TRY(hg_emit_reduce(at, &at->in[0], 1u << axis, at->node->op->variant, &at->out[0]));
    return finish(at, 1u << axis);
}

static hg_status lower_cumsum(hg_lowering *at) {
    hg_int_list list;
    int axis;
    HG_TRY(hg_read_ints(at, 1, "axis", &list));
    if (list.count != 1) return hg_fail(at->err, HG_INVALID, "axis has %d entries; expected 1", list.count);
    HG_TRY(hg_resolve_axis(at, list.items[0], at->in[0].shape.rank, &axis));
    if (hg_node_int(at->node, "exclusive", 0)) return hg_fail(at->err, HG_UNSUPPORTED, "exclusive is not supported");
    int64_t dim = at->in[0].shape.dims[axis], step = hg_node_int(at->node, "reverse", 0) ? -1 : 1;
    hg_view view = hg_view_slice(&at->in[0], axis, step > 0 ? 0 : dim - 1, dim, step);
    HG_TRY(hg_emit_reduce(at, &view, 1u << axis, HG_REDUCE_RUNNING_SUM, &view));
    at->out[0] = hg_view_slice(&view, axis, step > 0 ? 0 : dim - 1, dim, step);
    return finish(at, 1u << axis);
}

static const char over_axes[] = "axes:I keepdims:i noop_with_empty_axes:i";
static const char over_axis[] = "axis:i keepdims:i select_last_index:i";

static const hg_op ops[] = {
    {"Softmax", {1, 1}, lower_softmax, "axis:i", false, .flags = HG_OP_REAL},
    {"LogSoftmax", {1, 1}, lower_softmax, "axis:i", true, .flags = HG_OP_REAL},
    {"ReduceSum", {1, 2}, lower_reduce, over_axes, HG_REDUCE_SUM, .bind_inputs = 1 << 1},
    {"ReduceMean", {1, 2}, lower_reduce, over_axes, HG_REDUCE_MEAN, .bind_inputs = 1 << 1},
    {"ReduceProd", {1, 2}, lower_reduce, over_axes, HG_REDUCE_PRODUCT, .bind_inputs = 1 << 1},
    {"ReduceMax", {1, 2}, lower_reduce, over_axes, HG_REDUCE_MAX, .bind_inputs = 1 << 1},
    {"ReduceMin", {1, 2}, lower_reduce, over_axes, HG_REDUCE_MIN, .bind_inputs = 1 << 1},
    {"ReduceL1", {1, 2}, lower_mapped_sum, over_axes, AROUND(ABS, IDENTITY), HG_OP_REAL, .bind_inputs = 1 << 1},
    {"ReduceL2", {1, 2}, lower_mapped_sum, over_axes, AROUND(MUL, SQRT), HG_OP_REAL, .bind_inputs = 1 << 1},
    {"ReduceSumSquare", {1, 2}, lower_mapped_sum, over_axes, AROUND(MUL, IDENTITY), HG_OP_REAL, .bind_inputs = 1 << 1},
    {"ReduceLogSum", {1, 2}, lower_mapped_sum, over_axes, AROUND(IDENTITY, LOG), HG_OP_REAL, .bind_inputs = 1 << 1},
    {"ArgMax", {1, 1}, lower_index, over_axis, .variant = HG_REDUCE_ARG_MAX},
    {"ArgMin", {1, 1}, lower_index, over_axis, .variant = HG_REDUCE_ARG_MIN},
    {"CumSum", {2, 2}, lower_cumsum, "exclusive:i reverse:i", .bind_inputs = 1 << 1},
};

const hg_op_family hg_reduce_ops = {ops, HG_COUNT(ops), "reductions"};
