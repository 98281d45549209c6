/* A request's choices, from tokens to text that is certain: whole characters, with the stop strings cut. A streamed
 * answer and an unstreamed one are made of the same pieces. */
#pragma once

#include "server/api/openai/prompts.h"
#include "server/api/openai/settings.h"

typedef struct hg_generation hg_generation;

typedef struct {
    hg_generation *generation;
    size_t index;
    hg_token_stream decoder;
    hg_stop_search search;
    hg_text held;           /* it may be the start of a stop string */
    size_t token_count;     /* generated so far */
    size_t character_count; /* decoded so far */
    bool has_met_stop;
} hg_choice;

/* On the thread that computes: once for each token, with the text that it made certain, and once more at the end, with
 * no token and the rest. `offset` counts the characters before the token. It may fail for want of memory. */
typedef hg_status hg_choice_listener(hg_choice *choice, const hg_token_event *token, size_t offset, hg_span text);

struct hg_generation {
    hg_openai_call *call;
    hg_generation_settings settings;
    hg_choice_listener *listen;
    const struct hg_chat *chat; /* if not NULL, the text is a reply of its own, and keeps this chat's markers */

    hg_choice *choices; /* `n` for each prompt */
    size_t choice_count, finished_count;
    const hg_choice *last_finished;
    hg_text events; /* where a listener prints what it streams */
};

/* Once the first four fields are set, gives the call its sequences. `param` names the prompts in a refusal. */
HG_MUST_CHECK hg_status hg_generation_begin(hg_generation *generation, const char *param, const hg_prompt *prompts,
                                            size_t prompt_count);

/* Of a finished choice: whether it ran out of tokens. */
bool hg_choice_was_cut_short(const hg_choice *choice);

/* In text that is UTF-8. */
size_t hg_count_characters(hg_span text);
