/* Number conversions, against the C library's. With an argument N, every Nth float is tried instead of a sample. */
#include <float.h>
#include <stdio.h>

#include "base/half.h"
#include "base/wire/decimal.h"
#include "tests/check.h"

typedef struct {
    char text[HG_DECIMAL_ROOM_BYTES];
} number;

static number write_f32(float value) {
    number out;
    *hg_decimal_write_f32(out.text, value) = 0;
    return out;
}

static void expect_read_like_strtof(const char *text) {
    float actual = 0, expected = strtof(text, NULL);
    bool fits = hg_decimal_read_f32(text, strlen(text), &actual);
    if (fits != (bool)isfinite(expected) || (fits && hg_float_bits(actual) != hg_float_bits(expected)))
        fail_msg("%s was read as %a, not %a", text, actual, expected);
}

static void expect_round_trip(uint32_t bits) {
    float value = hg_bits_float(bits);
    if (!isfinite(value)) return;
    const number written = write_f32(value);
    if (strlen(written.text) > HG_DECIMAL_F32_BYTES || hg_float_bits(strtof(written.text, NULL)) != bits ||
        hg_float_bits((float)strtod(written.text, NULL)) != bits)
        fail_msg("%a was written as %s", value, written.text);
    expect_read_like_strtof(written.text);
}

static void floats_come_back_exactly(void **state) {
    const uint64_t stride = *(uint64_t *)*state;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += stride) expect_round_trip(bits);
    for (uint32_t exponent = 0; exponent < 512; exponent++)
        for (int near = -2; near <= 2; near++) expect_round_trip((exponent << 23) + near);
    for (int power = -45; power <= 38; power++)
        for (int near = -2; near <= 2; near++) expect_round_trip(hg_float_bits((float)pow(10, power)) + near);
}

static void floats_are_written_briefly(void **state) {
    (void)state;
    static const char *const texts[] = {"0.0",     "-0.0",     "1.0",       "0.1",       "-2.5",         "100.0",
                                        "0.00001", "1.5e-6",   "1.0e10",    "3.141592",  "3.4028235e38", "1.0e-45",
                                        "NaN",     "Infinity", "-Infinity", "16777216.0"};
    for (size_t i = 0; i < HG_COUNT(texts); i++) assert_string_equal(write_f32(strtof(texts[i], NULL)).text, texts[i]);
}

static void ties_and_long_texts_are_rounded_correctly(void **state) {
    (void)state;
    for (uint32_t bits = 1; bits < 0x7f7fffff; bits += 300007) {
        double tie = ((double)hg_bits_float(bits) + hg_bits_float(bits + 1)) / 2;
        const double near[] = {tie, nextafter(tie, 0), nextafter(tie, INFINITY), hg_bits_float(bits)};
        for (size_t i = 0; i < HG_COUNT(near); i++) {
            char text[200];
            snprintf(text, sizeof text, "%.*g", i == 0 && bits % 2 ? 120 : 17, near[i]);
            expect_read_like_strtof(text);
        }
    }
    static const char *const texts[] = {"-0",
                                        "0e999999999999999999999",
                                        "1e-999999999999999999999",
                                        "1E+2",
                                        "1e39",
                                        "1e-46",
                                        "3.4028235677973366e38",
                                        "3.4028235677973367e38",
                                        "1e400",
                                        "123456789012345678901234567890",
                                        "0.000000000000000000000000000000000001"};
    for (size_t i = 0; i < HG_COUNT(texts); i++) expect_read_like_strtof(texts[i]);
}

static void doubles_come_back_exactly(void **state) {
    (void)state;
    const double values[] = {0.1, -0.0, 1, 1.0 / 3, -DBL_MAX, -DBL_MIN, DBL_TRUE_MIN, 9007199254740993.0, INFINITY};
    for (size_t i = 0; i < HG_COUNT(values); i++) {
        char text[HG_DECIMAL_ROOM_BYTES];
        size_t length = hg_decimal_write_f64(text, values[i]) - text;
        double back;
        assert_in_range(length, 3, HG_DECIMAL_BYTES);
        assert_true(hg_decimal_read_f64(text, length, &back));
        assert_memory_equal(&back, &values[i], sizeof back);
    }
    assert_false(hg_decimal_read_f64("1e309", 5, &(double){0}));
}

static void integers_are_exact_or_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"0", "0"},
                                           {"-0.0", "0"},
                                           {"-17", "-17"},
                                           {"2.000", "2"},
                                           {"12e2", "1200"},
                                           {"1500e-2", "15"},
                                           {"0e99999", "0"},
                                           {"9007199254740993", "9007199254740993"},
                                           {"18446744073709551615", "18446744073709551615"},
                                           {"18446744073709551615.0", "18446744073709551615"},
                                           {"18446744073709551616", NULL},
                                           {"18446744073709551620", NULL},
                                           {"184467440737095516160e-2", NULL},
                                           {"1e20", NULL},
                                           {"1.5", NULL},
                                           {"1e-1", NULL},
                                           {"1.00000000000000000000000001", NULL},
                                           {"NaN", NULL},
                                           {"-Infinity", NULL}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        bool is_negative;
        uint64_t magnitude;
        bool is_whole = hg_decimal_read_integer(cases[i][0], strlen(cases[i][0]), &is_negative, &magnitude);
        if (is_whole != (cases[i][1] != NULL)) fail_msg("%s was misjudged", cases[i][0]);
        if (!is_whole) continue;
        number written;
        *hg_decimal_write_integer(written.text, is_negative, magnitude) = 0;
        assert_string_equal(written.text, cases[i][1]);
    }
}

int main(int argc, char **argv) {
    uint64_t stride = argc > 1 ? strtoull(argv[1], NULL, 10) : 20011;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(floats_come_back_exactly, &stride),
        cmocka_unit_test(floats_are_written_briefly),
        cmocka_unit_test(ties_and_long_texts_are_rounded_correctly),
        cmocka_unit_test(doubles_come_back_exactly),
        cmocka_unit_test(integers_are_exact_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
