#include "models/ops/gather.h"

#include <inttypes.h>

#include "models/bind/chain.h"
#include "models/ops/op.h"

static hg_status bad_index(hg_lowering *at, int64_t index, int64_t size) {
    return hg_fail(at->err, HG_INVALID, "index %" PRId64 " is outside a table of %" PRId64, index, size);
}

static hg_status pick_one(hg_lowering *at, const hg_view *table, int axis, const hg_view *indices,
                          const hg_shape *shape, hg_view *out) {
    int64_t index = hg_view_integer(indices, 0), size = table->shape.dims[axis];
    if (index < -size || index >= size) return bad_index(at, index, size);
    hg_view one = hg_view_slice(table, axis, index < 0 ? index + size : index, 1, 1);
    return hg_emit_reshape(at, &one, shape, out);
}

hg_status hg_emit_gather(hg_lowering *at, const hg_view *table, int axis, const hg_view *indices, hg_view *out) {
    const hg_shape *from = &table->shape;
    if (hg_view_type(indices) != HG_I32 && hg_view_type(indices) != HG_I64)
        return hg_fail(at->err, HG_INVALID, "indices are %s; expected INT32 or INT64",
                       hg_type_name(hg_view_type(indices)));
    hg_shape shape = {.rank = from->rank - 1 + indices->shape.rank};
    if (shape.rank > HG_MAX_RANK)
        return hg_fail(at->err, HG_UNSUPPORTED, "%d axes; the limit is %d", shape.rank, HG_MAX_RANK);
    for (int i = 0; i < shape.rank; i++) {
        int past = i - axis - indices->shape.rank;
        shape.dims[i] = i < axis   ? from->dims[i]
                        : past < 0 ? indices->shape.dims[i - axis]
                                   : from->dims[axis + 1 + past];
    }
    int64_t count = hg_view_elements(indices);
    if (count == 1 && hg_view_is_known(indices)) return pick_one(at, table, axis, indices, &shape, out);
    if (count > 0 && from->dims[axis] == 0)
        return hg_fail(at->err, HG_INVALID, "the table is empty along axis %d", axis);
    hg_lanes lanes = {hg_shape_product(from, 0, axis), from->dims[axis], hg_shape_product(from, axis + 1, from->rank)};
    hg_traced gather = {.step = {.kind = HG_STEP_GATHER, .gather = {lanes, count}}};
    HG_TRY(hg_emit_dense(at, table, hg_order_row_major(), &gather.in[HG_GATHER_TABLE]));
    HG_TRY(hg_emit_dense(at, indices, hg_order_row_major(), &gather.in[HG_GATHER_INDICES]));
    HG_TRY(hg_new_view(at, hg_view_type(table), &shape, hg_order_row_major(), &gather.out));
    *out = gather.out;
    return hg_emit(at, &gather);
}

static hg_status lower_gather(hg_lowering *at) {
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), at->in[0].shape.rank, &axis));
    at->kept_rows = hg_input_bit(axis == 0 ? 1 : 0);
    return hg_emit_gather(at, &at->in[0], axis, &at->in[1], &at->out[0]);
}

static const hg_op ops[] = {
    {"Gather", {2, 2}, lower_gather, .attributes = "axis:i"},
};

const hg_op_family hg_gather_ops = {ops, HG_COUNT(ops)};
