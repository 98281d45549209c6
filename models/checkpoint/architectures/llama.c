#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/decoder.h"

static void build(hg_builder *b) {
    hg_decoder_form form = {.default_positions = 2048, .has_mlp_bias = hg_config_flag(b, "mlp_bias", false)};
    form.has_input_bias = form.has_output_bias = hg_config_flag(b, "attention_bias", false);
    hg_build_decoder(b, &form);
}

const hg_architecture hg_llama = {"llama", "Llama", "model.", HG_WRITES_TEXT, build};
