/* One graph from audio and tokens to logits. A packed run takes either its encoder or its decoder. */
#include <math.h>

#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/log_mel.h"
#include "models/checkpoint/modules.h"
#include "models/ops/sequence.h"

enum { MOST_BINS = 256, MOST_POSITIONS = 1 << 15 };
static const float epsilon = 1e-5f;

/* The encoder's, or the decoder's. */
typedef struct {
    int64_t width, hidden_width, heads, layers;
    float scale;
} sizes;

static sizes read_sizes(hg_builder *b, const char *hidden_key, const char *heads_key, const char *layers_key) {
    sizes s = {.width = hg_config_size(b, "d_model", HG_REQUIRED)};
    s.hidden_width = hg_config_size(b, hidden_key, HG_REQUIRED);
    s.heads = hg_config_divisor(b, heads_key, HG_REQUIRED, s.width);
    s.layers = hg_config_layers(b, layers_key);
    s.scale = (float)sqrt((double)s.heads / (double)s.width);
    return s;
}

static hg_value_id project(hg_builder *b, const sizes *s, const char *module, hg_value_id x, bool has_bias) {
    return hg_build_linear(b, module, x, s->width, s->width, has_bias);
}

static hg_value_id add_self_attention(hg_builder *b, const sizes *s, bool is_causal, hg_value_id x) {
    hg_value_id y = hg_build_layer_norm(b, "self_attn_layer_norm", x, s->width, epsilon);
    const hg_value_id queries = project(b, s, "self_attn.q_proj", y, true);
    const hg_value_id keys = project(b, s, "self_attn.k_proj", y, false);
    const hg_value_id values = project(b, s, "self_attn.v_proj", y, true);
    y = hg_build_attention(b, "self_attn", (hg_attention_form){s->heads, s->heads, s->scale, is_causal, 0}, queries,
                           keys, values);
    return hg_build_apply(b, "Add", x, project(b, s, "self_attn.out_proj", y, true));
}

static hg_value_id add_cross_attention(hg_builder *b, const sizes *s, bool is_last, hg_value_id x, hg_value_id source) {
    hg_value_id y = hg_build_layer_norm(b, "encoder_attn_layer_norm", x, s->width, epsilon), inputs[3];
    inputs[0] = project(b, s, "encoder_attn.q_proj", y, true);
    inputs[1] = project(b, s, "encoder_attn.k_proj", source, false);
    inputs[2] = project(b, s, "encoder_attn.v_proj", source, true);
    y = hg_build_node(b, "encoder_attn", HG_OP_CROSS_ATTENTION, inputs, 3, 1);
    hg_build_set_int(b, "heads", s->heads);
    hg_build_set_float(b, "scale", s->scale);
    if (is_last) {
        x = hg_build_pick(b, x);
        y = hg_build_pick(b, y);
    }
    return hg_build_apply(b, "Add", x, project(b, s, "encoder_attn.out_proj", y, true));
}

static hg_value_id activate(hg_builder *b, hg_value_id x) {
    return hg_build_activation(b, "activation_function", "gelu", x);
}

static hg_value_id add_feed_forward(hg_builder *b, const sizes *s, hg_value_id x) {
    hg_value_id y = hg_build_layer_norm(b, "final_layer_norm", x, s->width, epsilon);
    y = activate(b, hg_build_linear(b, "fc1", y, s->width, s->hidden_width, true));
    return hg_build_apply(b, "Add", x, hg_build_linear(b, "fc2", y, s->hidden_width, s->width, true));
}

static hg_value_id convolve(hg_builder *b, const char *module, hg_value_id x, int64_t inputs, int64_t outputs,
                            int64_t stride) {
    x = hg_build_conv(b, module, x, (hg_conv_form){1, inputs, outputs, 3, stride, 1, 1, true});
    return hg_build_apply(b, "Gelu", x, HG_NO_VALUE);
}

static hg_value_id add_encoder(hg_builder *b) {
    const sizes s = read_sizes(b, "encoder_ffn_dim", "encoder_attention_heads", "encoder_layers");
    const int64_t bins = hg_config_integer(b, "num_mel_bins", 80, 1, MOST_BINS);
    const int64_t frames = hg_config_integer(b, "max_source_positions", 1500, 2, MOST_POSITIONS);
    const int64_t samples = 2 * frames * HG_MEL_HOP;
    hg_value_id x = hg_build_port(b, (hg_port){HG_INPUT_AUDIO, HG_F32, true, {2, {-1, samples}}, {"batch_size"}});
    x = hg_build_swap_last(b, hg_build_log_mel(b, x, samples, bins));
    x = convolve(b, "encoder.conv1", x, bins, s.width, 1);
    x = hg_build_swap_last(b, convolve(b, "encoder.conv2", x, s.width, s.width, 2));
    x = hg_build_apply(b, "Add", x, hg_build_f32(b, hg_build_table(b, "encoder.embed_positions", frames, s.width)));
    for (int64_t layer = 0; layer < s.layers && hg_build_ok(b); layer++) {
        hg_build_scope(b, "encoder.layers", layer);
        x = add_feed_forward(b, &s, add_self_attention(b, &s, false, x));
    }
    hg_build_scope(b, NULL, 0);
    return hg_build_layer_norm(b, "encoder.layer_norm", x, s.width, epsilon);
}

static void add_decoder(hg_builder *b, hg_value_id source) {
    const sizes s = read_sizes(b, "decoder_ffn_dim", "decoder_attention_heads", "decoder_layers");
    const int64_t count = hg_config_size(b, "vocab_size", HG_REQUIRED);
    const int64_t positions = b->graph->max_positions =
        hg_config_integer(b, "max_target_positions", 448, 1, MOST_POSITIONS);
    const bool is_tied = hg_config_flag(b, "tie_word_embeddings", true);
    /* A file holds tied weights once, and some writers keep the head's name for them. */
    const bool has_only_head = is_tied && !hg_build_has_weight(b, "decoder.embed_tokens", "weight") &&
                               hg_build_has_weight(b, "proj_out", "weight");
    hg_value_id table = hg_build_table(b, has_only_head ? "proj_out" : "decoder.embed_tokens", count, s.width);
    const hg_value_id places = hg_build_table(b, "decoder.embed_positions", positions, s.width);
    hg_value_id x = hg_build_lookup(b, table, b->tokens);
    x = hg_build_apply(b, "Add", x, hg_build_lookup(b, places, hg_build_positions(b)));
    for (int64_t layer = 0; layer < s.layers && hg_build_ok(b); layer++) {
        hg_build_scope(b, "decoder.layers", layer);
        x = add_cross_attention(b, &s, layer == s.layers - 1, add_self_attention(b, &s, true, x), source);
        x = add_feed_forward(b, &s, x);
    }
    hg_build_scope(b, NULL, 0);
    x = hg_build_layer_norm(b, "decoder.layer_norm", x, s.width, epsilon);
    if (!is_tied) table = hg_build_table(b, "proj_out", count, s.width);
    x = hg_build_node(b, "proj_out", "MatMul", (hg_value_id[]){x, hg_build_apply(b, "Transpose", table, HG_NO_VALUE)},
                      2, 1);
    hg_build_output(b, "logits", x, true, count);
}

static void build(hg_builder *b) {
    /* The mask is the tokens', and the frames have none. */
    const hg_value_id mask = b->mask;
    b->mask = HG_NO_VALUE;
    const hg_value_id source = add_encoder(b);
    b->mask = mask;
    add_decoder(b, source);
}

const hg_architecture hg_whisper_architecture = {"whisper", "Whisper", "model.", HG_WRITES_TEXT, build};
