/* A fuzzer's assertion. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

static inline void fuzz_require(int holds, const char *claim) {
    if (holds) return;
    fprintf(stderr, "not true: %s\n", claim);
    abort();
}
