#include "models/checkpoint/modules.h"

#include <string.h>

#include "models/ops/sequence.h"

hg_value_id hg_build_f32(hg_builder *b, hg_value_id x) {
    enum { ONNX_FLOAT = 1 };
    x = hg_build_apply(b, "Cast", x, HG_NO_VALUE);
    hg_build_set_int(b, "to", ONNX_FLOAT);
    return x;
}

hg_value_id hg_build_vector(hg_builder *b, const char *module, const char *part, int64_t width) {
    return hg_build_f32(b, hg_build_weight(b, module, part, (hg_shape){1, {width}}));
}

hg_value_id hg_build_swap_last(hg_builder *b, hg_value_id x) {
    x = hg_build_apply(b, "Transpose", x, HG_NO_VALUE);
    hg_build_set_ints(b, "perm", (int64_t[]){0, 2, 1}, 3);
    return x;
}

hg_value_id hg_build_pixels(hg_builder *b, int64_t channels, int64_t side) {
    return hg_build_port(b, (hg_port){"pixel_values", HG_F32, true, {4, {-1, channels, side, side}}, {"batch_size"}});
}

hg_value_id hg_build_table(hg_builder *b, const char *module, int64_t rows, int64_t width) {
    return hg_build_weight(b, module, "weight", (hg_shape){2, {rows, width}});
}

hg_value_id hg_build_lookup(hg_builder *b, hg_value_id table, hg_value_id ids) {
    return hg_build_f32(b, hg_build_apply(b, "Gather", table, ids));
}

static hg_value_id multiply(hg_builder *b, const char *module, hg_value_id x, hg_value_id weights) {
    return hg_build_node(b, module, "MatMul", (hg_value_id[]){x, weights}, 2, 1);
}

static hg_value_id add_bias(hg_builder *b, const char *module, hg_value_id x, int64_t width) {
    return hg_build_apply(b, "Add", x, hg_build_vector(b, module, "bias", width));
}

hg_value_id hg_build_linear(hg_builder *b, const char *module, hg_value_id x, int64_t inputs, int64_t outputs,
                            bool has_bias) {
    x = multiply(b, module, x, hg_build_apply(b, "Transpose", hg_build_table(b, module, outputs, inputs), HG_NO_VALUE));
    return has_bias ? add_bias(b, module, x, outputs) : x;
}

hg_value_id hg_build_conv1d(hg_builder *b, const char *module, hg_value_id x, int64_t inputs, int64_t outputs) {
    return add_bias(b, module, multiply(b, module, x, hg_build_table(b, module, inputs, outputs)), outputs);
}

hg_value_id hg_build_conv(hg_builder *b, const char *module, hg_value_id x, hg_conv_form form) {
    const hg_shape shape = {2 + form.rank, {form.outputs, form.inputs / form.groups, form.kernel, form.kernel}};
    const hg_value_id weights = hg_build_f32(b, hg_build_weight(b, module, "weight", shape));
    const hg_value_id bias = form.has_bias ? hg_build_vector(b, module, "bias", form.outputs) : HG_NO_VALUE;
    x = hg_build_node(b, module, "Conv", (hg_value_id[]){x, weights, bias}, 3, 1);
    hg_build_set_ints(b, "strides", (int64_t[]){form.stride, form.stride}, form.rank);
    hg_build_set_ints(b, "pads", (int64_t[]){form.padding, form.padding, form.padding, form.padding},
                      2 * (size_t)form.rank);
    hg_build_set_int(b, "group", form.groups);
    return x;
}

hg_value_id hg_build_layer_norm(hg_builder *b, const char *module, hg_value_id x, int64_t width, float epsilon) {
    hg_value_id scale = hg_build_vector(b, module, "weight", width), shift = hg_build_vector(b, module, "bias", width);
    x = hg_build_node(b, module, "LayerNormalization", (hg_value_id[]){x, scale, shift}, 3, 1);
    hg_build_set_float(b, "epsilon", epsilon);
    return x;
}

hg_value_id hg_build_rms_norm(hg_builder *b, const char *module, hg_value_id x, int64_t width, float epsilon) {
    x = hg_build_node(b, module, "RMSNormalization", (hg_value_id[]){x, hg_build_vector(b, module, "weight", width)}, 2,
                      1);
    hg_build_set_float(b, "epsilon", epsilon);
    return x;
}

hg_value_id hg_build_activation(hg_builder *b, const char *key, const char *fallback, hg_value_id x) {
    static const struct {
        const char *name, *operation, *approximation;
        float alpha;
    } functions[] = {
        {"gelu", "Gelu", "none", 0},      {"gelu_python", "Gelu", "none", 0},
        {"gelu_new", "Gelu", "tanh", 0},  {"gelu_pytorch_tanh", "Gelu", "tanh", 0},
        {"gelu_fast", "Gelu", "tanh", 0}, {"quick_gelu", "Swish", NULL, 1.702f},
        {"silu", "Swish", NULL, 0},       {"swish", "Swish", NULL, 0},
        {"relu", "Relu", NULL, 0},        {"tanh", "Tanh", NULL, 0},
        {"mish", "Mish", NULL, 0},        {"sigmoid", "Sigmoid", NULL, 0},
    };
    const char *name = hg_config_text(b, key, fallback);
    for (size_t i = 0; i < HG_COUNT(functions); i++) {
        if (strcmp(name, functions[i].name) != 0) continue;
        x = hg_build_apply(b, functions[i].operation, x, HG_NO_VALUE);
        if (functions[i].approximation) hg_build_set_text(b, "approximate", functions[i].approximation);
        if (functions[i].alpha != 0) hg_build_set_float(b, "alpha", functions[i].alpha);
        return x;
    }
    hg_config_refuse(b, key);
    return HG_NO_VALUE;
}

hg_value_id hg_build_positions(hg_builder *b) { return hg_build_apply(b, HG_OP_TOKEN_POSITIONS, b->mask, HG_NO_VALUE); }

hg_value_id hg_build_attention(hg_builder *b, const char *module, hg_attention_form form, hg_value_id queries,
                               hg_value_id keys, hg_value_id values) {
    hg_value_id x =
        hg_build_node(b, module, HG_OP_SELF_ATTENTION, (hg_value_id[]){queries, keys, values, b->mask}, 4, 1);
    hg_build_set_int(b, "heads", form.heads);
    hg_build_set_int(b, "key_heads", form.key_heads);
    hg_build_set_float(b, "scale", form.scale);
    hg_build_set_int(b, "causal", form.is_causal);
    hg_build_set_int(b, "window", form.window);
    return x;
}

void hg_build_labels(hg_builder *b, const char *module, hg_value_id x, int64_t width) {
    int64_t labels = hg_build_weight_rows(b, module);
    x = hg_build_linear(b, module, x, width, labels, true);
    hg_build_output(b, "logits", x, b->head == HG_HEAD_TOKEN_LABELS, labels);
}

hg_value_id hg_build_pick(hg_builder *b, hg_value_id x) {
    x = hg_build_apply(b, HG_OP_PICK_TOKENS, x, HG_NO_VALUE);
    hg_build_set_int(b, "first", b->head == HG_HEAD_SEQUENCE_LABELS);
    return x;
}

hg_vocabulary hg_build_vocabulary(hg_builder *b, const char *module, int64_t width, bool is_tied_by_default) {
    int64_t count = hg_config_size(b, "vocab_size", HG_REQUIRED);
    bool is_tied = hg_config_flag(b, "tie_word_embeddings", is_tied_by_default);
    /* A file holds tied weights once, and some writers keep the head's name for them. */
    if (is_tied && !hg_build_has_weight(b, module, "weight") && hg_build_has_weight(b, "lm_head", "weight"))
        module = "lm_head";
    return (hg_vocabulary){count, width, is_tied, hg_build_table(b, module, count, width)};
}

void hg_build_decoder_output(hg_builder *b, const hg_vocabulary *vocabulary, hg_value_id x) {
    if (b->head == HG_HEAD_NONE) {
        hg_build_output(b, HG_OUTPUT_STATES, x, true, vocabulary->width);
        return;
    }
    hg_value_id table = vocabulary->table;
    if (!vocabulary->is_tied) table = hg_build_table(b, "lm_head", vocabulary->count, vocabulary->width);
    x = multiply(b, "lm_head", x, hg_build_apply(b, "Transpose", table, HG_NO_VALUE));
    hg_build_output(b, "logits", x, true, vocabulary->count);
}
