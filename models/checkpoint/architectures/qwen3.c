/* Llama with an RMS norm on each head's queries and keys. */
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/decoder.h"

static void build(hg_builder *b) {
    hg_decoder_form form = {.default_positions = 32768, .default_depth = 128, .has_head_norms = true};
    form.has_input_bias = form.has_output_bias = hg_config_flag(b, "attention_bias", false);
    hg_decoder_read_qwen_window(b, &form);
    hg_build_decoder(b, &form);
}

const hg_architecture hg_qwen3 = {"qwen3", "Qwen3", "model.", HG_WRITES_TEXT, build};
