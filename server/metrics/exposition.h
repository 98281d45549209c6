/* Writes Prometheus's text format, version 0.0.4. */
#pragma once

#include "base/wire/text.h"

/* Starts a family. `help` holds no backslash or line break. */
void hg_expose_family(hg_text *text, const char *name, const char *type, const char *help);
/* Prints `before`, and then a label's value in quotes. Bytes that are not UTF-8 become '?'. */
void hg_expose_label(hg_text *text, const char *before, const char *value);
/* Ends a sample with a value that is not negative. Millionths are printed exactly, as a decimal fraction. */
void hg_expose_count(hg_text *text, int64_t count);
void hg_expose_millionths(hg_text *text, int64_t millionths);
