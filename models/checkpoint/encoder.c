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

/* The norm, if it belongs on this side of its half of the layer. */
static hg_value_id norm_if(hg_builder *b, const hg_encoder_form *form, bool is_first, const char *module,
                           hg_value_id x) {
    return is_first == form->has_norms_first ? hg_build_layer_norm(b, module, x, form->width, form->epsilon) : x;
}

static hg_value_id add_layer(hg_builder *b, const hg_encoder_form *form, int64_t layer, hg_value_id x) {
    hg_build_scope(b, form->list, layer);
    int64_t width = form->width, depth = width / form->heads;
    hg_value_id y = norm_if(b, form, true, form->attention_norm, x);
    hg_value_id queries = hg_build_linear(b, form->query, y, width, width, !form->lacks_input_bias);
    hg_value_id keys = hg_build_linear(b, form->key, y, width, width, !form->lacks_input_bias);
    hg_value_id values = hg_build_linear(b, form->value, y, width, width, !form->lacks_input_bias);
    hg_attention_form attention = {form->heads, form->heads, (float)(1 / sqrt((double)depth)), false, 0};
    y = hg_build_attention(b, form->attention, attention, queries, keys, values);
    if (layer == form->layers - 1) {
        x = hg_build_pick(b, x);
        y = hg_build_pick(b, y);
    }
    x = hg_build_apply(b, "Add", x, hg_build_linear(b, form->attention_output, y, width, width, true));
    x = norm_if(b, form, false, form->attention_norm, x);
    y = hg_build_linear(b, form->up, norm_if(b, form, true, form->output_norm, x), width, form->hidden_width, true);
    y = hg_build_activation(b, form->activation_key, "gelu", y);
    x = hg_build_apply(b, "Add", x, hg_build_linear(b, form->down, y, form->hidden_width, width, true));
    return norm_if(b, form, false, form->output_norm, x);
}

hg_value_id hg_build_encoder_layers(hg_builder *b, const hg_encoder_form *form, hg_value_id x) {
    for (int64_t layer = 0; layer < form->layers && hg_build_ok(b); layer++) x = add_layer(b, form, layer, x);
    hg_build_scope(b, NULL, 0);
    return x;
}

static hg_value_id take(hg_builder *b, hg_value_id x, int axis, int64_t index) {
    x = hg_build_apply(b, "Gather", x, hg_build_integer(b, index));
    hg_build_set_int(b, "axis", axis);
    return x;
}

void hg_build_encoder(hg_builder *b, const hg_encoder_form *form, hg_value_id embeddings) {
    hg_value_id x = hg_build_layer_norm(b, "embeddings.LayerNorm", embeddings, form->width, form->epsilon);
    x = hg_build_encoder_layers(b, form, x);
    if (b->head == HG_HEAD_SEQUENCE_LABELS) {
        x = hg_build_linear(b, form->pooler, take(b, x, 1, 0), form->width, form->width, true);
        hg_build_labels(b, form->classifier, hg_build_apply(b, form->pooler_function, x, HG_NO_VALUE), form->width);
    } else if (b->head == HG_HEAD_TOKEN_LABELS) {
        hg_build_labels(b, "classifier", x, form->width);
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
