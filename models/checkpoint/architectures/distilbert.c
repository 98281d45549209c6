/* BERT under other names, with no types of token. */
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/encoder.h"

static void build(hg_builder *b) {
    hg_encoder_form form = {.width = hg_config_size(b, "dim", HG_REQUIRED),
                            .epsilon = 1e-12f,
                            .activation_key = "activation",
                            .list = "transformer.layer",
                            .query = "attention.q_lin",
                            .key = "attention.k_lin",
                            .value = "attention.v_lin",
                            .attention = "attention",
                            .attention_output = "attention.out_lin",
                            .attention_norm = "sa_layer_norm",
                            .up = "ffn.lin1",
                            .down = "ffn.lin2",
                            .output_norm = "output_layer_norm",
                            .pooler = "pre_classifier",
                            .pooler_function = "Relu",
                            .classifier = "classifier"};
    form.hidden_width = hg_config_size(b, "hidden_dim", HG_REQUIRED);
    form.heads = hg_config_divisor(b, "n_heads", HG_REQUIRED, form.width);
    form.layers = hg_config_layers(b, "n_layers");
    b->graph->max_positions = hg_config_size(b, "max_position_embeddings", HG_REQUIRED);
    hg_value_id positions = hg_build_positions(b);
    hg_value_id x = hg_build_embedding(b, &form, "embeddings.word_embeddings", "vocab_size", b->tokens);
    positions = hg_build_embedding(b, &form, "embeddings.position_embeddings", "max_position_embeddings", positions);
    hg_build_encoder(b, &form, hg_build_apply(b, "Add", x, positions));
}

const hg_architecture hg_distilbert = {"distilbert", "DistilBert", "distilbert.", HG_READS_TEXT, build};
