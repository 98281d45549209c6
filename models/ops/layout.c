/* Operators that only give a new view of their input, unless a reshape has to copy. */
#include <inttypes.h>
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/op.h"

static hg_status lower_identity(hg_lowering *at) {
    at->out[0] = at->in[0];
    at->kept_rows = HG_ALL_INPUTS;
    return HG_OK;
}

static hg_status lower_dropout(hg_lowering *at) {
    double ratio = 0;
    if (at->in[2].buffer && hg_view_elements(&at->in[2]) > 0 && hg_view_real(&at->in[2], 0) != 0)
        HG_TRY(hg_read_number(at, 1, 0.5, &ratio));
    if (ratio != 0) return hg_fail(at->err, HG_UNSUPPORTED, "training mode is not supported");
    hg_type mask_type = at->node->opset >= 10 ? HG_BOOL : hg_view_type(&at->in[0]);
    if (hg_node_has_output(at->node, 1)) HG_TRY(hg_new_filled(at, mask_type, 1, &at->in[0].shape, &at->out[1]));
    return lower_identity(at);
}

static hg_status reshape_to(hg_lowering *at, const hg_shape *shape) {
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_reshape(at, &at->in[0], shape, &at->out[0]);
}

static hg_status lower_reshape(hg_lowering *at) {
    const hg_shape *old = &at->in[0].shape;
    hg_shape asked;
    HG_TRY(hg_read_shape(at, 1, "shape", &asked));
    hg_shape shape = asked;
    int free_axis = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && !hg_node_int(at->node, "allowzero", 0))
            shape.dims[axis] = axis < old->rank ? old->dims[axis] : -2;
        if (shape.dims[axis] != -1 || free_axis >= 0) continue;
        free_axis = axis;
        shape.dims[axis] = 1;
    }
    int64_t elements = hg_shape_elements(old), fixed = hg_shape_elements(&shape);
    if (free_axis >= 0) shape.dims[free_axis] = fixed > 0 ? elements / fixed : -1;
    return reshape_to(at, hg_shape_elements(&shape) == elements ? &shape : &asked);
}

static hg_status lower_flatten(hg_lowering *at) {
    const hg_shape *old = &at->in[0].shape;
    int64_t asked = hg_node_int(at->node, "axis", 1);
    int axis = old->rank;
    if (asked != old->rank) HG_TRY(hg_resolve_axis(at, asked, old->rank, &axis));
    return reshape_to(at, &(hg_shape){2, {hg_shape_product(old, 0, axis), hg_shape_product(old, axis, old->rank)}});
}

static hg_status lower_squeeze(hg_lowering *at) {
    const hg_shape *shape = &at->in[0].shape;
    hg_int_list list;
    unsigned axes;
    HG_TRY(hg_read_ints(at, 1, "axes", &list));
    HG_TRY(hg_resolve_axes(at, &list, shape->rank, &axes));
    for (int axis = 0; axis < shape->rank; axis++) {
        if (list.count == 0 && shape->dims[axis] == 1) axes |= 1u << axis;
        if (axes >> axis & 1 && shape->dims[axis] != 1)
            return hg_fail(at->err, HG_INVALID, "axis %d of %s is not 1", axis, hg_shape_format(shape).text);
    }
    at->out[0] = hg_view_drop_axes(&at->in[0], axes);
    at->kept_rows = HG_ALL_INPUTS;
    return HG_OK;
}

static hg_status lower_unsqueeze(hg_lowering *at) {
    hg_int_list list;
    unsigned axes;
    HG_TRY(hg_read_ints(at, 1, "axes", &list));
    int rank = at->in[0].shape.rank + list.count;
    if (rank > HG_MAX_RANK) return hg_fail(at->err, HG_UNSUPPORTED, "%d axes; the limit is %d", rank, HG_MAX_RANK);
    HG_TRY(hg_resolve_axes(at, &list, rank, &axes));
    HG_TRY(lower_identity(at));
    for (int axis = 0; axis < rank; axis++)
        if (axes >> axis & 1) at->out[0] = hg_view_insert_axis(&at->out[0], axis);
    return HG_OK;
}

static hg_status lower_transpose(hg_lowering *at) {
    int rank = at->in[0].shape.rank;
    hg_int_list list;
    unsigned axes;
    HG_TRY(hg_read_ints(at, -1, "perm", &list));
    HG_TRY(hg_resolve_axes(at, &list, rank, &axes));
    if (list.is_given && list.count != rank)
        return hg_fail(at->err, HG_INVALID, "perm has %d entries for shape %s", list.count,
                       hg_shape_format(&at->in[0].shape).text);
    hg_order order = hg_order_row_major();
    for (int i = 0; i < rank; i++) order.axes[i] = list.is_given ? (int)(list.items[i] + rank) % rank : rank - 1 - i;
    at->out[0] = hg_view_permute(&at->in[0], order);
    at->kept_rows = order.axes[0] == 0;
    return HG_OK;
}

static hg_status lower_expand(hg_lowering *at) {
    hg_shape shape;
    HG_TRY(hg_read_shape(at, 1, "shape", &shape));
    /* If they do not broadcast, the shape stays as asked for, and the error below names it. */
    hg_shape_broadcast(&shape, &at->in[0].shape);
    at->kept_rows = shape.rank == at->in[0].shape.rank;
    return hg_broadcast(at, &at->in[0], &shape, &at->out[0]);
}

static hg_view slice_axis(const hg_view *view, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t dim = view->shape.dims[axis], highest = step > 0 ? dim : dim - 1;
    start = hg_min(hg_max(start < 0 ? start + dim : start, 0), highest);
    end = hg_min(hg_max(end < 0 ? end + dim : end, step > 0 ? 0 : -1), highest);
    int64_t span = step > 0 ? end - start : start - end;
    step = hg_max(step, -INT64_MAX);
    return hg_view_slice(view, axis, start, span > 0 ? (span - 1) / imaxabs(step) + 1 : 0, step);
}

static hg_status lower_slice(hg_lowering *at) {
    hg_int_list starts, ends, axes, steps;
    HG_TRY(hg_read_ints(at, 1, "starts", &starts));
    HG_TRY(hg_read_ints(at, 2, "ends", &ends));
    HG_TRY(hg_read_ints(at, 3, "axes", &axes));
    HG_TRY(hg_read_ints(at, 4, "steps", &steps));
    if (ends.count != starts.count || (axes.is_given && axes.count != starts.count) ||
        (steps.is_given && steps.count != starts.count))
        return hg_fail(at->err, HG_INVALID, "starts, ends, axes and steps differ in length");
    HG_TRY(lower_identity(at));
    hg_view *out = &at->out[0];
    for (int i = 0, axis; i < starts.count; i++) {
        int64_t step = steps.is_given ? steps.items[i] : 1;
        if (step == 0) return hg_fail(at->err, HG_INVALID, "a step is 0");
        HG_TRY(hg_resolve_axis(at, axes.is_given ? axes.items[i] : i, out->shape.rank, &axis));
        /* Only a part of a sequence has these. */
        const int64_t size = out->shape.dims[axis];
        if (size < hg_node_int(at->node, "least_size", 0) || size > hg_node_int(at->node, "most_size", size))
            return hg_fail(at->err, HG_INVALID, "axis %d of %s cannot be split to give this part", axis,
                           hg_shape_format(&out->shape).text);
        *out = slice_axis(out, axis, starts.items[i], ends.items[i], step);
        if (axis == 0 && (step != 1 || out->shape.dims[0] != at->in[0].shape.dims[0])) at->kept_rows = 0;
    }
    return HG_OK;
}

static hg_status lower_split(hg_lowering *at) {
    const hg_view *x = &at->in[0], *sizes = at->in[1].buffer ? &at->in[1] : NULL;
    const hg_attribute *listed = hg_node_attribute(at->node, "split");
    int64_t parts = (int64_t)at->node->output_count, first = 0;
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), x->shape.rank, &axis));
    if (sizes ? hg_view_elements(sizes) != parts || hg_view_type(sizes) != HG_I64
              : listed && (int64_t)listed->count != parts)
        return hg_fail(at->err, HG_INVALID, "split should hold one INT64 for each of the %" PRId64 " outputs", parts);
    int64_t dim = x->shape.dims[axis], even = hg_divide_up(dim, parts);
    for (int64_t i = 0; i < parts && first >= 0; i++) {
        int64_t size = sizes ? hg_view_integer(sizes, i) : listed ? listed->ints[i] : hg_min(even, dim - first);
        bool fits = size >= 0 && size <= dim - first;
        if (fits) at->out[i] = hg_view_slice(x, axis, first, size, 1);
        first = fits ? first + size : -1;
    }
    if (first != dim)
        return hg_fail(at->err, HG_INVALID, "the parts do not add up to axis %d of %s", axis,
                       hg_shape_format(&x->shape).text);
    at->kept_rows = axis != 0;
    return HG_OK;
}

static hg_status shuffle(hg_lowering *at, hg_shape split, hg_order order, hg_shape result) {
    hg_view view;
    HG_TRY(hg_emit_reshape(at, &at->in[0], &split, &view));
    view = hg_view_permute(&view, order);
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_reshape(at, &view, &result, &at->out[0]);
}

/* The variant is true for DepthToSpace. */
static hg_status lower_blocks(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 4, 4));
    const int64_t *dims = at->in[0].shape.dims, n = dims[0], c = dims[1], h = dims[2], w = dims[3];
    int64_t b = hg_node_int(at->node, "blocksize", 0);
    if (b < 1 || b > 128) return hg_fail(at->err, HG_INVALID, "blocksize is %" PRId64 "; expected 1 to 128", b);
    const char *mode = hg_node_text(at->node, "mode", "DCR");
    bool is_depth_first = strcmp(mode, "DCR") == 0;
    if (!is_depth_first && strcmp(mode, "CRD") != 0)
        return hg_fail(at->err, HG_INVALID, "mode is \"%s\"; expected \"DCR\" or \"CRD\"", mode);
    if (!at->node->op->variant)
        return shuffle(at, (hg_shape){6, {n, c, h / b, b, w / b, b}},
                       is_depth_first ? (hg_order){{0, 3, 5, 1, 2, 4}} : (hg_order){{0, 1, 3, 5, 2, 4}},
                       (hg_shape){4, {n, c * b * b, h / b, w / b}});
    hg_shape result = {4, {n, c / b / b, h * b, w * b}};
    if (is_depth_first)
        return shuffle(at, (hg_shape){6, {n, b, b, c / b / b, h, w}}, (hg_order){{0, 3, 4, 1, 5, 2}}, result);
    return shuffle(at, (hg_shape){6, {n, c / b / b, b, b, h, w}}, (hg_order){{0, 1, 4, 2, 5, 3}}, result);
}

static const hg_op ops[] = {
    {"Identity", {1, 1}, .lower = lower_identity},
    {"Dropout",
     {1, 3},
     lower_dropout,
     "ratio:f seed:i",
     .bind_inputs = ~1u,
     .limits = "training mode with a `ratio` above zero"},
    {"Reshape", {2, 2}, lower_reshape, "allowzero:i", .bind_inputs = 1 << 1, .size_inputs = 1 << 1},
    {"Flatten", {1, 1}, lower_flatten, .attributes = "axis:i"},
    {"Squeeze", {1, 2}, lower_squeeze, "axes:I", .bind_inputs = 1 << 1},
    {"Unsqueeze", {1, 2}, lower_unsqueeze, "axes:I", .bind_inputs = 1 << 1},
    {"Transpose", {1, 1}, lower_transpose, .attributes = "perm:I"},
    {"Expand", {2, 2}, lower_expand, .flags = HG_OP_REPEATS, .bind_inputs = 1 << 1, .size_inputs = 1 << 1},
    {"Slice", {1, 5}, lower_slice, "starts:I ends:I axes:I", .bind_inputs = ~1u, .size_inputs = 1 << 2},
    {"Split", {1, 2}, lower_split, "axis:i split:I num_outputs:i", .bind_inputs = 1 << 1},
    {"DepthToSpace", {1, 1}, lower_blocks, "blocksize:i mode:s", .variant = true},
    {"SpaceToDepth", {1, 1}, lower_blocks, "blocksize:i mode:s", .variant = false},
};

const hg_op_family hg_layout_ops = {ops, HG_COUNT(ops), "layout"};
