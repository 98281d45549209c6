#include "server/events.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"

void hg_announce(hg_ledger *ledger, hg_log_level level, hg_event event, const char *format, ...) {
    char detail[4 * sizeof(hg_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    hg_log(level, "%s", detail);
    event.at_us = hg_wall_us();
    event.detail = detail;
    if (ledger) hg_ledger_note(ledger, &event);
}
