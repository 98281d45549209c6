/* BERT with one type of token, and positions that start after the padding token's id. XLM-R differs only in its
 * tokenizer. */
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/encoder.h"

static void build(hg_builder *b) {
    hg_encoder_form form = hg_read_bert_form(b);
    form.pooler = "classifier.dense";
    form.classifier = "classifier.out_proj";
    int64_t rows = hg_config_integer(b, "max_position_embeddings", HG_REQUIRED, 3, HG_MAX_CONFIG_SIZE);
    int64_t first_position = hg_config_integer(b, "pad_token_id", 1, 0, rows - 2) + 1;
    b->graph->max_positions = rows - first_position;
    hg_value_id types = hg_build_integer(b, 0), positions = hg_build_positions(b);
    positions = hg_build_apply(b, "Add", positions, hg_build_integer(b, first_position));
    hg_value_id x = hg_build_embedding(b, &form, "embeddings.word_embeddings", "vocab_size", b->tokens);
    types = hg_build_embedding(b, &form, "embeddings.token_type_embeddings", "type_vocab_size", types);
    positions = hg_build_embedding(b, &form, "embeddings.position_embeddings", "max_position_embeddings", positions);
    hg_build_encoder(b, &form, hg_build_apply(b, "Add", hg_build_apply(b, "Add", x, types), positions));
}

const hg_architecture hg_roberta = {"roberta", "Roberta", "roberta.", HG_READS_TEXT, build};
const hg_architecture hg_xlm_roberta = {"xlm-roberta", "XLMRoberta", "roberta.", HG_READS_TEXT, build};
