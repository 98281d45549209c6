/* Lets tests/interop/ use templates, grammars and chat. Usage: chat_driver [TOKENIZER_JSON] <JOBS
 *
 * Each job is a JSON object, answered by one line: an "error" and its "field", or else
 *   "template", "variables"  the "text"
 *   "schema"                 a grammar, or
 *   "folder", "request"      a prompt's "text" and its grammar, and the "replies" parsed
 * and for a grammar, so many random "walks" and whether each of the "texts" "fits". */
#include <stdio.h>

#include "models/text/chat/chat.h"
#include "models/text/jinja/jinja.h"
#include "models/text/tokenizer/characters.h"
#include "tests/models/text/grammar/walk.h"

enum { MOST_TOKENS = 1500 };

static hg_span span_of(const json_t *string) {
    return (hg_span){json_string_value(string), json_string_length(string)};
}
static void print_span(hg_text *out, const char *before, hg_span text) {
    hg_text_quote_bytes(out, before, text.data, text.bytes);
}

static hg_status use_grammar(walker *walk, const json_t *job, hg_text *out) {
    hg_text_print(out, "\"walks\": [");
    const char *comma = "";
    for (json_int_t i = 0; walk->grammar && i < json_integer_value(json_object_get(job, "walks")); i++) {
        hg_text text = {.arena = out->arena, .err = out->err};
        bool has_ended;
        HG_TRY(walk_at_random(walk, MOST_TOKENS, &text, &has_ended));
        if (!has_ended) continue;
        hg_text_print(out, "%s\"", comma); /* in hexadecimal, so that the caller judges the UTF-8 */
        for (size_t at = 0; at < text.bytes; at++) hg_text_print(out, "%02x", (uint8_t)text.data[at]);
        hg_text_print(out, "\"");
        comma = ",";
    }
    hg_text_print(out, "], \"fits\": [");
    const json_t *texts = json_object_get(job, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++) {
        bool fits = true;
        if (walk->grammar) HG_TRY(walk_along(walk, span_of(json_array_get(texts, i)), out->arena, &fits, out->err));
        hg_text_print(out, "%s%s", i ? "," : "", fits ? "true" : "false");
    }
    hg_text_print(out, "]");
    return HG_OK;
}

static hg_status print_reply(const hg_chat_prompt *prompt, hg_span text, hg_text *out) {
    hg_reply reply;
    HG_TRY(hg_reply_init(&reply, prompt, out->arena, out->err));
    HG_TRY(hg_reply_push(&reply, text));
    HG_TRY(hg_reply_finish(&reply));
    print_span(out, "{\"reasoning\":", hg_text_span(&reply.reasoning));
    print_span(out, ",\"content\":", hg_text_span(&reply.content));
    hg_text_print(out, ",\"calls\":[");
    for (size_t i = 0; i < reply.call_count; i++)
        hg_text_print(out, "%s[\"%s\",%s]", i ? "," : "", reply.calls[i].name, reply.calls[i].arguments);
    hg_text_print(out, "]}");
    return HG_OK;
}

static hg_status use_chat(const hg_chat *chat, walker *walk, const json_t *job, hg_chat_prompt *prompt, hg_text *out) {
    const json_t *body = json_object_get(job, "request"), *replies = json_object_get(job, "replies");
    const hg_chat_request request = {json_object_get(body, "messages"),
                                     json_object_get(body, "tools"),
                                     json_object_get(body, "tool_choice"),
                                     json_object_get(body, "response_format"),
                                     json_object_get(body, "chat_template_kwargs"),
                                     json_is_false(json_object_get(body, "parallel_tool_calls")),
                                     json_is_false(json_object_get(body, "add_generation_prompt")),
                                     json_is_true(json_object_get(body, "continue_final_message"))};
    if (!chat) return hg_fail(out->err, HG_NOT_FOUND, "there is no template");
    HG_TRY(hg_chat_render(chat, &request, out->arena, prompt, out->err));
    print_span(out, "\"text\":", prompt->text);
    hg_text_print(out, ",\"replies\":[");
    for (size_t i = 0; i < json_array_size(replies); i++) {
        hg_text_print(out, "%s", i ? "," : "");
        HG_TRY(print_reply(prompt, span_of(json_array_get(replies, i)), out));
    }
    hg_text_print(out, "],");
    walk->grammar = prompt->grammar;
    return use_grammar(walk, job, out);
}

static hg_status run_job(walker walk, const json_t *job, hg_chat_prompt *prompt, hg_text *out) {
    if (json_object_get(job, "template")) {
        const hg_jinja *jinja;
        HG_TRY(hg_jinja_parse(span_of(json_object_get(job, "template")), out->arena, &jinja, out->err));
        HG_TRY(hg_jinja_render(jinja, json_object_get(job, "variables"), out->arena, &prompt->text, out->err));
        print_span(out, "\"text\":", prompt->text);
        return HG_OK;
    }
    if (json_object_get(job, "schema")) {
        HG_TRY(hg_grammar_from_schema(json_object_get(job, "schema"), out->arena, &walk.grammar, out->err));
        return use_grammar(&walk, job, out);
    }
    hg_chat *chat;
    HG_TRY(hg_chat_load(json_string_value(json_object_get(job, "folder")), walk.tokenizer, NULL, &chat, out->err));
    const hg_status status = use_chat(chat, &walk, job, prompt, out);
    hg_chat_destroy(chat);
    return status;
}

int main(int count, char **words) {
    hg_error err;
    hg_tokenizer *tokenizer = NULL;
    hg_token_index *index = NULL;
    hg_status status =
        count > 1 ? hg_tokenizer_load(words[1], NULL, &tokenizer, &err) : walk_tokenizer_create(NULL, &tokenizer, &err);
    if (status == HG_OK) status = hg_token_index_create(tokenizer, NULL, &index, &err);
    uint64_t seed = 0;
    for (json_t *job; status == HG_OK && (job = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));
         json_decref(job)) {
        hg_arena arena = {0};
        hg_text out = {.arena = &arena, .err = &err};
        hg_chat_prompt prompt = {0};
        if (run_job((walker){tokenizer, index, NULL, seed++}, job, &prompt, &out) != HG_OK) {
            out.bytes = 0;
            hg_text_quote(&out, "\"error\":", err.text);
            hg_text_quote(&out, ",\"field\":", prompt.refused_field ? prompt.refused_field : "");
        }
        for (size_t at = 0; at < out.bytes; at++)
            if (out.data[at] == '\n' || out.data[at] == '\r') out.data[at] = ' ';
        printf("{%.*s}\n", (int)out.bytes, out.data);
        hg_arena_fini(&arena);
    }
    hg_token_index_destroy(index);
    hg_tokenizer_destroy(tokenizer);
    return status != HG_OK && fprintf(stderr, "%s\n", err.text);
}
