/* A map's links, an element at a time. Integers compute unsigned wherever they may wrap. */
#include <math.h>

#include "gemm/cpu/steps/scalar.h"

static double floored_remainder(double x, double y) {
    double rest = fmod(x, y);
    return (rest < 0 && y > 0) || (rest > 0 && y < 0) ? rest + y : copysign(rest, y);
}

float hg_rare_function(hg_function function, float x, float y) {
    switch (function) {
    case HG_FN_SIN: return sinf(x);
    case HG_FN_COS: return cosf(x);
    case HG_FN_POW: return powf(x, y);
    case HG_FN_FMOD: return fmodf(x, y);
    default: return (float)floored_remainder(x, y);
    }
}

static double smaller(double x, double y) { return isnan(x) || x < y ? x : y; }
static double larger(double x, double y) { return isnan(x) || x > y ? x : y; }
static double logistic(double x) { return 1 / (1 + exp(-x)); }

static double real_of_one(hg_function function, double x) {
    switch (function) {
    case HG_FN_RELU: return larger(0, x);
    case HG_FN_RELU6: return smaller(6, larger(0, x));
    case HG_FN_GELU: return 0.5 * x * erfc(x * -M_SQRT1_2);
    case HG_FN_GELU_TANH: return x * logistic(M_2_SQRTPI * M_SQRT2 * x * (1 + 0.044715 * x * x));
    case HG_FN_SILU: return x * logistic(x);
    case HG_FN_HARD_SWISH: return x * smaller(1, larger(0, (x + 3) / 6));
    case HG_FN_SIGMOID: return logistic(x);
    case HG_FN_TANH: return tanh(x);
    case HG_FN_NEG: return -x;
    case HG_FN_ABS: return fabs(x);
    case HG_FN_SIGN: return fabs(x) > 0 ? copysign(1, x) : x;
    case HG_FN_SQRT: return sqrt(x);
    case HG_FN_EXP: return exp(x);
    case HG_FN_LOG: return log(x);
    case HG_FN_ERF: return erf(x);
    case HG_FN_SOFTPLUS: return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
    case HG_FN_SIN: return sin(x);
    case HG_FN_COS: return cos(x);
    case HG_FN_FLOOR: return floor(x);
    case HG_FN_CEIL: return ceil(x);
    case HG_FN_ROUND: return nearbyint(x);
    case HG_FN_NOT: return !x;
    case HG_FN_IS_NAN: return isnan(x) ? 1 : 0;
    default: return x;
    }
}

static double real_of_two(hg_function function, double x, double y) {
    switch (function) {
    case HG_FN_ADD: return x + y;
    case HG_FN_SUB: return x - y;
    case HG_FN_MUL: return x * y;
    case HG_FN_DIV: return x / y;
    case HG_FN_POW: return pow(x, y);
    case HG_FN_MIN: return smaller(x, y);
    case HG_FN_MAX: return larger(x, y);
    case HG_FN_FMOD: return fmod(x, y);
    case HG_FN_MOD: return floored_remainder(x, y);
    case HG_FN_PRELU: return x * (x < 0 ? y : 1);
    case HG_FN_ELU: return x < 0 ? expm1(x) * y : x;
    case HG_FN_EQUAL: return x == y;
    case HG_FN_LESS: return x < y;
    case HG_FN_LESS_EQUAL: return x <= y;
    case HG_FN_AND: return x && y;
    case HG_FN_OR: return x || y;
    default: return !x != !y;
    }
}

static uint64_t integer_of_one(hg_function function, int64_t x) {
    switch (function) {
    case HG_FN_RELU: return x < 0 ? 0 : x;
    case HG_FN_RELU6: return x < 0 ? 0 : hg_min(x, 6);
    case HG_FN_NEG: return -(uint64_t)x;
    case HG_FN_ABS: return x < 0 ? -(uint64_t)x : (uint64_t)x;
    case HG_FN_SIGN: return x < 0 ? -1 : x > 0;
    case HG_FN_NOT: return !x;
    case HG_FN_IS_NAN: return 0;
    default: return x;
    }
}

static uint64_t integer_power(int64_t x, int64_t y) {
    uint64_t result = y >= 0 || x == 1 || x == -1;
    for (uint64_t base = x, bits = y; bits; bits >>= 1, base *= base)
        if (bits & 1) result *= base;
    return result;
}

/* The processor faults on INT64_MIN / -1 as it does on zero. */
static int64_t truncated_remainder(int64_t x, int64_t y) { return y == 0 || y == -1 ? 0 : x % y; }

static uint64_t integer_of_two(hg_function function, int64_t x, int64_t y) {
    switch (function) {
    case HG_FN_ADD: return (uint64_t)x + y;
    case HG_FN_SUB: return (uint64_t)x - y;
    case HG_FN_MUL: return (uint64_t)x * y;
    case HG_FN_DIV: return y == 0 ? 0 : y == -1 ? -(uint64_t)x : (uint64_t)(x / y);
    case HG_FN_POW: return integer_power(x, y);
    case HG_FN_MIN: return hg_min(x, y);
    case HG_FN_MAX: return hg_max(x, y);
    case HG_FN_FMOD: return truncated_remainder(x, y);
    case HG_FN_MOD: {
        int64_t rest = truncated_remainder(x, y);
        return rest != 0 && (rest ^ y) < 0 ? rest + y : rest;
    }
    case HG_FN_PRELU: return (uint64_t)x * (x < 0 ? y : 1);
    case HG_FN_EQUAL: return x == y;
    case HG_FN_LESS: return x < y;
    case HG_FN_LESS_EQUAL: return x <= y;
    case HG_FN_AND: return x != 0 && y != 0;
    case HG_FN_OR: return (x | y) != 0;
    default: return (x == 0) != (y == 0);
    }
}

/* Both domains have elements of eight bytes. */
static HG_INLINE void *element(const hg_tile_view *view, int64_t row, int64_t column) {
    return (int64_t *)view->data + row * view->row_stride + column * view->step;
}

void hg_link_doubles(const hg_link_tile *t) {
    for (int64_t row = 0; row < t->rows; row++) {
        for (int64_t i = 0; i < t->columns; i++) {
            double x = *(double *)element(&t->x, row, i), *out = element(&t->out, row, i);
            if (t->function == HG_FN_SELECT)
                *out = *(double *)element(x != 0 ? &t->y : &t->z, row, i);
            else if (t->function < HG_FN_FIRST_BINARY)
                *out = real_of_one(t->function, x);
            else
                *out = real_of_two(t->function, x, *(double *)element(&t->y, row, i));
        }
    }
}

void hg_link_integers(const hg_link_tile *tile) {
    const hg_link_tile t = *tile;
    for (int64_t row = 0; row < t.rows; row++) {
        for (int64_t i = 0; i < t.columns; i++) {
            int64_t x = *(int64_t *)element(&t.x, row, i), *out = element(&t.out, row, i);
            if (t.function == HG_FN_SELECT)
                *out = *(int64_t *)element(x ? &t.y : &t.z, row, i);
            else if (t.function < HG_FN_FIRST_BINARY)
                *out = (int64_t)integer_of_one(t.function, x);
            else
                *out = (int64_t)integer_of_two(t.function, x, *(int64_t *)element(&t.y, row, i));
        }
    }
}
