#include "models/checkpoint/decoder.h"

#include <math.h>
#include <string.h>

#include "models/checkpoint/rope.h"
#include "models/ops/sequence.h"

typedef struct {
    const hg_decoder_form *form;
    int64_t width, hidden_width, heads, key_heads, depth, layers;
    float epsilon;
    hg_rope rope;
    hg_value_id positions;
} decoder;

int64_t hg_decoder_window(hg_builder *b) {
    /* Here alone, null differs from absent. */
    return hg_config_size(b, "sliding_window", json_object_get(b->config, "sliding_window") ? 0 : 4096);
}

void hg_decoder_read_qwen_window(hg_builder *b, hg_decoder_form *form) {
    if (!hg_config_flag(b, "use_sliding_window", false)) return;
    form->window = hg_decoder_window(b);
    form->first_windowed_layer = hg_config_integer(b, "max_window_layers", 28, 0, HG_MAX_CONFIG_SIZE);
}

static int64_t layer_window(hg_builder *b, const hg_decoder_form *form, int64_t layer) {
    const json_t *types = hg_config_find(b, "layer_types");
    if (!types) return layer >= form->first_windowed_layer ? form->window : 0;
    const char *type = json_string_value(json_array_get(types, layer));
    if (type && strcmp(type, "sliding_attention") == 0 && form->window) return form->window;
    if (!type || strcmp(type, "full_attention") != 0) hg_config_refuse(b, "layer_types");
    return 0;
}

static hg_value_id place_heads(hg_builder *b, const decoder *d, const char *norm, hg_value_id x, int64_t heads) {
    if (d->form->has_head_norms) {
        x = hg_build_apply(b, "Reshape", x, hg_build_integers(b, (int64_t[]){0, 0, heads, d->depth}, 4));
        x = hg_build_rms_norm(b, norm, x, d->depth, d->epsilon);
        x = hg_build_apply(b, "Reshape", x, hg_build_integers(b, (int64_t[]){0, 0, heads * d->depth}, 3));
    }
    x = hg_build_node(b, "rotary_emb", HG_OP_ROTARY, (hg_value_id[]){x, d->positions, d->rope.frequencies}, 3, 1);
    hg_build_set_int(b, "heads", heads);
    hg_build_set_float(b, "scale", d->rope.scale);
    return x;
}

static hg_value_id attend(hg_builder *b, const decoder *d, hg_value_id x, int64_t window) {
    bool has_bias = d->form->has_input_bias;
    hg_value_id queries = hg_build_linear(b, "self_attn.q_proj", x, d->width, d->heads * d->depth, has_bias);
    hg_value_id keys = hg_build_linear(b, "self_attn.k_proj", x, d->width, d->key_heads * d->depth, has_bias);
    hg_value_id values = hg_build_linear(b, "self_attn.v_proj", x, d->width, d->key_heads * d->depth, has_bias);
    queries = place_heads(b, d, "self_attn.q_norm", queries, d->heads);
    keys = place_heads(b, d, "self_attn.k_norm", keys, d->key_heads);
    hg_attention_form form = {d->heads, d->key_heads, (float)(1 / sqrt((double)d->depth)), true, window};
    return hg_build_attention(b, "self_attn", form, queries, keys, values);
}

static hg_value_id feed_forward(hg_builder *b, const decoder *d, hg_value_id x) {
    bool has_bias = d->form->has_mlp_bias;
    hg_value_id gate = hg_build_linear(b, "mlp.gate_proj", x, d->width, d->hidden_width, has_bias);
    hg_value_id up = hg_build_linear(b, "mlp.up_proj", x, d->width, d->hidden_width, has_bias);
    x = hg_build_apply(b, "Mul", hg_build_activation(b, "hidden_act", "silu", gate), up);
    return hg_build_linear(b, "mlp.down_proj", x, d->hidden_width, d->width, has_bias);
}

static hg_value_id add_layer(hg_builder *b, const decoder *d, int64_t layer, hg_value_id x) {
    hg_build_scope(b, "layers", layer);
    hg_value_id y = hg_build_rms_norm(b, "input_layernorm", x, d->width, d->epsilon);
    y = attend(b, d, y, layer_window(b, d->form, layer));
    if (layer == d->layers - 1) {
        x = hg_build_pick(b, x);
        y = hg_build_pick(b, y);
    }
    y = hg_build_linear(b, "self_attn.o_proj", y, d->heads * d->depth, d->width, d->form->has_output_bias);
    x = hg_build_apply(b, "Add", x, y);
    y = hg_build_rms_norm(b, "post_attention_layernorm", x, d->width, d->epsilon);
    return hg_build_apply(b, "Add", x, feed_forward(b, d, y));
}

void hg_build_decoder(hg_builder *b, const hg_decoder_form *form) {
    decoder d = {.form = form, .width = hg_config_size(b, "hidden_size", HG_REQUIRED)};
    d.hidden_width = hg_config_size(b, "intermediate_size", HG_REQUIRED);
    d.layers = hg_config_layers(b, "num_hidden_layers");
    d.depth = hg_config_size(b, "head_dim", form->default_depth);
    d.heads = d.depth ? hg_config_size(b, "num_attention_heads", HG_REQUIRED)
                      : hg_config_divisor(b, "num_attention_heads", HG_REQUIRED, d.width);
    if (!d.depth) d.depth = d.width / d.heads;
    d.key_heads = hg_config_divisor(b, "num_key_value_heads", d.heads, d.heads);
    d.epsilon = (float)hg_config_real(b, "rms_norm_eps", 1e-6);
    d.rope = hg_build_rope(b, d.depth, hg_config_size(b, "max_position_embeddings", form->default_positions));
    d.positions = hg_build_positions(b);
    b->graph->max_positions = d.rope.max_positions;

    hg_vocabulary vocabulary = hg_build_vocabulary(b, "embed_tokens", d.width, false);
    hg_value_id x = hg_build_lookup(b, vocabulary.table, b->tokens);
    for (int64_t layer = 0; layer < d.layers && hg_build_ok(b); layer++) x = add_layer(b, &d, layer, x);
    hg_build_scope(b, NULL, 0);
    hg_build_decoder_output(b, &vocabulary, hg_build_rms_norm(b, "norm", x, d.width, d.epsilon));
}
