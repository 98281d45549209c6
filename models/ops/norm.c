/* Normalisations. */
#include <inttypes.h>

#include "models/onnx/types.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"
#include "models/ops/splice.h"

enum { WIDEST_RESPONSE = 1024 };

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

typedef struct {
    hg_view mean, centred, variance;
} moments;

/* For a root mean square the mean counts as zero. */
static hg_status emit_moments(hg_lowering *at, const hg_view *x, unsigned axes, moments *out) {
    HG_TRY(hg_emit_reduce(at, x, axes, HG_REDUCE_MEAN, &out->mean));
    if (at->node->op->variant) HG_TRY(hg_new_filled(at, hg_view_type(x), 0, &out->mean.shape, &out->mean));
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, x, &out->mean, &out->centred));
    HG_TRY(hg_emit_binary(at, HG_FN_MUL, &out->centred, &out->centred, &out->variance));
    return hg_emit_reduce(at, &out->variance, axes, HG_REDUCE_MEAN, &out->variance);
}

/* numerator / sqrt(variance + epsilon) */
static hg_status over_deviation(hg_lowering *at, const hg_view *numerator, const hg_view *variance, hg_type type,
                                hg_view *out) {
    hg_chain chain = hg_chain_start(variance);
    hg_chain_scalar(&chain, HG_FN_ADD, hg_node_float(at->node, "epsilon", 1e-5f));
    hg_chain_unary(&chain, HG_FN_SQRT);
    hg_chain_binary(&chain, HG_FN_DIV, numerator);
    hg_chain_swap(&chain);
    return hg_chain_emit(at, &chain, type, out);
}

static hg_status normalize_in_f64(hg_lowering *at, const hg_view *x, unsigned axes, const hg_view parameters[2],
                                  hg_view *out) {
    moments m;
    HG_TRY(emit_moments(at, x, axes, &m));
    HG_TRY(over_deviation(at, &m.centred, &m.variance, HG_F64, out));
    HG_TRY(scale_and_shift(at, &parameters[0], &parameters[1], out));
    at->kept_rows = !(axes & 1) && out->shape.rank == m.centred.shape.rank;
    return HG_OK;
}

/* The parameters are optional, and broadcast against x. */
static hg_status normalize(hg_lowering *at, const hg_view *x, unsigned axes, const hg_view parameters[2],
                           hg_view *out) {
    if (hg_view_type(x) == HG_F64) return normalize_in_f64(at, x, axes, parameters, out);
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
    moments m;
    hg_type type;
    hg_view one;
    HG_TRY(hg_onnx_type(hg_node_int(at->node, "stash_type", 1), &type, at->err));
    HG_TRY(emit_moments(at, &at->in[0], axes, &m));
    HG_TRY(hg_emit_cast(at, &m.mean, type, &at->out[1]));
    HG_TRY(hg_new_integer(at, HG_F32, 1, &one));
    return hg_node_has_output(at->node, 2) ? over_deviation(at, &one, &m.variance, type, &at->out[2]) : HG_OK;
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

enum { SCALE, SHIFT, MEAN, VARIANCE };

/* In training, the batch's own statistics take the place of the stored ones, which move towards them. */
static hg_status use_own_statistics(hg_lowering *at, const hg_view *x, hg_view *parameters) {
    const double momentum = hg_node_float(at->node, "momentum", 0.9f);
    moments m;
    HG_TRY(emit_moments(at, x, hg_axes_from(0, x->shape.rank) & ~(1u << 1), &m));
    for (int i = MEAN; i <= VARIANCE; i++) {
        const hg_view own = hg_view_drop_axes(i == MEAN ? &m.mean : &m.variance, 1);
        hg_chain chain = hg_chain_start(&parameters[i]);
        hg_chain_binary(&chain, HG_FN_SUB, &own);
        hg_chain_scalar(&chain, HG_FN_MUL, momentum);
        hg_chain_binary(&chain, HG_FN_ADD, &own);
        hg_view moved;
        HG_TRY(hg_chain_emit(at, &chain, hg_view_type(&parameters[i]), &moved));
        if (hg_node_has_output(at->node, i - 1))
            HG_TRY(hg_emit_reshape(at, &moved, &at->in[1 + i].shape, &at->out[i - 1]));
        parameters[i] = own;
    }
    return HG_OK;
}

/* A vector is a batch of one channel. Without `spatial` there are parameters for each pixel too. */
static hg_status lower_batch_norm(hg_lowering *at) {
    const hg_type type = hg_view_type(&at->in[0]), wide = type == HG_F64 ? type : HG_F32;
    const bool trains =
        at->node->opset < 14 ? hg_node_has_output(at->node, 1) : hg_node_int(at->node, "training_mode", 0);
    const bool is_spatial = hg_node_int(at->node, "spatial", 1);
    if (trains && !is_spatial) return hg_fail(at->err, HG_UNSUPPORTED, "training without spatial is not supported");
    hg_view parameters[] = {at->in[1], at->in[2], at->in[3], at->in[4]}, x, factor;
    for (int i = 0; i < 5; i++) HG_TRY(hg_check_real(at, i));
    HG_TRY(hg_check_rank(at, 0, 1, HG_MAX_RANK));
    HG_TRY(hg_emit_cast(at, &at->in[0], wide, &x));
    if (x.shape.rank == 1) x = hg_view_insert_axis(&x, 1);
    if (is_spatial) HG_TRY(per_channel(at, &x, 4, parameters));
    if (trains) HG_TRY(use_own_statistics(at, &x, parameters));
    HG_TRY(over_deviation(at, &parameters[SCALE], &parameters[VARIANCE], wide, &factor));
    HG_TRY(hg_emit_binary(at, HG_FN_SUB, &x, &parameters[MEAN], &x));
    HG_TRY(scale_and_shift(at, &factor, &parameters[SHIFT], &x));
    HG_TRY(hg_emit_reshape(at, &x, &at->in[0].shape, &x));
    at->kept_rows = !trains;
    return hg_emit_cast(at, &x, type, &at->out[0]);
}

static hg_status lower_mean_variance(hg_lowering *at) {
    const int rank = at->in[0].shape.rank;
    hg_int_list list;
    unsigned axes;
    moments m;
    HG_TRY(hg_read_ints(at, -1, "axes", &list));
    if (!list.is_given) list = (hg_int_list){true, 3, {0, 2, 3}};
    HG_TRY(hg_resolve_axes(at, &list, rank, &axes));
    if (list.count == 0) axes = hg_axes_from(0, rank);
    HG_TRY(emit_moments(at, &at->in[0], axes, &m));
    HG_TRY(hg_emit_unary(at, HG_FN_SQRT, &m.variance, &m.variance));
    HG_TRY(hg_emit_with_number(at, HG_FN_ADD, &m.variance, hg_node_float(at->node, "epsilon", 1e-9f), &m.variance));
    at->kept_rows = !(axes & 1);
    return hg_emit_binary(at, HG_FN_DIV, &m.centred, &m.variance, &at->out[0]);
}

static hg_status lower_lp_norm(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    const int64_t p = hg_node_int(at->node, "p", 2);
    int axis;
    hg_view norm;
    if (p != 1 && p != 2) return hg_fail(at->err, HG_INVALID, "p is %" PRId64 "; expected 1 or 2", p);
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -1), x->shape.rank, &axis));
    HG_TRY(p == 1 ? hg_emit_unary(at, HG_FN_ABS, x, &norm) : hg_emit_binary(at, HG_FN_MUL, x, x, &norm));
    HG_TRY(hg_emit_reduce(at, &norm, 1u << axis, HG_REDUCE_SUM, &norm));
    /* A norm of zero becomes one. */
    hg_chain chain = hg_chain_start(&norm);
    hg_chain_unary(&chain, HG_FN_NOT);
    hg_chain_binary(&chain, HG_FN_ADD, &norm);
    if (p == 2) hg_chain_unary(&chain, HG_FN_SQRT);
    HG_TRY(hg_chain_emit(at, &chain, hg_view_type(x), &norm));
    at->kept_rows = axis != 0;
    return hg_emit_binary(at, HG_FN_DIV, x, &norm, &at->out[0]);
}

/* The sums of squares are those of shifted views. The power goes by a logarithm, which has a vector form. */
static hg_status lower_local_response(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    const int64_t size = hg_node_int(at->node, "size", 0), channels = x->shape.dims[1];
    if (size < 1 || size > WIDEST_RESPONSE)
        return hg_fail(at->err, size < 1 ? HG_INVALID : HG_UNSUPPORTED, "size is %" PRId64 "; expected 1 to %d", size,
                       WIDEST_RESPONSE);
    const int64_t before[HG_MAX_RANK] = {0, (size - 1) / 2}, after[HG_MAX_RANK] = {0, size / 2};
    hg_view squares, zero;
    HG_TRY(hg_emit_binary(at, HG_FN_MUL, x, x, &squares));
    HG_TRY(hg_new_integer(at, hg_view_type(x), 0, &zero));
    HG_TRY(hg_emit_pad(at, &squares, &zero, before, after, &squares));
    hg_view sums = hg_view_slice(&squares, 1, 0, channels, 1);
    for (int64_t i = 1; i < size; i++) {
        const hg_view shifted = hg_view_slice(&squares, 1, i, channels, 1);
        HG_TRY(hg_emit_binary(at, HG_FN_ADD, &sums, &shifted, &sums));
    }
    hg_chain chain = hg_chain_start(&sums);
    hg_chain_scalar(&chain, HG_FN_MUL, hg_node_float(at->node, "alpha", 1e-4f) / (double)size);
    hg_chain_scalar(&chain, HG_FN_ADD, hg_node_float(at->node, "bias", 1));
    hg_chain_unary(&chain, HG_FN_LOG);
    hg_chain_scalar(&chain, HG_FN_MUL, -hg_node_float(at->node, "beta", 0.75f));
    hg_chain_unary(&chain, HG_FN_EXP);
    hg_chain_binary(&chain, HG_FN_MUL, x);
    at->kept_rows = 1;
    return hg_chain_emit(at, &chain, hg_view_type(x), &at->out[0]);
}

enum { REAL = HG_OP_REAL | HG_OP_F64 };

/* The variant is true for a root mean square. Statistics are worked out in f32 or FP64, whatever `stash_type` asks. */
static const hg_op ops[] = {
    {"LayerNormalization", {2, 3}, lower_layer_norm, "axis:i epsilon:f stash_type:i", false, .flags = REAL},
    {"RMSNormalization", {2, 2}, lower_layer_norm, "axis:i epsilon:f stash_type:i", true, .flags = REAL},
    {"InstanceNormalization", {3, 3}, lower_instance_norm, "epsilon:f", .flags = REAL},
    {"GroupNormalization", {3, 3}, lower_group_norm, "epsilon:f num_groups:i stash_type:i", .flags = REAL},
    {"BatchNormalization",
     {5, 5},
     lower_batch_norm,
     "epsilon:f momentum:f spatial:i training_mode:i",
     .limits = "before opset 14, the saved statistics, and training without `spatial`"},
    {"MeanVarianceNormalization", {1, 1}, lower_mean_variance, "axes:I epsilon:f", .flags = REAL},
    {"LpNormalization", {1, 1}, lower_lp_norm, "axis:i p:i", .flags = REAL},
    {"LRN",
     {1, 1},
     lower_local_response,
     "alpha:f beta:f bias:f size:i",
     .flags = REAL,
     .limits = "a `size` above 1,024"},
    /* Over any axes, or those from `axis` on, with optional scale and shift. */
    {"Norm", {1, 3}, lower_listed_axes, "axes:I axis:i epsilon:f", false, .flags = REAL | HG_OP_INTERNAL},
    {"RmsNorm", {1, 3}, lower_listed_axes, "axes:I axis:i epsilon:f", true, .flags = REAL | HG_OP_INTERNAL},
};

const hg_op_family hg_norm_ops = {ops, HG_COUNT(ops), "normalisation"};
