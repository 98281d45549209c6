/* A conversation to a prompt, by the model's own chat template, and the model's text back to a reply. */
#pragma once

#include "models/text/grammar/grammar.h"

/* Read-only once loaded. */
typedef struct hg_chat hg_chat;

/* Leaves `*out` NULL if the folder has no chat template. The tokenizer and the budget must outlive the result. */
HG_MUST_CHECK hg_status hg_chat_load(const char *folder, const hg_tokenizer *tokenizer, hg_memory_budget *budget,
                                     hg_chat **out, hg_error *err);
void hg_chat_destroy(hg_chat *chat);

/* The fields of a chat completion request, as they came. Each is checked here, and NULL or null is absent. */
typedef struct {
    const json_t *messages, *tools, *tool_choice, *response_format, *chat_template_kwargs;
    bool forbids_parallel_calls;
    bool omits_generation_prompt;
    bool continues_final_message; /* the prompt ends with that message's text; implies the field above */
} hg_chat_request;

typedef struct {
    hg_span text;              /* to be encoded with `omits_template` */
    const hg_grammar *grammar; /* NULL unless `tool_choice`, a strict tool or `response_format` needs one */
    const char *refused_field; /* after a failure: the request's field at fault, or NULL */
    const struct hg_reply_rules *rules;
} hg_chat_prompt;

/* The result is in `arena`, and points into `chat` but not into the request. HG_INVALID and HG_UNSUPPORTED are the
 * request's fault, and so is the template's own raise_exception(). */
HG_MUST_CHECK hg_status hg_chat_render(const hg_chat *chat, const hg_chat_request *request, hg_arena *arena,
                                       hg_chat_prompt *out, hg_error *err);

/* Whether a reply must be given this token's text although the token is special, as "[TOOL_CALLS]" is. Other special
 * tokens are to be skipped. */
bool hg_chat_is_marker(const hg_chat *chat, int32_t id);

typedef struct {
    const char *name, *arguments; /* terminated; the arguments are a JSON object */
} hg_tool_call;

/* What is certain so far. Texts and calls only grow, by whole characters and whole calls, so a stream sends what is new
 * since it last looked. Their addresses may change. The end result does not depend on how the text was cut. */
typedef struct {
    hg_text reasoning, content; /* `data` may be NULL while `bytes` is zero */
    const hg_tool_call *calls;
    size_t call_count;
    struct hg_reply_parser *parser;
} hg_reply;

/* A reply to `prompt`, growing in `arena`. Any of the three can fail only for want of memory, and says so in `err`. */
HG_MUST_CHECK hg_status hg_reply_init(hg_reply *reply, const hg_chat_prompt *prompt, hg_arena *arena, hg_error *err);
/* Takes the next whole characters of the generated text. */
HG_MUST_CHECK hg_status hg_reply_push(hg_reply *reply, hg_span text);
/* Gives up what was held back. A call that is malformed or cut short becomes content. */
HG_MUST_CHECK hg_status hg_reply_finish(hg_reply *reply);
