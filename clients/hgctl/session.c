#include "clients/hgctl/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/utf8.h"

enum { LINE_BYTES = 1024, READ_BYTES = 64 << 10, LARGEST_FILE_BYTES = 1 << 30 };

static void say(const char *format, va_list arguments) {
    char line[LINE_BYTES], escaped[LINE_BYTES * HG_ESCAPE_BYTES];
    vsnprintf(line, sizeof line, format, arguments);
    hg_escape_controls(escaped, line);
    fflush(stdout);
    fprintf(stderr, "hgctl: %s\n", escaped);
}

HG_PRINTF(1, 2) static void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

bool hgctl_fail(hgctl_session *session, hgctl_exit exit, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    if (session->exit == HGCTL_DONE) session->exit = exit;
    return false;
}

bool hgctl_check(hgctl_session *session, hg_status status) {
    return status == HG_OK || hgctl_fail(session, HGCTL_FAILED, "%s", session->error.text);
}

const char *hgctl_flag_value(const hgctl_session *session, const char *name) {
    for (size_t i = session->flag_count; i-- > 0;)
        if (strcmp(session->flags[i].name, name) == 0) return session->flags[i].value;
    return NULL;
}

bool hgctl_flag_integer(hgctl_session *session, const char *name, int64_t least, int64_t most, int64_t *out) {
    const char *text = hgctl_flag_value(session, name);
    if (!text) return true;
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    return (!errno && end != text && !*end && *out >= least && *out <= most) ||
           hgctl_fail(session, HGCTL_USAGE, "--%s is '%s': expected a whole number from %" PRId64 " to %" PRId64, name,
                      text, least, most);
}

bool hgctl_flag_number(hgctl_session *session, const char *name, double least, double most, double *out) {
    const char *text = hgctl_flag_value(session, name);
    if (!text) return true;
    char *end;
    *out = strtod(text, &end);
    return (end != text && !*end && *out >= least && *out <= most) ||
           hgctl_fail(session, HGCTL_USAGE, "--%s is '%s': expected a number from %g to %g", name, text, least, most);
}

bool hgctl_read_file(hgctl_session *session, const char *path, hg_text *out) {
    const bool is_stdin = strcmp(path, "-") == 0;
    FILE *file = is_stdin ? stdin : fopen(path, "rbe");
    if (!file) return hgctl_fail(session, HGCTL_FAILED, "%s: %m", path);
    for (char *room; !feof(file) && !ferror(file) && out->bytes <= LARGEST_FILE_BYTES;) {
        if (!(room = hg_text_reserve(out, READ_BYTES))) break;
        out->bytes += fread(room, 1, READ_BYTES, file);
    }
    const int cause = ferror(file) ? errno : out->bytes > LARGEST_FILE_BYTES ? EFBIG : 0;
    if (!is_stdin) fclose(file);
    if (cause) return hgctl_fail(session, HGCTL_FAILED, "%s: %s", path, strerror(cause));
    return hgctl_check(session, hg_text_status(out));
}

const char *hgctl_trim(const char *text, size_t *bytes) {
    const size_t mark_bytes = *bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (*bytes > mark_bytes && (text[*bytes - 1] == '\n' || text[*bytes - 1] == '\r')) --*bytes;
    *bytes -= mark_bytes;
    return text + mark_bytes;
}

bool hgctl_run(hgctl_session *session, helmgemm_call *call) {
    const helmgemm_status status = helmgemm_call_run(call);
    const char *cause = helmgemm_call_error(call), *retry_after = helmgemm_call_header(call, "Retry-After");
    switch (status) {
    case HELMGEMM_OK: return true;
    case HELMGEMM_UNREACHABLE:
    case HELMGEMM_TIMED_OUT: return hgctl_fail(session, HGCTL_UNREACHABLE, "%s", cause);
    case HELMGEMM_DENIED: return hgctl_fail(session, HGCTL_DENIED, "%s (see HELMGEMM_KEY and --key-file)", cause);
    case HELMGEMM_BUSY:
        return hgctl_fail(session, HGCTL_BUSY, "%s (try again in %s s)", cause, retry_after ? retry_after : "1");
    default: return hgctl_fail(session, HGCTL_FAILED, "%s", cause);
    }
}

json_t *hgctl_run_for_json(hgctl_session *session, helmgemm_call *call) {
    if (!hgctl_run(session, call)) return NULL;
    json_t *document = json_loads(helmgemm_call_body(call, NULL), JSON_ALLOW_NUL, NULL);
    if (!document) hgctl_fail(session, HGCTL_FAILED, "the reply is not JSON: is that a helmgemm server?");
    return document;
}

const char *hgctl_string(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

void hgctl_print(const char *text) {
    if (!isatty(STDOUT_FILENO)) {
        fputs(text, stdout);
        return;
    }
    for (size_t bytes; *text; text += hg_max(bytes, 1)) {
        bytes = *text == '\n' || *text == '\t' ? 1 : hg_utf8_printable_bytes(text);
        if (bytes)
            fwrite(text, 1, bytes, stdout);
        else
            printf("\\x%02x", (unsigned char)*text);
    }
}

bool hgctl_print_json(hgctl_session *session, const helmgemm_call *call, const char *object, size_t bytes) {
    const char *end = memrchr(object, '}', bytes), *id = helmgemm_call_request_id(call);
    const char *plan = helmgemm_call_plan(call), *source = helmgemm_call_energy_source(call);
    if (!end || !id || !plan || !source)
        return hgctl_fail(session, HGCTL_FAILED, "the reply lacks its JSON, or the headers of its ledger row");
    json_t *row = json_pack("{ss ss sf ss}", "request_id", id, "plan", plan, "energy_joules",
                            helmgemm_call_joules(call), "energy_source", source);
    if (!row) return hgctl_fail(session, HGCTL_FAILED, "the reply's headers are not text");
    fwrite(object, 1, end - object, stdout);
    fputs(",\"helmgemm\":", stdout);
    json_dumpf(row, stdout, JSON_COMPACT | JSON_REAL_PRECISION(15));
    puts("}");
    json_decref(row);
    return true;
}

void hgctl_print_cost(const hgctl_session *session, const helmgemm_call *call) {
    const bool is_read = isatty(STDERR_FILENO) && !session->wants_json && !hgctl_flag_value(session, "quiet");
    const char *id = helmgemm_call_request_id(call), *plan = helmgemm_call_plan(call);
    const char *source = helmgemm_call_energy_source(call);
    if ((is_read || hgctl_flag_value(session, "verbose")) && id && plan && source)
        note("%.6f J (%s), plan %s, request %s", helmgemm_call_joules(call), source, plan, id);
}
