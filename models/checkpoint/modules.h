/* PyTorch's modules as nodes. Each takes its weights from the module of that name, and gives f32. */
#pragma once

#include "models/checkpoint/config.h"

typedef struct {
    int64_t heads, key_heads;
    float scale;
    bool is_causal;
    int64_t window; /* or 0 */
} hg_attention_form;

hg_value_id hg_build_f32(hg_builder *b, hg_value_id x);
hg_value_id hg_build_vector(hg_builder *b, const char *module, const char *part, int64_t width);
/* The last two of three axes. */
hg_value_id hg_build_swap_last(hg_builder *b, hg_value_id x);
/* The input of a picture model. A `side` of -1 is free. */
hg_value_id hg_build_pixels(hg_builder *b, int64_t channels, int64_t side);

hg_value_id hg_build_table(hg_builder *b, const char *module, int64_t rows, int64_t width);
hg_value_id hg_build_lookup(hg_builder *b, hg_value_id table, hg_value_id ids);

hg_value_id hg_build_linear(hg_builder *b, const char *module, hg_value_id x, int64_t inputs, int64_t outputs,
                            bool has_bias);
/* GPT-2's linear layer, whose weights are [inputs, outputs]. */
hg_value_id hg_build_conv1d(hg_builder *b, const char *module, hg_value_id x, int64_t inputs, int64_t outputs);

/* Over one axis or two, with the same sizes along both. */
typedef struct {
    int rank;
    int64_t inputs, outputs, kernel, stride, padding, groups;
    bool has_bias;
} hg_conv_form;

hg_value_id hg_build_conv(hg_builder *b, const char *module, hg_value_id x, hg_conv_form form);

hg_value_id hg_build_layer_norm(hg_builder *b, const char *module, hg_value_id x, int64_t width, float epsilon);
hg_value_id hg_build_rms_norm(hg_builder *b, const char *module, hg_value_id x, int64_t width, float epsilon);
/* The function that the option `key` names. */
hg_value_id hg_build_activation(hg_builder *b, const char *key, const char *fallback, hg_value_id x);

hg_value_id hg_build_positions(hg_builder *b);
hg_value_id hg_build_attention(hg_builder *b, const char *module, hg_attention_form form, hg_value_id queries,
                               hg_value_id keys, hg_value_id values);
/* The output of a head that labels the sequence, or each token. */
void hg_build_labels(hg_builder *b, const char *module, hg_value_id x, int64_t width);
/* Keeps the tokens that the head needs. It belongs just after the last attention. */
hg_value_id hg_build_pick(hg_builder *b, hg_value_id x);

/* A decoder's table of tokens, and its output: the logits, or without a head the hidden states. */
typedef struct {
    int64_t count, width;
    bool is_tied;
    hg_value_id table;
} hg_vocabulary;

hg_vocabulary hg_build_vocabulary(hg_builder *b, const char *module, int64_t width, bool is_tied_by_default);
void hg_build_decoder_output(hg_builder *b, const hg_vocabulary *vocabulary, hg_value_id x);
