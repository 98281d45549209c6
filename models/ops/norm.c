/* Normalisations. */
#include <inttypes.h>

#include "models/bind/chain.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

/* Whether the parameter, if there is one, varies along just the normalised axes, so that the step can apply it. */
static bool spans_lanes(const hg_view *parameter, const hg_shape *shape, unsigned axes) {
    int added = shape->rank - parameter->shape.rank;
    for (int axis = 0; axis < shape->rank && parameter->buffer; axis++)
        if (added < 0 ||
            (axis < added ? 1 : parameter->shape.dims[axis - added]) != (axes >> axis & 1 ? shape->dims[axis] : 1))
            return false;
    return true;
}

static hg_status scale_and_shift(hg_lowering *at, const hg_view *scale, const hg_view *shift, hg_view *view) {
    if (scale->buffer) HG_TRY(hg_emit_binary(at, HG_FN_MUL, view, scale, view));
    return shift->buffer ? hg_emit_binary(at, HG_FN_ADD, view, shift, view) : HG_OK;
}

/* The parameters are optional, and broadcast against x. */
static hg_status normalize(hg_lowering *at, const hg_view *x, unsigned axes, const hg_view parameters[2],
                           hg_view *out) {
    hg_arranged in;
    HG_TRY(hg_emit_arranged(at, x, axes, &in));
    hg_norm_step step = {in.lanes, hg_node_float(at->node, "epsilon", 1e-5f), .is_rms = at->node->op->variant};
    hg_traced norm = {.step = {.kind = HG_STEP_NORM, .norm = step}, .in = {in.view}};
    const hg_shape *shape = &in.view.shape;
    bool is_fused =
        shape->rank > 0 && spans_lanes(&parameters[0], shape, axes) && spans_lanes(&parameters[1], shape, axes);
    for (int i = 0; i < 2 && is_fused; i++)
        if (parameters[i].buffer)
            HG_TRY(hg_emit_dense(at, &parameters[i], hg_order_row_major(), &norm.in[HG_NORM_SCALE + i]));
    HG_TRY(hg_new_view(at, HG_F32, shape, in.order, &norm.out));
    HG_TRY(hg_emit(at, &norm));
    *out = norm.out;
    if (!is_fused) HG_TRY(scale_and_shift(at, &parameters[0], &parameters[1], out));
    at->kept_rows = !(axes & 1) && out->shape.rank == shape->rank;
    return HG_OK;
}

static hg_status emit_statistics(hg_lowering *at, unsigned axes) {
    hg_view mean, variance;
    HG_TRY(hg_emit_reduce(at, &at->in[0], axes, HG_REDUCE_MEAN, &mean));
    if (at->node->op->variant) HG_TRY(hg_new_filled(at, hg_view_type(&mean), 0, &mean.shape, &mean));
    at->out[1] = mean;
    if (!hg_node_has_output(at->node, 2)) return HG_OK;
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, &at->in[0], &mean, &variance));
    HG_TRY(hg_emit_binary(at, HG_FN_MUL, &variance, &variance, &variance));
    HG_TRY(hg_emit_reduce(at, &variance, axes, HG_REDUCE_MEAN, &variance));
    hg_chain chain = hg_chain_start(&variance);
    hg_chain_scalar(&chain, HG_FN_ADD, hg_node_float(at->node, "epsilon", 1e-5f));
    hg_chain_unary(&chain, HG_FN_SQRT);
    hg_chain_scalar(&chain, HG_FN_DIV, 1);
    hg_chain_swap(&chain);
    return hg_chain_emit(at, &chain, HG_F32, &at->out[2]);
}

static hg_status lower_layer_norm(hg_lowering *at) {
    int rank = at->in[0].shape.rank, axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -1), rank, &axis));
    if (at->node->output_count > 1) HG_TRY(emit_statistics(at, hg_axes_from(axis, rank)));
    return normalize(at, &at->in[0], hg_axes_from(axis, rank), &at->in[1], &at->out[0]);
}

static hg_status lower_listed_axes(hg_lowering *at) {
    hg_int_list list;
    unsigned axes;
    HG_TRY(hg_read_ints(at, -1, "axes", &list));
    if (!list.is_given) return lower_layer_norm(at);
    HG_TRY(hg_resolve_axes(at, &list, at->in[0].shape.rank, &axes));
    return normalize(at, &at->in[0], axes, &at->in[1], &at->out[0]);
}

/* Inputs 1 to `count`, each of one number for each channel of x, shaped to broadcast against it. */
static hg_status per_channel(hg_lowering *at, const hg_view *x, int count, hg_view *out) {
    for (int i = 0; i < count; i++) {
        out[i] = at->in[1 + i];
        if (!hg_shape_equal(&out[i].shape, &(hg_shape){1, {x->shape.dims[1]}}))
            return hg_fail(at->err, HG_INVALID, "input %d has shape %s; expected [%" PRId64 "] for shape %s", 1 + i,
                           hg_shape_format(&out[i].shape).text, x->shape.dims[1], hg_shape_format(&x->shape).text);
        for (int axis = 2; axis < x->shape.rank; axis++) out[i] = hg_view_insert_axis(&out[i], 1);
    }
    return HG_OK;
}

static hg_status lower_instance_norm(hg_lowering *at) {
    hg_view parameters[2];
    HG_TRY(hg_check_rank(at, 0, 3, HG_MAX_RANK));
    HG_TRY(per_channel(at, &at->in[0], 2, parameters));
    return normalize(at, &at->in[0], hg_axes_from(2, at->in[0].shape.rank), parameters, &at->out[0]);
}

/* Before opset 21 the parameters are the groups', and from then on the channels'. */
static hg_status lower_group_norm(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    int64_t groups = hg_node_int(at->node, "num_groups", 0);
    if (groups < 1 || x->shape.dims[1] % groups != 0)
        return hg_fail(at->err, HG_INVALID, "shape %s has no %" PRId64 " equal groups of channels",
                       hg_shape_format(&x->shape).text, groups);
    hg_shape grouped = {3, {x->shape.dims[0], groups, hg_shape_product(&x->shape, 1, x->shape.rank) / groups}};
    hg_view parameters[2] = {0}, view;
    HG_TRY(hg_emit_reshape(at, x, &grouped, &view));
    if (at->node->opset < 21) HG_TRY(per_channel(at, &view, 2, parameters));
    HG_TRY(normalize(at, &view, 1 << 2, parameters, &view));
    HG_TRY(hg_emit_reshape(at, &view, &x->shape, &at->out[0]));
    if (at->node->opset < 21) return HG_OK;
    HG_TRY(per_channel(at, x, 2, parameters));
    return scale_and_shift(at, &parameters[0], &parameters[1], &at->out[0]);
}

static hg_status lower_batch_norm(hg_lowering *at) {
    enum { SCALE, SHIFT, MEAN, VARIANCE };
    if (hg_node_int(at->node, "training_mode", 0))
        return hg_fail(at->err, HG_UNSUPPORTED, "training mode is not supported");
    hg_view parameters[4], factor;
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    HG_TRY(per_channel(at, &at->in[0], 4, parameters));
    hg_chain chain = hg_chain_start(&parameters[VARIANCE]);
    hg_chain_scalar(&chain, HG_FN_ADD, hg_node_float(at->node, "epsilon", 1e-5f));
    hg_chain_unary(&chain, HG_FN_SQRT);
    hg_chain_binary(&chain, HG_FN_DIV, &parameters[SCALE]);
    hg_chain_swap(&chain);
    HG_TRY(hg_chain_emit(at, &chain, HG_F32, &factor));
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, &at->in[0], &parameters[MEAN], &at->out[0]));
    at->kept_rows = 1;
    return scale_and_shift(at, &factor, &parameters[SHIFT], &at->out[0]);
}

/* The variant is true for a root mean square. Statistics are always in f32, whatever `stash_type` asks. */
static const hg_op ops[] = {
    {"LayerNormalization", {2, 3}, lower_layer_norm, "axis:i epsilon:f stash_type:i", false, .flags = HG_OP_REAL},
    {"RMSNormalization", {2, 2}, lower_layer_norm, "axis:i epsilon:f stash_type:i", true, .flags = HG_OP_REAL},
    {"InstanceNormalization", {3, 3}, lower_instance_norm, "epsilon:f", .flags = HG_OP_REAL},
    {"GroupNormalization", {3, 3}, lower_group_norm, "epsilon:f num_groups:i stash_type:i", .flags = HG_OP_REAL},
    {"BatchNormalization",
     {5, 5},
     lower_batch_norm,
     "epsilon:f momentum:f spatial:i training_mode:i",
     .flags = HG_OP_REAL},
    /* Over any axes, or those from `axis` on, with optional scale and shift. */
    {"Norm", {1, 3}, lower_listed_axes, "axes:I axis:i epsilon:f", false, .flags = HG_OP_REAL | HG_OP_INTERNAL},
    {"RmsNorm", {1, 3}, lower_listed_axes, "axes:I axis:i epsilon:f", true, .flags = HG_OP_REAL | HG_OP_INTERNAL},
};

const hg_op_family hg_norm_ops = {ops, HG_COUNT(ops), "normalisation"};
