/* Paths and small files, with errors that name them. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/status.h"

/* Gives HG_IO: "cannot `verb` `path`", and errno's words. */
#define hg_path_fail(err, verb, path) hg_fail(err, HG_IO, "cannot %s %s: %s", verb, path, strerror(errno))

HG_MUST_CHECK hg_status hg_path_format(char out[PATH_MAX], hg_error *err, const char *format, ...) HG_PRINTF(3, 4);
const char *hg_path_last_part(const char *path);
/* Makes the folders that lead to a file. */
HG_MUST_CHECK hg_status hg_path_make_parents(const char *path, hg_error *err);
/* Readers see the old text or the new, never a part. */
HG_MUST_CHECK hg_status hg_path_replace(const char *path, const char *text, hg_error *err);
