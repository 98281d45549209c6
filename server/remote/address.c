#include "server/remote/address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/amounts.h"

enum { USUAL_PATIENCE_MS = 10000, MOST_PATIENCE_S = 3600 };

static hg_status copy_text(char *to, size_t room, const char *text, size_t length, hg_error *err) {
    if (length == 0 || length >= room) return hg_fail(err, HG_INVALID, "expected from 1 to %zu bytes", room - 1);
    *(char *)mempcpy(to, text, length) = '\0';
    return HG_OK;
}

/* The first word of the text, as `helmgemm key new` prints it. */
static hg_status set_key(hg_remote_address *address, const char *text, hg_error *err) {
    static const char mark[] = "\xef\xbb\xbf", spaces[] = " \t\r\n";
    if (strncmp(text, mark, strlen(mark)) == 0) text += strlen(mark);
    text += strspn(text, spaces);
    const hg_status status = copy_text(address->key, sizeof address->key, text, strcspn(text, spaces), err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "the key");
}

static hg_status read_key(hg_remote_address *address, const char *path, hg_error *err) {
    FILE *file = fopen(path, "re");
    if (!file) return hg_fail(err, HG_INVALID, "cannot read %s: %s", path, strerror(errno));
    char text[2 * sizeof address->key];
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return set_key(address, text, err);
}

static hg_status set_compression(hg_remote_address *address, const char *text, hg_error *err) {
    bool is_on = false;
    if (strcmp(text, "auto") != 0 && hg_parse_yes_or_no(text, &is_on, err) != HG_OK)
        return hg_fail(err, HG_INVALID, "expected auto, yes or no");
    address->compression = strcmp(text, "auto") == 0 ? HG_COMPRESS_IF_IT_PAYS
                           : is_on                   ? HG_COMPRESS_ALWAYS
                                                     : HG_COMPRESS_NEVER;
    return HG_OK;
}

static hg_status set_patience(hg_remote_address *address, const char *text, hg_error *err) {
    char *end;
    const double seconds = strtod(text, &end);
    if (end[*end == 's'] || !(seconds >= 0.001 && seconds <= MOST_PATIENCE_S))
        return hg_fail(err, HG_INVALID, "expected seconds, from 0.001 to %d", MOST_PATIENCE_S);
    address->patience_ms = (int)(seconds * 1000 + 0.5);
    return HG_OK;
}

static hg_status set_option(hg_remote_address *address, const char *name, const char *value, hg_error *err) {
    if (strcmp(name, "key-file") == 0) return read_key(address, value, err);
    if (strcmp(name, "ca-file") == 0)
        return copy_text(address->ca_file, sizeof address->ca_file, value, strlen(value), err);
    if (strcmp(name, "device") == 0)
        return copy_text(address->device, sizeof address->device, value, strlen(value), err);
    if (strcmp(name, "compress") == 0) return set_compression(address, value, err);
    if (strcmp(name, "patience") == 0) return set_patience(address, value, err);
    return hg_fail(err, HG_INVALID, "expected key-file, ca-file, device, compress or patience");
}

static hg_status read_url(hg_remote_address *address, const char *text, size_t length, hg_error *err) {
    if (copy_text(address->url, sizeof address->url, text, length, err) != HG_OK)
        return hg_context(err, HG_INVALID, "the URL");
    /* It is logged, and stored with plans. */
    if (strchr(address->url, '@') && strncmp(address->url, "unix:", strlen("unix:")) != 0)
        return hg_fail(err, HG_INVALID, "a key goes in key-file=FILE or HELMGEMM_REMOTE_KEY, not in the URL");
    return HG_OK;
}

hg_status hg_remote_address_parse(const char *text, hg_remote_address *out, hg_error *err) {
    *out = (hg_remote_address){.patience_ms = USUAL_PATIENCE_MS};
    const char *end = strchrnul(text, ',');
    HG_TRY(read_url(out, text, end - text, err));
    while (*end) {
        text = end + 1;
        end = strchrnul(text, ',');
        char option[PATH_MAX], *value = option;
        HG_TRY(copy_text(option, sizeof option, text, end - text, err));
        const char *name = strsep(&value, "=");
        if (set_option(out, name, value ? value : "", err) != HG_OK) return hg_context(err, HG_INVALID, "%.32s", name);
    }
    const char *usual_key = getenv("HELMGEMM_REMOTE_KEY");
    return !*out->key && usual_key && *usual_key ? set_key(out, usual_key, err) : HG_OK;
}
