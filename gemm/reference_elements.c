/* The reference's single elements: their conversions and their functions. */
#include "base/half.h"
#include "base/small_types.h"
#include "gemm/reference_parts.h"

static int64_t saturate(double value) {
    if (isnan(value)) return 0;
    if (value >= 0x1p63) return INT64_MAX;
    return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static int64_t stored_integer(const hg_operand *operand, int64_t at) {
    const void *data = operand->data;
    switch (operand->type) {
    case HG_I8: return ((const int8_t *)data)[at];
    case HG_I16: return ((const int16_t *)data)[at];
    case HG_I32: return ((const int32_t *)data)[at];
    case HG_U8: return ((const uint8_t *)data)[at];
    case HG_U16: return ((const uint16_t *)data)[at];
    case HG_U32: return ((const uint32_t *)data)[at];
    case HG_BOOL: return ((const uint8_t *)data)[at] != 0;
    case HG_I64:
    case HG_U64: return ((const int64_t *)data)[at];
    default: return saturate(hg_small_widen(operand->type, ((const uint8_t *)data)[at]));
    }
}

double hg_reference_real(const hg_operand *operand, int64_t at) {
    const void *data = operand->data;
    if (hg_type_is_small(operand->type)) return hg_small_widen(operand->type, ((const uint8_t *)data)[at]);
    switch (operand->type) {
    case HG_F32: return ((const float *)data)[at];
    case HG_F16: return hg_f16_widen(((const uint16_t *)data)[at]);
    case HG_BF16: return hg_bf16_widen(((const uint16_t *)data)[at]);
    case HG_F64: return ((const double *)data)[at];
    case HG_U64: return (double)((const uint64_t *)data)[at];
    default: return (double)stored_integer(operand, at);
    }
}

int64_t hg_reference_integer(const hg_operand *operand, int64_t at) {
    return hg_type_is_float(operand->type) ? saturate(hg_reference_real(operand, at)) : stored_integer(operand, at);
}

static void store_real(const hg_operand *operand, int64_t at, double wide, float narrow) {
    void *data = operand->data;
    switch (operand->type) {
    case HG_F16: ((uint16_t *)data)[at] = hg_f16_narrow(narrow); break;
    case HG_BF16: ((uint16_t *)data)[at] = hg_bf16_narrow(narrow); break;
    case HG_F64: ((double *)data)[at] = wide; break;
    case HG_F32: ((float *)data)[at] = narrow; break;
    default: ((uint8_t *)data)[at] = hg_small_narrow(operand->type, wide, (hg_small_rounding){0});
    }
}

void hg_reference_set_integer(const hg_operand *operand, int64_t at, int64_t value) {
    void *data = operand->data;
    switch (operand->type) {
    case HG_I8:
    case HG_U8: ((uint8_t *)data)[at] = (uint8_t)value; break;
    case HG_I16:
    case HG_U16: ((uint16_t *)data)[at] = (uint16_t)value; break;
    case HG_I32:
    case HG_U32: ((uint32_t *)data)[at] = (uint32_t)value; break;
    case HG_I64:
    case HG_U64: ((int64_t *)data)[at] = value; break;
    case HG_BOOL: ((uint8_t *)data)[at] = value != 0; break;
    default: store_real(operand, at, (double)value, (float)value);
    }
}

void hg_reference_set_real(const hg_operand *operand, int64_t at, double value) {
    if (hg_type_is_float(operand->type) || hg_type_is_small(operand->type))
        store_real(operand, at, value, (float)value);
    else
        hg_reference_set_integer(operand, at, operand->type == HG_BOOL ? value != 0 : saturate(value));
}

static double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double real_modulo(double x, double y) {
    double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

double hg_reference_real_function(hg_function function, double x, double y) {
    switch (function) {
    case HG_FN_RELU: return clamp(x, 0, INFINITY);
    case HG_FN_RELU6: return clamp(x, 0, 6);
    case HG_FN_GELU: return x * (erfc(-x * M_SQRT1_2) / 2);
    case HG_FN_GELU_TANH: return x * ((1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2);
    case HG_FN_SILU: return x * sigmoid(x);
    case HG_FN_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
    case HG_FN_SIGMOID: return sigmoid(x);
    case HG_FN_TANH: return tanh(x);
    case HG_FN_NEG: return -x;
    case HG_FN_ABS: return fabs(x);
    case HG_FN_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case HG_FN_SQRT: return sqrt(x);
    case HG_FN_EXP: return exp(x);
    case HG_FN_LOG: return log(x);
    case HG_FN_ERF: return erf(x);
    case HG_FN_SOFTPLUS: return clamp(x, 0, INFINITY) + log1p(exp(-fabs(x)));
    case HG_FN_SIN: return sin(x);
    case HG_FN_COS: return cos(x);
    case HG_FN_FLOOR: return floor(x);
    case HG_FN_CEIL: return ceil(x);
    case HG_FN_ROUND: return rint(x);
    case HG_FN_NOT: return x == 0;
    case HG_FN_IS_NAN: return isnan(x) != 0;
    case HG_FN_ADD: return x + y;
    case HG_FN_SUB: return x - y;
    case HG_FN_MUL: return x * y;
    case HG_FN_DIV: return x / y;
    case HG_FN_POW: return pow(x, y);
    case HG_FN_MIN: return x < y || isnan(x) ? x : y;
    case HG_FN_MAX: return x > y || isnan(x) ? x : y;
    case HG_FN_FMOD: return fmod(x, y);
    case HG_FN_MOD: return real_modulo(x, y);
    case HG_FN_PRELU: return x < 0 ? x * y : x;
    case HG_FN_ELU: return x < 0 ? y * expm1(x) : x;
    case HG_FN_EQUAL: return x == y;
    case HG_FN_LESS: return x < y;
    case HG_FN_LESS_EQUAL: return x <= y;
    case HG_FN_AND: return x != 0 && y != 0;
    case HG_FN_OR: return x != 0 || y != 0;
    case HG_FN_XOR: return (x != 0) != (y != 0);
    default: return x;
    }
}

static int64_t wrapping_product(int64_t x, int64_t y) { return (int64_t)((uint64_t)x * (uint64_t)y); }

static int64_t integer_power(int64_t x, int64_t y) {
    if (y < 0 && x != 1 && x != -1) return 0;
    int64_t result = 1;
    for (int bit = 63; bit >= 0; bit--) {
        result = wrapping_product(result, result);
        if ((uint64_t)y >> bit & 1) result = wrapping_product(result, x);
    }
    return result;
}

int64_t hg_reference_integer_function(hg_function function, int64_t x, int64_t y) {
    switch (function) {
    case HG_FN_RELU: return hg_max(x, 0);
    case HG_FN_RELU6: return hg_min(hg_max(x, 0), 6);
    case HG_FN_NEG: return wrapping_product(x, -1);
    case HG_FN_ABS: return x < 0 ? wrapping_product(x, -1) : x;
    case HG_FN_SIGN: return (x > 0) - (x < 0);
    case HG_FN_NOT: return x == 0;
    case HG_FN_IS_NAN: return 0;
    case HG_FN_ADD: return (int64_t)((uint64_t)x + (uint64_t)y);
    case HG_FN_SUB: return (int64_t)((uint64_t)x - (uint64_t)y);
    case HG_FN_MUL: return wrapping_product(x, y);
    case HG_FN_DIV: return y == 0 || y == -1 ? wrapping_product(x, y) : x / y;
    case HG_FN_POW: return integer_power(x, y);
    case HG_FN_MIN: return hg_min(x, y);
    case HG_FN_MAX: return hg_max(x, y);
    case HG_FN_FMOD: return y == 0 || y == -1 ? 0 : x % y;
    case HG_FN_MOD: return y == 0 || y == -1 || x % y == 0 ? 0 : x % y + ((x < 0) != (y < 0) ? y : 0);
    case HG_FN_PRELU: return x < 0 ? wrapping_product(x, y) : x;
    case HG_FN_EQUAL: return x == y;
    case HG_FN_LESS: return x < y;
    case HG_FN_LESS_EQUAL: return x <= y;
    case HG_FN_AND: return x && y;
    case HG_FN_OR: return x || y;
    case HG_FN_XOR: return !x != !y;
    default: return x;
    }
}
