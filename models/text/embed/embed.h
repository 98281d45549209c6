/* From an encoder's outputs to one vector for each text: a sentence embedding, or a classifier's scores. */
#pragma once

#include "base/arena.h"
#include "models/text/forward.h"

/* The model's own way from hidden states to an embedding. Read-only. */
typedef struct hg_pooling hg_pooling;

typedef struct {
    const int32_t *tokens;   /* at least one, each below the model's `token_count`, and no more than its context */
    const uint8_t *type_ids; /* or NULL */
    size_t count;
    float *out; /* hg_pooling_width floats */
} hg_passage;

/* Reads the sentence-transformers files of `folder`, if it has them, into `arena`. `max_tokens` is the length at which
 * they have texts cut, or 0. Without them an embedding is the mean of the hidden states, scaled to unit length. */
HG_MUST_CHECK hg_status hg_pooling_load(const char *folder, const hg_sequence_traits *traits, hg_arena *arena,
                                        const hg_pooling **out, size_t *max_tokens, hg_error *err);
size_t hg_pooling_width(const hg_pooling *pooling);
/* Whether texts are to be put in lower case before they are tokenised. */
bool hg_pooling_lowers_case(const hg_pooling *pooling);
/* Whether its vectors have unit length. */
bool hg_pooling_normalises(const hg_pooling *pooling);
void hg_embedding_normalise(float *vector, size_t width);

/* One packed run. `result` gives the devices' time. */
HG_MUST_CHECK hg_status hg_embed(hg_forward *forward, const hg_pooling *pooling, const hg_passage *passages,
                                 size_t count, hg_forward_result *result, hg_error *err);
