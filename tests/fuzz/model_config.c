/* Any bytes as a config.pbtxt, or as its JSON. What is taken names no file outside its folder, what is not has a
 * reason, and the memory stays in proportion. */
#include "server/repository/config.h"
#include "tests/fuzz/require.h"

static bool stays_inside(const char *name) {
    return !name || (name[0] != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_memory_budget budget = {.limit_bytes = (1 << 20) + 256 * bytes};
    hg_arena arena = {.budget = &budget};
    hg_error err = {""};
    hg_model_config config = hg_model_config_default("folder", &arena);
    const hg_status status = hg_model_config_parse(&config, (const char *)data, bytes, bytes && *data == '{', &err);
    fuzz_require(status == HG_OK, "it fits in memory");
    fuzz_require(!config.refusals.count || *hg_findings_join(&config.refusals).text, "a refusal is explained");
    fuzz_require(stays_inside(config.default_model_filename), "the model is inside its folder");
    for (const hg_config_port *port = config.outputs; port; port = port->next)
        fuzz_require(port->name && port->dims.rank <= HG_MAX_RANK && stays_inside(port->label_filename),
                     "an output is sound");
    hg_arena_fini(&arena);
    return 0;
}
