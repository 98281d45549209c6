/* Operators that make tensors out of shapes and a few numbers. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/bind/chain.h"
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

static hg_status lower_trilu(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    hg_int_list k;
    HG_TRY(hg_read_ints(at, 1, "k", &k));
    int64_t height = x->shape.dims[x->shape.rank - 2], width = x->shape.dims[x->shape.rank - 1];
    hg_view diagonals, columns, keeps, zero;
    HG_TRY(hg_new_range(at, HG_I64, hg_min(hg_max(k.items[0], -height), width), height, 1, &diagonals));
    HG_TRY(hg_new_range(at, HG_I64, 0, width, 1, &columns));
    diagonals = hg_view_insert_axis(&diagonals, 1);
    hg_chain chain = hg_chain_start(&columns);
    hg_chain_binary(&chain, HG_FN_LESS_EQUAL, &diagonals);
    if (hg_node_int(at->node, "upper", 1)) hg_chain_swap(&chain);
    HG_TRY(hg_chain_emit(at, &chain, HG_BOOL, &keeps));
    HG_TRY(hg_new_filled(at, hg_view_type(x), 0, &(hg_shape){0}, &zero));
    chain = hg_chain_start(&keeps);
    hg_chain_select(&chain, x, &zero);
    at->kept_rows = x->shape.rank > 2;
    return hg_chain_emit(at, &chain, hg_view_type(x), &at->out[0]);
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
    {"Trilu", {1, 2}, lower_trilu, "upper:i", .bind_inputs = 1 << 1},
};

const hg_op_family hg_generator_ops = {ops, HG_COUNT(ops), "generators"};
