/* The pattern is matched before shapes are known. If they turn out not to be an attention's, it is taken apart again.
 */
#include "models/ops/attention.h"

#include "models/bind/chain.h"
#include "models/ops/layers/heads.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

typedef struct {
    hg_view q, keys, v, mask;
    float scale;
    bool zeroes_nan_rows, groups_heads;
    unsigned softmax_axes;
} attention;

static hg_status apply_factor(hg_lowering *at, const hg_view *factor, hg_view *operand, float *scale) {
    if (!factor->buffer) return HG_OK;
    if (!hg_view_is_known(factor) || hg_view_elements(factor) != 1 || factor->shape.rank > operand->shape.rank)
        return hg_emit_binary(at, HG_FN_MUL, operand, factor, operand);
    *scale *= (float)hg_view_real(factor, 0);
    return HG_OK;
}

static hg_status multiply(hg_lowering *at, const attention *a, const hg_view *x, const hg_view *y, float alpha,
                          hg_view *out) {
    return (a->groups_heads ? hg_emit_heads_product : hg_emit_matmul)(at, x, y, alpha, out);
}

static hg_status lower_in_parts(hg_lowering *at, const attention *a) {
    hg_view scores, zero;
    unsigned axes;
    HG_TRY(multiply(at, a, &a->q, &a->keys, a->scale, &scores));
    if (a->mask.buffer) HG_TRY(hg_emit_binary(at, HG_FN_ADD, &scores, &a->mask, &scores));
    HG_TRY(hg_softmax_axes(at, scores.shape.rank, &axes));
    HG_TRY(hg_emit_softmax(at, &scores, axes, false, &scores));
    if (a->zeroes_nan_rows) {
        HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &zero));
        hg_chain chain = hg_chain_start(&scores);
        hg_chain_unary(&chain, HG_FN_IS_NAN);
        hg_chain_select(&chain, &zero, &scores);
        HG_TRY(hg_chain_emit(at, &chain, hg_view_type(&scores), &scores));
    }
    return multiply(at, a, &scores, &a->v, 1, &at->out[0]);
}

/* {batch, head, row, column}: a tensor of rank 3 has one head. */
static hg_view with_heads(const hg_view *view) { return view->shape.rank == 3 ? hg_view_insert_axis(view, 1) : *view; }

/* Fills in the step, over views that may not have dense rows yet. */
static bool describe(const attention *a, hg_traced *out) {
    int rank = a->q.shape.rank;
    if (hg_view_type(&a->q) != HG_F32 || rank < 3 || rank > 4 || a->keys.shape.rank != rank || a->v.shape.rank != rank)
        return false;
    hg_view q = with_heads(&a->q), keys = with_heads(&a->keys), v = with_heads(&a->v), mask = {0};
    const int64_t *dims = q.shape.dims, key_heads = keys.shape.dims[1], key_count = keys.shape.dims[3];
    const bool shares_keys = key_heads == 1 || (a->groups_heads && key_heads > 0 && dims[1] % key_heads == 0);
    if (!hg_shape_equal(&keys.shape,
                        &(hg_shape){4, {dims[0], shares_keys ? key_heads : dims[1], dims[3], key_count}}) ||
        !hg_shape_equal(&v.shape, &(hg_shape){4, {dims[0], key_heads, key_count, v.shape.dims[3]}}) ||
        hg_view_elements(&keys) == 0)
        return false;
    hg_shape scores = a->q.shape;
    scores.dims[rank - 1] = key_count;
    if (a->mask.buffer && !hg_view_try_broadcast(&a->mask, &scores, &mask)) return false;
    hg_attention_step step = {dims[0], dims[1],         key_heads, dims[2],           key_count,
                              dims[3], v.shape.dims[3], a->scale,  a->zeroes_nan_rows};
    *out = (hg_traced){.step = {.kind = HG_STEP_ATTENTION, .attention = step},
                       .in = {q, hg_view_swap_last(&keys), v, with_heads(&mask)}};
    return true;
}

static hg_status lower_attention(hg_lowering *at) {
    attention a = {at->in[HG_FUSED_Q],
                   at->in[HG_FUSED_KEYS],
                   at->in[HG_FUSED_V],
                   at->in[HG_FUSED_MASK],
                   hg_node_float(at->node, "scale", 1),
                   .zeroes_nan_rows = hg_node_int(at->node, "zeroes_nan_rows", 0),
                   .groups_heads = hg_node_int(at->node, "groups_heads", 0)};
    HG_TRY(apply_factor(at, &at->in[HG_FUSED_Q_FACTOR], &a.q, &a.scale));
    HG_TRY(apply_factor(at, &at->in[HG_FUSED_KEYS_FACTOR], &a.keys, &a.scale));
    hg_traced fused;
    if (!describe(&a, &fused)) return lower_in_parts(at, &a);
    int rank = a.q.shape.rank;
    HG_TRY(hg_softmax_axes(at, rank, &a.softmax_axes));
    if (a.softmax_axes != 1u << (rank - 1)) return lower_in_parts(at, &a);
    for (int i = 0; i < HG_ATTENTION_MASK; i++) HG_TRY(hg_emit_rows(at, &fused.in[i], &fused.in[i]));
    const hg_attention_step *step = &fused.step.attention;
    /* Heads side by side, as the next layer wants them. */
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){4, {step->batch, step->heads, step->queries, step->value_depth}},
                       (hg_order){{0, 2, 1, 3}}, &fused.out));
    at->out[0] = hg_view_drop_axes(&fused.out, rank == 3 ? 1 << 1 : 0);
    for (int i = 0; i <= HG_FUSED_MASK; i++)
        if (at->in[i].shape.rank == rank) at->kept_rows |= hg_input_bit(i);
    return hg_emit(at, &fused);
}

static const hg_op ops[] = {
    {"FusedAttention",
     {3, HG_FUSED_INPUTS},
     lower_attention,
     "axis:i scale:f zeroes_nan_rows:i groups_heads:i",
     .flags = HG_OP_REAL | HG_OP_F64 | HG_OP_LAYER | HG_OP_INTERNAL},
};

const hg_op_family hg_attention_ops = {ops, HG_COUNT(ops), "layers"};
