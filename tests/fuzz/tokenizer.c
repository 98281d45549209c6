/* Any bytes as a tokenizer.json, and after a NUL as a text. Whatever loads must give ids that it has, keep to a
 * truncation, decode any ids to UTF-8, and give back all its memory. */
#include "models/text/tokenizer/characters.h"
#include "tests/fuzz/require.h"

static const char any_text[] =
    "Abc aab<s> <m> [CLS] 12.\xc3\xa9\x65\xcc\x81\xcc\xa3 \xe2\x82\xac\r\n\xf0\x9f\x98\x80<end>";

static void check_stream(const hg_tokenizer *tokenizer, hg_span choices, hg_arena *arena) {
    hg_error err;
    hg_text out = {.arena = arena, .err = &err};
    hg_token_stream stream = {.tokenizer = tokenizer, .skips_special = choices.bytes % 2};
    for (size_t i = 0; i <= choices.bytes; i++, out.bytes = 0) {
        const int32_t id = i < choices.bytes ? (uint8_t)choices.data[i] % hg_tokenizer_size(tokenizer) : -1;
        hg_status status = id < 0 ? hg_token_stream_finish(&stream, &out) : hg_token_stream_push(&stream, id, &out);
        if (status != HG_OK) return;
        fuzz_require(hg_span_check(hg_text_span(&out), &err) == HG_OK, "a piece is whole characters");
    }
}

static void check_text(const hg_tokenizer *tokenizer, hg_span text, hg_arena *arena) {
    const size_t choice = text.bytes;
    const hg_encode_request request = {.text = text,
                                       .pair = choice & 1 ? hg_span_of(any_text) : (hg_span){0},
                                       .ignores_special = choice & 2,
                                       .truncate_to = choice & 4 ? choice % 11 : 0,
                                       .truncates_start = choice & 8};
    hg_error err = {""};
    hg_encoding encoding;
    hg_status status = hg_tokenizer_encode(tokenizer, &request, arena, &encoding, &err);
    fuzz_require(status == HG_OK || *err.text, "a refusal is explained");
    fuzz_require(!request.truncate_to || encoding.count <= request.truncate_to, "truncation holds");
    for (size_t i = 0; i < encoding.count; i++)
        fuzz_require(hg_tokenizer_bytes(tokenizer, encoding.ids[i]).data != NULL, "each id has a token");
    check_stream(tokenizer, text, arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const hg_span input = {(const char *)data, bytes}, json = {input.data, strnlen(input.data, bytes)};
    hg_memory_budget budget = {.limit_bytes = 8 << 20};
    hg_arena arena = {.budget = &budget};
    hg_error err = {""};
    hg_tokenizer *tokenizer;
    if (hg_tokenizer_parse(json, &budget, &tokenizer, &err) == HG_OK) {
        check_text(tokenizer, hg_span_of(any_text), &arena);
        check_text(tokenizer, json, &arena);
        if (json.bytes < bytes) check_text(tokenizer, hg_span_from(input, json.bytes + 1), &arena);
    } else {
        fuzz_require(*err.text, "a refusal is explained");
    }
    hg_arena_fini(&arena);
    hg_tokenizer_destroy(tokenizer);
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "all memory is given back");
    return 0;
}
