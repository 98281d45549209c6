/* Operators that make tensors out of shapes and a few numbers. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"

static int64_t clamp_axis(int64_t axis, int rank) { return hg_min(hg_max(axis < 0 ? axis + rank : axis, 0), rank); }

static hg_status lower_shape(hg_lowering *at) {
    const hg_shape *shape = &at->in[0].shape;
    int64_t first = clamp_axis(hg_node_int(at->node, "start", 0), shape->rank);
    int64_t count = hg_max(clamp_axis(hg_node_int(at->node, "end", shape->rank), shape->rank) - first, 0);
    HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){1, {count}}, &at->out[0]));
    memcpy(at->out[0].buffer->data, shape->dims + first, count * sizeof *shape->dims);
    return HG_OK;
}

static hg_status lower_size(hg_lowering *at) {
    return hg_new_filled(at, HG_I64, (double)hg_view_elements(&at->in[0]), &(hg_shape){0}, &at->out[0]);
}

static hg_status lower_constant_of_shape(hg_lowering *at) {
    hg_shape shape;
    HG_TRY(hg_read_shape(at, 0, "the shape", &shape));
    const hg_attribute *attribute = hg_node_attribute(at->node, "value");
    if (!attribute) return hg_new_filled(at, HG_F32, 0, &shape, &at->out[0]);
    const hg_tensor *value = &attribute->tensor->tensor;
    if (hg_shape_elements(&value->shape) != 1)
        return hg_fail(at->err, HG_INVALID, "value has shape %s; expected one element",
                       hg_shape_format(&value->shape).text);
    HG_TRY(hg_new_filled(at, value->type, 0, &shape, &at->out[0]));
    memcpy(at->out[0].buffer->data, value->data, hg_type_bytes(value->type));
    return HG_OK;
}

static hg_status lower_range(hg_lowering *at) {
    for (int i = 0; i < 3; i++) {
        HG_TRY(hg_check_same_type(at, &at->in[0], &at->in[i]));
        if (hg_view_elements(&at->in[i]) != 1) return hg_fail(at->err, HG_INVALID, "input %d is not a scalar", i);
    }
    hg_type type = hg_view_type(&at->in[0]);
    double start = hg_view_real(&at->in[0], 0), limit = hg_view_real(&at->in[1], 0),
           delta = hg_view_real(&at->in[2], 0);
    long double span = limit - start;
    if (!hg_type_is_float(type)) span = (long double)hg_view_integer(&at->in[1], 0) - hg_view_integer(&at->in[0], 0);
    double count = ceil((double)(span / delta));
    if (delta == 0 || !(count < 0x1p48))
        return hg_fail(at->err, HG_INVALID, "there is no range from %g to %g in steps of %g", start, limit, delta);
    hg_shape shape = {1, {(int64_t)fmax(count, 0)}};
    if (!hg_type_is_float(type))
        return hg_new_range(at, type, hg_view_integer(&at->in[0], 0), shape.dims[0], hg_view_integer(&at->in[2], 0),
                            &at->out[0]);
    HG_TRY(hg_new_known(at, type, &shape, &at->out[0]));
    const hg_operand items = {.data = at->out[0].buffer->data, .type = type};
    for (int64_t i = 0; i < shape.dims[0]; i++) hg_reference_set_real(&items, i, start + (double)i * delta);
    return HG_OK;
}

/* Starts a chain that compares each column with where diagonal k meets each row, in input 0's last two axes. */
static hg_status compare_with_diagonal(hg_lowering *at, int64_t k, hg_function comparison, hg_chain *out) {
    const hg_shape *shape = &at->in[0].shape;
    const int64_t height = shape->dims[shape->rank - 2], width = shape->dims[shape->rank - 1];
    hg_view diagonals, columns;
    HG_TRY(hg_new_range(at, HG_I64, hg_min(hg_max(k, -height), width), height, 1, &diagonals));
    HG_TRY(hg_new_range(at, HG_I64, 0, width, 1, &columns));
    diagonals = hg_view_insert_axis(&diagonals, 1);
    *out = hg_chain_start(&columns);
    hg_chain_binary(out, comparison, &diagonals);
    return HG_OK;
}

static hg_status lower_trilu(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    hg_int_list k;
    hg_chain keeps;
    hg_view zero;
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    HG_TRY(hg_read_ints(at, 1, "k", &k));
    HG_TRY(compare_with_diagonal(at, k.items[0], HG_FN_LESS_EQUAL, &keeps));
    if (hg_node_int(at->node, "upper", 1)) hg_chain_swap(&keeps);
    HG_TRY(hg_new_integer(at, hg_view_type(x), 0, &zero));
    at->kept_rows = x->shape.rank > 2;
    return hg_emit_select(at, keeps, x, &zero, &at->out[0]);
}

static hg_status lower_eye(hg_lowering *at) {
    hg_type type;
    hg_chain is_diagonal;
    HG_TRY(hg_check_rank(at, 0, 2, 2));
    HG_TRY(hg_read_type(at, "dtype", hg_view_type(&at->in[0]), &type));
    HG_TRY(compare_with_diagonal(at, hg_node_int(at->node, "k", 0), HG_FN_EQUAL, &is_diagonal));
    HG_TRY(hg_chain_emit(at, &is_diagonal, HG_BOOL, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], type, &at->out[0]);
}

static hg_status lower_one_hot(hg_lowering *at) {
    const int rank = at->in[0].shape.rank + 1;
    int axis;
    double depth;
    HG_TRY(hg_check_rank(at, 0, 0, HG_MAX_RANK - 1));
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -1), rank, &axis));
    HG_TRY(hg_read_number(at, 1, 0, &depth));
    if (!(depth >= 0 && depth < 0x1p48)) return hg_fail(at->err, HG_INVALID, "depth is %g; expected a count", depth);
    HG_TRY(hg_check_has_shape(at, 2, "values", (hg_shape){1, {2}}));
    hg_view indices, places;
    HG_TRY(hg_emit_cast(at, &at->in[0], HG_I64, &indices));
    if (at->node->opset >= 11) {
        hg_chain wrapped = hg_chain_start(&indices);
        hg_chain_scalar(&wrapped, HG_FN_LESS, 0);
        hg_chain_scalar(&wrapped, HG_FN_MUL, floor(depth));
        hg_chain_binary(&wrapped, HG_FN_ADD, &indices);
        HG_TRY(hg_chain_emit(at, &wrapped, HG_I64, &indices));
    }
    HG_TRY(hg_new_range(at, HG_I64, 0, (int64_t)depth, 1, &places));
    indices = hg_view_insert_axis(&indices, axis);
    places = hg_view_along(&places, axis, rank);
    hg_chain is_hot = hg_chain_start(&indices);
    hg_chain_binary(&is_hot, HG_FN_EQUAL, &places);
    const hg_view off = hg_view_slice(&at->in[2], 0, 0, 1, 1), on = hg_view_slice(&at->in[2], 0, 1, 1, 1);
    at->kept_rows = axis != 0;
    return hg_emit_select(at, is_hot, &on, &off, &at->out[0]);
}

static const hg_op ops[] = {
    {"Shape", {1, 1}, lower_shape, "start:i end:i", .flags = HG_OP_SHAPE_ONLY},
    {"Size", {1, 1}, lower_size, .flags = HG_OP_SHAPE_ONLY},
    {"ConstantOfShape",
     {1, 1},
     lower_constant_of_shape,
     "value:t",
     .flags = HG_OP_REPEATS,
     .bind_inputs = 1,
     .size_inputs = 1},
    {"Range", {3, 3}, lower_range, "stash_type:i", .bind_inputs = HG_ALL_INPUTS},
    {"EyeLike", {1, 1}, lower_eye, "dtype:i k:i", .flags = HG_OP_SHAPE_ONLY},
    {"OneHot", {3, 3}, lower_one_hot, "axis:i", .bind_inputs = 1 << 1},
    {"Trilu", {1, 2}, lower_trilu, "upper:i", .bind_inputs = 1 << 1},
};

const hg_op_family hg_generator_ops = {ops, HG_COUNT(ops), "generators"};
