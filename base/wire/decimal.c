/* Floats are converted in double arithmetic, whose 29 spare bits show when a result is too near a tie to trust. */
#include "base/wire/decimal.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"

enum { MAX_POWER = 79, MAX_TEXT_BYTES = 1024 };
#define ZEROS UINT64_C(0x3030303030303030) /* eight '0' characters */

/* digits * 10^exponent */
typedef struct {
    bool is_negative, is_special;
    bool is_cut; /* digits that are not zero did not fit */
    uint64_t digits;
    int64_t exponent;
} decimal;

/* value * 10^exponent, within four roundings. */
static double scale(double value, int exponent) {
    static const double ones[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    static const double sixteens[] = {1, 1e16, 1e32, 1e48, 1e64};
    double power = ones[abs(exponent) % 16] * sixteens[abs(exponent) / 16];
    return exponent < 0 ? value / power : value * power;
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static int64_t read_exponent(const char *at, const char *end) {
    bool is_negative = *at == '-';
    int64_t value = 0;
    for (at += !is_digit(*at); at < end; at++) value = hg_min(value * 10 + (*at - '0'), INT64_C(1) << 48);
    return is_negative ? -value : value;
}

/* Takes a fraction's digits eight at a time, while they are sure to fit. Returns the last character taken. */
static HG_INLINE const char *read_eights(decimal *number, const char *last, const char *end) {
    for (uint64_t lanes; end - last > 8 && number->digits < UINT64_MAX / 100000000; last += 8) {
        memcpy(&lanes, last + 1, sizeof lanes);
        if ((lanes & 0xf0f0f0f0f0f0f0f0) != ZEROS) break; /* no other character of a number shares their upper half */
        lanes -= ZEROS;
        lanes = (lanes * 10 + (lanes >> 8)) & 0x00ff00ff00ff00ff;
        lanes = (lanes * 100 + (lanes >> 16)) & 0x0000ffff0000ffff;
        number->digits = number->digits * 100000000 + (uint32_t)(lanes * 10000 + (lanes >> 32));
        number->exponent -= 8;
    }
    return last;
}

static HG_INLINE decimal read_decimal(const char *at, size_t length) {
    const char *end = at + length;
    decimal number = {.is_negative = *at == '-'};
    at += number.is_negative;
    number.is_special = !is_digit(*at);
    if (number.is_special) return number;
    bool is_fraction = false, is_full = false;
    for (; at < end; at++) {
        unsigned digit = (unsigned)*at - '0';
        if (digit > 9) {
            if (*at != '.') break;
            is_fraction = true;
            at = read_eights(&number, at, end);
        } else if (number.digits < UINT64_MAX / 10 ||
                   (number.digits == UINT64_MAX / 10 && digit <= UINT64_MAX % 10 && !is_full)) {
            number.digits = number.digits * 10 + digit;
            number.exponent -= is_fraction;
        } else {
            is_full = true;
            number.is_cut |= digit != 0;
            number.exponent += !is_fraction;
        }
    }
    if (at < end) number.exponent += read_exponent(at + 1, end);
    return number;
}

static bool terminate(char *copy, const char *text, size_t length) {
    if (length >= MAX_TEXT_BYTES) return false;
    memcpy(copy, text, length);
    copy[length] = 0;
    return true;
}

static bool is_near_float_tie(double value) {
    const uint64_t spare_bits = (1 << 29) - 1, tie = 1 << 28, margin = 16;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & spare_bits) - (tie - margin) <= 2 * margin;
}

bool hg_decimal_read_f32(const char *text, size_t length, float *out) {
    decimal number = read_decimal(text, length);
    if (!number.is_special && llabs(number.exponent) <= MAX_POWER) {
        double value = scale((double)number.digits, (int)number.exponent);
        if (value == 0 || (value > FLT_MIN && value < FLT_MAX && !is_near_float_tie(value))) {
            *out = hg_bits_float(hg_float_bits((float)value) | (uint32_t)number.is_negative << 31);
            return true;
        }
    }
    char copy[MAX_TEXT_BYTES];
    if (!terminate(copy, text, length)) return false;
    *out = strtof(copy, NULL);
    return number.is_special || isfinite(*out);
}

bool hg_decimal_read_f64(const char *text, size_t length, double *out) {
    char copy[MAX_TEXT_BYTES];
    if (!terminate(copy, text, length)) return false;
    *out = strtod(copy, NULL);
    return isfinite(*out) || read_decimal(text, length).is_special;
}

bool hg_decimal_read_integer(const char *text, size_t length, bool *is_negative, uint64_t *magnitude) {
    decimal number = read_decimal(text, length);
    if (number.is_special || number.is_cut) return false;
    for (; number.digits && number.exponent < 0; number.exponent++, number.digits /= 10)
        if (number.digits % 10) return false;
    for (; number.digits && number.exponent > 0; number.exponent--)
        if (__builtin_mul_overflow(number.digits, 10, &number.digits)) return false;
    *is_negative = number.is_negative && number.digits;
    *magnitude = number.digits;
    return true;
}

char *hg_decimal_write_integer(char *at, bool is_negative, uint64_t magnitude) {
    *at = '-';
    at += is_negative;
    char digits[2 * HG_DECIMAL_BYTES] = {0}, *end = digits + HG_DECIMAL_BYTES, *first = end;
    do *--first = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    memcpy(at, first, HG_DECIMAL_BYTES);
    return at + (end - first);
}

static char *write_word(char *at, const char *word) { return mempcpy(at, word, strlen(word)); }

static char *write_special(char *at, double value) {
    return write_word(at, isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
}

/* The fewest digits that lie safely between the ties on either side of a positive float. */
static HG_INLINE decimal shorten(float value) {
    if (!isfinite(value) || value == 0) return (decimal){0};
    uint32_t bits = hg_float_bits(value);
    double below = value - hg_bits_float(bits - 1), above = value == FLT_MAX ? below : hg_bits_float(bits + 1) - value;
    int binary_exponent = bits >> 23 ? (int)(bits >> 23) - 127 : ilogbf(value);
    int exponent = (binary_exponent * 78913 >> 18) - 8; /* 78913 / 2^18 is log10(2): nine digits or ten remain */
    double factor = scale(1, -exponent), margin = 1e-4, exact = value * factor;
    uint32_t low = (uint32_t)((value - below / 2) * factor + margin) + 1;
    uint32_t high = (uint32_t)((value + above / 2) * factor - margin);
    /* Nearly every float sheds two digits or fewer, and how many cannot be predicted: so no branch asks. */
    const uint32_t lows[] = {low, (low + 9) / 10, (low + 99) / 100}, highs[] = {high, high / 10, high / 100};
    static const double tenths[] = {1, 0.1, 0.01};
    int shed = (lows[1] <= highs[1]) + (lows[2] <= highs[2]);
    low = lows[shed];
    high = highs[shed];
    exact *= tenths[shed];
    for (exponent += shed; (low + 9) / 10 <= high / 10; exponent++) {
        low = (low + 9) / 10;
        high /= 10;
        exact *= 0.1;
    }
    return (decimal){.digits = hg_min(hg_max((int64_t)(exact + 0.5), low), high), .exponent = exponent};
}

/* Eight digits' values, a byte each and the first lowest: the number is halved three times, in one register's lanes. */
static uint64_t split_eight_digits(uint32_t value) {
    uint64_t lanes = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = (lanes * 5243 >> 19) & 0x0000007f0000007f;
    lanes = hundreds | (lanes - hundreds * 100) << 16;
    uint64_t tens = (lanes * 103 >> 10) & 0x000f000f000f000f;
    return tens | (lanes - tens * 10) << 8;
}

static void write_sixteen_digits(char *at, __uint128_t values) {
    const uint64_t low = (uint64_t)values | ZEROS, high = (uint64_t)(values >> 64) | ZEROS;
    memcpy(at, &low, sizeof low);
    memcpy(at + sizeof low, &high, sizeof high);
}

static HG_INLINE char *write_shortened(char *at, float value, decimal number) {
    if (!isfinite(value)) return write_special(at, value);
    *at = '-';
    at += hg_float_bits(value) >> 31;
    if (value == 0) return write_word(at, "0.0");

    int count = 1;
    HG_UNROLL for (uint64_t power = 10; power <= 100000000; power *= 10) count += number.digits >= power;
    const int point = count + (int)number.exponent; /* digits before the decimal point */
    const bool is_plain = point >= -4 && point <= 9;
    const int whole = is_plain ? (int)hg_max(point, 1) : 1;
    if (is_plain) count += whole - point; /* the leading zeros of 0.001 */

    __uint128_t values = (__uint128_t)split_eight_digits(number.digits % 100000000) << 64 | number.digits / 100000000
                                                                                                << 56;
    values >>= 8 * (16 - count);
    write_sixteen_digits(at, values);
    at[whole] = '.';
    write_sixteen_digits(at + whole + 1, values >> 8 * whole);
    at += hg_max(count, whole + 1) + 1;
    if (is_plain) return at;
    char power[HG_DECIMAL_ROOM_BYTES];
    *at++ = 'e';
    return mempcpy(at, power, hg_decimal_write_integer(power, point < 1, abs(point - 1)) - power);
}

char *hg_decimal_write_f32(char *at, float value) { return write_shortened(at, value, shorten(fabsf(value))); }

/* Each half of the work is one long chain of dependent instructions. In loops of their own, several overlap. */
char *hg_decimal_write_f32_list(char *at, const float *values, size_t count) {
    enum { BLOCK = 32 };
    for (size_t first = 0; first < count; first += BLOCK) {
        const size_t block = hg_min(BLOCK, count - first);
        decimal numbers[BLOCK];
        for (size_t i = 0; i < block; i++) numbers[i] = shorten(fabsf(values[first + i]));
        for (size_t i = 0; i < block; i++) {
            at = write_shortened(at, values[first + i], numbers[i]);
            *at++ = ',';
        }
    }
    return at - (count > 0);
}

char *hg_decimal_write_f64(char *at, double value) {
    if (!isfinite(value)) return write_special(at, value);
    int length = snprintf(at, HG_DECIMAL_ROOM_BYTES, "%.15g", value);
    if (strtod(at, NULL) != value) length = snprintf(at, HG_DECIMAL_ROOM_BYTES, "%.17g", value);
    return strpbrk(at, ".e") ? at + length : write_word(at + length, ".0");
}
