/* What a language model's folder says beside its weights: how text becomes tokens, and outputs an answer. Read-only. */
#pragma once

#include "models/text/embed/embed.h"
#include "models/text/generate/sequence.h"

enum { HG_MAX_END_TOKENS = 64 };

typedef struct {
    hg_sequence_kind kind; /* never HG_SEQUENCES_NONE */
    hg_tokenizer *tokenizer;
    size_t token_count;    /* a prompt's ids are below this */
    size_t context_tokens; /* the most in one sequence */

    /* A decoder's: */
    size_t logit_count;
    size_t drawable_count;                 /* ids that have a logit, an embedding and a text */
    struct hg_chat *chat;                  /* NULL if it has no chat template */
    int32_t end_tokens[HG_MAX_END_TOKENS]; /* each has a logit */
    size_t end_token_count;
    int32_t start_token;  /* or -1 */
    hg_sampling sampling; /* the defaults */

    /* An encoder's or a classifier's: */
    const hg_pooling *pooling;

    hg_arena arena;
    struct hg_lazy_index *lazy_index;
} hg_text_model;

/* Leaves `*out` NULL if the model takes no tokens, or the folder has no tokenizer.json. */
HG_MUST_CHECK hg_status hg_text_model_load(const char *folder, const hg_model *model, hg_memory_budget *budget,
                                           hg_text_model **out, hg_error *err);
void hg_text_model_destroy(hg_text_model *text);

/* Made when first asked for, since most servers never constrain an answer. Safe from any thread. */
HG_MUST_CHECK hg_status hg_text_model_token_index(const hg_text_model *text, const hg_token_index **out, hg_error *err);
