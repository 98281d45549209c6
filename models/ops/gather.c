#include "models/ops/gather.h"

#include <inttypes.h>
#include <string.h>

#include "models/ops/compose.h"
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

static hg_status gathered_shape(hg_lowering *at, const hg_view *table, int axis, const hg_view *indices,
                                hg_shape *out) {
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
    *out = shape;
    return HG_OK;
}

hg_status hg_emit_gather(hg_lowering *at, const hg_view *table, int axis, const hg_view *indices, hg_view *out) {
    const hg_shape *from = &table->shape;
    hg_shape shape;
    HG_TRY(gathered_shape(at, table, axis, indices, &shape));
    int64_t count = hg_view_elements(indices);
    if (count == 1 && hg_view_is_known(indices)) return pick_one(at, table, axis, indices, &shape, out);
    if (count > 0 && from->dims[axis] == 0)
        return hg_fail(at->err, HG_INVALID, "the table is empty along axis %d", axis);
    /* With a list of indices the axes stay as they are, and so can the layout. */
    hg_order order = indices->shape.rank == 1 ? hg_view_order(table) : hg_order_row_major();
    hg_lanes lanes = {1, from->dims[axis], 1};
    for (int i = 0, is_past = 0; i < from->rank; is_past |= order.axes[i++] == axis)
        if (order.axes[i] != axis) *(is_past ? &lanes.inner : &lanes.outer) *= from->dims[order.axes[i]];
    hg_traced gather = {.step = {.kind = HG_STEP_GATHER, .gather = {lanes, count, NULL}}};
    HG_TRY(hg_emit_dense(at, table, order, &gather.in[HG_GATHER_TABLE]));
    HG_TRY(hg_emit_dense(at, indices, hg_order_row_major(), &gather.in[HG_GATHER_INDICES]));
    HG_TRY(hg_new_view(at, hg_view_type(table), &shape, order, &gather.out));
    *out = gather.out;
    return hg_emit(at, &gather);
}

static bool is_cast_at_once(const hg_graph *graph, const hg_node *node) {
    const hg_node *next = node + 1;
    return next < graph->nodes + graph->node_count && strcmp(next->op->name, "Cast") == 0 &&
           next->inputs[0] == node->outputs[0] && graph->values[node->outputs[0]].use_count == 1;
}

/* The rows come in f32, and are narrowed to the table's type only if some node could tell. */
static hg_status look_up_packed(hg_lowering *at, const hg_packed *packed) {
    const hg_view *table = &at->in[0], *indices = &at->in[1];
    hg_shape shape;
    HG_TRY(gathered_shape(at, table, 0, indices, &shape));
    const hg_gather_step step = {{1, table->shape.dims[0], table->shape.dims[1]}, hg_view_elements(indices), packed};
    hg_traced gather = {.step = {.kind = HG_STEP_GATHER, .gather = step}, .is_packed = true};
    HG_TRY(hg_emit_dense(at, indices, hg_order_row_major(), &gather.in[HG_GATHER_INDICES]));
    HG_TRY(hg_new_view(at, HG_F32, &shape, hg_order_row_major(), &gather.out));
    HG_TRY(hg_emit(at, &gather));
    const hg_type type = is_cast_at_once(at->trace->graph, at->node) ? HG_F32 : hg_view_type(table);
    return hg_emit_cast(at, &gather.out, type, &at->out[0]);
}

static hg_status lower_gather(hg_lowering *at) {
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), at->in[0].shape.rank, &axis));
    at->kept_rows = hg_input_bit(axis == 0 ? 1 : 0);
    const hg_packed *packed = at->trace->tied ? at->trace->tied[at->node->inputs[0]] : NULL;
    return packed ? look_up_packed(at, packed) : hg_emit_gather(at, &at->in[0], axis, &at->in[1], &at->out[0]);
}

/* Adds to `offsets` those of one axis of the table, whose axes up to `end` are seen as one. Without `indices` they are
 * the positions along that same axis of `shape`. Indices are looked up, which checks them and wraps negative ones. */
static hg_status add_offsets(hg_lowering *at, int axis, int end, const hg_shape *shape, const hg_view *indices,
                             hg_view *offsets) {
    const hg_shape *table = &at->in[0].shape;
    int64_t count = indices ? table->dims[axis] : shape->dims[axis];
    if (count > table->dims[axis])
        return hg_fail(at->err, HG_INVALID, "indices of shape %s reach past shape %s",
                       hg_shape_format(&at->in[1].shape).text, hg_shape_format(table).text);
    hg_view along;
    HG_TRY(hg_new_range(at, HG_I64, 0, count, hg_shape_product(table, axis + 1, end), &along));
    if (indices)
        HG_TRY(hg_emit_gather(at, &along, 0, indices, &along));
    else
        along = hg_view_along(&along, axis, shape->rank);
    if (offsets->buffer) return hg_emit_binary(at, HG_FN_ADD, &along, offsets, offsets);
    *offsets = along;
    return HG_OK;
}

static hg_status gather_offsets(hg_lowering *at, int end, const hg_view *offsets) {
    const hg_shape *from = &at->in[0].shape;
    hg_shape shape = {1, {hg_shape_product(from, 0, end)}};
    for (int axis = end; axis < from->rank; axis++) shape.dims[shape.rank++] = from->dims[axis];
    hg_view table;
    HG_TRY(hg_emit_reshape(at, &at->in[0], &shape, &table));
    return hg_emit_gather(at, &table, 0, offsets, &at->out[0]);
}

static hg_status lower_gather_elements(hg_lowering *at) {
    int rank = at->in[0].shape.rank, chosen;
    HG_TRY(hg_check_rank(at, 1, rank, rank));
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), rank, &chosen));
    const hg_shape *shape = &at->in[1].shape;
    hg_view offsets = {0};
    /* The other axes go first, while their sum is still small. */
    for (int axis = 0; axis < rank; axis++)
        if (axis != chosen) HG_TRY(add_offsets(at, axis, rank, shape, NULL, &offsets));
    HG_TRY(add_offsets(at, chosen, rank, shape, &at->in[1], &offsets));
    if (chosen != 0 && at->in[0].shape.dims[0] == at->in[1].shape.dims[0]) at->kept_rows = HG_ALL_INPUTS;
    return gather_offsets(at, rank, &offsets);
}

static hg_status lower_gather_nd(hg_lowering *at) {
    const hg_view *tuples = &at->in[1];
    HG_TRY(hg_check_rank(at, 1, 1, HG_MAX_RANK));
    int last = tuples->shape.rank - 1;
    int64_t batch_axes = hg_node_int(at->node, "batch_dims", 0), width = tuples->shape.dims[last];
    if (batch_axes < 0 || batch_axes > last || width < 1 || batch_axes + width > at->in[0].shape.rank)
        return hg_fail(at->err, HG_INVALID, "indices of shape %s, with batch_dims %" PRId64 ", do not fit shape %s",
                       hg_shape_format(&tuples->shape).text, batch_axes, hg_shape_format(&at->in[0].shape).text);
    int end = (int)(batch_axes + width);
    hg_view offsets = {0};
    for (int axis = 0; axis < end; axis++) {
        hg_view indices = hg_view_slice(tuples, last, hg_max(axis - batch_axes, 0), 1, 1);
        indices = hg_view_drop_axes(&indices, 1u << last);
        HG_TRY(add_offsets(at, axis, end, &indices.shape, axis < batch_axes ? NULL : &indices, &offsets));
    }
    if (batch_axes > 0 && at->in[0].shape.dims[0] == tuples->shape.dims[0]) at->kept_rows = HG_ALL_INPUTS;
    if (batch_axes == 0 && last > 0) at->kept_rows = hg_input_bit(1);
    return gather_offsets(at, end, &offsets);
}

/* The indices count as one list, and a vector as one row. */
static hg_status lower_extractor(hg_lowering *at) {
    hg_view indices;
    HG_TRY(hg_check_rank(at, 0, 1, HG_MAX_RANK));
    const hg_view x = at->in[0].shape.rank == 1 ? hg_view_insert_axis(&at->in[0], 0) : at->in[0];
    HG_TRY(hg_emit_reshape(at, &at->in[1], &(hg_shape){1, {hg_view_elements(&at->in[1])}}, &indices));
    at->kept_rows = at->in[0].shape.rank > 1;
    return hg_emit_gather(at, &x, x.shape.rank - 1, &indices, &at->out[0]);
}

static const hg_op ops[] = {
    {"Gather", {2, 2}, lower_gather, .attributes = "axis:i"},
    {"GatherElements", {2, 2}, lower_gather_elements, .attributes = "axis:i"},
    {"GatherND", {2, 2}, lower_gather_nd, .attributes = "batch_dims:i"},
    {"ai.onnx.ml.ArrayFeatureExtractor", {2, 2}, .lower = lower_extractor},
};

const hg_op_family hg_gather_ops = {ops, HG_COUNT(ops), "indexing"};
