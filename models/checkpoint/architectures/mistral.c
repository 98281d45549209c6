/* Llama with a sliding window. */
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/decoder.h"

static void build(hg_builder *b) {
    hg_build_decoder(b, &(hg_decoder_form){.default_positions = 131072, .window = hg_decoder_window(b)});
}

const hg_architecture hg_mistral = {"mistral", "Mistral", "model.", HG_WRITES_TEXT, build};
