/* Any bytes as a template. It is refused with a reason or renders UTF-8, and gives back all its memory. */
#include "models/text/jinja/jinja.h"

#include "models/text/tokenizer/characters.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    json_t *variables = json_loads(
        "{\"a\": \" \\u00e9 b,C\\n\", \"m\": [{\"r\": \"u\", \"c\": [1, 2.5, null]}, {\"r\": \"\"}]}", 0, NULL);
    hg_memory_budget budget = {.limit_bytes = 2 << 20};
    hg_arena arena = {.budget = &budget};
    hg_error err = {""};
    const hg_jinja *jinja;
    hg_span text;
    hg_status status = hg_jinja_parse((hg_span){(const char *)data, bytes}, &arena, &jinja, &err);
    fuzz_require(status == HG_OK || *err.text, "a refusal is explained");
    if (status == HG_OK) status = hg_jinja_render(jinja, variables, &arena, &text, &err);
    fuzz_require(status != HG_OK || hg_span_check(text, &err) == HG_OK, "the text is UTF-8");
    json_decref(variables);
    hg_arena_fini(&arena);
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "all memory is given back");
    return 0;
}
