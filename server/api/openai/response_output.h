/* A response as JSON, and the events that build it. Its items are the reasoning, the message and the tool calls, in
 * that order. */
#pragma once

#include "server/api/openai/conversation.h"

typedef struct {
    hg_conversation conversation; /* first, so that a choice leads back here; it has one */
    hg_text settings;             /* the members that repeat the request, each after a comma */
    size_t event_count;
    size_t sent_logprob_bytes;
    bool has_ended_reasoning;
} hg_response;

hg_choice_listener hg_response_listen;
void hg_response_write(hg_openai_call *call, hg_text *reply);
void hg_response_write_failure(hg_openai_call *call, hg_text *events);
