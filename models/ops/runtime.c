/* ONNX Runtime's own operators, as its optimisers write them. Those with no `lower` never reach a binding:
 * models/passes/runtime/ spells them out in others. */
#include "models/ops/runtime.h"

#include <inttypes.h>

#include "models/bind/chain.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"
#include "models/ops/rotary.h"

static const hg_order heads_first = {{0, 2, 1, 3}};

/* As f32 [B, S, heads, depth], from [B, S, channels] or [B, heads, S, depth]. */
static hg_status split_heads(hg_lowering *at, int64_t pairs, hg_view *out) {
    HG_TRY(hg_check_rank(at, HG_TABLE_X, 3, 4));
    HG_TRY(hg_emit_cast(at, &at->in[HG_TABLE_X], HG_F32, out));
    const hg_shape shape = out->shape;
    int64_t heads = hg_node_int(at->node, "num_heads", 0);
    if (heads <= 0) heads = shape.dims[2] / (2 * pairs);
    if (shape.rank == 4) *out = hg_view_permute(out, heads_first);
    if (shape.rank == 3 && heads > 0 && shape.dims[2] % heads == 0)
        HG_TRY(hg_emit_reshape(at, out, &(hg_shape){4, {shape.dims[0], shape.dims[1], heads, shape.dims[2] / heads}},
                               out));
    if (out->shape.rank == 4 && out->shape.dims[3] >= 2 * pairs) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "shape %s has no heads with %" PRId64 " pairs of channels",
                   hg_shape_format(&shape).text, pairs);
}

/* One number is the position of the first token. */
static hg_status read_positions(hg_lowering *at, const hg_shape *tokens, hg_view *out) {
    *out = at->in[HG_TABLE_POSITIONS];
    if (out->shape.rank < 2 && hg_view_elements(out) == 1) {
        hg_view later;
        HG_TRY(hg_new_range(at, HG_I64, 0, tokens->dims[1], 1, &later));
        HG_TRY(hg_emit_binary(at, HG_FN_ADD, &later, out, out));
    }
    return hg_broadcast(at, out, tokens, out);
}

static hg_status lower_rotary(hg_lowering *at) {
    for (int i = HG_TABLE_COSINES; i <= HG_TABLE_SINES; i++) HG_TRY(hg_check_rank(at, i, 2, 2));
    const hg_shape *table = &at->in[HG_TABLE_COSINES].shape;
    const int64_t channels = hg_node_int(at->node, "rotary_embedding_dim", 0),
                  pairs = channels ? channels / 2 : table->dims[1];
    if (pairs < 1 || pairs > table->dims[1] || !hg_shape_equal(table, &at->in[HG_TABLE_SINES].shape))
        return hg_fail(at->err, HG_INVALID, "tables of shapes %s and %s do not turn %" PRId64 " pairs",
                       hg_shape_format(table).text, hg_shape_format(&at->in[HG_TABLE_SINES].shape).text, pairs);
    if (hg_node_int(at->node, "is_packed_batching", 0) || hg_node_float(at->node, "scale", 1) != 1)
        return hg_fail(at->err, HG_UNSUPPORTED, "is_packed_batching and scale are not supported");
    hg_view x, positions, turns, *out = &at->out[0];
    HG_TRY(split_heads(at, pairs, &x));
    const int64_t batch = x.shape.dims[0], tokens = x.shape.dims[1];
    HG_TRY(read_positions(at, &(hg_shape){2, {batch, tokens}}, &positions));
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){4, {batch, tokens, 2, pairs}}, hg_order_row_major(), &turns));
    for (int is_sine = 0; is_sine < 2; is_sine++) {
        hg_view rows, half = hg_view_slice(&turns, 2, is_sine, 1, 1);
        HG_TRY(hg_emit_gather(at, &at->in[HG_TABLE_COSINES + is_sine], 0, &positions, &rows));
        rows = hg_view_slice(&rows, 2, 0, pairs, 1);
        rows = hg_view_insert_axis(&rows, 2);
        HG_TRY(hg_emit_copy_into(at, &rows, &half));
    }
    HG_TRY(hg_emit_turned(at, &x, &turns, out));
    at->kept_rows = hg_input_bit(HG_TABLE_X) | (at->in[HG_TABLE_POSITIONS].shape.rank == 2) << HG_TABLE_POSITIONS;
    if (at->in[HG_TABLE_X].shape.rank == 4) *out = hg_view_permute(out, heads_first);
    HG_TRY(hg_emit_reshape(at, out, &at->in[HG_TABLE_X].shape, out));
    return hg_emit_cast(at, out, hg_view_type(&at->in[HG_TABLE_X]), out);
}

static hg_status lower_times_factor(hg_lowering *at) {
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_scalar(&chain, HG_FN_MUL, hg_node_float(at->node, "factor", 1));
    at->kept_rows = 1;
    return hg_chain_emit(at, &chain, HG_F32, &at->out[0]);
}

static hg_status lower_transposed_batch(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 3, HG_MAX_RANK));
    const int rows = at->in[0].shape.rank - 2;
    hg_order order = hg_order_row_major();
    for (int i = 0; i <= rows; i++) order.axes[i] = (i + 1) % (rows + 1);
    at->out[0] = hg_view_permute(&at->in[0], order);
    return HG_OK;
}

#define CONV_ATTRIBUTES "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"
static const char matmul_attributes[] = "alpha:f transA:i transB:i transBatchA:i transBatchB:i";
static const char group_attributes[] = "groups:i epsilon:f activation:i channels_last:i";

/* The variant is true for a root mean square, a group norm with a skip, and GELU's tanh form. */
static const hg_op ops[] = {
    {HG_OP_TABLE_ROTARY,
     {4, 4},
     lower_rotary,
     .attributes = "interleaved:i num_heads:i rotary_embedding_dim:i is_packed_batching:i scale:f",
     .limits = "`is_packed_batching` and `scale`"},
    {"SimplifiedLayerNormalization", {2, 2}, .attributes = "axis:i epsilon:f stash_type:i"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", {3, 4}, .attributes = "epsilon:f", .variant = true},
    {"com.microsoft.SkipLayerNormalization", {3, 5}, .attributes = "epsilon:f"},
    {"com.microsoft.EmbedLayerNormalization", {1, 9}, .attributes = "epsilon:f mask_index_type:i"},
    {"com.microsoft.GroupNorm", {3, 3}, .attributes = group_attributes},
    {"com.microsoft.SkipGroupNorm", {4, 5}, .attributes = group_attributes, .variant = true},
    {"com.microsoft.Gelu", .inputs = {1, 1}},
    {"com.microsoft.BiasGelu", .inputs = {2, 2}},
    {"com.microsoft.FastGelu", {1, 2}, .variant = true},
    {"com.microsoft.QuickGelu", {1, 1}, .attributes = "alpha:f"},
    {"com.microsoft.GemmFastGelu", .inputs = {2, 3}},
    {"com.microsoft.BiasSplitGelu", .inputs = {2, 2}},
    {"com.microsoft.BiasAdd", .inputs = {3, 3}},
    {"com.microsoft.FusedMatMul", {2, 2}, .attributes = matmul_attributes},
    {"com.microsoft.TransposeMatMul", {2, 2}, .attributes = matmul_attributes},
    {"com.microsoft.FusedGemm",
     {2, 3},
     .attributes =
         "alpha:f beta:f transA:i transB:i activation:s activation_alpha:f activation_beta:f activation_gamma:f",
     .limits = "the activations `ScaledTanh`, `ParametricSoftplus` and `ThresholdedRelu`"},
    {"com.microsoft.FusedConv", {2, 4}, .attributes = CONV_ATTRIBUTES " activation:s activation_params:F"},
    {"com.microsoft.NhwcConv", {2, 3}, .attributes = CONV_ATTRIBUTES, .limits = "other than two axes"},
    {HG_OP_TIMES_FACTOR, {1, 1}, lower_times_factor, "factor:f", .flags = HG_OP_REAL | HG_OP_INTERNAL},
    {HG_OP_TRANSPOSE_BATCH, {1, 1}, lower_transposed_batch, .flags = HG_OP_INTERNAL},
};

const hg_op_family hg_runtime_ops = {ops, HG_COUNT(ops), "ONNX Runtime's"};
