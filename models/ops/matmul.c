#include "models/ops/matmul.h"

#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/late_attention.h"
#include "models/ops/op.h"

/* A smaller b is not worth a step of its own for each matrix of a batch. */
enum { FEWEST_F64_WEIGHTS = 1024 };

hg_status hg_emit_wide(hg_lowering *at, const hg_view *x, hg_view *out) {
    const hg_type type = hg_view_type(x);
    return hg_emit_cast(at, x, type == HG_F64 ? HG_F64 : hg_type_is_float(type) ? HG_F32 : HG_I64, out);
}

hg_status hg_emit_f32(hg_lowering *at, int input, hg_view *out) {
    *out = at->in[input];
    if (!out->buffer) return HG_OK;
    const hg_type type = hg_view_type(out);
    if (hg_type_is_float(type) && type != HG_F64) return hg_emit_cast(at, out, HG_F32, out);
    return hg_fail(at->err, HG_UNSUPPORTED, "input %d is %s; expected FP32, FP16 or BF16", input, hg_type_name(type));
}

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

/* Integers wrap. */
static hg_status multiply_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    hg_gemm_step g;
    memcpy(&g, step->host.parameters, sizeof g);
    const double *a = step->in[0].data, *b = step->in[1].data;
    const uint64_t *whole_a = step->in[0].data, *whole_b = step->in[1].data;
    for (int64_t row = range->first; row < range->end; row++) {
        void *out = memset((double *)step->out.data + row * g.n, 0, g.n * sizeof(double));
        for (int64_t i = row * g.k, at = row / g.m * g.k * g.n; i < (row + 1) * g.k; i++, at += g.n) {
            if (step->out.type == HG_F64)
                for (int64_t j = 0; j < g.n; j++) ((double *)out)[j] += a[i] * b[at + j];
            else
                for (int64_t j = 0; j < g.n; j++) ((uint64_t *)out)[j] += whole_a[i] * whole_b[at + j];
        }
    }
    return HG_OK;
}

/* Devices have no integer products, and those in f64 have no batch. */
static hg_status emit_product(hg_lowering *at, const hg_traced *gemm) {
    const hg_gemm_step *g = &gemm->step.gemm;
    const hg_type type = hg_view_type(&gemm->out);
    if (type == HG_F32) return hg_emit(at, gemm);
    const int64_t count = g->batch[0] * g->batch[1];
    if (type == HG_I64 || g->n * g->k < FEWEST_F64_WEIGHTS || g->m == 0) {
        const hg_host_call call = {multiply_rows,   g,
                                   sizeof *g,       count * g->m,
                                   8 * g->n * g->k, .in = {gemm->in[HG_GEMM_A], gemm->in[HG_GEMM_B]}};
        return hg_emit_host_into(at, &call, &gemm->out);
    }
    for (int64_t i = 0; i < count; i++) {
        hg_traced one = *gemm;
        hg_view *views[] = {&one.in[HG_GEMM_A], &one.in[HG_GEMM_B], &one.out};
        for (size_t each = 0; each < HG_COUNT(views); each++) {
            *views[each] = hg_view_slice(views[each], 0, i / g->batch[1], 1, 1);
            *views[each] = hg_view_slice(views[each], 1, i % g->batch[1], 1, 1);
        }
        one.step.gemm.batch[0] = one.step.gemm.batch[1] = 1;
        HG_TRY(hg_emit(at, &one));
    }
    return HG_OK;
}

static hg_status multiply_matrices(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out) {
    int64_t m = a->shape.dims[a->shape.rank - 2], k = a->shape.dims[a->shape.rank - 1];
    int64_t n = b->shape.dims[b->shape.rank - 1];
    hg_shape batch = batch_of(a), b_batch = batch_of(b);
    if (k != b->shape.dims[b->shape.rank - 2] || !hg_shape_broadcast(&batch, &b_batch))
        return hg_fail(at->err, HG_INVALID, "shapes %s and %s cannot be multiplied", hg_shape_format(&a->shape).text,
                       hg_shape_format(&b->shape).text);
    hg_shape shape = matrices_in(batch, m, n);
    if (k == 0) return hg_new_filled(at, hg_view_type(a), 0, &shape, out);
    if (hg_view_type(a) != HG_F32 && batch.rank > 0 && hg_shape_elements(&b_batch) == 1) {
        /* As a batch, it would cost a step or a copy of b for each matrix. */
        hg_view rows, matrix;
        HG_TRY(hg_emit_reshape(at, a, &(hg_shape){2, {hg_shape_product(&a->shape, 0, a->shape.rank - 1), k}}, &rows));
        HG_TRY(hg_emit_reshape(at, b, &(hg_shape){2, {k, n}}, &matrix));
        HG_TRY(multiply_matrices(at, &rows, &matrix, alpha, out));
        return hg_emit_reshape(at, out, &shape, out);
    }
    hg_traced gemm = {.step = {.kind = HG_STEP_GEMM, .gemm = {.m = m, .n = n, .k = k, .groups = 1, .alpha = alpha}}};
    hg_view *left = &gemm.in[HG_GEMM_A], *right = &gemm.in[HG_GEMM_B];
    HG_TRY(as_operand(at, a, &batch, left));
    HG_TRY(hg_emit_rows(at, left, left));
    HG_TRY(as_operand(at, b, &batch, right));
    bool is_transposed = !has_dense_rows(right);
    if (is_transposed) *right = hg_view_swap_last(right);
    HG_TRY(hg_emit_rows(at, right, right));
    if (is_transposed) *right = hg_view_swap_last(right);
    HG_TRY(hg_new_view(at, hg_view_type(left), &shape, hg_order_row_major(), out));
    for (int i = 0; i < 2; i++) gemm.step.gemm.batch[i] = left->shape.dims[i];
    gemm.out = hg_view_dense(out->buffer, &(hg_shape){4, {left->shape.dims[0], left->shape.dims[1], m, n}},
                             hg_order_row_major());
    return emit_product(at, &gemm);
}

/* An integer's factor is a real, and the result is rounded only when it is stored. */
static hg_status emit_scaled(hg_lowering *at, const hg_view *x, float factor, hg_view *out) {
    *out = *x;
    if (factor == 1) return HG_OK;
    hg_chain chain = hg_chain_start(out);
    hg_chain_scalar(&chain, HG_FN_MUL, factor);
    return hg_chain_emit(at, &chain, hg_view_type(x) == HG_F32 ? HG_F32 : HG_F64, out);
}

/* An Einsum's summed label may have size 1 in just one operand. */
static void spread_depth(const hg_lowering *at, hg_view *x, int axis, int64_t depth) {
    if (x->shape.dims[axis] == 1 && depth != 1 && hg_node_int(at->node, HG_SPREADS_DEPTH, 0))
        x->shape.dims[axis] = depth, x->strides[axis] = 0;
}

hg_status hg_emit_matmul(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out) {
    if (a->shape.rank == 0 || b->shape.rank == 0) return hg_fail(at->err, HG_INVALID, "a scalar is not a matrix");
    bool is_row = a->shape.rank == 1, is_column = b->shape.rank == 1;
    hg_view left = is_row ? hg_view_insert_axis(a, 0) : *a, right = is_column ? hg_view_insert_axis(b, 1) : *b;
    HG_TRY(hg_emit_wide(at, &left, &left));
    HG_TRY(hg_emit_wide(at, &right, &right));
    HG_TRY(hg_check_same_type(at, &left, &right));
    spread_depth(at, &left, left.shape.rank - 1, right.shape.dims[right.shape.rank - 2]);
    spread_depth(at, &right, right.shape.rank - 2, left.shape.dims[left.shape.rank - 1]);
    HG_TRY(hg_check_shape(at, &left.shape));
    HG_TRY(hg_check_shape(at, &right.shape));
    const bool step_scales = hg_view_type(&left) == HG_F32;
    HG_TRY(multiply_matrices(at, &left, &right, step_scales ? alpha : 1, out));
    HG_TRY(emit_scaled(at, out, step_scales ? 1 : alpha, out));
    *out = hg_view_drop_axes(out, ((unsigned)is_row | (unsigned)is_column << 1) << (out->shape.rank - 2));
    return HG_OK;
}

static hg_status lower_matmul(hg_lowering *at) {
    int a_rank = at->in[0].shape.rank, b_rank = at->in[1].shape.rank;
    at->kept_rows = (a_rank >= 2 && a_rank >= b_rank) | (b_rank > 2 && b_rank >= a_rank) << 1;
    HG_TRY(hg_emit_late_attention(at));
    if (!at->out[0].buffer) HG_TRY(hg_emit_matmul(at, &at->in[0], &at->in[1], 1, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], hg_view_type(&at->in[0]), &at->out[0]);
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
    if (at->in[2].buffer && beta != 0) {
        hg_view addend;
        HG_TRY(hg_emit_wide(at, &at->in[2], &addend));
        HG_TRY(emit_scaled(at, &addend, beta, &addend));
        HG_TRY(hg_broadcast(at, &addend, &out->shape, &addend));
        hg_chain chain = hg_chain_start(out);
        hg_chain_binary(&chain, HG_FN_ADD, &addend);
        return hg_chain_emit(at, &chain, hg_view_type(&a), out);
    }
    return hg_emit_cast(at, out, hg_view_type(&a), out);
}

hg_status hg_emit_linear(hg_lowering *at, const hg_view *x, int64_t groups, int64_t outputs, hg_view *out) {
    const int64_t m = x->shape.dims[0], columns = x->shape.dims[1];
    const hg_window pixels = {m, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
    hg_gemm_step step = {.batch = {1, 1}, .m = m, .n = outputs, .k = columns / groups, .groups = groups, .alpha = 1};
    if (groups > 1) step.is_windowed = true, step.window = pixels;
    hg_traced gemm = {.step = {.kind = HG_STEP_GEMM, .gemm = step}, .is_packed = true};
    hg_view *a = &gemm.in[HG_GEMM_A];
    HG_TRY(hg_emit_reshape(at, x, &(hg_shape){4, {1, 1, m, columns}}, a));
    HG_TRY(groups > 1 ? hg_emit_dense(at, a, hg_order_row_major(), a) : hg_emit_rows(at, a, a));
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){4, {1, 1, m, outputs}}, hg_order_row_major(), &gemm.out));
    *out = hg_view_drop_axes(&gemm.out, 3);
    return hg_emit(at, &gemm);
}

static hg_status lower_linear(hg_lowering *at) {
    hg_view input = at->in[0], *x = &input;
    int64_t k = at->in[1].shape.dims[0], n = at->in[1].shape.dims[1];
    int last = x->shape.rank - 1;
    if (last >= 0) spread_depth(at, x, last, k);
    HG_TRY(hg_check_shape(at, &x->shape));
    if (last < 0 || x->shape.dims[last] != k)
        return hg_fail(at->err, HG_INVALID,
                       "the input has shape %s, but the weights expect %" PRId64 " on its last axis",
                       hg_shape_format(&x->shape).text, k);
    hg_view *out = &at->out[0];
    HG_TRY(hg_emit_reshape(at, x, &(hg_shape){2, {hg_shape_product(&x->shape, 0, last), k}}, out));
    HG_TRY(hg_emit_linear(at, out, 1, n, out));
    hg_shape shape = x->shape;
    shape.dims[last] = n;
    *out = hg_view_dense(out->buffer, &shape, hg_order_row_major());
    at->kept_rows = last > 0;
    return HG_OK;
}

bool hg_can_pack_linear(const hg_node *node, const hg_shape *weights) {
    (void)node;
    return weights->rank == 2 && hg_shape_elements(weights) > 0;
}

hg_status hg_describe_linear(hg_lowering *at, hg_view *weights, hg_weights *out) {
    hg_view transposed = hg_view_swap_last(weights);
    if (!has_dense_rows(&transposed)) HG_TRY(hg_emit_rows(at, weights, weights));
    const int row = weights->shape.rank - 2;
    *out = (hg_weights){
        .groups = 1,
        .outputs = weights->shape.dims[row + 1],
        .channels = weights->shape.dims[row],
        .output_stride = weights->strides[row + 1],
        .channel_stride = weights->strides[row],
        .kernel = {1, 1},
        .stride = {1, 1},
        .dilation = {1, 1},
    };
    return HG_OK;
}

static const hg_op ops[] = {
    {"MatMul", {2, 2}, lower_matmul, .flags = HG_OP_LAYER},
    {"Gemm", {2, 3}, lower_gemm, "alpha:f beta:f transA:i transB:i", .flags = HG_OP_LAYER},
    {"TransposeMatrices", {1, 1}, lower_transposed_matrices, .flags = HG_OP_INTERNAL},
    /* x times static weights [k, n], plus an optional static bias [n]. */
    {"Linear",
     {2, 3},
     lower_linear,
     .flags = HG_OP_REAL | HG_OP_LAYER | HG_OP_INTERNAL,
     .can_pack = hg_can_pack_linear,
     .describe_weights = hg_describe_linear},
};

const hg_op_family hg_matmul_ops = {ops, HG_COUNT(ops), "layers"};
