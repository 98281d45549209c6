#include "models/hub/locate.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "models/hub/choose.h"
#include "models/hub/paths.h"
#include "models/hub/repository.h"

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
    size_t prefix = strlen(folder) + 1, chosen;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        memmove(path, path + prefix, strlen(path + prefix) + 1);
    }
    if (status == HG_OK) status = hg_hub_choose((const char **)found.gl_pathv, found.gl_pathc, NULL, &chosen, err);
    if (status == HG_OK) status = hg_path_format(out->path, err, "%s/%s", folder, found.gl_pathv[chosen]);
    globfree(&found);
    return status;
}

static hg_status locate_folder(const char *source, hg_model_location *out, hg_error *err) {
    char folder[PATH_MAX], real[PATH_MAX];
    size_t length = strlen(source);
    while (length > 0 && source[length - 1] == '/') length--;
    HG_TRY(hg_path_format(folder, err, "%.*s", (int)length, source));
    /* "." and ".." name nothing. */
    const char *name = hg_path_last_part(folder);
    if (!name[strspn(name, ".")] && realpath(source, real)) name = hg_path_last_part(real);
    snprintf(out->name, sizeof out->name, "%.255s", name);
    return choose_in_folder(folder, out, err);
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
    if (S_ISDIR(facts.st_mode)) return locate_folder(source, out, err);
    const char *name = hg_path_last_part(source), *dot = strrchr(name, '.');
    size_t length = dot && dot > name && strcasecmp(dot, ".onnx") == 0 ? (size_t)(dot - name) : strlen(name);
    snprintf(out->name, sizeof out->name, "%.*s", (int)length, name);
    return hg_path_format(out->path, err, "%s", source);
}

hg_status hg_model_locate(const char *source, hg_download_progress *progress, void *context, hg_model_location *out,
                          hg_error *err) {
    *out = (hg_model_location){0};
    hg_status status = strncmp(source, "hf:", 3) == 0
                           ? hg_hub_fetch_model(source + 3, (hg_hub_observer){progress, context}, out, err)
                           : locate_local(source, out, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", source);
}
