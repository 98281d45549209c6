/* Numbers to and from JSON's text, exactly and quickly. NaN, Infinity and -Infinity are spelled so, as Triton's
 * clients spell them. Text to be read is a valid JSON number or one of those three, and need not be terminated. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

enum {
    HG_DECIMAL_F32_BYTES = 16, /* the longest text of a float */
    HG_DECIMAL_BYTES = 24,     /* the longest text of any number */
    HG_DECIMAL_ROOM_BYTES = 32 /* what a writer may touch, whatever it returns */
};

/* Correctly rounded. False for a finite number too large for the type, or over 1,023 characters long. */
bool hg_decimal_read_f32(const char *text, size_t length, float *out);
bool hg_decimal_read_f64(const char *text, size_t length, double *out);
/* False unless the number is whole (1.0 and 1e3 are) and its magnitude fits. Zero is never negative. */
bool hg_decimal_read_integer(const char *text, size_t length, bool *is_negative, uint64_t *magnitude);

/* Each returns the end of its text, which is not terminated. A float's text gives it back, whether it is read as a
 * float or as a double that is then narrowed. */
char *hg_decimal_write_f32(char *at, float value);
/* With commas between them. */
char *hg_decimal_write_f32_list(char *at, const float *values, size_t count);
char *hg_decimal_write_f64(char *at, double value);
char *hg_decimal_write_integer(char *at, bool is_negative, uint64_t magnitude);
