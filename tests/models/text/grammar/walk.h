/* Writing and checking texts through a matcher, as a generator would. */
#pragma once

#include "models/text/grammar/grammar.h"

/* Every byte, a few longer tokens, a twin of the space, and the markers of chat as special tokens. */
hg_status walk_tokenizer_create(hg_memory_budget *budget, hg_tokenizer **out, hg_error *err);

typedef struct {
    const hg_tokenizer *tokenizer;
    const hg_token_index *index;
    const hg_grammar *grammar;
    uint64_t seed;
} walker;

/* Appends a random text that leans to ending, unless none ends within `most_tokens`. A dead end is a failure. */
hg_status walk_at_random(walker *walk, size_t most_tokens, hg_text *out, bool *has_ended);
/* Whether the masks let the text's own tokens through, and then an end. */
hg_status walk_along(const walker *walk, hg_span text, hg_arena *arena, bool *fits, hg_error *err);
