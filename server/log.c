#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

enum { MAX_MESSAGE_BYTES = 2048 };

void hg_escape_controls(char *out, const char *text) {
    while (*text) {
        const size_t bytes = hg_utf8_printable_bytes(text);
        out = bytes ? mempcpy(out, text, bytes) : out + sprintf(out, "\\x%02x", (unsigned char)*text);
        text += hg_max(bytes, 1);
    }
    *out = '\0';
}

void hg_log(hg_log_level level, const char *format, ...) {
    static const char *const labels[] = {
        [HG_LOG_INFO] = "", [HG_LOG_WARNING] = "warning: ", [HG_LOG_ERROR] = "error: "};
    char message[MAX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char escaped[MAX_MESSAGE_BYTES * HG_ESCAPE_BYTES];
    hg_escape_controls(escaped, message);
    fprintf(stderr, "helmgemm: %s%s\n", labels[level], escaped);
}
