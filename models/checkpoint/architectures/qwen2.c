/* Llama with biases on the queries, keys and values. Qwen1.5 and Qwen2.5 are this too. */
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/decoder.h"

static void build(hg_builder *b) {
    hg_decoder_form form = {.default_positions = 32768, .has_input_bias = true};
    hg_decoder_read_qwen_window(b, &form);
    hg_build_decoder(b, &form);
}

const hg_architecture hg_qwen2 = {"qwen2", "Qwen2", "model.", HG_WRITES_TEXT, build};
