#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void hg_error_set(hg_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

void hg_error_prefix(hg_error *err, const char *format, ...) {
    const hg_error cause = *err;
    va_list args;
    va_start(args, format);
    /* A long name must not crowd out the cause. */
    vsnprintf(err->text, sizeof err->text / 3, format, args);
    va_end(args);
    size_t used = strlen(err->text);
    snprintf(err->text + used, sizeof err->text - used, ": %.*s", (int)(sizeof err->text - used - 3), cause.text);
}
