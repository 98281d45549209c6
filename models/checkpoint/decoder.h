/* The decoder that Llama and its descendants share: RMS norms, rotary attention with grouped keys, and a gated MLP. */
#pragma once

#include "models/checkpoint/modules.h"

typedef struct {
    int64_t default_positions, default_depth; /* a depth of 0 divides the width among the heads */
    bool has_input_bias, has_output_bias;     /* of the attention */
    bool has_mlp_bias, has_head_norms;
    int64_t window, first_windowed_layer; /* unless layer_types says which have it */
} hg_decoder_form;

void hg_build_decoder(hg_builder *b, const hg_decoder_form *form);

/* sliding_window, or 0 for none. */
int64_t hg_decoder_window(hg_builder *b);
/* Sets the window as Qwen's options say. */
void hg_decoder_read_qwen_window(hg_builder *b, hg_decoder_form *form);
