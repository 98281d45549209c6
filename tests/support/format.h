/* Formatting that tests need not check. */
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* The caller frees the text. */
static inline char *test_format(const char *format, va_list arguments) {
    char *text;
    if (vasprintf(&text, format, arguments) < 0) abort();
    return text;
}
