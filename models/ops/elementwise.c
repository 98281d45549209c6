/* Operators that work element by element: each is one chain of functions. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/functions.h"
#include "models/ops/op.h"

enum { SWAPPED = 1 << 8 };

static hg_function function_of(const hg_lowering *at) { return (hg_function)(at->node->op->variant & ~SWAPPED); }

static void keep_rows(hg_lowering *at) {
    at->kept_rows = HG_ALL_INPUTS;
    for (size_t i = 0; i < at->node->input_count; i++)
        if (at->in[i].shape.rank < at->out[0].shape.rank) at->kept_rows &= ~hg_input_bit(i);
}

static hg_status finish(hg_lowering *at, const hg_chain *chain, hg_type type) {
    HG_TRY(hg_chain_emit(at, chain, type, &at->out[0]));
    keep_rows(at);
    return HG_OK;
}

static hg_status wrong_type(hg_lowering *at, hg_status status, const char *expected) {
    return hg_fail(at->err, status, "input 0 is %s; expected %s", hg_type_name(hg_view_type(&at->in[0])), expected);
}

static hg_status finish_real(hg_lowering *at, const hg_chain *chain) {
    hg_type type = hg_view_type(&at->in[0]);
    return hg_type_is_float(type) ? finish(at, chain, type) : wrong_type(at, HG_INVALID, "a floating-point type");
}

/* A map computes integers as INT64, which has no room for the upper half of UINT64. */
static hg_status emit_ordered(hg_lowering *at, const hg_chain *chain, hg_type type, hg_view *out) {
    if (hg_view_type(&chain->inputs[0]) != HG_U64) return hg_chain_emit(at, chain, type, out);
    *out = chain->inputs[0];
    for (const hg_link *link = chain->links; link < chain->links + chain->link_count; link++) {
        hg_view y;
        HG_TRY(hg_new_filled(at, HG_U64, link->scalar, &(hg_shape){0}, &y));
        if (link->input >= 0) y = chain->inputs[link->input];
        HG_TRY(hg_emit_integer_function(at, link->function, link->is_swapped ? &y : out, link->is_swapped ? out : &y,
                                        type, out));
    }
    return HG_OK;
}

static hg_status finish_ordered(hg_lowering *at, const hg_chain *chain, hg_type type) {
    HG_TRY(emit_ordered(at, chain, type, &at->out[0]));
    keep_rows(at);
    return HG_OK;
}

static hg_chain start_with(const hg_lowering *at, hg_function function) {
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_unary(&chain, function);
    return chain;
}

static hg_status lower_unary(hg_lowering *at) {
    hg_chain chain = start_with(at, function_of(at));
    return finish_ordered(at, &chain, hg_view_type(&at->in[0]));
}

static hg_status lower_real(hg_lowering *at) {
    hg_chain chain = start_with(at, function_of(at));
    return finish_real(at, &chain);
}

static hg_status lower_predicate(hg_lowering *at) {
    hg_chain chain = start_with(at, function_of(at));
    bool is_nan_test = function_of(at) == HG_FN_IS_NAN;
    if (is_nan_test != hg_type_is_float(hg_view_type(&at->in[0])))
        return wrong_type(at, HG_INVALID, is_nan_test ? "a floating-point type" : "BOOL");
    return finish(at, &chain, HG_BOOL);
}

static hg_status lower_is_inf(hg_lowering *at) {
    bool positive = hg_node_int(at->node, "detect_positive", 1), negative = hg_node_int(at->node, "detect_negative", 1);
    if (!hg_type_is_float(hg_view_type(&at->in[0]))) return wrong_type(at, HG_INVALID, "a floating-point type");
    hg_chain chain = hg_chain_start(&at->in[0]);
    if (negative) hg_chain_unary(&chain, positive ? HG_FN_ABS : HG_FN_NEG);
    hg_chain_scalar(&chain, HG_FN_EQUAL, positive || negative ? INFINITY : NAN);
    return finish(at, &chain, HG_BOOL);
}

/* GeGLU and SwiGLU multiply the activation by a second input. */
static hg_status finish_gated(hg_lowering *at, hg_chain *chain) {
    if (at->in[1].buffer) {
        HG_TRY(hg_check_same_type(at, &at->in[0], &at->in[1]));
        HG_TRY(hg_check_has_shape(at, 1, "B", at->in[0].shape));
        hg_chain_binary(chain, HG_FN_MUL, &at->in[1]);
    }
    return finish_real(at, chain);
}

static hg_status lower_gelu(hg_lowering *at) {
    const char *form = hg_node_text(at->node, "approximate", "none");
    if (strcmp(form, "none") != 0 && strcmp(form, "tanh") != 0)
        return hg_fail(at->err, HG_INVALID, "approximate is \"%s\"; expected \"none\" or \"tanh\"", form);
    hg_chain chain = start_with(at, strcmp(form, "tanh") == 0 ? HG_FN_GELU_TANH : HG_FN_GELU);
    return finish_gated(at, &chain);
}

static hg_status lower_swish(hg_lowering *at) {
    float alpha = hg_node_float(at->node, "alpha", 1);
    hg_chain chain = hg_chain_start(&at->in[0]);
    if (alpha == 1) {
        hg_chain_unary(&chain, HG_FN_SILU);
    } else {
        hg_chain_scalar(&chain, HG_FN_MUL, alpha);
        hg_chain_unary(&chain, HG_FN_SIGMOID);
        hg_chain_binary(&chain, HG_FN_MUL, &at->in[0]);
    }
    return finish_gated(at, &chain);
}

static hg_status lower_reciprocal(hg_lowering *at) {
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_scalar(&chain, HG_FN_DIV, 1);
    hg_chain_swap(&chain);
    return finish_real(at, &chain);
}

static hg_status lower_leaky(hg_lowering *at) {
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_scalar(&chain, function_of(at),
                    hg_node_float(at->node, "alpha", function_of(at) == HG_FN_ELU ? 1 : 0.01f));
    return finish_real(at, &chain);
}

static hg_status lower_selu(hg_lowering *at) {
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_scalar(&chain, HG_FN_ELU, hg_node_float(at->node, "alpha", 1.67326319f));
    hg_chain_scalar(&chain, HG_FN_MUL, hg_node_float(at->node, "gamma", 1.05070102f));
    return finish_real(at, &chain);
}

/* The exponential part is taken of min(x, 0), where it is zero for the rest. */
static hg_status lower_celu(hg_lowering *at) {
    const float alpha = hg_node_float(at->node, "alpha", 1);
    hg_view positive;
    HG_TRY(hg_emit_unary(at, HG_FN_RELU, &at->in[0], &positive));
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_scalar(&chain, HG_FN_MIN, 0);
    hg_chain_scalar(&chain, HG_FN_DIV, alpha);
    hg_chain_scalar(&chain, alpha > 0 ? HG_FN_ELU : HG_FN_EXP, 1);
    if (!(alpha > 0)) hg_chain_scalar(&chain, HG_FN_SUB, 1);
    hg_chain_scalar(&chain, HG_FN_MUL, alpha);
    hg_chain_binary(&chain, HG_FN_ADD, &positive);
    return finish_real(at, &chain);
}

/* Integers are compared with a fraction as reals. */
static hg_chain start_above(const hg_view *x, double bar) {
    hg_chain chain = hg_chain_start(x);
    hg_chain_scalar(&chain, HG_FN_LESS, bar);
    hg_chain_swap(&chain);
    chain.needs_f64 = !hg_type_is_float(hg_view_type(x));
    return chain;
}

static hg_status lower_binarizer(hg_lowering *at) {
    const hg_chain chain = start_above(&at->in[0], hg_node_float(at->node, "threshold", 0));
    return finish(at, &chain, hg_view_type(&at->in[0]));
}

static hg_status lower_thresholded_relu(hg_lowering *at) {
    hg_view zero;
    HG_TRY(hg_new_integer(at, hg_view_type(&at->in[0]), 0, &zero));
    hg_chain chain = start_above(&at->in[0], hg_node_float(at->node, "alpha", 1));
    hg_chain_select(&chain, &at->in[0], &zero);
    return finish_real(at, &chain);
}

static hg_status lower_shrink(hg_lowering *at) {
    const hg_type type = hg_view_type(&at->in[0]);
    const double bar = hg_node_float(at->node, "lambd", 0.5f), bias = hg_node_float(at->node, "bias", 0);
    hg_view x, moved, *out = &at->out[0];
    HG_TRY(hg_emit_cast(at, &at->in[0], hg_type_is_float(type) ? type : HG_F64, &x));
    HG_TRY(hg_new_integer(at, hg_view_type(&x), 0, out));
    HG_TRY(hg_emit_with_number(at, HG_FN_SUB, &x, bias, &moved));
    HG_TRY(hg_emit_select(at, start_above(&x, bar), &moved, out, out));
    hg_chain chain = hg_chain_start(&x);
    hg_chain_scalar(&chain, HG_FN_LESS, -bar);
    HG_TRY(hg_emit_with_number(at, HG_FN_ADD, &x, bias, &moved));
    hg_chain_select(&chain, &moved, out);
    return finish(at, &chain, type);
}

static hg_status lower_hard_sigmoid(hg_lowering *at) {
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_scalar(&chain, HG_FN_MUL, hg_node_float(at->node, "alpha", 0.2f));
    hg_chain_scalar(&chain, HG_FN_ADD, hg_node_float(at->node, "beta", 0.5f));
    hg_chain_scalar(&chain, HG_FN_MAX, 0);
    hg_chain_scalar(&chain, HG_FN_MIN, 1);
    return finish_real(at, &chain);
}

static hg_status lower_softsign(hg_lowering *at) {
    hg_chain chain = start_with(at, HG_FN_ABS);
    hg_chain_scalar(&chain, HG_FN_ADD, 1);
    hg_chain_binary(&chain, HG_FN_DIV, &at->in[0]);
    hg_chain_swap(&chain);
    return finish_real(at, &chain);
}

static hg_status lower_mish(hg_lowering *at) {
    hg_chain chain = start_with(at, HG_FN_SOFTPLUS);
    hg_chain_unary(&chain, HG_FN_TANH);
    hg_chain_binary(&chain, HG_FN_MUL, &at->in[0]);
    return finish_real(at, &chain);
}

/* A bound of Clip is an input, or before opset 11 an attribute. NaN if it is absent or comes at run time. */
static double known_bound(const hg_lowering *at, int input, const char *name) {
    const hg_view *bound = &at->in[input];
    if (!bound->buffer) return hg_node_float(at->node, name, NAN);
    return hg_view_is_known(bound) && bound->shape.rank == 0 ? hg_view_real(bound, 0) : NAN;
}

static hg_status lower_clip(hg_lowering *at) {
    const double bounds[2] = {known_bound(at, 1, "min"), known_bound(at, 2, "max")};
    bool is_relu6 = bounds[0] == 0 && bounds[1] == 6 && hg_type_is_float(hg_view_type(&at->in[0]));
    hg_chain chain = hg_chain_start(&at->in[0]);
    if (is_relu6) hg_chain_unary(&chain, HG_FN_RELU6);
    for (int i = 0; i < 2 && !is_relu6; i++) {
        hg_function function = i == 0 ? HG_FN_MAX : HG_FN_MIN;
        if (at->in[i + 1].buffer) {
            HG_TRY(hg_check_same_type(at, &at->in[0], &at->in[i + 1]));
            hg_chain_binary(&chain, function, &at->in[i + 1]);
        } else if (!isnan(bounds[i])) {
            hg_chain_scalar(&chain, function, bounds[i]);
        }
    }
    return finish_ordered(at, &chain, hg_view_type(&at->in[0]));
}

static hg_status lower_function(hg_lowering *at, hg_function function) {
    HG_TRY(hg_check_same_type(at, &at->in[0], &at->in[1]));
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_binary(&chain, function, &at->in[1]);
    if (at->node->op->variant & SWAPPED) hg_chain_swap(&chain);
    hg_type type = function >= HG_FN_EQUAL ? HG_BOOL : hg_view_type(&at->in[0]);
    bool ignores_sign = function <= HG_FN_MUL || function == HG_FN_EQUAL;
    return ignores_sign ? finish(at, &chain, type) : finish_ordered(at, &chain, type);
}

static hg_status lower_binary(hg_lowering *at) { return lower_function(at, function_of(at)); }

static hg_status lower_mod(hg_lowering *at) {
    return lower_function(at, hg_node_int(at->node, "fmod", 0) ? HG_FN_FMOD : HG_FN_MOD);
}

static hg_status lower_pow(hg_lowering *at) {
    const hg_view *base = &at->in[0], *exponent = &at->in[1];
    bool is_fixed = hg_view_is_known(exponent) && exponent->shape.rank == 0;
    double power = is_fixed ? hg_view_real(exponent, 0) : 0;
    hg_chain chain = hg_chain_start(base);
    if (power == 2 || power == 3) {
        for (int i = 1; i < power; i++) hg_chain_binary(&chain, HG_FN_MUL, base);
    } else {
        hg_chain_binary(&chain, HG_FN_POW, exponent);
        chain.needs_f64 = !hg_type_is_float(hg_view_type(base)) && hg_type_is_float(hg_view_type(exponent));
    }
    if (hg_view_type(base) == HG_U64) return wrong_type(at, HG_INVALID, "any other");
    return finish(at, &chain, hg_view_type(base));
}

/* The variant IDENTITY stands for the mean. */
static hg_status lower_variadic(hg_lowering *at) {
    bool is_mean = function_of(at) == HG_FN_IDENTITY;
    hg_chain chain = hg_chain_start(&at->in[0]);
    for (size_t i = 1; i < at->node->input_count; i++) {
        HG_TRY(hg_check_same_type(at, &at->in[0], &at->in[i]));
        if (i > 1) {
            HG_TRY(emit_ordered(at, &chain, hg_view_type(&at->in[0]), &at->out[0]));
            chain = hg_chain_start(&at->out[0]);
        }
        hg_chain_binary(&chain, is_mean ? HG_FN_ADD : function_of(at), &at->in[i]);
    }
    if (!is_mean) return finish_ordered(at, &chain, hg_view_type(&at->in[0]));
    hg_chain_scalar(&chain, HG_FN_DIV, (double)at->node->input_count);
    return finish_real(at, &chain);
}

static hg_status lower_where(hg_lowering *at) {
    if (hg_view_type(&at->in[0]) != HG_BOOL) return wrong_type(at, HG_INVALID, "BOOL");
    HG_TRY(hg_check_same_type(at, &at->in[1], &at->in[2]));
    hg_chain chain = hg_chain_start(&at->in[0]);
    hg_chain_select(&chain, &at->in[1], &at->in[2]);
    return finish(at, &chain, hg_view_type(&at->in[1]));
}

static const hg_op ops[] = {
    {"Abs", {1, 1}, lower_unary, .variant = HG_FN_ABS},
    {"Neg", {1, 1}, lower_unary, .variant = HG_FN_NEG},
    {"Relu", {1, 1}, lower_unary, .variant = HG_FN_RELU},
    {"Sign", {1, 1}, lower_unary, .variant = HG_FN_SIGN},
    {"Ceil", {1, 1}, lower_real, .variant = HG_FN_CEIL},
    {"Cos", {1, 1}, lower_real, .variant = HG_FN_COS},
    {"Erf", {1, 1}, lower_real, .variant = HG_FN_ERF},
    {"Exp", {1, 1}, lower_real, .variant = HG_FN_EXP},
    {"Floor", {1, 1}, lower_real, .variant = HG_FN_FLOOR},
    {"HardSwish", {1, 1}, lower_real, .variant = HG_FN_HARD_SWISH},
    {"Log", {1, 1}, lower_real, .variant = HG_FN_LOG},
    {"Round", {1, 1}, lower_real, .variant = HG_FN_ROUND},
    {"Sigmoid", {1, 1}, lower_real, .variant = HG_FN_SIGMOID},
    {"Sin", {1, 1}, lower_real, .variant = HG_FN_SIN},
    {"Softplus", {1, 1}, lower_real, .variant = HG_FN_SOFTPLUS},
    {"Sqrt", {1, 1}, lower_real, .variant = HG_FN_SQRT},
    {"Tanh", {1, 1}, lower_real, .variant = HG_FN_TANH},
    {"IsNaN", {1, 1}, lower_predicate, .variant = HG_FN_IS_NAN},
    {"Not", {1, 1}, lower_predicate, .variant = HG_FN_NOT},
    {"IsInf", {1, 1}, lower_is_inf, .attributes = "detect_negative:i detect_positive:i"},
    {"Gelu", {1, 1}, lower_gelu, .attributes = "approximate:s"},
    {"Swish", {1, 1}, lower_swish, .attributes = "alpha:f"},
    {"GeGLU", {2, 2}, lower_gelu, .attributes = "approximate:s"},
    {"SwiGLU", {2, 2}, lower_swish, .attributes = "alpha:f"},
    {"Celu", {1, 1}, lower_celu, .attributes = "alpha:f"},
    {"ThresholdedRelu", {1, 1}, lower_thresholded_relu, .attributes = "alpha:f"},
    {"Shrink", {1, 1}, lower_shrink, .attributes = "bias:f lambd:f"},
    {"ai.onnx.ml.Binarizer", {1, 1}, lower_binarizer, .attributes = "threshold:f"},
    {"Reciprocal", {1, 1}, .lower = lower_reciprocal},
    {"Elu", {1, 1}, lower_leaky, .attributes = "alpha:f", .variant = HG_FN_ELU},
    {"LeakyRelu", {1, 1}, lower_leaky, .attributes = "alpha:f", .variant = HG_FN_PRELU},
    {"Selu", {1, 1}, lower_selu, .attributes = "alpha:f gamma:f"},
    {"HardSigmoid", {1, 1}, lower_hard_sigmoid, .attributes = "alpha:f beta:f"},
    {"Softsign", {1, 1}, .lower = lower_softsign},
    {"Mish", {1, 1}, .lower = lower_mish},
    {"Clip", {1, 3}, lower_clip, .attributes = "min:f max:f"},
    {"Add", {2, 2}, lower_binary, .variant = HG_FN_ADD},
    {"Sub", {2, 2}, lower_binary, .variant = HG_FN_SUB},
    {"Mul", {2, 2}, lower_binary, .variant = HG_FN_MUL},
    {"Div", {2, 2}, lower_binary, .variant = HG_FN_DIV},
    {"PRelu", {2, 2}, lower_binary, .variant = HG_FN_PRELU},
    {"Equal", {2, 2}, lower_binary, .variant = HG_FN_EQUAL},
    {"Less", {2, 2}, lower_binary, .variant = HG_FN_LESS},
    {"LessOrEqual", {2, 2}, lower_binary, .variant = HG_FN_LESS_EQUAL},
    {"Greater", {2, 2}, lower_binary, .variant = HG_FN_LESS | SWAPPED},
    {"GreaterOrEqual", {2, 2}, lower_binary, .variant = HG_FN_LESS_EQUAL | SWAPPED},
    {"And", {2, 2}, lower_binary, .variant = HG_FN_AND},
    {"Or", {2, 2}, lower_binary, .variant = HG_FN_OR},
    {"Xor", {2, 2}, lower_binary, .variant = HG_FN_XOR},
    {"Mod", {2, 2}, lower_mod, .attributes = "fmod:i"},
    {"Pow", {2, 2}, .lower = lower_pow},
    {"Max", {1, HG_OP_ANY}, lower_variadic, .variant = HG_FN_MAX},
    {"Min", {1, HG_OP_ANY}, lower_variadic, .variant = HG_FN_MIN},
    {"Sum", {1, HG_OP_ANY}, lower_variadic, .variant = HG_FN_ADD},
    {"Mean", {1, HG_OP_ANY}, lower_variadic, .variant = HG_FN_IDENTITY},
    {"Where", {3, 3}, .lower = lower_where},
};

const hg_op_family hg_elementwise_ops = {ops, HG_COUNT(ops), "element-wise"};
