#include "models/ops/splice.h"

#include <inttypes.h>
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"

/* Sums of two such sizes cannot overflow. */
static const int64_t largest_size = INT64_C(1) << 48;

static hg_status lower_concat(hg_lowering *at) {
    const hg_view *largest = &at->in[0];
    hg_shape shape = largest->shape;
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), shape.rank, &axis));
    int64_t total = 0;
    for (const hg_view *part = at->in; part < at->in + at->node->input_count; part++) {
        HG_TRY(hg_check_same_type(at, &at->in[0], part));
        shape.dims[axis] = part->shape.dims[axis];
        if (!hg_shape_equal(&shape, &part->shape))
            return hg_fail(at->err, HG_INVALID, "shapes %s and %s cannot be joined along axis %d",
                           hg_shape_format(&at->in[0].shape).text, hg_shape_format(&part->shape).text, axis);
        total = hg_min(total + shape.dims[axis], 2 * largest_size);
        if (hg_view_elements(part) > hg_view_elements(largest)) largest = part;
    }
    shape.dims[axis] = total;
    at->kept_rows = axis != 0 ? HG_ALL_INPUTS : 0;
    if (hg_shape_equal(&shape, &largest->shape)) {
        at->out[0] = *largest;
        return HG_OK;
    }
    HG_TRY(hg_new_view(at, hg_view_type(largest), &shape, hg_view_order(largest), &at->out[0]));
    int64_t first = 0;
    for (const hg_view *part = at->in; part < at->in + at->node->input_count; first += part++->shape.dims[axis]) {
        hg_view target = hg_view_slice(&at->out[0], axis, first, part->shape.dims[axis], 1);
        HG_TRY(hg_emit_copy_into(at, part, &target));
    }
    return HG_OK;
}

static hg_status tile_axis(hg_lowering *at, hg_view *view, int axis, int64_t repeats) {
    if (repeats == 1) return HG_OK;
    if (view->shape.rank == HG_MAX_RANK)
        return hg_fail(at->err, HG_UNSUPPORTED, "the input has %d axes; expected fewer", HG_MAX_RANK);
    hg_shape shape = view->shape;
    hg_view repeated = hg_view_insert_axis(view, axis);
    repeated.shape.dims[axis] = repeats;
    HG_TRY(hg_check_shape(at, &repeated.shape));
    shape.dims[axis] *= repeats;
    return hg_emit_reshape(at, &repeated, &shape, view);
}

static hg_status lower_tile(hg_lowering *at) {
    hg_shape repeats;
    HG_TRY(hg_read_shape(at, 1, "repeats", &repeats));
    HG_TRY(hg_check_rank(at, 0, repeats.rank, repeats.rank));
    at->out[0] = at->in[0];
    at->kept_rows = repeats.dims[0] == 1;
    for (int axis = 0; axis < repeats.rank; axis++) HG_TRY(tile_axis(at, &at->out[0], axis, repeats.dims[axis]));
    return HG_OK;
}

hg_status hg_emit_pad(hg_lowering *at, const hg_view *x, const hg_view *fill, const int64_t *before,
                      const int64_t *after, hg_view *out) {
    const hg_view source = *x;
    hg_shape shape = source.shape;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] += before[axis] + after[axis];
    *out = source;
    if (hg_shape_equal(&shape, &source.shape)) return HG_OK;
    HG_TRY(hg_new_view(at, hg_view_type(&source), &shape, hg_view_order(&source), out));
    hg_view inside = *out;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t dim = source.shape.dims[axis];
        hg_view head = hg_view_slice(&inside, axis, 0, before[axis], 1);
        hg_view tail = hg_view_slice(&inside, axis, before[axis] + dim, after[axis], 1);
        HG_TRY(hg_emit_copy_into(at, fill, &head));
        HG_TRY(hg_emit_copy_into(at, fill, &tail));
        inside = hg_view_slice(&inside, axis, before[axis], dim, 1);
    }
    return hg_emit_copy_into(at, &source, &inside);
}

/* Which of `size` elements stands at an index outside them. */
static int64_t nearest(int64_t index, int64_t size) { return hg_min(hg_max(index, 0), size - 1); }
static int64_t wrapped(int64_t index, int64_t size) { return (index % size + size) % size; }

static int64_t reflected(int64_t index, int64_t size) {
    int64_t period = hg_max(2 * size - 2, 1), place = wrapped(index, period);
    return place < size ? place : period - place;
}

static hg_status pad_by_gathering(hg_lowering *at, int64_t (*source)(int64_t, int64_t), const int64_t *before,
                                  const int64_t *after, hg_view *view) {
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int64_t size = view->shape.dims[axis], padded = before[axis] + size + after[axis];
        if (padded == size) continue;
        if (size == 0) return hg_fail(at->err, HG_INVALID, "axis %d is empty, so it has nothing to pad with", axis);
        hg_view indices;
        HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){1, {padded}}, &indices));
        for (int64_t i = 0; i < padded; i++) ((int64_t *)indices.buffer->data)[i] = source(i - before[axis], size);
        HG_TRY(hg_emit_gather(at, view, axis, &indices, view));
    }
    return HG_OK;
}

/* Negative pads cut `view` at once, and count as zero from then on. */
static hg_status read_pads(hg_lowering *at, hg_view *view, int64_t *before, int64_t *after) {
    hg_int_list pads, axes;
    HG_TRY(hg_read_ints(at, 1, "pads", &pads));
    HG_TRY(hg_read_ints(at, 3, "axes", &axes));
    int count = axes.is_given ? axes.count : view->shape.rank;
    if (pads.count != 2 * count)
        return hg_fail(at->err, HG_INVALID, "pads has %d entries; expected %d", pads.count, 2 * count);
    for (int i = 0, axis; i < count; i++) {
        HG_TRY(hg_resolve_axis(at, axes.is_given ? axes.items[i] : i, view->shape.rank, &axis));
        int64_t head = pads.items[i], tail = pads.items[count + i], dim = view->shape.dims[axis];
        if (hg_max(head, tail) > largest_size || hg_min(head, tail) < -largest_size || head + dim + tail < 0)
            return hg_fail(at->err, HG_INVALID, "pads of %" PRId64 " and %" PRId64 " do not fit axis %d of %s", head,
                           tail, axis, hg_shape_format(&view->shape).text);
        int64_t kept = hg_max(dim + hg_min(head, 0) + hg_min(tail, 0), 0), added = head + dim + tail - kept;
        *view = hg_view_slice(view, axis, -hg_min(head, 0), kept, 1);
        before[axis] = hg_min(hg_max(head, 0), added);
        after[axis] = added - before[axis];
        if (axis == 0 && (head || tail)) at->kept_rows = 0;
    }
    return HG_OK;
}

static hg_status lower_pad(hg_lowering *at) {
    int64_t before[HG_MAX_RANK] = {0}, after[HG_MAX_RANK] = {0};
    hg_view *out = &at->out[0], fill;
    *out = at->in[0];
    at->kept_rows = 1;
    HG_TRY(read_pads(at, out, before, after));
    const char *mode = hg_node_text(at->node, "mode", "constant");
    if (strcmp(mode, "edge") == 0) return pad_by_gathering(at, nearest, before, after, out);
    if (strcmp(mode, "reflect") == 0) return pad_by_gathering(at, reflected, before, after, out);
    if (strcmp(mode, "wrap") == 0) return pad_by_gathering(at, wrapped, before, after, out);
    if (strcmp(mode, "constant") != 0) return hg_fail(at->err, HG_INVALID, "there is no mode \"%s\"", mode);
    if (at->in[2].buffer && hg_view_elements(&at->in[2]) > 0)
        HG_TRY(hg_emit_reshape(at, &at->in[2], &(hg_shape){0}, &fill));
    else
        HG_TRY(hg_new_filled(at, hg_view_type(out), hg_node_float(at->node, "value", 0), &(hg_shape){0}, &fill));
    return hg_emit_pad(at, out, &fill, before, after, out);
}

static hg_status lower_center_crop_pad(hg_lowering *at) {
    int64_t before[HG_MAX_RANK] = {0}, after[HG_MAX_RANK] = {0};
    hg_view x = at->in[0], zero;
    hg_int_list axes;
    hg_shape sizes;
    HG_TRY(hg_read_axes_or_all(at, "axes", x.shape.rank, &axes));
    HG_TRY(hg_check_has_shape(at, 1, "shape", (hg_shape){1, {axes.count}}));
    HG_TRY(hg_read_shape(at, 1, "shape", &sizes));
    HG_TRY(hg_check_shape(at, &sizes));
    for (int i = 0; i < axes.count; i++) {
        const int axis = (int)axes.items[i];
        const int64_t added = sizes.dims[i] - x.shape.dims[axis];
        if (added < 0) x = hg_view_slice(&x, axis, -added / 2, sizes.dims[i], 1);
        if (added > 0) before[axis] = added / 2, after[axis] = added - added / 2;
    }
    HG_TRY(hg_new_integer(at, hg_view_type(&x), 0, &zero));
    HG_TRY(hg_emit_pad(at, &x, &zero, before, after, &at->out[0]));
    at->kept_rows = at->out[0].shape.dims[0] == at->in[0].shape.dims[0];
    return HG_OK;
}

static const hg_op ops[] = {
    {"Concat", {1, HG_OP_ANY}, lower_concat, .attributes = "axis:i"},
    {"Tile", {2, 2}, lower_tile, .flags = HG_OP_REPEATS, .bind_inputs = 1 << 1, .size_inputs = 1 << 1},
    {"Pad", {1, 4}, lower_pad, "mode:s pads:I value:f", .bind_inputs = 1 << 1 | 1 << 3},
    {"CenterCropPad", {2, 2}, lower_center_crop_pad, "axes:I", .bind_inputs = 1 << 1, .size_inputs = 1 << 1},
};

const hg_op_family hg_splice_ops = {ops, HG_COUNT(ops), "layout"};
