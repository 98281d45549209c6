#include "models/hub/choose.h"

#include <fnmatch.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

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

static hg_status explain_absence(const char *const *paths, size_t count, hg_error *err) {
    for (size_t i = 0; i < count; i++)
        if (is_named(paths[i], "*.safetensors") || is_named(paths[i], "pytorch_model*.bin"))
            return hg_fail(err, HG_NOT_FOUND,
                           "it has %.200s but no .onnx file; export it with `optimum-cli export onnx`", paths[i]);
    return hg_fail(err, HG_NOT_FOUND, "it has no .onnx file");
}

hg_status hg_hub_choose(const char *const *paths, size_t count, const char *wanted, size_t *out, hg_error *err) {
    int64_t best = 0;
    bool is_tied = false;
    for (size_t i = 0; i < count; i++) {
        if (wanted && strcmp(paths[i], wanted) == 0) {
            *out = i;
            return HG_OK;
        }
        int64_t score = merit(paths[i]);
        if (score >= best) is_tied = score == best;
        if (score > best) *out = i;
        best = hg_max(best, score);
    }
    if (best == 0) return explain_absence(paths, count, err);
    if (wanted)
        return hg_fail(err, HG_NOT_FOUND, "it has no file %.100s; its ONNX files are %s", wanted,
                       list_onnx_files(paths, count).text);
    if (is_tied)
        return hg_fail(err, HG_INVALID, "it has several ONNX files, so name one: %s",
                       list_onnx_files(paths, count).text);
    return HG_OK;
}
