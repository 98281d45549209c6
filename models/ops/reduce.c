#include "models/ops/reduce.h"

#include <float.h>
#include <math.h>

#include "models/ops/compose.h"
#include "models/ops/functions.h"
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
    const bool is_extreme = reduction == HG_REDUCE_MAX || reduction == HG_REDUCE_MIN;
    if (is_index(reduction)) return hg_fail(at->err, HG_INVALID, "the axis to search is empty");
    if (hg_type_is_float(type) || !is_extreme) {
        static const double results[HG_REDUCE_RUNNING_SUM + 1] = {
            [HG_REDUCE_MEAN] = NAN, [HG_REDUCE_PRODUCT] = 1, [HG_REDUCE_MAX] = -INFINITY, [HG_REDUCE_MIN] = INFINITY};
        return hg_new_filled(at, type, results[reduction], shape, out);
    }
    const int64_t lowest = hg_type_has_sign(type) ? INT64_MIN >> (64 - 8 * hg_type_bytes(type)) : 0;
    HG_TRY(hg_new_integer(at, type, reduction == HG_REDUCE_MAX ? lowest : ~lowest, out));
    return hg_broadcast(at, out, shape, out);
}

/* Takes UINT64 to INT64, or back, keeping the order. */
static hg_status flip_top_bit(hg_lowering *at, hg_view *view) {
    hg_view top;
    HG_TRY(hg_new_integer(at, HG_I64, INT64_MIN, &top));
    hg_chain chain = hg_chain_start(view);
    hg_chain_binary(&chain, HG_FN_ADD, &top);
    return hg_chain_emit(at, &chain, hg_view_type(view) == HG_U64 ? HG_I64 : HG_U64, view);
}

static hg_status reduce_unsigned(hg_lowering *at, hg_view x, unsigned axes, hg_reduction reduction, hg_view *out) {
    if (reduction != HG_REDUCE_MEAN) {
        HG_TRY(flip_top_bit(at, &x));
        HG_TRY(hg_emit_reduce(at, &x, axes, reduction, out));
        return is_index(reduction) ? HG_OK : flip_top_bit(at, out);
    }
    hg_view count;
    HG_TRY(hg_emit_reduce(at, &x, axes, HG_REDUCE_SUM, out));
    HG_TRY(hg_new_integer(at, HG_U64, hg_view_elements(&x) / hg_max(hg_view_elements(out), 1), &count));
    return hg_emit_integer_function(at, HG_FN_DIV, out, &count, HG_U64, out);
}

hg_status hg_emit_reduce(hg_lowering *at, const hg_view *x, unsigned axes, hg_reduction reduction, hg_view *out) {
    hg_type type = hg_view_type(x), wide = type == HG_F64 ? type : hg_type_is_float(type) ? HG_F32 : HG_I64;
    if (type == HG_U64 && reduction != HG_REDUCE_SUM && reduction != HG_REDUCE_PRODUCT &&
        reduction != HG_REDUCE_RUNNING_SUM)
        return reduce_unsigned(at, *x, axes, reduction, out);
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

/* The exponentials of x less `shift`, and their sums. The shift is the largest element, if that is finite. */
static hg_status sum_exponentials(hg_lowering *at, const hg_view *x, unsigned axes, hg_view *shift, hg_view *terms,
                                  hg_view *sums) {
    const double largest = hg_view_type(x) == HG_F64 ? DBL_MAX : FLT_MAX;
    HG_TRY(hg_emit_reduce(at, x, axes, HG_REDUCE_MAX, shift));
    HG_TRY(hg_emit_with_number(at, HG_FN_MIN, shift, largest, shift));
    HG_TRY(hg_emit_with_number(at, HG_FN_MAX, shift, -largest, shift));
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, x, shift, terms));
    HG_TRY(hg_emit_unary(at, HG_FN_EXP, terms, terms));
    return hg_emit_reduce(at, terms, axes, HG_REDUCE_SUM, sums);
}

/* For the logarithm the largest terms are summed apart, since their 1 would round the others away. */
static hg_status softmax_in_f64(hg_lowering *at, const hg_view *x, unsigned axes, bool is_log, hg_view *out) {
    hg_view shift, terms, sums, ties;
    HG_TRY(sum_exponentials(at, x, axes, &shift, &terms, &sums));
    if (!is_log) return hg_emit_binary(at, HG_FN_DIV, &terms, &sums, out);
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, x, &shift, out));
    HG_TRY(hg_emit_unary(at, HG_FN_NOT, out, &ties));
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, &terms, &ties, &terms));
    HG_TRY(hg_emit_reduce(at, &terms, axes, HG_REDUCE_SUM, &sums));
    HG_TRY(hg_emit_reduce(at, &ties, axes, HG_REDUCE_SUM, &ties));
    HG_TRY(hg_emit_with_number(at, HG_FN_SUB, &ties, 1, &ties));
    HG_TRY(hg_emit_binary(at, HG_FN_ADD, &sums, &ties, &sums));
    HG_TRY(hg_emit_log1p(at, &sums, &sums));
    return hg_emit_binary(at, HG_FN_SUB, out, &sums, out);
}

hg_status hg_emit_softmax(hg_lowering *at, const hg_view *x, unsigned axes, bool is_log, hg_view *out) {
    if (hg_view_type(x) == HG_F64) return softmax_in_f64(at, x, axes, is_log, out);
    hg_arranged in;
    HG_TRY(hg_emit_arranged(at, x, axes, &in));
    HG_TRY(hg_new_view(at, HG_F32, &in.view.shape, in.order, out));
    return hg_emit(
        at,
        &(hg_traced){.step = {.kind = HG_STEP_SOFTMAX, .softmax = {in.lanes, is_log}}, .in = {in.view}, .out = *out});
}

hg_status hg_softmax_axes(hg_lowering *at, int rank, unsigned *out) {
    bool is_flattened = at->node->opset < 13;
    const int64_t asked = hg_node_int(at->node, "axis", is_flattened ? 1 : -1);
    int axis = rank; /* as for Flatten, which then makes rows of one element */
    if (!is_flattened || asked != rank) HG_TRY(hg_resolve_axis(at, asked, rank, &axis));
    *out = is_flattened ? hg_axes_from(axis, rank) : 1u << axis;
    return HG_OK;
}

static hg_status lower_softmax(hg_lowering *at) {
    unsigned axes;
    HG_TRY(hg_softmax_axes(at, at->in[0].shape.rank, &axes));
    at->kept_rows = !(axes & 1);
    return hg_emit_softmax(at, &at->in[0], axes, at->node->op->variant, &at->out[0]);
}

static hg_status lower_hardmax(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    hg_shape lane = x->shape;
    unsigned axes;
    HG_TRY(hg_softmax_axes(at, lane.rank, &axes));
    at->kept_rows = !(axes & 1);
    at->out[0] = *x;
    if (hg_view_elements(x) == 0) return HG_OK;
    for (int axis = 0; axis < lane.rank; axis++)
        if (!(axes >> axis & 1)) lane.dims[axis] = 1;
    hg_view best, places;
    HG_TRY(hg_emit_reduce(at, x, axes, HG_REDUCE_ARG_MAX, &best));
    HG_TRY(hg_new_range(at, HG_I64, 0, hg_shape_elements(&lane), 1, &places));
    HG_TRY(hg_emit_reshape(at, &places, &lane, &places));
    HG_TRY(hg_emit_binary(at, HG_FN_EQUAL, &best, &places, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], hg_view_type(x), &at->out[0]);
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

/* 16-bit reals are summed in f32, and integers that need fractions in FP64. */
static hg_status widen(hg_lowering *at, bool needs_fractions, hg_view *out) {
    const hg_type type = hg_view_type(&at->in[0]);
    const hg_type exact = type == HG_F64 || needs_fractions ? HG_F64 : type == HG_U64 ? type : HG_I64;
    return hg_emit_cast(at, &at->in[0], hg_type_is_float(type) && type != HG_F64 ? HG_F32 : exact, out);
}

static hg_status apply(hg_lowering *at, hg_function function, hg_view *view) {
    if (function == HG_FN_IDENTITY || (function == HG_FN_ABS && hg_view_type(view) == HG_U64)) return HG_OK;
    return function == HG_FN_MUL ? hg_emit_binary(at, function, view, view, view)
                                 : hg_emit_unary(at, function, view, view);
}

/* The variant holds a function for before the sum, MUL being the square, and one for after it. */
#define AROUND(before, after) (HG_FN_##before << 8 | HG_FN_##after)

static hg_status lower_mapped_sum(hg_lowering *at) {
    const hg_function before = at->node->op->variant >> 8, after = at->node->op->variant & 0xff;
    unsigned axes;
    hg_view *out = &at->out[0];
    HG_TRY(read_axes(at, &axes));
    HG_TRY(widen(at, after != HG_FN_IDENTITY, out));
    HG_TRY(apply(at, before, out));
    HG_TRY(hg_emit_reduce(at, out, axes, HG_REDUCE_SUM, out));
    HG_TRY(apply(at, after, out));
    HG_TRY(hg_emit_cast(at, out, hg_view_type(&at->in[0]), out));
    return finish(at, axes);
}

static hg_status lower_log_sum_exp(hg_lowering *at) {
    unsigned axes;
    hg_view x, shift, terms, *out = &at->out[0];
    HG_TRY(read_axes(at, &axes));
    HG_TRY(widen(at, true, &x));
    HG_TRY(sum_exponentials(at, &x, axes, &shift, &terms, out));
    HG_TRY(hg_emit_unary(at, HG_FN_LOG, out, out));
    HG_TRY(hg_emit_binary(at, HG_FN_ADD, out, &shift, out));
    HG_TRY(hg_emit_cast(at, out, hg_view_type(&at->in[0]), out));
    return finish(at, axes);
}

static hg_status lower_index(hg_lowering *at) {
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), at->in[0].shape.rank, &axis));
    HG_TRY(hg_emit_reduce(at, &at->in[0], 1u << axis, at->node->op->variant, &at->out[0]));
    return finish(at, 1u << axis);
}

static const char over_axes[] = "axes:I keepdims:i noop_with_empty_axes:i";
static const char over_axis[] = "axis:i keepdims:i select_last_index:i";

static const hg_op ops[] = {
    {"Softmax", {1, 1}, lower_softmax, "axis:i", false, .flags = HG_OP_REAL | HG_OP_F64},
    {"LogSoftmax", {1, 1}, lower_softmax, "axis:i", true, .flags = HG_OP_REAL | HG_OP_F64},
    {"Hardmax", {1, 1}, lower_hardmax, .attributes = "axis:i"},
    {"ReduceSum", {1, 2}, lower_reduce, over_axes, HG_REDUCE_SUM, .bind_inputs = 1 << 1},
    {"ReduceMean", {1, 2}, lower_reduce, over_axes, HG_REDUCE_MEAN, .bind_inputs = 1 << 1},
    {"ReduceProd", {1, 2}, lower_reduce, over_axes, HG_REDUCE_PRODUCT, .bind_inputs = 1 << 1},
    {"ReduceMax", {1, 2}, lower_reduce, over_axes, HG_REDUCE_MAX, .bind_inputs = 1 << 1},
    {"ReduceMin", {1, 2}, lower_reduce, over_axes, HG_REDUCE_MIN, .bind_inputs = 1 << 1},
    {"ReduceL1", {1, 2}, lower_mapped_sum, over_axes, AROUND(ABS, IDENTITY), .bind_inputs = 1 << 1},
    {"ReduceL2", {1, 2}, lower_mapped_sum, over_axes, AROUND(MUL, SQRT), .bind_inputs = 1 << 1},
    {"ReduceSumSquare", {1, 2}, lower_mapped_sum, over_axes, AROUND(MUL, IDENTITY), .bind_inputs = 1 << 1},
    {"ReduceLogSum", {1, 2}, lower_mapped_sum, over_axes, AROUND(IDENTITY, LOG), .bind_inputs = 1 << 1},
    {"ReduceLogSumExp", {1, 2}, lower_log_sum_exp, over_axes, .bind_inputs = 1 << 1},
    {"ArgMax", {1, 1}, lower_index, over_axis, .variant = HG_REDUCE_ARG_MAX},
    {"ArgMin", {1, 1}, lower_index, over_axis, .variant = HG_REDUCE_ARG_MIN},
};

const hg_op_family hg_reduce_ops = {ops, HG_COUNT(ops), "reductions"};
