/* Requests for text, to the service of rig.h. */
#pragma once

#include "tests/server/service/rig.h"

enum { RIG_MAX_TOKENS = 256 };

typedef struct {
    call *call;
    hg_sequence sequence;
    int32_t prompt[RIG_MAX_TOKENS], ids[RIG_MAX_TOKENS];
    float logprobs[RIG_MAX_TOKENS];
    size_t count;
    size_t pause_at; /* if not zero, the worker stops after so many tokens, until rig_release */
    atomic_bool is_paused;
} text_call;

/* Sampled with a fixed seed. Prompts of one `theme` are prefixes of each other. It lives in its request's arena. */
text_call *rig_prepare_text(rig *self, int theme, size_t prompt_count, size_t max_tokens);
text_call *text_submit(text_call *prepared, const char *model);
/* Waits for all of its tokens. */
text_call *text_finish(text_call *submitted);
