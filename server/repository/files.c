#include "server/repository/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LABEL_FILE_BYTES = 16 << 20 };

char *hg_repository_path(hg_arena *arena, const char *folder, const char *name, hg_error *err) {
    size_t bytes = strlen(folder) + strlen(name) + sizeof "/";
    char *path = hg_arena_bytes(arena, bytes, err);
    if (path) snprintf(path, bytes, "%s/%s", folder, name);
    return path;
}

static hg_status read_whole(int file, size_t most_bytes, hg_arena *arena, char **text, size_t *bytes, hg_error *err) {
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode)) return hg_fail(err, HG_INVALID, "it is not a plain file");
    if ((size_t)about.st_size > most_bytes)
        return hg_fail(err, HG_INVALID, "it is over %zu MiB long", most_bytes >> 20);
    if (!(*text = hg_arena_array(arena, about.st_size + 1, 1, err))) return HG_NO_MEMORY;
    const ssize_t got = read(file, *text, about.st_size);
    *bytes = about.st_size;
    return got == about.st_size ? HG_OK : hg_fail(err, HG_IO, "%s", got < 0 ? strerror(errno) : "it is being written");
}

hg_status hg_repository_read_file(const char *folder, const char *name, size_t most_bytes, hg_arena *arena, char **text,
                                  size_t *bytes, hg_error *err) {
    const char *path = hg_repository_path(arena, folder, name, err);
    if (!path) return HG_NO_MEMORY;
    const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) {
        /* A link that leads nowhere was meant to be there. */
        const int cause = errno;
        const hg_status status = cause == ENOENT && lstat(path, &(struct stat){0}) != 0 ? HG_NOT_FOUND : HG_IO;
        return hg_fail(err, status, "%.200s: %s", name, strerror(cause));
    }
    const hg_status status = read_whole(file, most_bytes, arena, text, bytes, err);
    close(file);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%.200s", name);
}

hg_status hg_repository_read_labels(const char *folder, const char *name, hg_arena *arena, hg_labels *out,
                                    hg_error *err) {
    char *text;
    size_t bytes, line_count = 1;
    HG_TRY(hg_repository_read_file(folder, name, MAX_LABEL_FILE_BYTES, arena, &text, &bytes, err));
    if (strlen(text) < bytes) return hg_fail(err, HG_INVALID, "%.200s is not text in UTF-8", name);
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0) text += 3;
    for (const char *at = text; *at; at++) line_count += *at == '\n' || *at == '\r';
    *out = (hg_labels){hg_arena_array(arena, line_count, sizeof *out->names, err), 0};
    if (!out->names) return HG_NO_MEMORY;
    while (*text) {
        char *end = text + strcspn(text, "\r\n");
        out->names[out->count++] = end > text ? text : NULL;
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
    }
    return HG_OK;
}
