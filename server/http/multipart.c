#include "server/http/multipart.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

enum { MAX_BOUNDARY_BYTES = 200, MAX_HEAD_BYTES = 8 << 10, WINDOW_BYTES = 64 << 10 };

#define DELIMITER_START "\r\n--"
#define BLANKS " \t"

/* Takes a token or a quoted string. False if it does not end, or does not fit; with no `out`, any length fits. */
static bool take_value(const char **text, char *out, size_t out_bytes) {
    const char *at = *text;
    const bool is_quoted = *at == '"';
    size_t bytes = 0;
    for (at += is_quoted; *at && !strchr(is_quoted ? "\"" : ";" BLANKS, *at); at++) {
        at += is_quoted && at[0] == '\\' && at[1] == '"' && at[2] && at[2] != ';'; /* a file's name may end with one */
        if (out && bytes + 1 == out_bytes) return false;
        if (out) out[bytes++] = *at;
    }
    if (out) out[bytes] = '\0';
    *text = at + (is_quoted && *at);
    return !is_quoted || *at;
}

/* In a header's value such as `form-data; name="file"`. */
static bool find_parameter(const char *text, const char *name, char *out, size_t out_bytes) {
    while ((text = strchr(text, ';'))) {
        text += 1 + strspn(text + 1, BLANKS);
        const size_t name_bytes = strcspn(text, "=;" BLANKS);
        const bool is_wanted = name_bytes == strlen(name) && strncasecmp(text, name, name_bytes) == 0;
        text += name_bytes + strspn(text + name_bytes, BLANKS);
        if (*text != '=') continue;
        text += 1 + strspn(text + 1, BLANKS);
        if (!take_value(&text, is_wanted ? out : NULL, out_bytes)) return false;
        if (is_wanted) return *out;
    }
    return false;
}

/* Gives the body's size if it is not there. */
static hg_status find(hg_byte_source body, size_t from, const char *needle, size_t *found, hg_error *err) {
    const size_t needle_bytes = strlen(needle);
    char window[WINDOW_BYTES];
    *found = body.bytes;
    for (size_t bytes; from + needle_bytes <= body.bytes; from += bytes - needle_bytes + 1) {
        bytes = hg_min(sizeof window, body.bytes - from);
        HG_TRY(hg_byte_source_read(body, from, bytes, window, err));
        const char *match = memmem(window, bytes, needle, needle_bytes);
        if (!match) continue;
        *found = from + (match - window);
        break;
    }
    return HG_OK;
}

static const char *value_of(const char *line, const char *name) {
    const size_t bytes = strlen(name);
    return strncasecmp(line, name, bytes) == 0 && line[bytes] == ':'
               ? line + bytes + 1 + strspn(line + bytes + 1, BLANKS)
               : NULL;
}

static hg_status read_headers(char *head, hg_form_part *part, hg_error *err) {
    bool has_name = false;
    for (char *rest, *line = strtok_r(head, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        const char *disposition = value_of(line, "Content-Disposition"),
                   *coding = value_of(line, "Content-Transfer-Encoding");
        if (disposition) has_name = find_parameter(disposition, "name", part->name, sizeof part->name);
        if (coding && strcasecmp(coding, "binary") != 0 && strcasecmp(coding, "8bit") != 0 &&
            strcasecmp(coding, "7bit") != 0)
            return hg_fail(err, HG_INVALID, "its Content-Transfer-Encoding is \"%.40s\": expected binary", coding);
    }
    if (has_name) return HG_OK;
    return hg_fail(err, HG_INVALID, "it has no Content-Disposition with a name of 1 to %d bytes",
                   HG_FORM_NAME_BYTES - 1);
}

/* `whole` runs from the end of one delimiter to the start of the next. */
static hg_status read_part(hg_byte_source whole, hg_form_part *part, hg_error *err) {
    char head[MAX_HEAD_BYTES + 1] = "";
    HG_TRY(hg_byte_source_read(whole, 0, hg_min(whole.bytes, MAX_HEAD_BYTES), head, err));
    char *line_end = head + strspn(head, BLANKS), *end = strstr(line_end, "\r\n\r\n");
    if (strncmp(line_end, "\r\n", strlen("\r\n")) != 0) return hg_fail(err, HG_INVALID, "no CRLF follows its boundary");
    /* With no value, the blank line may be the next delimiter's own. */
    if (!end && strlen(head) == whole.bytes && strcmp(head + whole.bytes - strlen("\r\n"), "\r\n") == 0)
        end = head + whole.bytes - strlen("\r\n");
    if (!end) return hg_fail(err, HG_INVALID, "its headers do not end within %d bytes", MAX_HEAD_BYTES);
    *end = '\0';
    const size_t start = hg_min(end - head + strlen("\r\n\r\n"), whole.bytes);
    part->value = hg_byte_source_slice(whole, start, whole.bytes - start);
    return read_headers(line_end, part, err);
}

/* The first delimiter may lack its line break, or follow a preamble. Gives the place after it. */
static hg_status find_start(hg_byte_source body, const char *delimiter, size_t *at, hg_error *err) {
    const char *bare = delimiter + strlen("\r\n");
    HG_TRY(find(hg_byte_source_slice(body, 0, hg_min(body.bytes, strlen(bare))), 0, bare, at, err));
    if (*at == 0 && body.bytes >= strlen(bare)) {
        *at = strlen(bare);
        return HG_OK;
    }
    HG_TRY(find(body, 0, delimiter, at, err));
    if (*at == body.bytes)
        return hg_fail(err, HG_INVALID, "the body does not hold the boundary that Content-Type names");
    *at += strlen(delimiter);
    return HG_OK;
}

hg_status hg_form_read(const char *content_type, hg_byte_source body, hg_form *out, hg_error *err) {
    char delimiter[sizeof DELIMITER_START + MAX_BOUNDARY_BYTES] = DELIMITER_START;
    out->count = 0;
    if (!content_type || strncasecmp(content_type, "multipart/form-data", strlen("multipart/form-data")) != 0)
        return hg_fail(err, HG_INVALID, "Content-Type is \"%.60s\": expected multipart/form-data, as `curl -F` sends",
                       content_type ? content_type : "");
    if (!find_parameter(content_type, "boundary", delimiter + strlen(DELIMITER_START), MAX_BOUNDARY_BYTES + 1))
        return hg_fail(err, HG_INVALID, "Content-Type names no boundary of 1 to %d bytes", MAX_BOUNDARY_BYTES);
    size_t at, end;
    HG_TRY(find_start(body, delimiter, &at, err));
    for (;; at = end + strlen(delimiter)) {
        char next[2] = "";
        HG_TRY(hg_byte_source_read(body, at, hg_min(sizeof next, body.bytes - at), next, err));
        if (next[0] == '-' && next[1] == '-') return HG_OK;
        if (out->count == HG_FORM_MAX_PARTS)
            return hg_fail(err, HG_INVALID, "the form has more than %d parts", HG_FORM_MAX_PARTS);
        HG_TRY(find(body, at, delimiter, &end, err));
        if (end == body.bytes)
            return hg_fail(err, HG_INVALID,
                           "the form is cut short, or its lines do not end with CRLF: it has no closing boundary");
        hg_status status = read_part(hg_byte_source_slice(body, at, end - at), &out->parts[out->count++], err);
        if (status != HG_OK) return hg_context(err, status, "part %zu of the form", out->count);
    }
}
