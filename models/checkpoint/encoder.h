/* The encoder that BERT and its descendants share, with the heads that stand on it. */
#pragma once

#include "models/checkpoint/modules.h"

typedef struct {
    int64_t width, hidden_width, heads, layers;
    float epsilon;
    const char *activation_key;
    bool has_norms_first, lacks_input_bias;

    /* The names of modules: the list of layers, then those within a layer. */
    const char *list, *query, *key, *value, *attention, *attention_output, *attention_norm, *up, *down, *output_norm;

    /* To label a sequence, its first token goes through `pooler`, the operator `pooler_function` and `classifier`. */
    const char *pooler, *pooler_function, *classifier;
} hg_encoder_form;

/* BERT's own, with the sizes that the config gives. */
hg_encoder_form hg_read_bert_form(hg_builder *b);

hg_value_id hg_build_encoder_layers(hg_builder *b, const hg_encoder_form *form, hg_value_id x);
/* The layers and a text model's head. `embeddings` is the sum of a token's, before their norm. */
void hg_build_encoder(hg_builder *b, const hg_encoder_form *form, hg_value_id embeddings);
/* Looks `ids` up in a table of as many rows as the option `rows_key` says. */
hg_value_id hg_build_embedding(hg_builder *b, const hg_encoder_form *form, const char *module, const char *rows_key,
                               hg_value_id ids);
