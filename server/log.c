#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_MESSAGE_BYTES = 2048, ESCAPE_BYTES = 4 };

void hg_log(hg_log_level level, const char *format, ...) {
    static const char *const labels[] = {
        [HG_LOG_INFO] = "", [HG_LOG_WARNING] = "warning: ", [HG_LOG_ERROR] = "error: "};
    char message[MAX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char escaped[MAX_MESSAGE_BYTES * ESCAPE_BYTES];
    size_t length = 0;
    for (const char *each = message; *each; each++) {
        unsigned char byte = (unsigned char)*each;
        if (byte < ' ' || byte == 0x7f)
            length += (size_t)sprintf(escaped + length, "\\x%02x", byte);
        else
            escaped[length++] = *each;
    }
    fprintf(stderr, "helmgemm: %s%.*s\n", labels[level], (int)length, escaped);
}
