#include "base/small_types.h"

#include <math.h>

/* Codes here have no sign bit. Zero stands for a code that the type lacks. */
typedef struct {
    int mantissa_bits, bias;
    uint8_t largest, infinity, nan;
    bool has_one_zero; /* and the code of -0 is its only NaN */
} float_format;

static const float_format formats[HG_TYPE_COUNT] = {
    [HG_F8E4M3FN] = {3, 7, 0x7e, .nan = 0x7f},
    [HG_F8E4M3FNUZ] = {3, 8, 0x7f, .nan = 0x80, .has_one_zero = true},
    [HG_F8E5M2] = {2, 15, 0x7b, .infinity = 0x7c, .nan = 0x7e},
    [HG_F8E5M2FNUZ] = {2, 16, 0x7f, .nan = 0x80, .has_one_zero = true},
    [HG_F6E2M3] = {3, 1, .largest = 0x1f},
    [HG_F6E3M2] = {2, 3, .largest = 0x1f},
    [HG_F4E2M1] = {1, 1, .largest = 0x7},
};

enum { POWER_BIAS = 127, POWER_LARGEST = 0xfe, POWER_NAN = 0xff };

static bool is_signed_integer(hg_type type) { return type == HG_I4 || type == HG_I2; }

static unsigned sign_bit(hg_type type) { return 1u << (hg_type_bits(type) - 1); }

uint8_t hg_small_code(hg_type type, unsigned bits) {
    const unsigned sign = sign_bit(type), low = bits & (2 * sign - 1);
    return (uint8_t)(is_signed_integer(type) ? (low ^ sign) - sign : low);
}

float hg_small_widen(hg_type type, uint8_t code) {
    if (!hg_type_is_small_float(type)) return is_signed_integer(type) ? (float)(int8_t)code : (float)code;
    if (type == HG_F8E8M0) return code == POWER_NAN ? NAN : ldexpf(1, code - POWER_BIAS);
    const float_format *f = &formats[type];
    const unsigned size = code & (sign_bit(type) - 1), one = 1u << f->mantissa_bits, exponent = size / one;
    const float sign = code & sign_bit(type) ? -1 : 1;
    if (f->has_one_zero && code == f->nan) return NAN;
    if (size > f->largest) return copysignf(size == f->infinity ? INFINITY : NAN, sign);
    const unsigned steps = exponent ? one + size % one : size;
    return sign * ldexpf((float)steps, (int)hg_max(exponent, 1) - f->bias - f->mantissa_bits);
}

static uint8_t narrow_to_power(double value, hg_small_rounding rounding) {
    const double size = fabs(value);
    if (isnan(value)) return POWER_NAN;
    if (size < 0x1p-127) return rounding.overflows ? POWER_NAN : 0;
    if (size > 0x1p127) return rounding.overflows ? POWER_NAN : POWER_LARGEST;
    const int exponent = ilogb(size);
    const double mantissa = ldexp(size, -exponent);
    const bool goes_up =
        rounding.exponent == HG_ROUND_UP ? mantissa > 1 : rounding.exponent == HG_ROUND_NEAREST && mantissa >= 1.5;
    return (uint8_t)(exponent + goes_up + POWER_BIAS);
}

static uint8_t narrow_to_float(hg_type type, double value, bool overflows) {
    const float_format *f = &formats[type];
    const unsigned sign = signbit(value) ? sign_bit(type) : 0;
    /* A type with no NaN gives the zero of the other sign for one, as ONNX's own conversions do. */
    if (isnan(value)) return (uint8_t)(f->nan ? sign | f->nan : sign ^ sign_bit(type));
    const double size = fmin(fabs(value), 0x1p64);
    const int least = 1 - f->bias, exponent = ilogb(fmax(size, ldexp(1, least)));
    /* A mantissa that rounds up to the next power carries into the exponent. */
    unsigned code = (unsigned)rint(ldexp(size, f->mantissa_bits - exponent)) + ((exponent - least) << f->mantissa_bits);
    if (code > f->largest) code = !overflows || !f->nan ? f->largest : f->infinity ? f->infinity : f->nan;
    return (uint8_t)(code == 0 && f->has_one_zero ? 0 : sign | code);
}

uint8_t hg_small_narrow(hg_type type, double value, hg_small_rounding rounding) {
    if (type == HG_F8E8M0) return narrow_to_power(value, rounding);
    if (hg_type_is_small_float(type)) return narrow_to_float(type, value, rounding.overflows);
    return hg_small_code(type, fabs(value) < 0x1p63 ? (unsigned)(int64_t)value : 0);
}

size_t hg_tensor_packed_bytes(const hg_tensor *tensor) {
    return hg_divide_up(hg_shape_elements(&tensor->shape) * hg_type_bits(tensor->type), 8);
}

void hg_tensor_unpack(const hg_tensor *tensor) {
    const int bits = hg_type_bits(tensor->type);
    if (bits >= 8) return;
    uint8_t *data = tensor->data, codes[UINT8_MAX + 1];
    for (unsigned low = 0; low < sizeof codes; low++) codes[low] = hg_small_code(tensor->type, low);
    /* From the end, no element overwrites a byte that an earlier one still needs. */
    for (int64_t i = hg_shape_elements(&tensor->shape); i-- > 0;) {
        const int64_t byte = i * bits / 8, shift = i * bits % 8;
        const unsigned pair = data[byte] | (shift + bits > 8 ? data[byte + 1] << 8 : 0);
        data[i] = codes[pair >> shift & UINT8_MAX];
    }
}
