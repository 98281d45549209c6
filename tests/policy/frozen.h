/* The cost tables of tests/policy/tables, which no machine's speed changes. */
#pragma once

#include <stdio.h>

#include "policy/cost/table.h"
#include "tests/check.h"
#include "tests/support/files.h"

enum { CPU, GPU, FPGA, FROZEN_COUNT };

/* One for each of the three devices. */
static inline const hg_cost_table *const *frozen_tables(void) {
    static const char *const names[FROZEN_COUNT] = {"zen3", "h100", "fpga"};
    static hg_cost_table tables[FROZEN_COUNT];
    static const hg_cost_table *list[FROZEN_COUNT];
    for (int i = 0; i < FROZEN_COUNT && !list[FROZEN_COUNT - 1]; i++) {
        char path[4096];
        size_t bytes;
        hg_error err;
        snprintf(path, sizeof path, "%s/%s.json", TABLES, names[i]);
        char *json = test_file_read(path, &bytes);
        expect_ok(hg_cost_table_read(&tables[i], json, bytes, &err), &err);
        free(json);
        list[i] = &tables[i];
    }
    return list;
}
