#include "server/repository/folder.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/repository/files.h"

hg_status hg_sources_append(hg_sources *sources, hg_source source, hg_error *err) {
    if (sources->count == sources->capacity) {
        hg_source *items = hg_arena_array(&sources->arena, 2 * sources->count + 4, sizeof *items, err);
        if (!items) return HG_NO_MEMORY;
        if (sources->count) memcpy(items, sources->items, sources->count * sizeof *items);
        sources->items = items;
        sources->capacity = 2 * sources->count + 4;
    }
    sources->items[sources->count++] = source;
    return HG_OK;
}

static int64_t number_of(const char *version) { return strtoll(version, NULL, 10); }

static int is_number(const struct dirent *entry) {
    const size_t digits = strspn(entry->d_name, "0123456789");
    return !entry->d_name[digits] && digits <= HG_MAX_VERSION_DIGITS;
}

/* Of 1 and 01, the first. */
static int highest_first(const struct dirent **a, const struct dirent **b) {
    const int64_t x = number_of((*a)->d_name), y = number_of((*b)->d_name);
    return x != y ? (x < y) - (x > y) : (int)strlen((*a)->d_name) - (int)strlen((*b)->d_name);
}

static hg_status add_version(const char *folder, const char *name, hg_arena *arena, hg_folder_versions *out,
                             hg_error *err) {
    if (out->count && number_of(out->names[out->count - 1]) == number_of(name)) return HG_OK;
    const char *path = hg_repository_path(arena, folder, name, err);
    if (!path) return HG_NO_MEMORY;
    struct stat about;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) out->names[out->count++] = strrchr(path, '/') + 1;
    return HG_OK;
}

hg_status hg_folder_list_versions(const char *folder, hg_arena *arena, hg_folder_versions *out, hg_error *err) {
    struct dirent **entries = NULL;
    const int count = (int)hg_max(scandir(folder, &entries, is_number, highest_first), 0);
    *out = (hg_folder_versions){hg_arena_array(arena, count, sizeof *out->names, err), 0};
    hg_status status = out->names ? HG_OK : HG_NO_MEMORY;
    for (int i = 0; i < count; i++) {
        if (status == HG_OK) status = add_version(folder, entries[i]->d_name, arena, out, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static hg_status read_config(hg_model_config *config, const char *json, hg_arena *arena, hg_error *err) {
    if (json) return hg_model_config_parse(config, json, strlen(json), true, err);
    char *text;
    size_t bytes;
    const hg_status status =
        hg_repository_read_file(config->folder, "config.pbtxt", HG_MAX_CONFIG_BYTES, arena, &text, &bytes, err);
    if (status == HG_OK) return hg_model_config_parse(config, text, bytes, false, err);
    if (status == HG_NO_MEMORY) return status;
    if (status != HG_NOT_FOUND) hg_findings_add(&config->refusals, "%s", err->text);
    return HG_OK;
}

static bool is_picked(const hg_version_policy *policy, const hg_folder_versions *versions, size_t index) {
    if (policy->kind != HG_VERSIONS_SPECIFIC) return policy->kind == HG_VERSIONS_ALL || index < policy->count;
    for (size_t i = 0; i < policy->count; i++)
        if (policy->versions[i] == number_of(versions->names[index])) return true;
    return false;
}

static void check_specific_versions(hg_model_config *config, const hg_folder_versions *versions) {
    const hg_version_policy *policy = &config->version_policy;
    size_t missing_count = 0;
    for (size_t i = 0; i < policy->count; i++) {
        size_t at = 0;
        while (at < versions->count && number_of(versions->names[at]) != policy->versions[i]) at++;
        if (at < versions->count) continue;
        hg_findings_add(++missing_count < policy->count ? &config->warnings : &config->refusals,
                        "version_policy names version %" PRId64 ", which has no folder", policy->versions[i]);
    }
}

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path && access(path, F_OK) == 0;
}

/* With no `backend`, Triton tells it from the file's name. */
static const char *explain_foreign_file(const char *folder) {
    static const char *const files[][2] = {
        {"model.onnx", NULL},
        {"model.safetensors", NULL},
        {"model.plan", "model.plan is for the backend tensorrt; serve the ONNX file that it was built from"},
        {"model.pt", "model.pt is for the backend pytorch; export the model to ONNX"},
        {"model.py", "model.py is for the backend python, and no Python runs here"},
        {"model.savedmodel", "model.savedmodel is for the backend tensorflow; export the model to ONNX"},
        {"model.graphdef", "model.graphdef is for the backend tensorflow; export the model to ONNX"},
        {"model.xml", "model.xml is for the backend openvino; export the model to ONNX"},
    };
    for (size_t i = 0; i < HG_COUNT(files); i++)
        if (has_file(folder, files[i][0])) return files[i][1];
    return NULL;
}

static hg_status add_source(hg_sources *sources, hg_source source, const char *version, hg_error *err) {
    const char *file = source.config->default_model_filename;
    source.version = version;
    if (version) source.location = hg_repository_path(&sources->arena, source.location, version, err);
    if (source.location && file) source.location = hg_repository_path(&sources->arena, source.location, file, err);
    if (!source.location) return HG_NO_MEMORY;
    if (!source.refusal) source.refusal = explain_foreign_file(source.location);
    return hg_sources_append(sources, source, err);
}

hg_status hg_folder_add_sources(hg_sources *sources, const char *folder, const char *name, const char *config_json,
                                hg_error *err) {
    hg_arena *arena = &sources->arena;
    hg_model_config *config = hg_arena_bytes(arena, sizeof *config, err);
    if (!config) return HG_NO_MEMORY;
    *config = hg_model_config_default(folder, arena);
    HG_TRY(read_config(config, config_json, arena, err));
    if (config->name && strcmp(config->name, name) != 0)
        hg_findings_add(&config->warnings, "its config calls it \"%.100s\", but it is served under its folder's name",
                        config->name);
    hg_folder_versions versions;
    HG_TRY(hg_folder_list_versions(folder, arena, &versions, err));
    if (config->version_policy.kind == HG_VERSIONS_SPECIFIC) check_specific_versions(config, &versions);

    hg_source source = {name, .location = folder, .config = config};
    const hg_error refusal = hg_findings_join(&config->refusals);
    if (config->refusals.count && !(source.refusal = hg_arena_text(arena, refusal.text, strlen(refusal.text), err)))
        return HG_NO_MEMORY;
    const size_t count_before = sources->count;
    for (size_t i = 0; i < versions.count; i++)
        if (is_picked(&config->version_policy, &versions, i))
            HG_TRY(add_source(sources, source, versions.names[i], err));
    return sources->count > count_before ? HG_OK : add_source(sources, source, NULL, err);
}
