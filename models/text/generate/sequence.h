/* One text to generate: what its caller asks for, and what it is told. */
#pragma once

#include "models/text/grammar/grammar.h"

enum { HG_MAX_TOP_LOGPROBS = 20 };

typedef struct {
    int32_t id;
    float value;
} hg_token_value;

/* Applied in this order: bias, penalties, the grammar, temperature, top-k, top-p, min-p. */
typedef struct {
    float temperature; /* 0 is greedy */
    int32_t top_k;     /* 0 for all */
    float top_p, min_p;
    float repetition_penalty;                  /* 1 for none; it counts the prompt's tokens too */
    float frequency_penalty, presence_penalty; /* these count generated tokens only */
    const hg_token_value *biases;              /* ids are below the model's `logit_count` */
    size_t bias_count;
    uint64_t seed; /* a draw depends on this and on the token's place alone */
} hg_sampling;

/* Log-probabilities are the model's own, before anything in hg_sampling. */
typedef struct {
    int32_t id;
    bool is_prompt, is_end;
    float logprob; /* if wanted */
    int top_count; /* likeliest first */
    const hg_token_value *top;
} hg_token_event;

typedef enum {
    HG_FINISH_NONE,
    HG_FINISH_END_TOKEN,
    HG_FINISH_LENGTH,
    HG_FINISH_STOPPED, /* by `on_token` */
    HG_FINISH_CANCELLED,
} hg_finish;

typedef struct hg_sequence {
    /* At least one id, each below the model's `token_count`. With `max_tokens` they fit its context. */
    const int32_t *prompt;
    size_t prompt_count;
    size_t max_tokens; /* may be 0 */
    size_t min_tokens; /* no end token is drawn before so many */
    hg_sampling sampling;
    const hg_grammar *grammar; /* or NULL */
    bool ignores_end;          /* an end token is one like any other, and `is_end` is never set */
    bool wants_logprobs;
    int top_count;      /* at most HG_MAX_TOP_LOGPROBS */
    bool scores_prompt; /* `on_token` first hears of each prompt token but the first, with its log-probability */

    /* Both run on the thread that computes, which they should hand back in microseconds. Each token is told once, in
     * order, an end token too; false ends the sequence. `on_finish` may be NULL. It is not called if the request fails,
     * or is cancelled. */
    bool (*on_token)(struct hg_sequence *sequence, const hg_token_event *event);
    void (*on_finish)(struct hg_sequence *sequence);
    void *context;
    int32_t *kept_tokens; /* receives the first so many that are generated */
    size_t kept_capacity;

    /* Results: */
    hg_finish finish;
    size_t generated_count; /* an end token counts */
    size_t cached_count;    /* prompt tokens that were not computed again */
} hg_sequence;
