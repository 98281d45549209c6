/* Log-probabilities as JSON, in the two forms that OpenAI has. A token that is not whole characters is spelt
 * "bytes:\xe2\x80". */
#pragma once

#include "models/text/generate/sequence.h"

/* Each adds an item to a list, without the brackets. */

/* {"token":..., "logprob":..., "bytes":[...], "top_logprobs":[...]} */
void hg_logprobs_add_entry(hg_text *list, const hg_tokenizer *tokenizer, const hg_token_event *token);

/* /v1/completions has a list for each member. */
typedef struct {
    hg_text tokens, token_logprobs, top_logprobs, text_offset;
} hg_logprob_columns;

/* A prompt's first token has no log-probability: `is_scored` is then false. */
HG_MUST_CHECK hg_status hg_logprob_columns_add(hg_logprob_columns *columns, const hg_tokenizer *tokenizer,
                                               const hg_token_event *token, bool is_scored, size_t offset);
/* Prints them as an object. */
void hg_logprob_columns_print(hg_text *text, const hg_logprob_columns *columns);
void hg_logprob_columns_clear(hg_logprob_columns *columns);

/* Prints `before` and then the list in brackets. */
void hg_print_list(hg_text *text, const char *before, const hg_text *list);
