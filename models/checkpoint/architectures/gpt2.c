#include <math.h>

#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/modules.h"

typedef struct {
    int64_t width, hidden_width, heads, layers;
    float epsilon;
} sizes;

static float attention_scale(hg_builder *b, int64_t depth, int64_t layer) {
    double scale = hg_config_flag(b, "scale_attn_weights", true) ? 1 / sqrt((double)depth) : 1;
    return (float)(hg_config_flag(b, "scale_attn_by_inverse_layer_idx", false) ? scale / (double)(layer + 1) : scale);
}

static hg_value_id add_layer(hg_builder *b, const sizes *s, int64_t layer, hg_value_id x) {
    hg_build_scope(b, "h", layer);
    hg_value_id y = hg_build_layer_norm(b, "ln_1", x, s->width, s->epsilon);
    y = hg_build_conv1d(b, "attn.c_attn", y, s->width, 3 * s->width);
    y = hg_build_node(b, "attn.split", "Split", &y, 1, 3);
    hg_build_set_int(b, "axis", -1);
    hg_attention_form form = {s->heads, s->heads, attention_scale(b, s->width / s->heads, layer), true, 0};
    y = hg_build_attention(b, "attn", form, y, y + 1, y + 2);
    if (layer == s->layers - 1) {
        x = hg_build_pick(b, x);
        y = hg_build_pick(b, y);
    }
    x = hg_build_apply(b, "Add", x, hg_build_conv1d(b, "attn.c_proj", y, s->width, s->width));
    y = hg_build_layer_norm(b, "ln_2", x, s->width, s->epsilon);
    y = hg_build_conv1d(b, "mlp.c_fc", y, s->width, s->hidden_width);
    y = hg_build_activation(b, "activation_function", "gelu_new", y);
    return hg_build_apply(b, "Add", x, hg_build_conv1d(b, "mlp.c_proj", y, s->hidden_width, s->width));
}

static void build(hg_builder *b) {
    sizes s = {.width = hg_config_size(b, "n_embd", HG_REQUIRED)};
    s.hidden_width = hg_config_size(b, "n_inner", 4 * s.width);
    s.heads = hg_config_divisor(b, "n_head", HG_REQUIRED, s.width);
    s.layers = hg_config_layers(b, "n_layer");
    s.epsilon = (float)hg_config_real(b, "layer_norm_epsilon", 1e-5);
    b->graph->max_positions = hg_config_size(b, "n_positions", 1024);

    hg_vocabulary vocabulary = hg_build_vocabulary(b, "wte", s.width, true);
    hg_value_id places = hg_build_table(b, "wpe", b->graph->max_positions, s.width);
    hg_value_id x = hg_build_lookup(b, vocabulary.table, b->tokens);
    x = hg_build_apply(b, "Add", x, hg_build_lookup(b, places, hg_build_positions(b)));
    for (int64_t layer = 0; layer < s.layers && hg_build_ok(b); layer++) x = add_layer(b, &s, layer, x);
    hg_build_scope(b, NULL, 0);
    hg_build_decoder_output(b, &vocabulary, hg_build_layer_norm(b, "ln_f", x, s.width, s.epsilon));
}

const hg_architecture hg_gpt2 = {"gpt2", "GPT2", "transformer.", HG_WRITES_TEXT, build};
