/* A cost table's JSON. What is read predicts a time for all that it knows, and can be written and read again. */
#include "policy/cost/table.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    static hg_cost_table table;
    hg_error err = {""};
    if (hg_cost_table_read(&table, (const char *)data, bytes, &err) != HG_OK) {
        fuzz_require(*err.text, "a refusal is explained");
        return 0;
    }
    for (hg_work_kind kind = 0; kind < HG_WORK_KIND_COUNT; kind++) {
        const hg_work work = {kind, {1, 1e3, 1e3, 0, 1e6, 0, 1e3, 1e3}};
        for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
            if (hg_cost_table_rates(&table, kind, p))
                fuzz_require(hg_cost_table_predict(&table, &work, p).ns >= 0, "a time is a number");
    }
    hg_arena arena = {0};
    const char *json;
    fuzz_require(hg_cost_table_write(&table, &arena, &json, &bytes, &err) == HG_OK, "it can be written");
    fuzz_require(hg_cost_table_read(&table, json, bytes, &err) == HG_OK, "it can be read again");
    hg_arena_fini(&arena);
    return 0;
}
