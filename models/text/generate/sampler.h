/* From a row of logits to a token, and to log-probabilities. Each call takes time linear in the vocabulary. */
#pragma once

#include "models/text/generate/logits.h"

/* Working memory for rows of `count` logits. One thread at a time. */
typedef struct {
    size_t count;
    float *weights, *candidates;
    uint32_t *uses; /* all zero between calls */
} hg_sampler;

HG_MUST_CHECK hg_status hg_sampler_init(hg_sampler *sampler, size_t count, hg_arena *arena, hg_error *err);

/* Applies the biases and penalties. The first `prompt_count` of `tokens` are the prompt. */
void hg_sampler_adjust(hg_sampler *sampler, const hg_sampling *sampling, const int32_t *tokens, size_t prompt_count,
                       size_t token_count, float *logits);

/* Draws the generated token number `place`. -1 if no token can be drawn: all logits are -infinity, or one is NaN. */
int32_t hg_sampler_draw(hg_sampler *sampler, const hg_sampling *sampling, size_t place, const float *logits);

/* Fills the event's `logprob` for its `id`, and `top` with its `top_count` likeliest tokens. */
void hg_sampler_score(hg_sampler *sampler, const float *logits, hg_token_event *event,
                      hg_token_value top[HG_MAX_TOP_LOGPROBS]);
