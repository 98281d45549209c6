#include "base/wire/json_file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_FILE_MIB = 32 };

/* Python writes NaN and Infinity, which JSON lacks, after a space. `text` is terminated. */
static void nullify_non_numbers(char *text) {
    static const char *const words[] = {" NaN", "-Infinity", "Infinity"};
    for (char *at = text; *at; at += *at != 0) {
        if (*at == '"')
            for (at++; *at && *at != '"'; at++) at += at[0] == '\\' && at[1];
        for (size_t i = 0; i < HG_COUNT(words); i++)
            if (*at == *words[i] && strncmp(at, words[i], strlen(words[i])) == 0)
                memcpy(memset(at, ' ', strlen(words[i])), (char[]){'n', 'u', 'l', 'l'}, 4);
    }
}

static hg_status parse(char *text, size_t bytes, const char *path, json_t **out, hg_error *err) {
    text[bytes] = 0;
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0) memset(text, ' ', 3);
    nullify_non_numbers(text);
    json_error_t fault;
    *out = json_loadb(text, bytes, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    if (*out) return HG_OK;
    if (strstr(text, "version https://git-lfs") == text)
        return hg_fail(err, HG_INVALID, "%s is a Git LFS pointer; fetch the real file with `git lfs pull`", path);
    return hg_fail(err, HG_INVALID, "%s, line %d: %s", path, fault.line, fault.text);
}

hg_status hg_json_file_load(const char *folder, const char *name, json_t **out, hg_error *err) {
    *out = NULL;
    char path[PATH_MAX];
    struct stat facts;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return hg_fail(err, HG_INVALID, "the path of %s is too long", name);
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? HG_OK : hg_fail(err, HG_IO, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode)) return hg_fail(err, HG_INVALID, "%s is not a regular file", path);
    if (facts.st_size > MAX_FILE_MIB << 20) return hg_fail(err, HG_INVALID, "%s is over %d MiB", path, MAX_FILE_MIB);
    FILE *file = fopen(path, "re");
    if (!file) return hg_fail(err, HG_IO, "cannot open %s: %s", path, strerror(errno));
    char *text = malloc((size_t)facts.st_size + 1);
    hg_status status = text ? parse(text, fread(text, 1, (size_t)facts.st_size, file), path, out, err)
                            : hg_fail(err, HG_NO_MEMORY, "out of memory reading %s", path);
    free(text);
    fclose(file);
    return status;
}
