#include "server/repository/links.h"

#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_LEVEL = 3 /* VERSION/onnx/model.onnx */ };

static bool is_inside(const char *root, const char *path) {
    const size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    return strncmp(path, root, length) == 0 && (path[length] == '/' || !path[length]);
}

hg_status hg_repository_check_links(const char *repository, const char *path, hg_error *err) {
    char root[PATH_MAX], target[PATH_MAX];
    FTS *walk =
        realpath(repository, root) ? fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL) : NULL;
    if (!walk) return hg_fail(err, HG_IO, "%s: %s", path, strerror(errno));
    hg_status status = HG_OK;
    for (FTSENT *entry; status == HG_OK && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_D && entry->fts_level == DEEPEST_LEVEL) fts_set(walk, entry, FTS_SKIP);
        if (entry->fts_info != FTS_SL || !realpath(entry->fts_path, target)) continue;
        if (is_inside(root, target))
            fts_set(walk, entry, FTS_FOLLOW);
        else
            status = hg_fail(err, HG_INVALID,
                             "%.300s is a link that leads out of the repository; --follow-links allows that",
                             entry->fts_path);
    }
    fts_close(walk);
    return status;
}
