/* QuantizeLinear and DequantizeLinear as they stand. Most of those in real files never get here: see
 * models/passes/quantised/. */
#include "models/ops/quantised/linear.h"

#include <inttypes.h>

#include "models/ops/compose.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"
#include "models/ops/quantised/cast.h"

enum { X, SCALE, ZERO };

bool hg_quantised_range(hg_type type, int *low, int *high) {
    const bool is_signed = type == HG_I16 || type == HG_I8 || type == HG_I4 || type == HG_I2;
    if (!is_signed && type != HG_U16 && type != HG_U8 && type != HG_U4 && type != HG_U2) return false;
    const int count = 1 << hg_type_bits(type);
    *low = is_signed ? -count / 2 : 0;
    *high = *low + count - 1;
    return true;
}

static hg_status emit_f32(hg_lowering *at, const hg_view *x, hg_view *out) {
    return hg_emit_any_cast(at, x, HG_F32, (hg_small_rounding){0}, out);
}

/* Repeats each entry of the axis for a block of x's. */
static hg_status emit_repeated(hg_lowering *at, int axis, int64_t block, hg_view *parameter) {
    hg_view places, size;
    HG_TRY(hg_new_range(at, HG_I64, 0, at->in[X].shape.dims[axis], 1, &places));
    HG_TRY(hg_new_range(at, HG_I64, block, 1, 0, &size));
    HG_TRY(hg_emit_binary(at, HG_FN_DIV, &places, &size, &places));
    return hg_emit_gather(at, parameter, axis, &places, parameter);
}

/* The scale or the zero point, as f32 that broadcasts against x. */
static hg_status read_parameter(hg_lowering *at, int input, hg_view *out) {
    const int64_t block = hg_node_int(at->node, "block_size", 0);
    hg_shape expected = at->in[X].shape;
    HG_TRY(emit_f32(at, &at->in[input], out));
    if (hg_view_elements(out) == 1) return hg_emit_reshape(at, out, &(hg_shape){0}, out);
    int axis;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 1), expected.rank, &axis));
    if (axis == 0) at->kept_rows = 0;
    const int64_t length = expected.dims[axis];
    if (block > 0)
        expected.dims[axis] = length / block + (length % block > 0);
    else if (out->shape.rank > 1 && hg_node_int(at->node, "broadcasts", 0))
        return hg_broadcast(at, out, &expected, out);
    else
        expected = (hg_shape){1, {length}};
    if (block < 0 || !hg_shape_equal(&out->shape, &expected))
        return hg_fail(at->err, HG_INVALID, "the %s has shape %s; expected one number, or %s for blocks of %" PRId64,
                       input == SCALE ? "scale" : "zero point", hg_shape_format(&out->shape).text,
                       hg_shape_format(&expected).text, block);
    if (block > 0) return emit_repeated(at, axis, block, out);
    for (int later = axis + 1; later < at->in[X].shape.rank; later++) *out = hg_view_insert_axis(out, 1);
    return HG_OK;
}

/* `zero` has no buffer if there is none. */
static hg_status read_parameters(hg_lowering *at, hg_type quantised, hg_view *scale, hg_view *zero) {
    at->kept_rows = hg_input_bit(X);
    *zero = at->in[ZERO];
    HG_TRY(read_parameter(at, SCALE, scale));
    if (!zero->buffer) return HG_OK;
    if (hg_view_type(zero) != quantised)
        return hg_fail(at->err, HG_INVALID, "the zero point is %s; expected %s", hg_type_name(hg_view_type(zero)),
                       hg_type_name(quantised));
    return read_parameter(at, ZERO, zero);
}

/* Starts a chain with x / scale, in the precision that the node asks for. */
static hg_status start_quotient(hg_lowering *at, const hg_view *scale, hg_chain *out) {
    hg_type precision;
    hg_view x, divisor = *scale;
    HG_TRY(hg_read_type(at, "precision", hg_view_type(&at->in[SCALE]), &precision));
    const bool is_half = precision == HG_F16 || precision == HG_BF16;
    HG_TRY(hg_emit_cast(at, &at->in[X], is_half ? precision : HG_F32, &x));
    if (is_half) {
        HG_TRY(hg_emit_cast(at, scale, precision, &divisor));
        HG_TRY(hg_emit_binary(at, HG_FN_DIV, &x, &divisor, &x));
    }
    *out = hg_chain_start(&x);
    if (!is_half) hg_chain_binary(out, HG_FN_DIV, &divisor);
    return HG_OK;
}

static hg_status lower_quantise(hg_lowering *at) {
    hg_type type;
    int low = 0, high = 0;
    HG_TRY(hg_read_type(at, "output_dtype", at->in[ZERO].buffer ? hg_view_type(&at->in[ZERO]) : HG_U8, &type));
    const bool is_integer = hg_quantised_range(type, &low, &high);
    if (!is_integer && !hg_type_is_small_float(type))
        return hg_fail(at->err, HG_INVALID, "nothing is quantised to %s", hg_type_name(type));
    hg_view scale, zero, *out = &at->out[0];
    hg_chain chain;
    HG_TRY(read_parameters(at, type, &scale, &zero));
    HG_TRY(start_quotient(at, &scale, &chain));
    if (is_integer) hg_chain_unary(&chain, HG_FN_ROUND);
    if (zero.buffer) hg_chain_binary(&chain, HG_FN_ADD, &zero);
    if (is_integer) {
        hg_chain_scalar(&chain, HG_FN_MAX, low);
        hg_chain_scalar(&chain, HG_FN_MIN, high);
    }
    HG_TRY(hg_chain_emit(at, &chain, hg_type_is_small(type) ? HG_F32 : type, out));
    return hg_emit_any_cast(at, out, type, (hg_small_rounding){.overflows = !hg_node_int(at->node, "saturate", 1)},
                            out);
}

static hg_status lower_dequantise(hg_lowering *at) {
    hg_view x = at->in[X], scale, zero;
    hg_type type = hg_view_type(&at->in[SCALE]);
    HG_TRY(hg_read_type(at, "output_dtype", hg_type_is_small(type) ? HG_F32 : type, &type));
    if (hg_type_is_float(hg_view_type(&x)) || !hg_type_is_float(type))
        return hg_fail(at->err, HG_INVALID, "%s is not dequantised to %s", hg_type_name(hg_view_type(&x)),
                       hg_type_name(type));
    HG_TRY(read_parameters(at, hg_view_type(&x), &scale, &zero));
    if (hg_type_is_small(hg_view_type(&x))) HG_TRY(emit_f32(at, &x, &x));
    hg_chain chain = hg_chain_start(&x);
    if (zero.buffer) hg_chain_binary(&chain, HG_FN_SUB, &zero);
    hg_chain_binary(&chain, HG_FN_MUL, &scale);
    return hg_chain_emit(at, &chain, type, &at->out[0]);
}

static const hg_op ops[] = {
    {"QuantizeLinear",
     {2, 3},
     lower_quantise,
     "axis:i block_size:i output_dtype:i precision:i saturate:i",
     .flags = HG_OP_SMALL_TYPES},
    {"DequantizeLinear", {2, 3}, lower_dequantise, "axis:i block_size:i output_dtype:i", .flags = HG_OP_SMALL_TYPES},
};

const hg_op_family hg_linear_quantiser_ops = {ops, HG_COUNT(ops), "types and quantisation"};
