#include "models/hub/choose.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/checkpoint/reader.h"
#include "models/hub/paths.h"

static bool is_named(const char *path, const char *pattern) {
    return fnmatch(pattern, hg_path_last_part(path), FNM_CASEFOLD | FNM_PERIOD) == 0;
}

static bool is_reduced(const char *path) {
    static const char *const patterns[] = {"*quant*", "*int[48]*", "*[-_.]q[48]*", "*[-_.]qdq*",
                                           "*fp16*",  "*f16*",     "*bnb4*"};
    for (size_t i = 0; i < HG_COUNT(patterns); i++)
        if (is_named(path, patterns[i])) return true;
    return false;
}

/* Higher is better, and 0 is not an ONNX file. */
static int64_t merit(const char *path) {
    enum { REDUCED = 1, UNREDUCED, DEEPER, IN_ONNX_FOLDER, FIRST_VERSION };
    if (!is_named(path, "*.onnx")) return 0;
    if (!is_named(path, "model.onnx")) return is_reduced(path) ? REDUCED : UNREDUCED;
    size_t folder_length = hg_path_last_part(path) - path, digits = strspn(path, "0123456789");
    if (folder_length == 0) return INT64_MAX;
    /* Triton's layout: a numbered folder for each version. */
    if (digits + 1 == folder_length && digits < 18) return FIRST_VERSION + strtoll(path, NULL, 10);
    return strcmp(path, "onnx/model.onnx") == 0 ? IN_ONNX_FOLDER : DEEPER;
}

static hg_error list_onnx_files(const char *const *paths, size_t count) {
    enum { ROOM = 300 };
    hg_error list = {""};
    size_t used = 0;
    for (size_t i = 0; i < count && used <= ROOM; i++) {
        if (!merit(paths[i])) continue;
        const char *shown = used + strlen(paths[i]) + 2 > ROOM ? "..." : paths[i];
        used += snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", shown);
        if (shown != paths[i]) break;
    }
    return list;
}

size_t hg_hub_find(const hg_hub_files *files, const char *path) {
    size_t i = 0;
    while (i < files->count && strcmp(files->paths[i], path) != 0) i++;
    return i;
}

static bool has(const hg_hub_files *files, const char *path) { return hg_hub_find(files, path) < files->count; }

static hg_status explain_absence(const hg_hub_files *files, hg_error *err) {
    static const struct {
        const char *pattern, *advice;
    } near_misses[] = {
        {"adapter_model.*", "is an adapter; merge it into its base model with PEFT's merge_and_unload"},
        {HG_CHECKPOINT_SHARD_PATTERN, "is one shard, and needs " HG_CHECKPOINT_INDEX " and config.json beside it"},
        {"*.safetensors", "holds only weights; a checkpoint has " HG_CHECKPOINT_WEIGHTS " and config.json at its top"},
        {"pytorch_model*.bin", "is a pickle, which only Python can read; load the model in transformers, and "
                               "save_pretrained will write safetensors"},
        {"*.gguf", "is a GGUF file; serve the checkpoint that it was made from, with --precision w8 or w4"},
    };
    for (size_t n = 0; n < HG_COUNT(near_misses); n++)
        for (size_t i = 0; i < files->count; i++)
            if (is_named(files->paths[i], near_misses[n].pattern))
                return hg_fail(err, HG_NOT_FOUND, "it has no .onnx file, and %.200s %s", files->paths[i],
                               near_misses[n].advice);
    return hg_fail(err, HG_NOT_FOUND, "it has no .onnx file, and no safetensors checkpoint");
}

/* Gives the best merit. */
static int64_t find_best_onnx(const hg_hub_files *files, size_t *out, bool *is_tied) {
    int64_t best = 0;
    for (size_t i = 0; i < files->count; i++) {
        int64_t score = merit(files->paths[i]);
        if (score >= best) *is_tied = score == best;
        if (score > best) *out = i;
        best = hg_max(best, score);
    }
    return best;
}

size_t hg_hub_exported_decoder(const hg_hub_files *files, size_t chosen) {
    static const char *const decoders[] = {HG_EXPORTED_DECODER, HG_EXPORTED_MERGED_DECODER};
    const char *encoder = files->paths[chosen], *name = hg_path_last_part(encoder);
    size_t found = files->count;
    for (size_t i = 0; i < HG_COUNT(decoders) && found == files->count && strcmp(name, HG_EXPORTED_ENCODER) == 0; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", (int)(name - encoder), encoder, decoders[i]);
        found = hg_hub_find(files, path);
    }
    return found;
}

hg_status hg_hub_choose(const hg_hub_files *files, const char *wanted, size_t *out, hg_error *err) {
    size_t onnx = 0;
    bool is_tied = false, has_onnx = find_best_onnx(files, &onnx, &is_tied) > 0;
    hg_error list = list_onnx_files(files->paths, files->count);
    if (wanted && is_named(wanted, HG_CHECKPOINT_SHARD_PATTERN))
        return hg_fail(err, HG_INVALID, "%.200s is one shard of a checkpoint; name its index", wanted);
    if (wanted) {
        if ((*out = hg_hub_find(files, wanted)) < files->count) return HG_OK;
        return hg_fail(err, HG_NOT_FOUND, "it has no file %.100s%s%.300s", wanted,
                       has_onnx ? "; its ONNX files are " : "", list.text);
    }
    *out = hg_hub_find(files, has(files, HG_CHECKPOINT_WEIGHTS) ? HG_CHECKPOINT_WEIGHTS : HG_CHECKPOINT_INDEX);
    if (*out < files->count && has(files, HG_CHECKPOINT_CONFIG)) {
        hg_status status = files->check_config(files, err);
        if (!has_onnx || (status != HG_UNSUPPORTED && status != HG_INVALID)) return status;
    }
    if (!has_onnx) return explain_absence(files, err);
    *out = hg_hub_find(files, has(files, HG_EXPORTED_ENCODER) ? HG_EXPORTED_ENCODER : "onnx/" HG_EXPORTED_ENCODER);
    if (is_tied && *out < files->count && hg_hub_exported_decoder(files, *out) < files->count &&
        has(files, HG_CHECKPOINT_CONFIG)) {
        hg_status status = files->check_config(files, err);
        if (status != HG_UNSUPPORTED && status != HG_INVALID) return status;
    }
    if (is_tied) return hg_fail(err, HG_INVALID, "it has several ONNX files, so name one: %.400s", list.text);
    *out = onnx;
    return HG_OK;
}

const char *const hg_hub_companion_marks[] = {"tokenizer.json", "preprocessor_config.json", NULL};

static bool has_companions(const hg_hub_files *files, const char *model, size_t folder_length) {
    for (const char *const *mark = hg_hub_companion_marks; *mark; mark++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", (int)folder_length, model, *mark);
        if (has(files, path)) return true;
    }
    return false;
}

size_t hg_hub_companion_folder(const hg_hub_files *files, const char *model) {
    size_t length = hg_path_last_part(model) - model;
    if (is_named(model, "*.safetensors*")) return length;
    /* An export in a repository's onnx/ may have a copy of the tokenizer, but never the pooling. */
    if (strncmp(model, "onnx/", 5) == 0 && has_companions(files, model, 0)) return 0;
    return has_companions(files, model, length) ? length : 0;
}

bool hg_hub_is_companion(const char *path) {
    static const char *const patterns[] = {
        HG_CHECKPOINT_CONFIG,
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "chat_template.jinja",
        "chat_template.json",
        "additional_chat_templates/*.jinja",
        "preprocessor_config.json",
        "processor_config.json",
        "added_tokens.json",
        "vocab.json",
        "modules.json",
        "sentence_*_config.json",
        "config_sentence_transformers.json",
        "[0-9]*_*/config.json",
        ("[0-9]*_Dense/" HG_CHECKPOINT_WEIGHTS),
    };
    for (size_t i = 0; i < HG_COUNT(patterns); i++)
        if (fnmatch(patterns[i], path, FNM_PATHNAME) == 0) return true;
    return false;
}
