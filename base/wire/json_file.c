#include "base/wire/json_file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_FILE_MIB = 32 };

static void skip_byte_order_mark(FILE *file) {
    char start[3];
    if (fread(start, 1, sizeof start, file) != sizeof start || memcmp(start, "\xef\xbb\xbf", sizeof start) != 0)
        rewind(file);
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
    skip_byte_order_mark(file);
    json_error_t fault;
    *out = json_loadf(file, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    fclose(file);
    return *out ? HG_OK : hg_fail(err, HG_INVALID, "%s, line %d: %s", path, fault.line, fault.text);
}
