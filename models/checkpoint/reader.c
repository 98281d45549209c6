#include "models/checkpoint/reader.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/wire/json_file.h"
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/config.h"
#include "models/checkpoint/exported.h"
#include "models/ops/sequence.h"

#define EXPORT_ADVICE "export it with `optimum-cli export onnx --model MODEL FOLDER`, and serve that folder"

static const hg_architecture *const architectures[] = {
    &hg_llama,    &hg_mistral, &hg_qwen2,       &hg_qwen3,      &hg_gpt2,
    &hg_bert,     &hg_roberta, &hg_xlm_roberta, &hg_distilbert, &hg_whisper_architecture,
    &hg_wav2vec2, &hg_resnet,  &hg_vit,
};

/* How a class's name ends. Heads that only serve training are left off. */
static const struct {
    const char *ending;
    hg_model_task task;
    hg_head head;
} heads[] = {
    {"Model", HG_WRITES_TEXT, HG_HEAD_NONE},
    {"ForCausalLM", HG_WRITES_TEXT, HG_HEAD_NEXT_TOKEN},
    {"LMHeadModel", HG_WRITES_TEXT, HG_HEAD_NEXT_TOKEN},
    {"DoubleHeadsModel", HG_WRITES_TEXT, HG_HEAD_NEXT_TOKEN},
    {"ForConditionalGeneration", HG_WRITES_TEXT, HG_HEAD_NEXT_TOKEN},
    {"Model", HG_READS_TEXT, HG_HEAD_NONE},
    {"ForMaskedLM", HG_READS_TEXT, HG_HEAD_NONE},
    {"ForPreTraining", HG_READS_TEXT, HG_HEAD_NONE},
    {"ForSequenceClassification", HG_READS_TEXT, HG_HEAD_SEQUENCE_LABELS},
    {"ForTokenClassification", HG_READS_TEXT, HG_HEAD_TOKEN_LABELS},
    {"ForQuestionAnswering", HG_READS_TEXT, HG_HEAD_ANSWER_SPAN},
    {"Model", HG_READS_PICTURES, HG_HEAD_NONE},
    {"ForImageClassification", HG_READS_PICTURES, HG_HEAD_SEQUENCE_LABELS},
    {"Model", HG_READS_SAMPLES, HG_HEAD_NONE},
    {"ForPreTraining", HG_READS_SAMPLES, HG_HEAD_NONE},
    {"ForCTC", HG_READS_SAMPLES, HG_HEAD_TOKEN_LABELS},
};

static bool is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool hg_checkpoint_is(const char *path) {
    return fnmatch("*.safetensors", path, 0) == 0 || fnmatch("*.safetensors.index.json", path, 0) == 0 ||
           is_folder(path);
}

/* What follows the architecture's part of the name, or NULL. */
static const char *class_ending(const hg_architecture *architecture, const char *class) {
    size_t length = strlen(architecture->class_name);
    return class && strncasecmp(class, architecture->class_name, length) == 0 ? class + length : NULL;
}

static const hg_architecture *find_architecture(hg_builder *b, const char *class) {
    const char *type = hg_config_text(b, "model_type", NULL);
    char known[200] = "", *end = known;
    for (size_t i = 0; i < HG_COUNT(architectures); i++) {
        if (type ? strcmp(type, architectures[i]->model_type) == 0 : class_ending(architectures[i], class) != NULL)
            return architectures[i];
        end = stpcpy(stpcpy(end, i ? ", " : ""), architectures[i]->model_type);
    }
    if (!type && !class) hg_build_fail(b, HG_INVALID, "config.json has neither model_type nor architectures");
    hg_build_fail(b, HG_UNSUPPORTED, "architecture %.60s (model_type %.40s) is not one of %s; " EXPORT_ADVICE,
                  class ? class : type, type ? type : "absent", known);
    return NULL;
}

static hg_head find_head(hg_builder *b, const hg_architecture *architecture, const char *class) {
    if (!class) return architecture->task == HG_WRITES_TEXT ? HG_HEAD_NEXT_TOKEN : HG_HEAD_NONE;
    const char *ending = class_ending(architecture, class);
    for (size_t i = 0; ending && i < HG_COUNT(heads); i++)
        if (heads[i].task == architecture->task && strcmp(ending, heads[i].ending) == 0) return heads[i].head;
    hg_build_fail(b, HG_UNSUPPORTED, "architecture %.60s puts a head on %s that is not supported; " EXPORT_ADVICE,
                  class, architecture->model_type);
    return HG_HEAD_NONE;
}

/* Sentence Transformers pools the base model's hidden states, whatever class the config names. */
static bool is_pooled(hg_builder *b, const char *folder) {
    json_t *modules = NULL;
    if (hg_build_ok(b)) b->status = hg_json_file_load(folder, "modules.json", &modules, b->err);
    bool has_pooling = false;
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *type = json_string_value(json_object_get(json_array_get(modules, i), "type"));
        has_pooling |= type && fnmatch("*.Pooling", type, 0) == 0;
    }
    json_decref(modules);
    return has_pooling;
}

static void refuse_common_options(hg_builder *b, bool is_decoder) {
    if (hg_config_find(b, "quantization_config") || hg_config_find(b, "quantization"))
        hg_build_fail(b, HG_UNSUPPORTED,
                      "the checkpoint is quantised (%.40s); serve the unquantised one, with --precision w8 or w4",
                      hg_config_text(b, "quantization_config.quant_method", "quantization_config"));
    static const char *const own_code[] = {"auto_map.AutoModel", "auto_map.AutoModelForCausalLM",
                                           "auto_map.AutoModelForSequenceClassification"};
    for (size_t i = 0; i < HG_COUNT(own_code); i++)
        if (hg_config_find(b, own_code[i]))
            hg_build_fail(b, HG_UNSUPPORTED, "config.json: %s names the model's own Python code; " EXPORT_ADVICE,
                          own_code[i]);
    if (json_object_size(hg_config_find(b, "pruned_heads")) > 0) hg_config_refuse(b, "pruned_heads");
    if (hg_config_flag(b, "add_cross_attention", false)) hg_config_refuse(b, "add_cross_attention");
    if (hg_config_flag(b, "is_causal", is_decoder) != is_decoder) hg_config_refuse(b, "is_causal");
}

/* Without `weights` it only checks the config. With `is_exported` they are the folder of the ONNX files. */
static void build(hg_builder *b, const char *folder, const char *weights, bool is_exported, hg_safetensors *tensors) {
    const char *class = json_string_value(json_array_get(hg_config_find(b, "architectures"), 0));
    const hg_architecture *architecture = find_architecture(b, class);
    if (!architecture) return;
    refuse_common_options(b, architecture->task == HG_WRITES_TEXT);
    b->head = is_pooled(b, folder) ? HG_HEAD_NONE : find_head(b, architecture, class);
    b->prefix = architecture->weight_prefix;
    if (weights && hg_build_ok(b)) {
        b->status = is_exported ? hg_exported_open(weights, b->graph, tensors, b->err)
                                : hg_safetensors_open(folder, weights, b->graph, tensors, b->err);
        b->tensors = tensors;
    }
    b->graph->is_sequence_form = true;
    bool takes_text = architecture->task == HG_WRITES_TEXT || architecture->task == HG_READS_TEXT;
    b->tokens = takes_text ? hg_build_input(b, HG_INPUT_TOKENS) : HG_NO_VALUE;
    b->mask = takes_text ? hg_build_input(b, HG_INPUT_MASK) : HG_NO_VALUE;
    architecture->build(b);
}

static hg_status read_folder(const char *folder, const char *weights, bool is_exported, hg_graph *graph,
                             hg_error *err) {
    json_t *config;
    HG_TRY(hg_json_file_load(folder, HG_CHECKPOINT_CONFIG, &config, err));
    if (!config)
        return hg_fail(err, HG_NOT_FOUND, "safetensors hold only weights, and there is no config.json beside them");
    hg_safetensors tensors = {0};
    hg_builder b = {.graph = graph, .config = config, .err = err};
    build(&b, folder, weights, is_exported, &tensors);
    hg_safetensors_fini(&tensors);
    json_decref(config);
    return b.status;
}

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

static hg_status read_whole_folder(const char *folder, hg_graph *graph, hg_error *err) {
    const bool is_whole = has_file(folder, HG_CHECKPOINT_WEIGHTS);
    if (!is_whole && has_file(folder, HG_CHECKPOINT_INDEX))
        return read_folder(folder, HG_CHECKPOINT_INDEX, false, graph, err);
    if (is_whole || !has_file(folder, HG_EXPORTED_ENCODER))
        return read_folder(folder, HG_CHECKPOINT_WEIGHTS, false, graph, err);
    char top[PATH_MAX + sizeof "/.."];
    snprintf(top, sizeof top, "%s%s", folder, has_file(folder, HG_CHECKPOINT_CONFIG) ? "" : "/..");
    return read_folder(top, folder, true, graph, err);
}

hg_status hg_checkpoint_read(const char *path, hg_graph *graph, hg_error *err) {
    char text[PATH_MAX];
    const char *slash = strrchr(path, '/');
    hg_status status;
    if (strlen(path) + sizeof "/" HG_CHECKPOINT_INDEX > sizeof text) {
        status = hg_fail(err, HG_INVALID, "the path is too long");
    } else if (is_folder(path)) {
        status = read_whole_folder(path, graph, err);
    } else if (fnmatch(HG_CHECKPOINT_SHARD_PATTERN, slash ? slash + 1 : path, 0) == 0) {
        status = hg_fail(err, HG_INVALID, "it is one shard of a checkpoint; name its folder");
    } else {
        snprintf(text, sizeof text, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : ".");
        status = read_folder(text, slash ? slash + 1 : path, false, graph, err);
    }
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", path);
}

hg_status hg_checkpoint_check(const char *folder, hg_error *err) {
    hg_graph graph = {0};
    hg_status status = read_folder(folder, NULL, false, &graph, err);
    hg_graph_fini(&graph);
    return status;
}
