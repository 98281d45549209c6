/* How far one sequence has come, and how a row of logits takes it further. */
#pragma once

#include "models/text/generate/generator.h"
#include "models/text/generate/pages.h"
#include "models/text/generate/sampler.h"

typedef struct hg_progress {
    struct hg_progress *next; /* among its generation's paused ones */
    hg_generation *generation;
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
} hg_progress;

HG_MUST_CHECK hg_status hg_progress_create(hg_generation *generation, hg_sequence *sequence, const hg_text_model *text,
                                           hg_progress **out, hg_error *err);
void hg_progress_destroy(hg_progress *progress);

/* One past the last token whose logits can be used as things stand. */
static inline size_t hg_progress_row_end(const hg_progress *progress) {
    return progress->token_count - (progress->sequence->max_tokens == 0);
}

/* Whether all that it lacks is the token that it generated last. */
static inline bool hg_progress_is_decoding(const hg_progress *progress) {
    return progress->sequence->generated_count && progress->computed_count + 1 == progress->token_count;
}

/* Uses the logits of `next_row`, which it may change: scores a prompt token or draws a new one, tells the caller, and
 * sets the sequence's `finish` if that is the end. `copy` has room for a row. */
HG_MUST_CHECK hg_status hg_progress_use_row(hg_progress *progress, const hg_text_model *text, hg_sampler *sampler,
                                            float *logits, float *copy, hg_error *err);
