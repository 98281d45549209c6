/* What the clients' tests share: a server with keys, and a shell in its folder. */
#pragma once

#include "tests/server/end_to_end/program.h"

typedef struct {
    char text[8192];
} test_text;

/* Writes keys.ini. The keys are "tenant-key" for tenant a, "scarce-key" for b with one request a month, and
 * "admin-key". */
void test_write_keys(const test_program *program);
/* A group's set-up. It serves "twice it" (x FP32[N,3] gives is_positive and y), "text" and "encoder", also on
 * http.sock. */
int test_start_with_models(void **state);
test_text test_url(const test_program *program);
/* Expects that exit status, and gives standard output and standard error together. The built programs are on the path.
 */
test_text test_shell(const test_program *program, int exit_status, const char *format, ...) HG_PRINTF(3, 4);
