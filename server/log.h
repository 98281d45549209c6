/* The log: a line at a time on standard error, with control characters escaped. Safe from any thread. */
#pragma once

#include "base/compiler.h"

typedef enum { HG_LOG_INFO, HG_LOG_WARNING, HG_LOG_ERROR } hg_log_level;

void hg_log(hg_log_level level, const char *format, ...) HG_PRINTF(2, 3);
