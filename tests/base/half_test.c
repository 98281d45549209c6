/* Every value of both 16-bit formats, and every tie between two of them, against IEEE 754's definition. */
#include "base/half.h"
#include "tests/check.h"

typedef struct {
    int fraction_bits, bias;
    float (*widen)(uint16_t half);
    uint16_t (*narrow)(float value);
} format;

/* Infinity's pattern gives the value that a wider exponent would have next. */
static double defined_value(const format *f, int bits) {
    int exponent = bits >> f->fraction_bits, fraction = bits & ((1 << f->fraction_bits) - 1);
    if (exponent == 0) return ldexp(fraction, 1 - f->bias - f->fraction_bits);
    return ldexp(fraction + (1 << f->fraction_bits), exponent - f->bias - f->fraction_bits);
}

static void check_format(const format *f) {
    int infinity = (2 * f->bias + 1) << f->fraction_bits;
    for (int sign = 0; sign <= 0x8000; sign += 0x8000) {
        float one = sign ? -1.0f : 1.0f;
        for (int bits = 0; bits < infinity; bits++) {
            float value = one * (float)defined_value(f, bits);
            float tie = one * (float)((defined_value(f, bits) + defined_value(f, bits + 1)) / 2);
            assert_int_equal(hg_float_bits(f->widen(sign | bits)), hg_float_bits(value));
            assert_int_equal(f->narrow(value), sign | bits);
            assert_int_equal(f->narrow(tie), sign | (bits + bits % 2));
            assert_int_equal(f->narrow(nextafterf(tie, 0)), sign | bits);
            assert_int_equal(f->narrow(nextafterf(tie, one * INFINITY)), sign | (bits + 1));
        }
        assert_true(f->widen(sign | infinity) == one * INFINITY);
        assert_int_equal(f->narrow(one * INFINITY), sign | infinity);
        for (int bits = infinity + 1; bits < 0x8000; bits++) assert_true(isnan(f->widen(sign | bits)));
    }
    /* NaNs whose set bits would all be cut off, or would all carry. */
    assert_true(isnan(f->widen(f->narrow(hg_bits_float(0x7f800001)))));
    assert_true(isnan(f->widen(f->narrow(hg_bits_float(0xffffffff)))));
}

static void f16_is_binary16(void **state) {
    (void)state;
    check_format(&(format){10, 15, hg_f16_widen, hg_f16_narrow});
}

static void bf16_is_the_top_of_binary32(void **state) {
    (void)state;
    check_format(&(format){7, 127, hg_bf16_widen, hg_bf16_narrow});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(f16_is_binary16),
                                       cmocka_unit_test(bf16_is_the_top_of_binary32)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
