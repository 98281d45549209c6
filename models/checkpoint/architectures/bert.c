#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/encoder.h"
#include "models/ops/sequence.h"

static void build(hg_builder *b) {
    hg_encoder_form form = hg_read_bert_form(b);
    b->graph->max_positions = hg_config_size(b, "max_position_embeddings", HG_REQUIRED);
    hg_value_id types = hg_build_input(b, HG_INPUT_TYPES), positions = hg_build_positions(b);
    hg_value_id x = hg_build_embedding(b, &form, "embeddings.word_embeddings", "vocab_size", b->tokens);
    types = hg_build_embedding(b, &form, "embeddings.token_type_embeddings", "type_vocab_size", types);
    positions = hg_build_embedding(b, &form, "embeddings.position_embeddings", "max_position_embeddings", positions);
    hg_build_encoder(b, &form, hg_build_apply(b, "Add", hg_build_apply(b, "Add", x, types), positions));
}

const hg_architecture hg_bert = {"bert", "Bert", "bert.", HG_READS_TEXT, build};
