/* How far one sequence has come, and how a row of logits takes it further. */
#pragma once

#include "models/text/generate/generator.h"
#include "models/text/generate/pages.h"
#include "models/text/generate/sampler.h"

typedef struct hg_continuation {
    struct hg_continuation *next; /* among its job's paused ones */
    hg_text_job *job;
    hg_sequence *sequence;
    hg_matcher *matcher;
    size_t held_bytes;

    int32_t *tokens; /* the prompt, and then what is generated */
    size_t token_count;
    size_t next_row;    /* the first token whose logits are still to be used */
    hg_digest *digests; /* of the scope, and then of each full page of `tokens` */
    bool has_run;

    /* While it runs: */
    int32_t *pages;
    size_t page_count, computed_count;
    bool is_in_step; /* one that is under way, so it keeps its pages */
} hg_continuation;

HG_MUST_CHECK hg_status hg_continuation_create(hg_text_job *job, hg_sequence *sequence, const hg_text_model *text,
                                               hg_continuation **out, hg_error *err);
void hg_continuation_destroy(hg_continuation *continuation);

/* One past the last token whose logits can be used as things stand. */
static inline size_t hg_continuation_row_end(const hg_continuation *continuation) {
    return continuation->token_count - (continuation->sequence->max_tokens == 0);
}

/* Whether all that it lacks is the token that it generated last. */
static inline bool hg_continuation_is_decoding(const hg_continuation *continuation) {
    return continuation->sequence->generated_count && continuation->computed_count + 1 == continuation->token_count;
}

/* Uses the logits of `next_row`, which it may change: scores a prompt token or draws a new one, tells the caller, and
 * sets the sequence's `finish` if that is the end. `copy` has room for a row. */
HG_MUST_CHECK hg_status hg_continuation_use_row(hg_continuation *continuation, const hg_text_model *text,
                                                hg_sampler *sampler, float *logits, float *copy, hg_error *err);
