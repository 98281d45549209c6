/* It lists each architecture's tensors by itself, and shares nothing with the reader. */
#include "tests/support/checkpoint_writer.h"

#include <endian.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/half.h"
#include "tests/support/checkpoint_text.h"

typedef struct {
    char name[128];
    uint64_t seed;
    hg_shape shape;
    float middle, spread; /* of its elements; the spread is a power of two */
} tensor;

typedef struct {
    const test_checkpoint *wanted;
    const char *head; /* how the class's name ends */
    json_t *config;
    const char *prefix;
    char scope[64];
    size_t count;
    tensor *tensors;
} writer;

static int64_t option(const writer *w, const char *key, int64_t fallback) {
    const json_t *value = json_object_get(w->config, key);
    return json_is_boolean(value) ? json_is_true(value) : json_is_integer(value) ? json_integer_value(value) : fallback;
}

static void add(writer *w, const char *module, const char *part, const char *saved_part, tensor t) {
    snprintf(t.name, sizeof t.name, "%s%s.%s", w->scope, module, part);
    t.seed = w->wanted->seed;
    for (const char *at = t.name; *at; at++) t.seed = (t.seed + (uint8_t)*at) * 0x100000001b3;
    snprintf(t.name, sizeof t.name, "%s%s%s.%s", w->prefix, w->scope, module, saved_part);
    if (!(w->tensors = reallocarray(w->tensors, w->count + 1, sizeof t))) abort();
    w->tensors[w->count++] = t;
}

/* A product with it keeps about the size of an input of `inputs` channels. */
static void matrix(writer *w, const char *module, int64_t rows, int64_t columns, int64_t inputs) {
    add(w, module, "weight", "weight",
        (tensor){.shape = {2, {rows, columns}}, .spread = exp2f(floorf(1 - log2f((float)inputs) / 2))});
}

static void bias(writer *w, const char *module, int64_t count) {
    add(w, module, "bias", "bias", (tensor){.shape = {1, {count}}, .spread = 0.25f});
}

static void linear(writer *w, const char *module, int64_t inputs, int64_t outputs, bool has_bias) {
    matrix(w, module, outputs, inputs, inputs);
    if (has_bias) bias(w, module, outputs);
}

static void conv1d(writer *w, const char *module, int64_t inputs, int64_t outputs) {
    matrix(w, module, inputs, outputs, inputs);
    bias(w, module, outputs);
}

static void norm(writer *w, const char *module, int64_t width, bool has_bias) {
    bool is_old = w->wanted->has_old_norm_names;
    add(w, module, "weight", is_old ? "gamma" : "weight", (tensor){.shape = {1, {width}}, .middle = 1, .spread = 0.5f});
    if (has_bias) add(w, module, "bias", is_old ? "beta" : "bias", (tensor){.shape = {1, {width}}, .spread = 0.25f});
}

static bool enter_layer(writer *w, const char *list, int layer, const char *count_key) {
    bool is_there = layer < option(w, count_key, 0);
    w->scope[0] = 0;
    if (is_there) snprintf(w->scope, sizeof w->scope, "%s.%d.", list, layer);
    return is_there;
}

static void list_next_token_head(writer *w, int64_t width) {
    w->prefix = "";
    if (strcmp(w->head, "Model") != 0 && !option(w, "tie_word_embeddings", 0))
        matrix(w, "lm_head", option(w, "vocab_size", 0), width, width / 4);
}

static void list_llama(writer *w) {
    const char *type = json_string_value(json_object_get(w->config, "model_type"));
    int64_t width = option(w, "hidden_size", 0), hidden = option(w, "intermediate_size", 0);
    int64_t heads = option(w, "num_attention_heads", 1), depth = option(w, "head_dim", width / heads);
    int64_t keys = option(w, "num_key_value_heads", heads) * depth;
    bool has_bias = option(w, "attention_bias", 0), has_input_bias = has_bias || strcmp(type, "qwen2") == 0;
    matrix(w, "embed_tokens", option(w, "vocab_size", 0), width, width);
    for (int layer = 0; enter_layer(w, "layers", layer, "num_hidden_layers"); layer++) {
        norm(w, "input_layernorm", width, false);
        linear(w, "self_attn.q_proj", width, heads * depth, has_input_bias);
        linear(w, "self_attn.k_proj", width, keys, has_input_bias);
        linear(w, "self_attn.v_proj", width, keys, has_input_bias);
        linear(w, "self_attn.o_proj", heads * depth, width, has_bias);
        if (strcmp(type, "qwen3") == 0) {
            norm(w, "self_attn.q_norm", depth, false);
            norm(w, "self_attn.k_norm", depth, false);
        }
        norm(w, "post_attention_layernorm", width, false);
        linear(w, "mlp.gate_proj", width, hidden, option(w, "mlp_bias", 0));
        linear(w, "mlp.up_proj", width, hidden, option(w, "mlp_bias", 0));
        linear(w, "mlp.down_proj", hidden, width, option(w, "mlp_bias", 0));
    }
    norm(w, "norm", width, false);
    list_next_token_head(w, width);
}

static void list_gpt2(writer *w) {
    int64_t width = option(w, "n_embd", 0), hidden = option(w, "n_inner", 4 * width);
    matrix(w, "wte", option(w, "vocab_size", 0), width, width);
    matrix(w, "wpe", option(w, "n_positions", 0), width, 4);
    for (int layer = 0; enter_layer(w, "h", layer, "n_layer"); layer++) {
        norm(w, "ln_1", width, true);
        conv1d(w, "attn.c_attn", width, 3 * width);
        conv1d(w, "attn.c_proj", width, width);
        norm(w, "ln_2", width, true);
        conv1d(w, "mlp.c_fc", width, hidden);
        conv1d(w, "mlp.c_proj", hidden, width);
    }
    norm(w, "ln_f", width, true);
    list_next_token_head(w, width);
}

static void list_embeddings(writer *w, int64_t width) {
    matrix(w, "embeddings.word_embeddings", option(w, "vocab_size", 0), width, width);
    matrix(w, "embeddings.position_embeddings", option(w, "max_position_embeddings", 0), width, width);
    if (option(w, "type_vocab_size", 0))
        matrix(w, "embeddings.token_type_embeddings", option(w, "type_vocab_size", 0), width, width);
    norm(w, "embeddings.LayerNorm", width, true);
}

static void list_encoder_head(writer *w, int64_t width, const char *pooler, const char *classifier) {
    int64_t labels = (int64_t)json_object_size(json_object_get(w->config, "id2label"));
    w->prefix = "";
    if (strcmp(w->head, "ForTokenClassification") == 0) linear(w, "classifier", width, labels, true);
    if (strcmp(w->head, "ForQuestionAnswering") == 0) linear(w, "qa_outputs", width, 2, true);
    if (strcmp(w->head, "ForSequenceClassification") != 0) return;
    if (pooler) linear(w, pooler, width, width, true);
    linear(w, classifier, width, labels, true);
}

static int64_t list_bert_layers(writer *w) {
    int64_t width = option(w, "hidden_size", 0), hidden = option(w, "intermediate_size", 0);
    list_embeddings(w, width);
    for (int layer = 0; enter_layer(w, "encoder.layer", layer, "num_hidden_layers"); layer++) {
        linear(w, "attention.self.query", width, width, true);
        linear(w, "attention.self.key", width, width, true);
        linear(w, "attention.self.value", width, width, true);
        linear(w, "attention.output.dense", width, width, true);
        norm(w, "attention.output.LayerNorm", width, true);
        linear(w, "intermediate.dense", width, hidden, true);
        linear(w, "output.dense", hidden, width, true);
        norm(w, "output.LayerNorm", width, true);
    }
    linear(w, "pooler.dense", width, width, true);
    return width;
}

static void list_bert(writer *w) { list_encoder_head(w, list_bert_layers(w), NULL, "classifier"); }

static void list_roberta(writer *w) {
    list_encoder_head(w, list_bert_layers(w), "classifier.dense", "classifier.out_proj");
}

static void list_distilbert(writer *w) {
    int64_t width = option(w, "dim", 0), hidden = option(w, "hidden_dim", 0);
    list_embeddings(w, width);
    for (int layer = 0; enter_layer(w, "transformer.layer", layer, "n_layers"); layer++) {
        linear(w, "attention.q_lin", width, width, true);
        linear(w, "attention.k_lin", width, width, true);
        linear(w, "attention.v_lin", width, width, true);
        linear(w, "attention.out_lin", width, width, true);
        norm(w, "sa_layer_norm", width, true);
        linear(w, "ffn.lin1", width, hidden, true);
        linear(w, "ffn.lin2", hidden, width, true);
        norm(w, "output_layer_norm", width, true);
    }
    list_encoder_head(w, width, "pre_classifier", "classifier");
}

static void list_whisper_attention(writer *w, const char *name, int64_t width) {
    static const char *const parts[] = {"k_proj", "q_proj", "v_proj", "out_proj"};
    char module[64];
    for (size_t i = 0; i < HG_COUNT(parts); i++) {
        snprintf(module, sizeof module, "%s.%s", name, parts[i]);
        linear(w, module, width, width, i > 0);
    }
    snprintf(module, sizeof module, "%s_layer_norm", name);
    norm(w, module, width, true);
}

static void list_whisper_layers(writer *w, const char *list, const char *count_key, int64_t hidden, bool has_source) {
    int64_t width = option(w, "d_model", 0);
    for (int layer = 0; enter_layer(w, list, layer, count_key); layer++) {
        list_whisper_attention(w, "self_attn", width);
        if (has_source) list_whisper_attention(w, "encoder_attn", width);
        linear(w, "fc1", width, hidden, true);
        linear(w, "fc2", hidden, width, true);
        norm(w, "final_layer_norm", width, true);
    }
}

static void list_whisper(writer *w) {
    int64_t width = option(w, "d_model", 0), tokens = option(w, "vocab_size", 0);
    for (int i = 0; i < 2; i++) {
        const char *module = i ? "encoder.conv2" : "encoder.conv1";
        int64_t inputs = i ? width : option(w, "num_mel_bins", 0);
        add(w, module, "weight", "weight", (tensor){.shape = {3, {width, inputs, 3}}, .spread = 0.25f});
        bias(w, module, width);
    }
    matrix(w, "encoder.embed_positions", option(w, "max_source_positions", 0), width, width);
    list_whisper_layers(w, "encoder.layers", "encoder_layers", option(w, "encoder_ffn_dim", 0), false);
    norm(w, "encoder.layer_norm", width, true);
    matrix(w, "decoder.embed_tokens", tokens, width, width);
    matrix(w, "decoder.embed_positions", option(w, "max_target_positions", 0), width, 4);
    list_whisper_layers(w, "decoder.layers", "decoder_layers", option(w, "decoder_ffn_dim", 0), true);
    norm(w, "decoder.layer_norm", width, true);
    w->prefix = "";
    if (!option(w, "tie_word_embeddings", 1)) matrix(w, "proj_out", tokens, width, width / 4);
}

static int64_t item(const writer *w, const char *key, int index) {
    return json_integer_value(json_array_get(json_object_get(w->config, key), index));
}

static bool is_option(const writer *w, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(w->config, key));
    return value && strcmp(value, text) == 0;
}

static void filters(writer *w, const char *module, const char *part, hg_shape shape) {
    int64_t inputs = hg_shape_elements(&shape) / hg_max(shape.dims[0], 1);
    add(w, module, part, part, (tensor){.shape = shape, .spread = exp2f(floorf(1.5f - log2f((float)inputs) / 2))});
}

static void list_labels(writer *w, const char *module, int64_t width) {
    w->prefix = "";
    if (strcmp(w->head, "Model") != 0)
        linear(w, module, width, (int64_t)json_object_size(json_object_get(w->config, "id2label")), true);
}

static void list_vit(writer *w) {
    int64_t width = option(w, "hidden_size", 0), hidden = option(w, "intermediate_size", 0);
    int64_t patch = option(w, "patch_size", 1), across = option(w, "image_size", 0) / patch;
    filters(w, "embeddings", "cls_token", (hg_shape){3, {1, 1, width}});
    filters(w, "embeddings", "position_embeddings", (hg_shape){3, {1, 1 + across * across, width}});
    filters(w, "embeddings.patch_embeddings.projection", "weight", (hg_shape){4, {width, 3, patch, patch}});
    bias(w, "embeddings.patch_embeddings.projection", width);
    for (int layer = 0; enter_layer(w, "encoder.layer", layer, "num_hidden_layers"); layer++) {
        norm(w, "layernorm_before", width, true);
        linear(w, "attention.attention.query", width, width, option(w, "qkv_bias", 1));
        linear(w, "attention.attention.key", width, width, option(w, "qkv_bias", 1));
        linear(w, "attention.attention.value", width, width, option(w, "qkv_bias", 1));
        linear(w, "attention.output.dense", width, width, true);
        norm(w, "layernorm_after", width, true);
        linear(w, "intermediate.dense", width, hidden, true);
        linear(w, "output.dense", hidden, width, true);
    }
    norm(w, "layernorm", width, true);
    list_labels(w, "classifier", width);
}

static void normalised_conv(writer *w, const char *name, int64_t inputs, int64_t outputs, int64_t side) {
    char module[48];
    snprintf(module, sizeof module, "%s.convolution", name);
    filters(w, module, "weight", (hg_shape){4, {outputs, inputs, side, side}});
    snprintf(module, sizeof module, "%s.normalization", name);
    norm(w, module, outputs, true);
    add(w, module, "running_mean", "running_mean", (tensor){.shape = {1, {outputs}}, .spread = 0.25f});
    add(w, module, "running_var", "running_var", (tensor){.shape = {1, {outputs}}, .middle = 1, .spread = 0.5f});
}

static void list_resnet(writer *w) {
    int64_t width = option(w, "embedding_size", 0);
    bool is_basic = is_option(w, "layer_type", "basic"), shrinks = option(w, "downsample_in_first_stage", 0);
    normalised_conv(w, "embedder.embedder", 3, width, 7);
    for (int stage = 0; item(w, "depths", stage); stage++, shrinks = true) {
        int64_t outputs = item(w, "hidden_sizes", stage), inner = is_basic ? outputs : outputs / 4;
        for (int block = 0; block < item(w, "depths", stage); block++, width = outputs) {
            snprintf(w->scope, sizeof w->scope, "encoder.stages.%d.layers.%d.", stage, block);
            if (width != outputs || (shrinks && block == 0)) normalised_conv(w, "shortcut", width, outputs, 1);
            normalised_conv(w, "layer.0", width, inner, is_basic ? 3 : 1);
            normalised_conv(w, "layer.1", inner, inner, 3);
            if (!is_basic) normalised_conv(w, "layer.2", inner, outputs, 1);
        }
    }
    w->scope[0] = 0;
    list_labels(w, "classifier.1", width);
}

static void list_wav2vec2(writer *w) {
    int64_t width = option(w, "hidden_size", 0), hidden = option(w, "intermediate_size", 0), channels = 1;
    for (int layer = 0; item(w, "conv_dim", layer); channels = item(w, "conv_dim", layer++)) {
        int64_t outputs = item(w, "conv_dim", layer);
        snprintf(w->scope, sizeof w->scope, "feature_extractor.conv_layers.%d.", layer);
        filters(w, "conv", "weight", (hg_shape){3, {outputs, channels, item(w, "conv_kernel", layer)}});
        if (option(w, "conv_bias", 0)) bias(w, "conv", outputs);
        if (layer == 0 || is_option(w, "feat_extract_norm", "layer")) norm(w, "layer_norm", outputs, true);
    }
    for (int layer = 0; enter_layer(w, "encoder.layers", layer, "num_hidden_layers"); layer++) {
        linear(w, "attention.q_proj", width, width, true);
        linear(w, "attention.k_proj", width, width, true);
        linear(w, "attention.v_proj", width, width, true);
        linear(w, "attention.out_proj", width, width, true);
        norm(w, "layer_norm", width, true);
        linear(w, "feed_forward.intermediate_dense", width, hidden, true);
        linear(w, "feed_forward.output_dense", hidden, width, true);
        norm(w, "final_layer_norm", width, true);
    }
    norm(w, "feature_projection.layer_norm", channels, true);
    linear(w, "feature_projection.projection", channels, width, true);
    const char *positions = "encoder.pos_conv_embed.conv";
    int64_t taps = option(w, "num_conv_pos_embeddings", 0), groups = option(w, "num_conv_pos_embedding_groups", 1);
    bool is_old = w->wanted->has_old_norm_names;
    add(w, positions, "weight_g", is_old ? "weight_g" : "parametrizations.weight.original0",
        (tensor){.shape = {3, {1, 1, taps}}, .middle = 2, .spread = 1});
    add(w, positions, "weight_v", is_old ? "weight_v" : "parametrizations.weight.original1",
        (tensor){.shape = {3, {width, width / groups, taps}}, .spread = 1});
    bias(w, positions, width);
    norm(w, "encoder.layer_norm", width, true);
    w->prefix = "";
    if (strcmp(w->head, "ForCTC") == 0) linear(w, "lm_head", width, option(w, "vocab_size", 0), true);
}

#define SIZES "{'hidden_size': 64, 'intermediate_size': 96, 'num_hidden_layers': 2, 'num_attention_heads': 4"
#define LLAMA SIZES ", 'num_key_value_heads': 2, 'max_position_embeddings': 256, 'tie_word_embeddings': false"
#define ROBERTA SIZES ", 'max_position_embeddings': 258, 'type_vocab_size': 1, 'pad_token_id': 1}"

static const struct family {
    const char *class_name, *model_type, *prefix;
    void (*list)(writer *);
    const char *options;
} families[] = {
    {"Llama", "llama", "model.", list_llama, LLAMA "}"},
    {"Mistral", "mistral", "model.", list_llama, LLAMA ", 'sliding_window': 24}"},
    {"Qwen2", "qwen2", "model.", list_llama, LLAMA "}"},
    {"Qwen3", "qwen3", "model.", list_llama, LLAMA ", 'head_dim': 32}"},
    {"GPT2", "gpt2", "transformer.", list_gpt2,
     "{'n_embd': 64, 'n_layer': 2, 'n_head': 4, 'n_positions': 256, 'tie_word_embeddings': true}"},
    {"Bert", "bert", "bert.", list_bert, SIZES ", 'max_position_embeddings': 256, 'type_vocab_size': 2}"},
    {"Roberta", "roberta", "roberta.", list_roberta, ROBERTA},
    {"XLMRoberta", "xlm-roberta", "roberta.", list_roberta, ROBERTA},
    {"DistilBert", "distilbert", "distilbert.", list_distilbert,
     "{'dim': 64, 'hidden_dim': 96, 'n_layers': 2, 'n_heads': 4, 'max_position_embeddings': 256}"},
    {"Whisper", "whisper", "model.", list_whisper,
     "{'d_model': 64, 'encoder_ffn_dim': 96, 'decoder_ffn_dim': 96, 'encoder_layers': 2, 'decoder_layers': 2,"
     " 'encoder_attention_heads': 4, 'decoder_attention_heads': 4, 'num_mel_bins': 80, 'max_source_positions': 50,"
     " 'max_target_positions': 64, 'pad_token_id': 256, 'decoder_start_token_id': 257}"},
    {"Wav2Vec2", "wav2vec2", "wav2vec2.", list_wav2vec2,
     SIZES ", 'conv_dim': [16, 24], 'conv_kernel': [10, 3], 'conv_stride': [5, 2], 'num_conv_pos_embeddings': 8,"
           " 'num_conv_pos_embedding_groups': 4, 'mask_time_prob': 0}"},
    {"ResNet", "resnet", "resnet.", list_resnet, "{'embedding_size': 16, 'hidden_sizes': [16, 32], 'depths': [1, 2]}"},
    {"ViT", "vit", "vit.", list_vit, SIZES ", 'image_size': 32, 'patch_size': 8}"},
};

/* Multiples of 1/64 of the spread need at most eight bits, as bf16 has. */
static void write_elements(FILE *file, const tensor *t, hg_type type) {
    enum { LEVELS = 128, BLOCK = 4096 };
    uint32_t levels[LEVELS], wide[BLOCK];
    uint16_t narrow[BLOCK];
    for (int i = 0; i < LEVELS; i++) {
        float value = t->middle + t->spread * (float)(i < 64 ? i - 64 : i - 63) / 64;
        levels[i] = type == HG_F32 ? hg_float_bits(value) : (type == HG_F16 ? hg_f16_narrow : hg_bf16_narrow)(value);
    }
    uint64_t state = t->seed;
    for (int64_t left = hg_shape_elements(&t->shape); left > 0; left -= BLOCK) {
        size_t count = hg_min(left, BLOCK);
        for (size_t i = 0; i < count; i++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            narrow[i] = (uint16_t)(wide[i] = levels[state >> 57]);
        }
        if (fwrite(type == HG_F32 ? (void *)wide : narrow, hg_type_bytes(type), count, file) != count) abort();
    }
}

/* It takes every `step`th tensor from `first` on. */
static void write_shard(const writer *w, const char *folder, const char *name, size_t first, size_t step, json_t *map) {
    static const char *const types[] = {[HG_F32] = "F32", [HG_F16] = "F16", [HG_BF16] = "BF16"};
    hg_type type = w->wanted->type;
    json_t *header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    json_int_t end = 0;
    for (size_t i = first; i < w->count; i += step) {
        const tensor *t = &w->tensors[i];
        json_int_t start = end;
        end += hg_shape_elements(&t->shape) * (int64_t)hg_type_bytes(type);
        json_t *shape = json_array();
        for (int axis = 0; axis < t->shape.rank; axis++)
            json_array_append_new(shape, json_integer(t->shape.dims[axis]));
        json_object_set_new(
            header, t->name,
            json_pack("{ss so s[II]}", "dtype", types[type], "shape", shape, "data_offsets", start, end));
        json_object_set_new(map, t->name, json_string(name));
    }
    char path[PATH_MAX], *text = json_dumps(header, JSON_COMPACT);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "wb");
    if (!file || !text) abort();
    int length = (int)hg_round_up((int64_t)strlen(text), 8);
    fwrite(&(uint64_t){htole64(length)}, sizeof(uint64_t), 1, file);
    fprintf(file, "%-*s", length, text);
    for (size_t i = first; i < w->count; i += step) write_elements(file, &w->tensors[i], type);
    if (fclose(file) != 0) abort();
    free(text);
    json_decref(header);
}

static void write_weights(const writer *w, const char *folder) {
    json_t *map = json_object();
    int count = w->wanted->shard_count;
    if (count == 0) write_shard(w, folder, "model.safetensors", 0, 1, map);
    for (int i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof name, "model-%05d-of-%05d.safetensors", i + 1, count);
        write_shard(w, folder, name, i, count, map);
    }
    if (count > 0)
        test_json_write(folder, "model.safetensors.index.json", json_pack("{s{} sO}", "metadata", "weight_map", map));
    json_decref(map);
}

void test_checkpoint_write(const char *folder, const test_checkpoint *checkpoint) {
    const char *class = checkpoint->architecture ? checkpoint->architecture : "LlamaForCausalLM";
    const struct family *family = families;
    while (strncmp(class, family->class_name, strlen(family->class_name)) != 0)
        if (++family == families + HG_COUNT(families)) abort();
    writer w = {.wanted = checkpoint, .head = class + strlen(family->class_name)};
    w.prefix = checkpoint->omits_prefix || strcmp(w.head, "Model") == 0 ? "" : family->prefix;
    w.config = json_pack("{s[s] ss si si si s{ss}}", "architectures", class, "model_type", family->model_type,
                         "vocab_size", TEST_VOCABULARY, "bos_token_id", TEST_END_OF_TEXT, "eos_token_id", TEST_TURN_END,
                         "id2label", "0", "LABEL_0");
    if (strcmp(w.head, "ForQuestionAnswering") == 0) json_object_del(w.config, "id2label");
    test_json_override(w.config, family->options);
    if (checkpoint->config) test_json_override(w.config, checkpoint->config);
    family->list(&w);
    mkdir(folder, 0700);
    write_weights(&w, folder);
    test_json_write(folder, "config.json", w.config);
    if (family->list != list_wav2vec2 && family->list != list_resnet && family->list != list_vit)
        test_checkpoint_write_text(folder, family->list == list_llama || family->list == list_gpt2,
                                   family->list == list_bert);
    free(w.tensors);
}
