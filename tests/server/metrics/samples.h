/* Reads Prometheus's text format, as far as these tests need. */
#pragma once

#include <math.h>

#include "tests/check.h"

/* Of the lines that start so. */
static inline double sum_samples(const char *text, const char *start, size_t *count) {
    double sum = 0;
    *count = 0;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (strncmp(line, start, strlen(start)) != 0) continue;
        sum += strtod(memrchr(line, ' ', end - line), NULL);
        ++*count;
    }
    return sum;
}

static inline size_t count_samples(const char *text, const char *start) {
    size_t count;
    sum_samples(text, start, &count);
    return count;
}

/* The value of the one line that starts so. */
static inline double sample(const char *text, const char *start) {
    size_t count;
    double value = sum_samples(text, start, &count);
    if (count != 1) fail_msg("%zu lines start with %s", count, start);
    return value;
}

#define expect_sample(text, start, value) assert_int_equal(llround(sample(text, start) * 1e6), llround((value)*1e6))
