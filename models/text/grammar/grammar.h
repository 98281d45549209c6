/* Constrained decoding: which tokens can come next in a text that must fit a JSON schema, or call a tool. */
#pragma once

#include <jansson.h>

#include "models/text/tokenizer/tokenizer.h"

/* A tokenizer's tokens, arranged for matching. Read-only, as is a grammar. */
typedef struct hg_token_index hg_token_index;
typedef struct hg_grammar hg_grammar;
/* How far one text has come. One thread at a time. */
typedef struct hg_matcher hg_matcher;

HG_MUST_CHECK hg_status hg_token_index_create(const hg_tokenizer *tokenizer, hg_memory_budget *budget,
                                              hg_token_index **out, hg_error *err);
void hg_token_index_destroy(hg_token_index *index);

/* A NULL schema takes any JSON object. A keyword that we cannot enforce is HG_UNSUPPORTED, with its name and place.
 * The grammar lives in `arena`, and keeps no pointer into the schema. */
HG_MUST_CHECK hg_status hg_grammar_from_schema(const json_t *schema, hg_arena *arena, const hg_grammar **out,
                                               hg_error *err);

HG_MUST_CHECK hg_status hg_matcher_create(const hg_grammar *grammar, const hg_token_index *index,
                                          hg_memory_budget *budget, hg_matcher **out, hg_error *err);
void hg_matcher_destroy(hg_matcher *matcher);

/* Whether the text may end here. End tokens are the caller's to allow. */
bool hg_matcher_is_complete(const hg_matcher *matcher);
/* Sets to -INFINITY each of `count` logits whose token cannot come next. There may be more logits than tokens. */
HG_MUST_CHECK hg_status hg_matcher_mask(hg_matcher *matcher, float *logits, size_t count, hg_error *err);
/* The token is one that the mask left. */
HG_MUST_CHECK hg_status hg_matcher_accept(hg_matcher *matcher, int32_t id, hg_error *err);
