#include "models/hub/locate.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/checkpoint/reader.h"
#include "models/hub/choose.h"
#include "models/hub/paths.h"
#include "models/hub/repository.h"

typedef struct {
    hg_hub_files files;
    const char *folder;
} folder_files;

static hg_status check_config(const hg_hub_files *files, hg_error *err) {
    return hg_checkpoint_check(((const folder_files *)files)->folder, err);
}

static hg_status choose(const folder_files *listed, hg_model_location *out, hg_error *err) {
    size_t chosen;
    HG_TRY(hg_hub_choose(&listed->files, NULL, &chosen, err));
    const char *model = listed->files.paths[chosen];
    HG_TRY(hg_path_format(out->path, err, "%s/%s", listed->folder, model));
    size_t length = strlen(listed->folder) + hg_hub_companion_folder(&listed->files, model);
    HG_TRY(hg_path_format(out->folder, err, "%.*s", (int)hg_max(length, 1), out->path));
    if (hg_hub_exported_decoder(&listed->files, chosen) < listed->files.count) *strrchr(out->path, '/') = 0;
    return HG_OK;
}

/* Looks in the folder and in those directly below it. */
static hg_status choose_in_folder(const char *folder, hg_model_location *out, hg_error *err) {
    char pattern[2 * PATH_MAX + sizeof "/{*,*/*}"], *end = pattern;
    for (const char *at = folder; *at; *end++ = *at++)
        if (strchr("\\*?[{},", *at)) *end++ = '\\';
    memcpy(end, "/{*,*/*}", sizeof "/{*,*/*}");
    glob_t found;
    hg_status status = glob(pattern, GLOB_BRACE | GLOB_MARK, NULL, &found) == GLOB_NOSPACE
                           ? hg_fail(err, HG_NO_MEMORY, "out of memory listing it")
                           : HG_OK;
    size_t prefix = strlen(folder) + 1;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        memmove(path, path + prefix, strlen(path + prefix) + 1);
    }
    folder_files listed = {{(const char **)found.gl_pathv, found.gl_pathc, check_config}, folder};
    if (status == HG_OK) status = choose(&listed, out, err);
    globfree(&found);
    return status;
}

static void name_after_folder(const char *folder, hg_model_location *out) {
    /* "." and ".." name nothing. */
    char real[PATH_MAX];
    const char *name = hg_path_last_part(folder);
    if (!name[strspn(name, ".")] && realpath(folder, real)) name = hg_path_last_part(real);
    snprintf(out->name, sizeof out->name, "%.255s", name);
}

static hg_status locate_folder(const char *source, hg_model_location *out, hg_error *err) {
    char folder[PATH_MAX];
    size_t length = strlen(source);
    while (length > 0 && source[length - 1] == '/') length--;
    HG_TRY(hg_path_format(folder, err, "%.*s", (int)length, source));
    name_after_folder(folder, out);
    return choose_in_folder(folder, out, err);
}

/* A repository keeps its exports in onnx/, and their tokenizer and settings above that. */
static void climb_from_onnx_folder(hg_model_location *out) {
    char real[PATH_MAX], path[PATH_MAX + NAME_MAX];
    if (!realpath(out->folder, real) || strcmp(hg_path_last_part(real), "onnx") != 0) return;
    *strrchr(real, '/') = 0;
    for (const char *const *mark = hg_hub_companion_marks; *real && *mark; mark++) {
        snprintf(path, sizeof path, "%s/%s", real, *mark);
        if (access(path, F_OK) == 0) memcpy(out->folder, real, sizeof real);
    }
}

static hg_status locate_file(const char *source, hg_model_location *out, hg_error *err) {
    const char *name = hg_path_last_part(source), *dot = strrchr(name, '.');
    size_t length = dot && dot > name && strcasecmp(dot, ".onnx") == 0 ? (size_t)(dot - name) : strlen(name);
    snprintf(out->name, sizeof out->name, "%.*s", (int)length, name);
    HG_TRY(hg_path_format(out->folder, err, "%.*s", (int)hg_max(name - source - 1, 1), name > source ? source : "."));
    if (hg_checkpoint_is(source)) name_after_folder(out->folder, out);
    return hg_path_format(out->path, err, "%s", source);
}

static hg_status explain_absence(const char *source, hg_error *err) {
    if (errno != ENOENT) return hg_fail(err, HG_IO, "%s", strerror(errno));
    const char *slash = strchr(source, '/');
    if (strstr(source, "://"))
        return hg_fail(err, HG_NOT_FOUND, "a model is a file, a folder or hf:OWNER/NAME, not a URL");
    if (slash && slash > source && slash == strrchr(source, '/') && *source != '.' && !strcasestr(source, ".onnx"))
        return hg_fail(err, HG_NOT_FOUND, "no such file or folder; for a model on the hub, write hf:%.200s", source);
    return hg_fail(err, HG_NOT_FOUND, "no such file or folder");
}

static hg_status locate_local(const char *source, hg_model_location *out, hg_error *err) {
    struct stat facts;
    if (stat(source, &facts) != 0) return explain_absence(source, err);
    HG_TRY(S_ISDIR(facts.st_mode) ? locate_folder(source, out, err) : locate_file(source, out, err));
    if (!hg_checkpoint_is(out->path)) climb_from_onnx_folder(out);
    return HG_OK;
}

hg_status hg_model_locate(const char *source, hg_download_progress *progress, void *context, hg_model_location *out,
                          hg_error *err) {
    *out = (hg_model_location){0};
    hg_status status = strncmp(source, "hf:", 3) == 0
                           ? hg_hub_fetch_model(source + 3, (hg_hub_observer){progress, context}, out, err)
                           : locate_local(source, out, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", source);
}
