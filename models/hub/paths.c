#include "models/hub/paths.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

hg_status hg_path_format(char out[PATH_MAX], hg_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX ? HG_OK : hg_fail(err, HG_INVALID, "the path %.100s... is too long", out);
}

const char *hg_path_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

hg_status hg_path_make_parents(const char *path, hg_error *err) {
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        char folder[PATH_MAX];
        HG_TRY(hg_path_format(folder, err, "%.*s", (int)(slash - path), path));
        if (mkdir(folder, 0777) != 0 && errno != EEXIST) return hg_path_fail(err, "create", folder);
    }
    return HG_OK;
}

hg_status hg_path_replace(const char *path, const char *text, hg_error *err) {
    /* Containers that share a cache can have the same process id, and mkstemp would hide the file from other users. */
    unsigned long long unique;
    if (getrandom(&unique, sizeof unique, 0) < 0) return hg_path_fail(err, "name a copy of", path);
    char draft[PATH_MAX];
    HG_TRY(hg_path_format(draft, err, "%s.%llx", path, unique));
    HG_TRY(hg_path_make_parents(path, err));
    FILE *file = fopen(draft, "wxe");
    if (!file) return hg_path_fail(err, "write", path);
    bool is_written = fputs(text, file) >= 0;
    if (fclose(file) == 0 && is_written && rename(draft, path) == 0) return HG_OK;
    hg_status status = hg_path_fail(err, "write", path);
    unlink(draft);
    return status;
}
