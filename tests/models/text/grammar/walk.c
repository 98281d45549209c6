#include "tests/models/text/grammar/walk.h"

#include <math.h>

#include "models/text/tokenizer/characters.h"

static void write_token(hg_text *json, const char *token, size_t bytes, int id) {
    char spelling[256], *end = spelling;
    for (size_t i = 0; i < bytes; i++) end = hg_character_put(end, hg_character_of_byte(token[i]));
    hg_text_quote_bytes(json, id ? "," : "", spelling, end - spelling);
    hg_text_print(json, ":%d", id);
}

hg_status walk_tokenizer_create(hg_memory_budget *budget, hg_tokenizer **out, hg_error *err) {
    static const char *const longer[] = {"{\"",
                                         "\":",
                                         "\",",
                                         "\"}",
                                         "\"]",
                                         " \"",
                                         "}}",
                                         "},",
                                         "\\\"",
                                         "\\u",
                                         "\n  ",
                                         "true",
                                         "10",
                                         "0.",
                                         "ab",
                                         "\xc3\xa9",
                                         "\xe2\x82",
                                         "\x82\xac\"",
                                         "nine long",
                                         "seventeen letters",
                                         "this token has thirty-three bytes",
                                         ">\n{",
                                         "</"};
    static const char *const special[] = {"<s>",          "</s>",         "<think>", "</think>",  "<tool_call>",
                                          "</tool_call>", "[TOOL_CALLS]", "[ARGS]",  "[CALL_ID]", "<|python_tag|>"};
    hg_arena arena = {.budget = budget};
    hg_text json = {.arena = &arena, .err = err};
    hg_text_print(&json, "{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, \"decoder\": "
                         "{\"type\": \"ByteLevel\"},"
                         "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    int id = 0;
    for (; id < 256; id++) write_token(&json, &(char){(char)id}, 1, id);
    for (size_t i = 0; i < HG_COUNT(longer); i++) write_token(&json, longer[i], strlen(longer[i]), id++);
    hg_text_print(&json, ",\" \":%d}}, \"added_tokens\": [", id);
    for (size_t i = 0; i < HG_COUNT(special); i++)
        hg_text_print(&json, "%s{\"content\": \"%s\", \"special\": true}", i ? "," : "", special[i]);
    hg_text_print(&json, "]}");
    const hg_status status = json.has_failed ? HG_NO_MEMORY : hg_tokenizer_parse(hg_text_span(&json), budget, out, err);
    hg_arena_fini(&arena);
    return status;
}

static uint32_t draw(walker *walk, uint32_t below) {
    walk->seed = walk->seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(walk->seed >> 33) % below;
}

/* -1 if the mask leaves none. */
static int32_t pick(walker *walk, const float *logits, bool closes) {
    int32_t picked = -1;
    uint32_t total = 0;
    for (int32_t id = 0; id < hg_tokenizer_size(walk->tokenizer); id++) {
        if (isinf(logits[id])) continue;
        const hg_span token = hg_tokenizer_bytes(walk->tokenizer, id);
        const bool is_closer =
            strchr("\"]}@.", token.data[token.bytes - 1]) || hg_tokenizer_is_special(walk->tokenizer, id);
        const uint32_t weight = closes && is_closer ? 300 : (uint8_t)*token.data < 0x80 ? 4 : 1;
        if (draw(walk, total += weight) < weight) picked = id;
    }
    return picked;
}

static hg_status mask(const walker *walk, hg_matcher *matcher, float *logits, hg_error *err) {
    memset(logits, 0, hg_tokenizer_size(walk->tokenizer) * sizeof *logits);
    return hg_matcher_mask(matcher, logits, hg_tokenizer_size(walk->tokenizer), err);
}

hg_status walk_at_random(walker *walk, size_t most_tokens, hg_text *out, bool *has_ended) {
    *has_ended = false;
    float *logits = hg_arena_array(out->arena, hg_tokenizer_size(walk->tokenizer), sizeof *logits, out->err);
    if (!logits) return HG_NO_MEMORY;
    hg_matcher *matcher;
    hg_status status = hg_matcher_create(walk->grammar, walk->index, out->arena->budget, &matcher, out->err);
    const uint32_t patience = 1 + draw(walk, 6);
    for (size_t count = 0; status == HG_OK && count < most_tokens; count++) {
        if ((status = mask(walk, matcher, logits, out->err)) != HG_OK) break;
        const int32_t id = pick(walk, logits, !draw(walk, patience) || count > 200);
        if ((*has_ended = hg_matcher_is_complete(matcher) && (id < 0 || !draw(walk, 2 * patience)))) break;
        status = hg_matcher_accept(matcher, id, out->err);
        const hg_span token = hg_tokenizer_bytes(walk->tokenizer, id);
        if (status == HG_OK) hg_text_add(out, token.data, token.bytes);
    }
    hg_matcher_destroy(matcher);
    return status == HG_OK ? hg_text_status(out) : status;
}

hg_status walk_along(const walker *walk, hg_span text, hg_arena *arena, bool *fits, hg_error *err) {
    *fits = true;
    hg_encoding encoding;
    HG_TRY(hg_tokenizer_encode(walk->tokenizer, &(hg_encode_request){.text = text, .omits_template = true}, arena,
                               &encoding, err));
    float *logits = hg_arena_array(arena, hg_tokenizer_size(walk->tokenizer), sizeof *logits, err);
    if (!logits) return HG_NO_MEMORY;
    hg_matcher *matcher;
    hg_status status = hg_matcher_create(walk->grammar, walk->index, arena->budget, &matcher, err);
    for (size_t i = 0; status == HG_OK && *fits && i < encoding.count; i++) {
        status = mask(walk, matcher, logits, err);
        *fits = !isinf(logits[encoding.ids[i]]);
        if (status == HG_OK && *fits) status = hg_matcher_accept(matcher, encoding.ids[i], err);
    }
    *fits = *fits && status == HG_OK && hg_matcher_is_complete(matcher);
    hg_matcher_destroy(matcher);
    return status;
}
