/* Exporters write an assignment to a slice, as in a decoder's mask, as a scatter whose indices follow from shapes. So
 * they are known at binding, and the scatter is a gather from the data and the updates. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"

enum { DATA, INDICES, UPDATES };

static hg_status check_shapes(hg_lowering *at, int64_t *depth) {
    const hg_shape *data = &at->in[DATA].shape, *indices = &at->in[INDICES].shape, *updates = &at->in[UPDATES].shape;
    HG_TRY(hg_check_rank(at, INDICES, 1, HG_MAX_RANK));
    HG_TRY(hg_check_same_type(at, &at->in[DATA], &at->in[UPDATES]));
    const int lists = indices->rank - 1;
    *depth = indices->dims[lists];
    bool fits = hg_view_type(&at->in[INDICES]) == HG_I64 && *depth <= data->rank &&
                updates->rank == lists + data->rank - *depth;
    for (int axis = 0; fits && axis < updates->rank; axis++)
        fits = updates->dims[axis] == (axis < lists ? indices->dims[axis] : data->dims[axis - lists + *depth]);
    if (fits) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "INT64 indices of shape %s and updates of shape %s do not fit shape %s",
                   hg_shape_format(indices).text, hg_shape_format(updates).text, hg_shape_format(data).text);
}

/* For each of the data's rows, its own number, or that of its update counted on from the last row. */
static hg_status find_sources(hg_lowering *at, int64_t depth, int64_t count, hg_view *out) {
    const hg_shape *data = &at->in[DATA].shape;
    const int64_t rows = hg_shape_product(data, 0, (int)depth);
    HG_TRY(hg_new_range(at, HG_I64, 0, rows, 1, out));
    for (int64_t update = 0; update < count; update++) {
        int64_t row = 0;
        for (int axis = 0; axis < depth; axis++) {
            const int64_t index = hg_view_integer(&at->in[INDICES], update * depth + axis), size = data->dims[axis];
            if (index < -size || index >= size)
                return hg_fail(at->err, HG_INVALID, "index %" PRId64 " is outside an axis of %" PRId64, index, size);
            row = row * size + (index < 0 ? index + size : index);
        }
        ((int64_t *)out->buffer->data)[row] = rows + update;
    }
    return HG_OK;
}

static hg_status lower_scatter(hg_lowering *at) {
    if (strcmp(hg_node_text(at->node, "reduction", "none"), "none") != 0)
        return hg_fail(at->err, HG_UNSUPPORTED, "a reduction is not supported");
    const hg_view *data = &at->in[DATA], *indices = &at->in[INDICES];
    int64_t depth;
    HG_TRY(check_shapes(at, &depth));
    at->out[0] = *data;
    if (hg_view_elements(&at->in[UPDATES]) == 0) return HG_OK;
    const int64_t rows = hg_shape_product(&data->shape, 0, (int)depth);
    const int64_t count = hg_shape_product(&indices->shape, 0, indices->shape.rank - 1);
    const int64_t width = hg_shape_product(&data->shape, (int)depth, data->shape.rank);
    hg_view sources, table;
    HG_TRY(find_sources(at, depth, count, &sources));
    HG_TRY(hg_new_view(at, hg_view_type(data), &(hg_shape){2, {rows + count, width}}, hg_order_row_major(), &table));
    for (int i = DATA; i <= UPDATES; i += UPDATES - DATA) {
        hg_view part = hg_view_dense(table.buffer, &at->in[i].shape, hg_order_row_major());
        part.offset = i == DATA ? 0 : rows * width;
        HG_TRY(hg_emit_copy_into(at, &at->in[i], &part));
    }
    HG_TRY(hg_emit_gather(at, &table, 0, &sources, &at->out[0]));
    return hg_emit_reshape(at, &at->out[0], &data->shape, &at->out[0]);
}

static const hg_op ops[] = {
    {"ScatterND", {3, 3}, lower_scatter, "reduction:s", .bind_inputs = 1 << INDICES},
};

const hg_op_family hg_scatter_ops = {ops, HG_COUNT(ops), "indexing"};
