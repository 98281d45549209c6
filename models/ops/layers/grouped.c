/* GroupedMatMul. The selections are sorted by group, so that no shape depends on the indices. Constant weights make it
 * an ExpertsProduct, which is one step over packed weights. With any others the sorted rows are cut into tiles of equal
 * height, which are one batch of products, and at most twice the selections' own work. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/gather.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"

/* An ExpertsProduct has the last two one place later. */
enum { X, WEIGHTS, INDICES, BIAS };

typedef struct {
    int64_t selections, per_token, groups, height, tiles;
} routing;

static hg_status check_groups(const routing *r, const int64_t *indices, hg_error *err) {
    for (int64_t i = 0; i < r->selections; i++)
        if (indices[i] < 0 || indices[i] >= r->groups)
            return hg_fail(err, HG_INVALID, "index %" PRId64 " is outside %" PRId64 " groups", indices[i], r->groups);
    return HG_OK;
}

/* Writes each selection's row, each row's token, and where each group's rows end. */
static hg_status sort_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)range;
    routing r;
    memcpy(&r, step->host.parameters, sizeof r);
    const int64_t *indices = step->in[0].data;
    HG_TRY(check_groups(&r, indices, err));
    int64_t *rows = step->out.data, *tokens = rows + r.selections;
    int64_t *ends = memset(tokens + r.selections, 0, r.groups * sizeof *ends);
    for (int64_t i = 0; i < r.selections; i++) rows[i] = ends[indices[i]]++;
    for (int64_t group = 1; group < r.groups; group++) ends[group] += ends[group - 1];
    for (int64_t i = 0; i < r.selections; i++) {
        rows[i] += indices[i] ? ends[indices[i] - 1] : 0;
        tokens[rows[i]] = i / r.per_token;
    }
    return HG_OK;
}

/* Writes each selection's row, each tile's rows' tokens, and each tile's group. What is left over reads the first. */
static hg_status fill_tiles(const hg_step *step, const hg_host_range *range, hg_error *err) {
    routing r;
    memcpy(&r, step->host.parameters, sizeof r);
    const int64_t *indices = step->in[0].data;
    HG_TRY(check_groups(&r, indices, err));
    int64_t *rows = step->out.data, *tokens = memset(rows + r.selections, 0, r.tiles * (r.height + 1) * sizeof *tokens);
    int64_t *groups = tokens + r.tiles * r.height, *next_rows = memset(range->scratch, 0, r.groups * sizeof *next_rows);
    for (int64_t i = 0, tiles = 0; i < r.selections; i++) {
        const int64_t group = indices[i];
        if (next_rows[group] % r.height == 0) {
            groups[tiles] = group;
            next_rows[group] = tiles++ * r.height;
        }
        rows[i] = next_rows[group]++;
        tokens[rows[i]] = i / r.per_token;
    }
    return HG_OK;
}

/* This and the next give a matrix of products, and a vector that starts with each selection's row in it. */
static hg_status multiply_packed(hg_lowering *at, routing r, const hg_view *indices, hg_view *routes, hg_view *out) {
    const hg_host_call call = {sort_rows, &r, sizeof r, .in = {*indices}};
    HG_TRY(hg_emit_host(at, &call, HG_I64, &(hg_shape){1, {2 * r.selections + r.groups}}, routes));
    const hg_view tokens = hg_view_slice(routes, 0, r.selections, r.selections, 1);
    const int64_t outputs = at->in[WEIGHTS].shape.dims[hg_node_int(at->node, "transB", 0) ? 1 : 2];
    hg_traced product = {
        .step = {HG_STEP_EXPERTS, .experts = {r.groups, r.selections, outputs, .k = at->in[X].shape.dims[1]}},
        .in[HG_EXPERTS_ENDS] = hg_view_slice(routes, 0, 2 * r.selections, r.groups, 1),
        .is_packed = true};
    hg_view x, *a = &product.in[HG_EXPERTS_A];
    HG_TRY(hg_emit_f32(at, X, &x));
    HG_TRY(hg_emit_gather(at, &x, 0, &tokens, a));
    HG_TRY(hg_emit_dense(at, a, hg_order_row_major(), a));
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){2, {r.selections, outputs}}, hg_order_row_major(), out));
    product.out = *out;
    return hg_emit(at, &product);
}

static hg_status multiply_tiles(hg_lowering *at, routing r, const hg_view *indices, hg_view *routes, hg_view *out) {
    r.height = hg_divide_up(r.selections, r.groups);
    /* Each group's last tile may have just one row. */
    r.tiles = r.height == 1 ? r.selections : r.groups + (r.selections - r.groups) / r.height;
    const hg_host_call call = {fill_tiles, &r, sizeof r, .thread_bytes = r.groups * sizeof(int64_t), .in = {*indices}};
    const int64_t row_count = r.tiles * r.height;
    hg_view x, weights;
    HG_TRY(hg_emit_host(at, &call, HG_I64, &(hg_shape){1, {r.selections + row_count + r.tiles}}, routes));
    const hg_view tokens = {routes->buffer, {2, {r.tiles, r.height}}, r.selections, {r.height, 1}};
    const hg_view groups = hg_view_slice(routes, 0, r.selections + row_count, r.tiles, 1);
    HG_TRY(hg_emit_gather(at, &at->in[X], 0, &tokens, &x));
    HG_TRY(hg_emit_gather(at, &at->in[WEIGHTS], 0, &groups, &weights));
    if (hg_node_int(at->node, "transB", 0)) weights = hg_view_swap_last(&weights);
    HG_TRY(hg_emit_matmul(at, &x, &weights, 1, out));
    return hg_emit_reshape(at, out, &(hg_shape){2, {row_count, out->shape.dims[2]}}, out);
}

static hg_status multiply(hg_lowering *at, routing r, const hg_view *given_indices, const hg_view *bias, hg_view *out) {
    hg_view indices, routes, products, addend;
    HG_TRY(hg_emit_cast(at, given_indices, HG_I64, &indices));
    HG_TRY((at->node->is_packed ? multiply_packed : multiply_tiles)(at, r, &indices, &routes, &products));
    const hg_view rows = hg_view_dense(routes.buffer, &indices.shape, hg_order_row_major());
    HG_TRY(hg_emit_gather(at, &products, 0, &rows, out));
    if (bias->buffer) {
        HG_TRY(hg_emit_gather(at, bias, 0, &indices, &addend));
        HG_TRY(hg_emit_binary(at, HG_FN_ADD, out, &addend, out));
    }
    return hg_emit_cast(at, out, hg_view_type(&at->in[X]), out);
}

static hg_status lower_grouped(hg_lowering *at) {
    const int indices_at = INDICES + at->node->op->variant, bias_at = BIAS + at->node->op->variant;
    HG_TRY(hg_check_rank(at, X, 2, 2));
    HG_TRY(hg_check_rank(at, WEIGHTS, 3, 3));
    if (at->in[indices_at].shape.rank != 2 || hg_type_is_float(hg_view_type(&at->in[indices_at])))
        return hg_fail(at->err, HG_INVALID, "group_indices must be a matrix of integers");
    const bool is_transposed = hg_node_int(at->node, "transB", 0);
    const int64_t *weights = at->in[WEIGHTS].shape.dims, *indices = at->in[indices_at].shape.dims;
    const int64_t outputs = weights[2 - is_transposed];
    HG_TRY(hg_check_has_shape(at, X, "the input", (hg_shape){2, {indices[0], weights[1 + is_transposed]}}));
    if (at->in[bias_at].buffer)
        HG_TRY(hg_check_has_shape(at, bias_at, "the bias", (hg_shape){2, {weights[0], outputs}}));
    at->kept_rows = hg_input_bit(X) | hg_input_bit(indices_at);
    const routing r = {indices[0] * indices[1], indices[1], .groups = weights[0]};
    if (r.selections == 0)
        return hg_new_filled(at, hg_view_type(&at->in[X]), 0, &(hg_shape){3, {indices[0], indices[1], outputs}},
                             &at->out[0]);
    if (r.groups == 0) return hg_fail(at->err, HG_INVALID, "the weights have no group");
    return multiply(at, r, &at->in[indices_at], &at->in[bias_at], &at->out[0]);
}

static bool can_pack_experts(const hg_node *node, const hg_shape *weights) {
    (void)node;
    return weights->rank == 3 && hg_shape_elements(weights) > 0;
}

static hg_status describe_experts(hg_lowering *at, hg_view *weights, hg_weights *out) {
    if (hg_node_int(at->node, "transB", 0)) *weights = hg_view_swap_last(weights);
    HG_TRY(hg_describe_linear(at, weights, out));
    out->experts = weights->shape.dims[0];
    out->expert_stride = weights->strides[0];
    return HG_OK;
}

static const hg_op ops[] = {
    {"GroupedMatMul", {3, 4}, lower_grouped, "transB:i", .flags = HG_OP_LAYER},
    {"ExpertsProduct",
     {2, 5},
     lower_grouped,
     .variant = 1,
     .flags = HG_OP_LAYER | HG_OP_ON_CPU | HG_OP_INTERNAL,
     .can_pack = can_pack_experts,
     .describe_weights = describe_experts},
};

const hg_op_family hg_grouped_ops = {ops, HG_COUNT(ops), "layers"};
