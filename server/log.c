#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

enum { MAX_MESSAGE_BYTES = 2048 };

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
