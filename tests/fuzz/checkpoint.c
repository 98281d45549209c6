/* A config.json, a zero byte and a model.safetensors give either an error with a message, or a model. */
#include <string.h>

#include "models/checkpoint/reader.h"
#include "models/model.h"
#include "tests/fuzz/model_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const uint8_t *zero = memchr(data, 0, bytes);
    if (!zero) return -1;
    fuzz_write_file(HG_CHECKPOINT_CONFIG, data, zero - data);
    fuzz_write_file(HG_CHECKPOINT_WEIGHTS, zero + 1, data + bytes - zero - 1);
    hg_memory_budget budget = {.limit_bytes = 64 << 20};
    hg_model *model;
    hg_error err = {""};
    bool is_loaded = hg_model_load(".", &budget, &model, &err) == HG_OK;
    fuzz_require(is_loaded || *err.text, "a failure has a message");
    fuzz_require(hg_checkpoint_check(".", &err) == HG_OK || !is_loaded, "a config that loads passes the check");
    hg_model_destroy(model);
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "all memory is given back");
    return 0;
}
