#include "models/checkpoint/encoder.h"

#include <math.h>
#include <string.h>

#include "models/ops/sequence.h"

hg_encoder_form hg_read_bert_form(hg_builder *b) {
    if (strcmp(hg_config_text(b, "position_embedding_type", "absolute"), "absolute") != 0)
        hg_config_refuse(b, "position_embedding_type");
    if (hg_config_flag(b, "is_decoder", false)) hg_config_refuse(b, "is_decoder");
    hg_encoder_form form = {.width = hg_config_size(b, "hidden_size", HG_REQUIRED),
                            .activation_key = "hidden_act",
                            .list = "encoder.layer",
                            .query = "attention.self.query",
                            .key = "attention.self.key",
                            .value = "attention.self.value",
                            .attention = "attention.self",
                            .attention_output = "attention.output.dense",
                            .attention_norm = "attention.output.LayerNorm",
                            .up = "intermediate.dense",
                            .down = "output.dense",
                            .output_norm = "output.LayerNorm",
                            .pooler = "pooler.dense",
                            .pooler_function = "Tanh",
                            .classifier = "classifier"};
    form.hidden_width = hg_config_size(b, "intermediate_size", HG_REQUIRED);
    form.heads = hg_config_divisor(b, "num_attention_heads", HG_REQUIRED, form.width);
    form.layers = hg_config_layers(b, "num_hidden_layers");
    form.epsilon = (float)hg_config_real(b, "layer_norm_eps", 1e-12);
    return form;
}

static hg_value_id add_layer(hg_builder *b, const hg_encoder_form *form, int64_t layer, hg_value_id x) {
    hg_build_scope(b, form->list, layer);
    int64_t width = form->width, depth = width / form->heads;
    hg_value_id queries = hg_build_linear(b, form->query, x, width, width, true);
    hg_value_id keys = hg_build_linear(b, form->key, x, width, width, true);
    hg_value_id values = hg_build_linear(b, form->value, x, width, width, true);
    hg_attention_form attention = {form->heads, form->heads, (float)(1 / sqrt((double)depth)), false, 0};
    hg_value_id y = hg_build_attention(b, form->attention, attention, queries, keys, values);
    if (layer == form->layers - 1) {
        x = hg_build_pick(b, x);
        y = hg_build_pick(b, y);
    }
    x = hg_build_apply(b, "Add", x, hg_build_linear(b, form->attention_output, y, width, width, true));
    x = hg_build_layer_norm(b, form->attention_norm, x, width, form->epsilon);
    y = hg_build_linear(b, form->up, x, width, form->hidden_width, true);
    y = hg_build_activation(b, form->activation_key, "gelu", y);
    x = hg_build_apply(b, "Add", x, hg_build_linear(b, form->down, y, form->hidden_width, width, true));
    return hg_build_layer_norm(b, form->output_norm, x, width, form->epsilon);
}

static void add_labels(hg_builder *b, const char *module, hg_value_id x, int64_t width) {
    int64_t labels = hg_build_weight_rows(b, module);
    x = hg_build_linear(b, module, x, width, labels, true);
    hg_build_output(b, "logits", x, b->head == HG_HEAD_TOKEN_LABELS, labels);
}

static hg_value_id take(hg_builder *b, hg_value_id x, int axis, int64_t index) {
    x = hg_build_apply(b, "Gather", x, hg_build_integer(b, index));
    hg_build_set_int(b, "axis", axis);
    return x;
}

void hg_build_encoder(hg_builder *b, const hg_encoder_form *form, hg_value_id embeddings) {
    hg_value_id x = hg_build_layer_norm(b, "embeddings.LayerNorm", embeddings, form->width, form->epsilon);
    for (int64_t layer = 0; layer < form->layers && hg_build_ok(b); layer++) x = add_layer(b, form, layer, x);
    hg_build_scope(b, NULL, 0);
    if (b->head == HG_HEAD_SEQUENCE_LABELS) {
        x = hg_build_linear(b, form->pooler, take(b, x, 1, 0), form->width, form->width, true);
        add_labels(b, form->classifier, hg_build_apply(b, form->pooler_function, x, HG_NO_VALUE), form->width);
    } else if (b->head == HG_HEAD_TOKEN_LABELS) {
        add_labels(b, "classifier", x, form->width);
    } else if (b->head == HG_HEAD_ANSWER_SPAN) {
        x = hg_build_linear(b, "qa_outputs", x, form->width, 2, true);
        hg_build_output(b, "start_logits", take(b, x, 2, 0), true, 0);
        hg_build_output(b, "end_logits", take(b, x, 2, 1), true, 0);
    } else {
        hg_build_output(b, HG_OUTPUT_STATES, x, true, form->width);
    }
}

hg_value_id hg_build_embedding(hg_builder *b, const hg_encoder_form *form, const char *module, const char *rows_key,
                               hg_value_id ids) {
    return hg_build_lookup(b, hg_build_table(b, module, hg_config_size(b, rows_key, HG_REQUIRED), form->width), ids);
}
