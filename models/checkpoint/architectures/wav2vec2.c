/* Convolutions turn samples into frames, and one more gives them their positions. BERT's layers follow. */
#include <string.h>

#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/encoder.h"
#include "models/ops/sequence.h"

#define POSITIONS "encoder.pos_conv_embed.conv"

enum { MOST_CONVOLUTIONS = 16, LONGEST_KERNEL = 1024 };

static hg_value_id activate(hg_builder *b, hg_value_id x) {
    return hg_build_activation(b, "feat_extract_activation", "gelu", x);
}

static hg_value_id normalise(hg_builder *b, int64_t layer, hg_value_id x, int64_t width) {
    const char *kind = hg_config_text(b, "feat_extract_norm", "group");
    if (strcmp(kind, "layer") == 0)
        return hg_build_swap_last(b, hg_build_layer_norm(b, "layer_norm", hg_build_swap_last(b, x), width, 1e-5f));
    if (strcmp(kind, "group") != 0) hg_config_refuse(b, "feat_extract_norm");
    if (layer > 0) return x;
    hg_value_id scale = hg_build_vector(b, "layer_norm", "weight", width);
    hg_value_id shift = hg_build_vector(b, "layer_norm", "bias", width);
    return hg_build_node(b, "layer_norm", "InstanceNormalization", (hg_value_id[]){x, scale, shift}, 3, 1);
}

static hg_value_id extract_frames(hg_builder *b, const hg_encoder_form *form) {
    hg_value_id x = hg_build_port(b, (hg_port){"input_values", HG_F32, true, {2, {-1, -1}}, {"batch_size", "samples"}});
    x = hg_build_apply(b, "Unsqueeze", x, hg_build_integers(b, &(int64_t){1}, 1));
    hg_conv_form conv = {.rank = 1, .inputs = 1, .groups = 1, .has_bias = hg_config_flag(b, "conv_bias", false)};
    int64_t count = hg_config_count(b, "conv_dim", MOST_CONVOLUTIONS);
    for (int64_t layer = 0; layer < count; layer++, conv.inputs = conv.outputs) {
        hg_build_scope(b, "feature_extractor.conv_layers", layer);
        conv.outputs = hg_config_item(b, "conv_dim", layer, HG_MAX_CONFIG_SIZE);
        conv.kernel = hg_config_item(b, "conv_kernel", layer, LONGEST_KERNEL);
        conv.stride = hg_config_item(b, "conv_stride", layer, LONGEST_KERNEL);
        x = activate(b, normalise(b, layer, hg_build_conv(b, "conv", x, conv), conv.outputs));
    }
    hg_build_scope(b, NULL, 0);
    x = hg_build_layer_norm(b, "feature_projection.layer_norm", hg_build_swap_last(b, x), conv.inputs, form->epsilon);
    return hg_build_linear(b, "feature_projection.projection", x, conv.inputs, form->width, true);
}

/* They are kept as a direction, and a length for each tap, under the names of an older PyTorch or a newer. */
static hg_value_id position_weights(hg_builder *b, hg_shape shape) {
    bool is_old = hg_build_has_weight(b, POSITIONS, "weight_g");
    hg_value_id lengths = hg_build_weight(b, POSITIONS, is_old ? "weight_g" : "parametrizations.weight.original0",
                                          (hg_shape){3, {1, 1, shape.dims[2]}});
    hg_value_id direction =
        hg_build_weight(b, POSITIONS, is_old ? "weight_v" : "parametrizations.weight.original1", shape);
    direction = hg_build_f32(b, direction);
    hg_value_id norms = hg_build_apply(b, "ReduceL2", direction, hg_build_integers(b, (int64_t[]){0, 1}, 2));
    return hg_build_apply(b, "Mul", direction, hg_build_apply(b, "Div", hg_build_f32(b, lengths), norms));
}

static hg_value_id add_positions(hg_builder *b, hg_value_id x, int64_t width) {
    int64_t taps = hg_config_integer(b, "num_conv_pos_embeddings", 128, 1, LONGEST_KERNEL);
    int64_t groups = hg_config_divisor(b, "num_conv_pos_embedding_groups", 16, width);
    hg_value_id inputs[3] = {hg_build_swap_last(b, x)};
    inputs[1] = position_weights(b, (hg_shape){3, {width, width / groups, taps}});
    inputs[2] = hg_build_vector(b, POSITIONS, "bias", width);
    hg_value_id y = hg_build_node(b, POSITIONS, "Conv", inputs, 3, 1);
    hg_build_set_ints(b, "pads", (int64_t[]){taps / 2, (taps - 1) / 2}, 2);
    hg_build_set_int(b, "group", groups);
    return hg_build_apply(b, "Add", x, hg_build_swap_last(b, activate(b, y)));
}

static void build(hg_builder *b) {
    if (hg_config_flag(b, "add_adapter", false)) hg_config_refuse(b, "add_adapter");
    if (hg_config_find(b, "adapter_attn_dim")) hg_config_refuse(b, "adapter_attn_dim");
    hg_encoder_form form = hg_read_bert_form(b);
    form.epsilon = (float)hg_config_real(b, "layer_norm_eps", 1e-5);
    form.has_norms_first = hg_config_flag(b, "do_stable_layer_norm", false);
    form.list = "encoder.layers";
    form.query = "attention.q_proj";
    form.key = "attention.k_proj";
    form.value = "attention.v_proj";
    form.attention = "attention";
    form.attention_output = "attention.out_proj";
    form.attention_norm = "layer_norm";
    form.up = "feed_forward.intermediate_dense";
    form.down = "feed_forward.output_dense";
    form.output_norm = "final_layer_norm";
    hg_value_id x = add_positions(b, extract_frames(b, &form), form.width);
    if (!form.has_norms_first) x = hg_build_layer_norm(b, "encoder.layer_norm", x, form.width, form.epsilon);
    x = hg_build_encoder_layers(b, &form, x);
    if (form.has_norms_first) x = hg_build_layer_norm(b, "encoder.layer_norm", x, form.width, form.epsilon);
    if (b->head == HG_HEAD_NONE)
        hg_build_output(b, HG_OUTPUT_STATES, x, true, form.width);
    else
        hg_build_labels(b, "lm_head", x, form.width);
}

const hg_architecture hg_wav2vec2 = {"wav2vec2", "Wav2Vec2", "wav2vec2.", HG_READS_SAMPLES, build};
