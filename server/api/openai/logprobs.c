#include "server/api/openai/logprobs.h"

#include <utf8proc.h>

#include "base/wire/decimal.h"

/* OpenAI's word for "never", since JSON has no infinity. */
static const float LEAST_LOGPROB = -9999;

static void separate(hg_text *list) {
    if (list->bytes) hg_text_add(list, ",", 1);
}

static bool is_whole_characters(hg_span text) {
    for (utf8proc_ssize_t at = 0, bytes; (size_t)at < text.bytes; at += bytes) {
        bytes = utf8proc_iterate((const uint8_t *)text.data + at, (utf8proc_ssize_t)text.bytes - at, &(int32_t){0});
        if (bytes < 0) return false;
    }
    return true;
}

static void print_token(hg_text *text, const char *before, hg_span spelling) {
    if (is_whole_characters(spelling)) {
        hg_text_quote_bytes(text, before, spelling.data, spelling.bytes);
        return;
    }
    hg_text_print(text, "%s\"bytes:", before);
    for (size_t i = 0; i < spelling.bytes; i++) hg_text_print(text, "\\\\x%02x", (uint8_t)spelling.data[i]);
    hg_text_print(text, "\"");
}

static void print_logprob(hg_text *text, const char *before, float logprob) {
    char digits[HG_DECIMAL_ROOM_BYTES];
    hg_text_add(text, before, strlen(before));
    hg_text_add(text, digits, hg_decimal_write_f32(digits, logprob > LEAST_LOGPROB ? logprob : LEAST_LOGPROB) - digits);
}

/* Leaves the object open. */
static void print_entry(hg_text *text, const char *before, const hg_tokenizer *tokenizer, hg_token_value token) {
    const hg_span spelling = hg_tokenizer_bytes(tokenizer, token.id);
    print_token(text, before, spelling);
    print_logprob(text, ",\"logprob\":", token.value);
    hg_text_print(text, ",\"bytes\":[");
    for (size_t i = 0; i < spelling.bytes; i++) hg_text_print(text, "%s%d", i ? "," : "", (uint8_t)spelling.data[i]);
    hg_text_print(text, "]");
}

void hg_logprobs_add_entry(hg_text *list, const hg_tokenizer *tokenizer, const hg_token_event *token) {
    separate(list);
    print_entry(list, "{\"token\":", tokenizer, (hg_token_value){token->id, token->logprob});
    hg_text_print(list, ",\"top_logprobs\":[");
    for (int i = 0; i < token->top_count; i++)
        print_entry(list, i ? "},{\"token\":" : "{\"token\":", tokenizer, token->top[i]);
    hg_text_print(list, "%s]}", token->top_count ? "}" : "");
}

static bool is_same(hg_span a, hg_span b) {
    return a.bytes == b.bytes && (!a.bytes || memcmp(a.data, b.data, a.bytes) == 0);
}

/* The likeliest, and then the token itself. Two tokens may be spelt alike, but an object has each key once. */
static void print_top(hg_text *text, const hg_tokenizer *tokenizer, const hg_token_event *token) {
    hg_span spellings[HG_MAX_TOP_LOGPROBS + 1];
    for (int i = 0; i <= token->top_count; i++) {
        const hg_token_value each = i < token->top_count ? token->top[i] : (hg_token_value){token->id, token->logprob};
        spellings[i] = hg_tokenizer_bytes(tokenizer, each.id);
        int first = 0;
        while (!is_same(spellings[first], spellings[i])) first++;
        if (first < i) continue;
        print_token(text, i ? "," : "{", spellings[i]);
        print_logprob(text, ":", each.value);
    }
    hg_text_print(text, "}");
}

hg_status hg_logprob_columns_add(hg_logprob_columns *columns, const hg_tokenizer *tokenizer,
                                 const hg_token_event *token, bool is_scored, size_t offset) {
    hg_text *const lists[] = {&columns->tokens, &columns->token_logprobs, &columns->top_logprobs,
                              &columns->text_offset};
    for (size_t i = 0; i < HG_COUNT(lists); i++) separate(lists[i]);
    print_token(&columns->tokens, "", hg_tokenizer_bytes(tokenizer, token->id));
    hg_text_print(&columns->text_offset, "%zu", offset);
    if (is_scored) {
        print_logprob(&columns->token_logprobs, "", token->logprob);
        print_top(&columns->top_logprobs, tokenizer, token);
    } else {
        hg_text_print(&columns->token_logprobs, "null");
        hg_text_print(&columns->top_logprobs, "null");
    }
    for (size_t i = 0; i < HG_COUNT(lists); i++) HG_TRY(hg_text_status(lists[i]));
    return HG_OK;
}

void hg_print_list(hg_text *text, const char *before, const hg_text *list) {
    hg_text_print(text, "%s[", before);
    if (list->bytes) hg_text_add(text, list->data, list->bytes);
    hg_text_print(text, "]");
}

void hg_logprob_columns_print(hg_text *text, const hg_logprob_columns *columns) {
    hg_print_list(text, "{\"tokens\":", &columns->tokens);
    hg_print_list(text, ",\"token_logprobs\":", &columns->token_logprobs);
    hg_print_list(text, ",\"top_logprobs\":", &columns->top_logprobs);
    hg_print_list(text, ",\"text_offset\":", &columns->text_offset);
    hg_text_print(text, "}");
}

void hg_logprob_columns_clear(hg_logprob_columns *columns) {
    columns->tokens.bytes = columns->token_logprobs.bytes = columns->top_logprobs.bytes = columns->text_offset.bytes =
        0;
}
