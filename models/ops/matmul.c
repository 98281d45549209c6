#include "models/ops/matmul.h"

#include <inttypes.h>

#include "models/bind/chain.h"
#include "models/ops/late_attention.h"
#include "models/ops/op.h"

static bool has_dense_rows(const hg_view *x) {
    int row = x->shape.rank - 2, column = row + 1;
    for (int axis = 0; axis < row; axis++)
        if (x->shape.dims[axis] > 1 && x->strides[axis] < 0) return false;
    return (x->shape.dims[column] == 1 || x->strides[column] == 1) &&
           (x->shape.dims[row] == 1 || x->strides[row] >= x->shape.dims[column]);
}

hg_status hg_emit_rows(hg_lowering *at, const hg_view *x, hg_view *out) {
    if (!has_dense_rows(x)) return hg_emit_copy(at, x, hg_order_row_major(), out);
    *out = *x;
    /* An axis of size 1 gets the stride that it would have in a dense tensor, since libraries check it. */
    int64_t extent = 1;
    for (int axis = out->shape.rank - 1; axis >= 0; axis--) {
        if (out->shape.dims[axis] == 1) out->strides[axis] = extent;
        extent = hg_max(extent, out->strides[axis] * out->shape.dims[axis]);
    }
    return HG_OK;
}

static hg_shape batch_of(const hg_view *matrices) {
    hg_shape batch = matrices->shape;
    batch.rank -= 2;
    return batch;
}

static hg_shape matrices_in(hg_shape batch, int64_t rows, int64_t columns) {
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    return batch;
}

/* Broadcast to the batch, whose axes become the step's two. */
static hg_status as_operand(hg_lowering *at, const hg_view *x, const hg_shape *batch, hg_view *out) {
    int64_t rows = x->shape.dims[x->shape.rank - 2], columns = x->shape.dims[x->shape.rank - 1];
    hg_shape whole = matrices_in(*batch, rows, columns);
    int last = (int)hg_max(batch->rank - 1, 0);
    HG_TRY(hg_broadcast(at, x, &whole, out));
    hg_shape folded = {4,
                       {hg_shape_product(batch, 0, last), hg_shape_product(batch, last, batch->rank), rows, columns}};
    return hg_emit_reshape(at, out, &folded, out);
}

static hg_status multiply_matrices(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out) {
    int64_t m = a->shape.dims[a->shape.rank - 2], k = a->shape.dims[a->shape.rank - 1];
    int64_t n = b->shape.dims[b->shape.rank - 1];
    hg_shape batch = batch_of(a), b_batch = batch_of(b);
    if (k != b->shape.dims[b->shape.rank - 2] || !hg_shape_broadcast(&batch, &b_batch))
        return hg_fail(at->err, HG_INVALID, "shapes %s and %s cannot be multiplied", hg_shape_format(&a->shape).text,
                       hg_shape_format(&b->shape).text);
    hg_shape shape = matrices_in(batch, m, n);
    if (k == 0) return hg_new_filled(at, HG_F32, 0, &shape, out);
    hg_traced gemm = {.step = {.kind = HG_STEP_GEMM, .gemm = {.m = m, .n = n, .k = k, .groups = 1, .alpha = alpha}}};
    hg_view *left = &gemm.in[HG_GEMM_A], *right = &gemm.in[HG_GEMM_B];
    HG_TRY(as_operand(at, a, &batch, left));
    HG_TRY(hg_emit_rows(at, left, left));
    HG_TRY(as_operand(at, b, &batch, right));
    bool is_transposed = !has_dense_rows(right);
    if (is_transposed) *right = hg_view_swap_last(right);
    HG_TRY(hg_emit_rows(at, right, right));
    if (is_transposed) *right = hg_view_swap_last(right);
    HG_TRY(hg_new_view(at, HG_F32, &shape, hg_order_row_major(), out));
    for (int i = 0; i < 2; i++) gemm.step.gemm.batch[i] = left->shape.dims[i];
    gemm.out = hg_view_dense(out->buffer, &(hg_shape){4, {left->shape.dims[0], left->shape.dims[1], m, n}},
                             hg_order_row_major());
    return hg_emit(at, &gemm);
}

hg_status hg_emit_matmul(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out) {
    if (a->shape.rank == 0 || b->shape.rank == 0) return hg_fail(at->err, HG_INVALID, "a scalar is not a matrix");
    bool is_row = a->shape.rank == 1, is_column = b->shape.rank == 1;
    hg_view left = is_row ? hg_view_insert_axis(a, 0) : *a, right = is_column ? hg_view_insert_axis(b, 1) : *b;
    HG_TRY(multiply_matrices(at, &left, &right, alpha, out));
    *out = hg_view_drop_axes(out, ((unsigned)is_row | (unsigned)is_column << 1) << (out->shape.rank - 2));
    return HG_OK;
}

static hg_status lower_matmul(hg_lowering *at) {
    int a_rank = at->in[0].shape.rank, b_rank = at->in[1].shape.rank;
    at->kept_rows = (a_rank >= 2 && a_rank >= b_rank) | (b_rank > 2 && b_rank >= a_rank) << 1;
    HG_TRY(hg_emit_late_attention(at));
    if (at->out[0].buffer) return hg_emit_cast(at, &at->out[0], hg_view_type(&at->in[0]), &at->out[0]);
    return hg_emit_matmul(at, &at->in[0], &at->in[1], 1, &at->out[0]);
}

/* A vector is its own transpose. */
static hg_view transposed_if(const hg_view *x, bool is_transposed) {
    return is_transposed && x->shape.rank >= 2 ? hg_view_swap_last(x) : *x;
}

static hg_status lower_transposed_matrices(hg_lowering *at) {
    at->out[0] = transposed_if(&at->in[0], true);
    at->kept_rows = at->in[0].shape.rank > 2;
    return HG_OK;
}

static hg_status lower_gemm(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 1, 2, 2));
    bool is_a_transposed = hg_node_int(at->node, "transA", 0);
    hg_view a = transposed_if(&at->in[0], is_a_transposed), *out = &at->out[0];
    hg_view b = transposed_if(&at->in[1], hg_node_int(at->node, "transB", 0));
    at->kept_rows = a.shape.rank > 1 + is_a_transposed;
    HG_TRY(hg_emit_matmul(at, &a, &b, hg_node_float(at->node, "alpha", 1), out));
    float beta = hg_node_float(at->node, "beta", 1);
    if (!at->in[2].buffer || beta == 0) return HG_OK;
    hg_view addend;
    HG_TRY(hg_broadcast(at, &at->in[2], &out->shape, &addend));
    hg_chain chain = hg_chain_start(&addend);
    if (beta != 1) hg_chain_scalar(&chain, HG_FN_MUL, beta);
    hg_chain_binary(&chain, HG_FN_ADD, out);
    return hg_chain_emit(at, &chain, HG_F32, out);
}

static hg_status lower_linear(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    int64_t k = at->in[1].shape.dims[0], n = at->in[1].shape.dims[1];
    int last = x->shape.rank - 1;
    if (last < 0 || x->shape.dims[last] != k)
        return hg_fail(at->err, HG_INVALID,
                       "the input has shape %s, but the weights expect %" PRId64 " on its last axis",
                       hg_shape_format(&x->shape).text, k);
    int64_t m = hg_shape_product(&x->shape, 0, last);
    hg_gemm_step step = {.batch = {1, 1}, .m = m, .n = n, .k = k, .groups = 1, .alpha = 1};
    hg_traced gemm = {.step = {.kind = HG_STEP_GEMM, .gemm = step}, .is_packed = true};
    hg_view *a = &gemm.in[HG_GEMM_A];
    HG_TRY(hg_emit_reshape(at, x, &(hg_shape){4, {1, 1, m, k}}, a));
    HG_TRY(hg_emit_rows(at, a, a));
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){4, {1, 1, m, n}}, hg_order_row_major(), &gemm.out));
    hg_shape shape = x->shape;
    shape.dims[last] = n;
    at->out[0] = hg_view_dense(gemm.out.buffer, &shape, hg_order_row_major());
    at->kept_rows = last > 0;
    return hg_emit(at, &gemm);
}

static bool can_pack_linear(const hg_node *node, const hg_shape *weights) {
    (void)node;
    return weights->rank == 2;
}

static hg_status describe_linear(hg_lowering *at, hg_view *weights, hg_weights *out) {
    hg_view transposed = hg_view_swap_last(weights);
    if (!has_dense_rows(&transposed)) HG_TRY(hg_emit_rows(at, weights, weights));
    *out = (hg_weights){
        .groups = 1,
        .outputs = weights->shape.dims[1],
        .channels = weights->shape.dims[0],
        .output_stride = weights->strides[1],
        .channel_stride = weights->strides[0],
        .kernel = {1, 1},
        .stride = {1, 1},
        .dilation = {1, 1},
    };
    return HG_OK;
}

static const hg_op ops[] = {
    {"MatMul", {2, 2}, lower_matmul, .flags = HG_OP_REAL | HG_OP_LAYER},
    {"Gemm", {2, 3}, lower_gemm, "alpha:f beta:f transA:i transB:i", .flags = HG_OP_REAL | HG_OP_LAYER},
    {"TransposeMatrices", {1, 1}, lower_transposed_matrices, .flags = HG_OP_INTERNAL},
    /* x times static weights [k, n], plus an optional static bias [n]. */
    {"Linear",
     {2, 3},
     lower_linear,
     .flags = HG_OP_REAL | HG_OP_LAYER | HG_OP_INTERNAL,
     .can_pack = can_pack_linear,
     .describe_weights = describe_linear},
};

const hg_op_family hg_matmul_ops = {ops, HG_COUNT(ops), "layers"};
