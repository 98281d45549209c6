/* Any JSON as a schema. It is refused with a reason, or its grammar has no dead end and writes JSON. */
#include "tests/fuzz/require.h"
#include "tests/models/text/grammar/walk.h"

static void check_grammar(walker *walk, hg_arena *arena) {
    hg_error err;
    hg_text text = {.arena = arena, .err = &err};
    bool has_ended;
    const hg_status status = walk_at_random(walk, 100, &text, &has_ended);
    fuzz_require(status == HG_OK || status == HG_NO_MEMORY, err.text);
    if (!has_ended) return;
    json_error_t fault;
    json_t *value =
        json_loadb(text.data, text.bytes, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    fuzz_require(value || json_error_code(&fault) == json_error_null_byte_in_key, "the text is JSON");
    json_decref(value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    static hg_tokenizer *tokenizer;
    static hg_token_index *index;
    hg_error err = {""};
    if (!tokenizer)
        fuzz_require(walk_tokenizer_create(NULL, &tokenizer, &err) == HG_OK &&
                         hg_token_index_create(tokenizer, NULL, &index, &err) == HG_OK,
                     err.text);
    json_t *schema = json_loadb((const char *)data, bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!schema) return 0;
    hg_memory_budget budget = {.limit_bytes = 4 << 20};
    hg_arena arena = {.budget = &budget};
    walker walk = {tokenizer, index, NULL, bytes};
    const hg_status status = hg_grammar_from_schema(schema, &arena, &walk.grammar, &err);
    json_decref(schema);
    fuzz_require(status == HG_OK || *err.text, "a refusal is explained");
    if (status == HG_OK) check_grammar(&walk, &arena);
    hg_arena_fini(&arena);
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "all memory is given back");
    return 0;
}
