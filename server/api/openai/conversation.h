/* What /v1/chat/completions and /v1/responses share: messages to a prompt, and a choice's text to a reply. */
#pragma once

#include "models/text/chat/chat.h"
#include "server/api/openai/generation.h"

/* A choice's reply so far, and how much of it a stream has sent. */
typedef struct {
    hg_reply reply;
    hg_text logprobs;        /* a list of hg_logprobs_add_entry's */
    size_t reasoning_tokens; /* those up to the last that added to the reasoning */
    size_t sent_reasoning_bytes, sent_content_bytes, sent_call_count;
    bool has_begun;
} hg_turn;

typedef struct {
    hg_generation generation; /* first, so that a choice leads back here */
    hg_chat_prompt prompt;
    hg_turn *turns; /* one for each choice */
} hg_conversation;

/* What a route calls the fields that hg_chat_request has, where that differs. */
typedef struct {
    const char *messages, *response_format;
} hg_conversation_names;

/* Once the generation has its call, settings and listener, reads the template's options, and begins. */
HG_MUST_CHECK hg_status hg_conversation_begin(hg_conversation *conversation, hg_fields *body, hg_chat_request request,
                                              hg_conversation_names names);

static inline hg_turn *hg_turn_of(const hg_choice *choice) {
    return &((hg_conversation *)choice->generation)->turns[choice->index];
}

/* A reply with nothing else has a message, even if that is empty. */
static inline bool hg_reply_has_message(const hg_reply *reply) {
    return reply->content.bytes || !(reply->reasoning.bytes || reply->call_count);
}

/* For a listener to call first. */
HG_MUST_CHECK hg_status hg_turn_advance(const hg_choice *choice, const hg_token_event *token, hg_span text);

/* Prints `before` and, as a string, what `text` has past `*sent_bytes`, which moves on. */
void hg_print_unsent(hg_text *events, const char *before, const hg_text *text, size_t *sent_bytes);
/* Prints `before` and the id of one of the choice's tool calls. */
void hg_print_call_id(hg_text *text, const char *before, const hg_choice *choice, size_t call_index);
