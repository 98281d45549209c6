/* GroupedMatMul. The selections are sorted by group into tiles of equal height, and the tiles are one batch of
 * products. So shapes do not depend on the indices, and the work is at most twice the selections' own. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/gather.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"

enum { X, WEIGHTS, INDICES, BIAS };

typedef struct {
    int64_t selections, per_token, groups, height, tiles;
} routing;

/* Writes each tile's group, each tile's rows' tokens, and each selection's row. What is left over reads the first. */
static hg_status route(const hg_step *step, const hg_host_range *range, hg_error *err) {
    routing r;
    memcpy(&r, step->host.parameters, sizeof r);
    const int64_t *indices = step->in[0].data;
    int64_t *groups = memset(step->out.data, 0, r.tiles * (1 + r.height) * sizeof *groups), *tokens = groups + r.tiles;
    int64_t *rows = tokens + r.tiles * r.height, *next_rows = memset(range->scratch, 0, r.groups * sizeof *next_rows);
    for (int64_t i = 0, tiles = 0; i < r.selections; i++) {
        const int64_t group = indices[i];
        if (group < 0 || group >= r.groups)
            return hg_fail(err, HG_INVALID, "index %" PRId64 " is outside %" PRId64 " groups", group, r.groups);
        if (next_rows[group] % r.height == 0) {
            groups[tiles] = group;
            next_rows[group] = tiles++ * r.height;
        }
        rows[i] = next_rows[group]++;
        tokens[rows[i]] = i / r.per_token;
    }
    return HG_OK;
}

static hg_status multiply_tiles(hg_lowering *at, const routing *r, hg_view *out) {
    hg_host_call call = {route, r, sizeof *r, .thread_bytes = r->groups * sizeof(int64_t)};
    const int64_t row_count = r->tiles * r->height;
    hg_view routes, x, weights, bias;
    HG_TRY(hg_emit_cast(at, &at->in[INDICES], HG_I64, &call.in[0]));
    HG_TRY(hg_emit_host(at, &call, HG_I64, &(hg_shape){1, {r->tiles + row_count + r->selections}}, &routes));
    const hg_view groups = hg_view_slice(&routes, 0, 0, r->tiles, 1);
    const hg_view tokens = {routes.buffer, {2, {r->tiles, r->height}}, r->tiles, {r->height, 1}};
    const hg_view rows = {routes.buffer, at->in[INDICES].shape, r->tiles + row_count, {r->per_token, 1}};
    HG_TRY(hg_emit_gather(at, &at->in[X], 0, &tokens, &x));
    HG_TRY(hg_emit_gather(at, &at->in[WEIGHTS], 0, &groups, &weights));
    if (hg_node_int(at->node, "transB", 0)) weights = hg_view_swap_last(&weights);
    HG_TRY(hg_emit_matmul(at, &x, &weights, 1, out));
    if (at->in[BIAS].buffer) {
        HG_TRY(hg_emit_gather(at, &at->in[BIAS], 0, &groups, &bias));
        bias = hg_view_insert_axis(&bias, 1);
        HG_TRY(hg_emit_binary(at, HG_FN_ADD, out, &bias, out));
    }
    HG_TRY(hg_emit_reshape(at, out, &(hg_shape){2, {row_count, out->shape.dims[2]}}, out));
    const hg_view products = *out;
    HG_TRY(hg_emit_gather(at, &products, 0, &rows, out));
    return hg_emit_cast(at, out, hg_view_type(&at->in[X]), out);
}

static hg_status lower_grouped(hg_lowering *at) {
    for (int i = X; i <= INDICES; i++) HG_TRY(hg_check_rank(at, i, 2 + (i == WEIGHTS), 2 + (i == WEIGHTS)));
    const bool is_transposed = hg_node_int(at->node, "transB", 0);
    const int64_t *weights = at->in[WEIGHTS].shape.dims, *indices = at->in[INDICES].shape.dims;
    const int64_t outputs = weights[2 - is_transposed];
    HG_TRY(hg_check_has_shape(at, X, "the input", (hg_shape){2, {indices[0], weights[1 + is_transposed]}}));
    if (at->in[BIAS].buffer) HG_TRY(hg_check_has_shape(at, BIAS, "the bias", (hg_shape){2, {weights[0], outputs}}));
    if (hg_type_is_float(hg_view_type(&at->in[INDICES])))
        return hg_fail(at->err, HG_INVALID, "group_indices must be integers");
    at->kept_rows = hg_input_bit(X) | hg_input_bit(INDICES);
    routing r = {indices[0] * indices[1], indices[1], .groups = weights[0]};
    if (r.selections == 0)
        return hg_new_filled(at, hg_view_type(&at->in[X]), 0, &(hg_shape){3, {indices[0], indices[1], outputs}},
                             &at->out[0]);
    if (r.groups == 0) return hg_fail(at->err, HG_INVALID, "the weights have no group");
    r.height = hg_divide_up(r.selections, r.groups);
    /* Each group's last tile may have just one row. */
    r.tiles = r.height == 1 ? r.selections : r.groups + (r.selections - r.groups) / r.height;
    return multiply_tiles(at, &r, &at->out[0]);
}

static const hg_op ops[] = {{"GroupedMatMul", {3, 4}, lower_grouped, "transB:i", .flags = HG_OP_LAYER}};

const hg_op_family hg_grouped_ops = {ops, HG_COUNT(ops), "layers"};
