/* cmocka, and the assertions on statuses that all tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/status.h"

/* The `abort` is never reached: it tells the compiler and the analyser that a failure does not return. */
static inline void expect_ok(hg_status status, const hg_error *err) {
    if (status == HG_OK) return;
    fail_msg("status %d: %s", status, err->text);
    abort();
}

static inline void expect_error(hg_status status, hg_status wanted, const hg_error *err, const char *words) {
    if (status == HG_OK) fail_msg("succeeded, but should fail with \"%s\"", words);
    if (status != wanted) fail_msg("status %d, not %d: %s", status, wanted, err->text);
    if (!strstr(err->text, words)) fail_msg("\"%s\" lacks \"%s\"", err->text, words);
}
