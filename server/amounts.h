/* Values as people type them, in flags, the config file and headers. A message says what was expected. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

/* From 1 to `most`. */
HG_MUST_CHECK hg_status hg_parse_count(const char *text, int64_t most, int64_t *out, hg_error *err);
/* "512M", "1.5GiB", "2Gi" and "2gb" all count in powers of 1024. */
HG_MUST_CHECK hg_status hg_parse_bytes(const char *text, size_t *out, hg_error *err);
/* Also true or false, on or off, and 1 or 0; in any case. */
HG_MUST_CHECK hg_status hg_parse_yes_or_no(const char *text, bool *out, hg_error *err);
