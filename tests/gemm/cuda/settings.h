/* Sets the stand-in up for one test. */
#pragma once

#include <stdio.h>

#include "tests/check.h"
#include "tests/gemm/cuda/standin/standin.h"

/* `name` is what follows HELMGEMM_STANDIN_. */
static inline void standin_set(const char *name, const char *value) {
    char variable[64];
    snprintf(variable, sizeof variable, "HELMGEMM_STANDIN_%s", name);
    setenv(variable, value, 1);
    standin_reset();
}

/* A cmocka teardown: it restores the defaults, and fails if the test left anything behind. */
static inline int standin_tidy(void **state) {
    (void)state;
    const char *const names[] = {"CARDS", "MEMORY_MIB", "CAPABILITY", "MISSING", "FAIL", "FAULT_FILE"};
    for (size_t i = 0; i < HG_COUNT(names); i++) standin_set(names[i], "");
    return standin_count().live_objects == 0 ? 0 : -1;
}

#define standin_test(test) cmocka_unit_test_teardown(test, standin_tidy)
