#include "models/ops/functions.h"

#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"

enum { REAL_COST = 100, INTEGER_COST = 30 };
enum { BIT_AND = HG_FN_COUNT, BIT_OR, BIT_XOR, SHIFT_LEFT, SHIFT_RIGHT };
enum { TAN, ASIN, ACOS, ATAN, SINH, COSH, ASINH, ACOSH, ATANH, LOG1P, EXPM1 };

static hg_status apply_real(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    static double (*const functions[])(double) = {tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, log1p, expm1};
    double (*const function)(double) = functions[step->host.parameters[0]];
    for (int64_t i = range->first; i < range->end; i++)
        hg_reference_set_real(&step->out, i, function(hg_reference_real(&step->in[0], i)));
    return HG_OK;
}

static hg_status emit_real(hg_lowering *at, int64_t function, const hg_view *x, hg_view *out) {
    const hg_order order = hg_view_order(x);
    const hg_host_call call = {apply_real,          &function, sizeof function,
                               hg_view_elements(x), REAL_COST, .in = {hg_view_permute(x, order)}};
    const hg_shape shape = x->shape;
    HG_TRY(hg_new_view(at, hg_view_type(x), &shape, order, out));
    const hg_view target = hg_view_permute(out, order);
    return hg_emit_host_into(at, &call, &target);
}

hg_status hg_emit_log1p(hg_lowering *at, const hg_view *x, hg_view *out) { return emit_real(at, LOG1P, x, out); }

static hg_status lower_real(hg_lowering *at) {
    HG_TRY(hg_check_real(at, 0));
    at->kept_rows = HG_ALL_INPUTS;
    return emit_real(at, at->node->op->variant, &at->in[0], &at->out[0]);
}

static uint64_t unsigned_function(int function, uint64_t x, uint64_t y) {
    switch (function) {
    case HG_FN_SIGN: return x != 0;
    case HG_FN_DIV: return y ? x / y : 0;
    case HG_FN_FMOD:
    case HG_FN_MOD: return y ? x % y : 0;
    case HG_FN_MIN: return x < y ? x : y;
    case HG_FN_MAX: return x > y ? x : y;
    case HG_FN_LESS: return x < y;
    case HG_FN_LESS_EQUAL: return x <= y;
    case SHIFT_RIGHT: return y < 64 ? x >> y : 0;
    case HG_FN_ABS:
    case HG_FN_RELU:
    case HG_FN_PRELU: return x;
    default: return (uint64_t)hg_reference_integer_function((hg_function)function, (int64_t)x, (int64_t)y);
    }
}

/* Narrower types come extended and are stored wrapped, so a shift needs no limit but 64. */
int64_t hg_integer_function(int function, hg_type type, int64_t x, int64_t y) {
    switch (function) {
    case BIT_AND: return x & y;
    case BIT_OR: return x | y;
    case BIT_XOR: return x ^ y;
    case SHIFT_LEFT: return (uint64_t)y < 64 ? (int64_t)((uint64_t)x << y) : 0;
    default: break;
    }
    if (type == HG_U64) return (int64_t)unsigned_function(function, (uint64_t)x, (uint64_t)y);
    if (function == SHIFT_RIGHT) return x >> ((uint64_t)y < 64 ? y : 63);
    return hg_reference_integer_function((hg_function)function, x, y);
}

static hg_status apply_integer(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const int function = (int)step->host.parameters[0];
    for (int64_t i = range->first; i < range->end; i++) {
        const int64_t x = hg_reference_integer(&step->in[0], i), y = hg_reference_integer(&step->in[1], i);
        hg_reference_set_integer(&step->out, i, hg_integer_function(function, step->in[0].type, x, y));
    }
    return HG_OK;
}

hg_status hg_emit_integer_function(hg_lowering *at, int function, const hg_view *x, const hg_view *y, hg_type type,
                                   hg_view *out) {
    const int64_t parameter = function;
    hg_shape shape = x->shape;
    /* If they do not broadcast, the error below names them. */
    hg_shape_broadcast(&shape, &y->shape);
    hg_host_call call = {apply_integer, &parameter, sizeof parameter, hg_shape_elements(&shape),
                         .unit_cost = INTEGER_COST};
    HG_TRY(hg_broadcast(at, x, &shape, &call.in[0]));
    HG_TRY(hg_broadcast(at, y, &shape, &call.in[1]));
    return hg_emit_host(at, &call, type, &shape, out);
}

static hg_status lower_bits(hg_lowering *at, int function, const hg_view *y) {
    const hg_view *x = &at->in[0];
    const hg_type type = hg_view_type(x);
    if (hg_type_is_float(type) || type == HG_BOOL)
        return hg_fail(at->err, HG_INVALID, "input 0 is %s; expected integers", hg_type_name(type));
    HG_TRY(hg_check_same_type(at, x, y));
    at->kept_rows = (x->shape.rank >= y->shape.rank) | (y->shape.rank >= x->shape.rank) << 1;
    return hg_emit_integer_function(at, function, x, y, type, &at->out[0]);
}

static hg_status lower_bitwise(hg_lowering *at) { return lower_bits(at, at->node->op->variant, &at->in[1]); }

static hg_status lower_bitwise_not(hg_lowering *at) {
    hg_view ones;
    HG_TRY(hg_new_integer(at, hg_view_type(&at->in[0]), -1, &ones));
    return lower_bits(at, BIT_XOR, &ones);
}

static hg_status lower_shift(hg_lowering *at) {
    const char *direction = hg_node_text(at->node, "direction", "");
    const bool is_left = strcmp(direction, "LEFT") == 0;
    if (!is_left && strcmp(direction, "RIGHT") != 0)
        return hg_fail(at->err, HG_INVALID, "direction is \"%s\"; expected \"LEFT\" or \"RIGHT\"", direction);
    return lower_bits(at, is_left ? SHIFT_LEFT : SHIFT_RIGHT, &at->in[1]);
}

static const hg_op ops[] = {
    {"Tan", {1, 1}, lower_real, .variant = TAN},
    {"Asin", {1, 1}, lower_real, .variant = ASIN},
    {"Acos", {1, 1}, lower_real, .variant = ACOS},
    {"Atan", {1, 1}, lower_real, .variant = ATAN},
    {"Sinh", {1, 1}, lower_real, .variant = SINH},
    {"Cosh", {1, 1}, lower_real, .variant = COSH},
    {"Asinh", {1, 1}, lower_real, .variant = ASINH},
    {"Acosh", {1, 1}, lower_real, .variant = ACOSH},
    {"Atanh", {1, 1}, lower_real, .variant = ATANH},
    {"Log1p", {1, 1}, lower_real, .variant = LOG1P},
    {"Expm1", {1, 1}, lower_real, .variant = EXPM1},
    {"BitwiseAnd", {2, 2}, lower_bitwise, .variant = BIT_AND},
    {"BitwiseOr", {2, 2}, lower_bitwise, .variant = BIT_OR},
    {"BitwiseXor", {2, 2}, lower_bitwise, .variant = BIT_XOR},
    {"BitwiseNot", {1, 1}, .lower = lower_bitwise_not},
    {"BitShift", {2, 2}, lower_shift, .attributes = "direction:s"},
};

const hg_op_family hg_function_ops = {ops, HG_COUNT(ops), "element-wise"};
