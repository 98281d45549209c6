/* Putting a call's request together. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/library/parts.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

bool hg_call_fail(helmgemm_call *call, helmgemm_status status, const char *format, ...) {
    if (call->status != HELMGEMM_OK) return false;
    call->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->error.text, sizeof call->error.text, format, arguments);
    va_end(arguments);
    return false;
}

bool hg_call_has_memory(helmgemm_call *call, const void *pointer) {
    return pointer || hg_call_fail(call, HELMGEMM_NO_MEMORY, "out of memory");
}

char *hg_call_copy(helmgemm_call *call, const char *text, size_t bytes) {
    char *copy = hg_arena_text(&call->arena, text, bytes, &call->memory_error);
    hg_call_has_memory(call, copy);
    return copy;
}

static bool is_token(const char *text) { return text && *text && !text[strspn(text, LETTERS_AND_DIGITS "-_.")]; }

static void add_encoded(helmgemm_call *call, const char *text) {
    if (!text) hg_call_fail(call, HELMGEMM_INVALID, "a name in the path is NULL");
    for (; text && *text; text++)
        hg_text_print(&call->path, strchr(LETTERS_AND_DIGITS "-_.~", *text) ? "%c" : "%%%02X", (unsigned char)*text);
}

helmgemm_call *helmgemm_call_create(helmgemm_client *client, const char *method, const char *path, ...) {
    helmgemm_call *call = client && !client->lacks_memory ? calloc(1, sizeof *call) : NULL;
    if (!call) return NULL;
    call->client = client;
    call->last_piece = &call->first_piece;
    call->joules = -1;
    call->path = call->inputs = call->asked_outputs = (hg_text){.arena = &call->arena, .err = &call->memory_error};
    if (!is_token(method) || !path || *path != '/') {
        hg_call_fail(call, HELMGEMM_INVALID, "a call needs a method such as GET, and a path that starts with /");
        return call;
    }
    call->method = hg_call_copy(call, method, strlen(method));
    va_list arguments;
    va_start(arguments, path);
    for (const char *mark; (mark = strstr(path, "%s")); path = mark + 2) {
        hg_text_add(&call->path, path, mark - path);
        add_encoded(call, va_arg(arguments, const char *));
    }
    va_end(arguments);
    hg_text_add(&call->path, path, strlen(path) + 1);
    hg_call_has_memory(call, call->path.has_failed ? NULL : call);
    return call;
}

void helmgemm_call_destroy(helmgemm_call *call) {
    if (!call) return;
    curl_slist_free_all(call->headers);
    curl_mime_free(call->form);
    free(call->reply.data);
    free(call->event.data);
    hg_arena_fini(&call->arena);
    free(call);
}

static bool is_open(const helmgemm_call *call) { return call && call->status == HELMGEMM_OK; }

void helmgemm_call_add_header(helmgemm_call *call, const char *name, const char *value) {
    if (!is_open(call)) return;
    if (!is_token(name) || !value || strpbrk(value, "\r\n")) {
        hg_call_fail(call, HELMGEMM_INVALID, "the header '%s' needs a plain name, and a value of one line",
                     name ? name : "");
        return;
    }
    call->has_content_type |= strcasecmp(name, "Content-Type") == 0;
    char *line;
    if (asprintf(&line, "%s: %s", name, value) < 0) line = NULL;
    struct curl_slist *headers = line ? curl_slist_append(call->headers, line) : NULL;
    if (hg_call_has_memory(call, headers)) call->headers = headers;
    free(line);
}

bool hg_call_use_body(helmgemm_call *call, hg_body_kind kind) {
    if (!is_open(call)) return false;
    if (call->body_kind != HG_BODY_NONE && call->body_kind != kind)
        return hg_call_fail(call, HELMGEMM_INVALID,
                            "a body is bytes, a source, a form or tensors, but not two of them");
    call->body_kind = kind;
    return true;
}

void hg_call_add_piece(helmgemm_call *call, const void *data, size_t bytes) {
    if (bytes && !data) hg_call_fail(call, HELMGEMM_INVALID, "%zu bytes were added from NULL", bytes);
    hg_body_piece *piece = hg_arena_array(&call->arena, 1, sizeof *piece, &call->memory_error);
    if (!hg_call_has_memory(call, piece)) return;
    *piece = (hg_body_piece){.data = data, .bytes = bytes};
    call->last_piece = call->last_piece->next = piece;
    call->body_bytes += (int64_t)bytes;
}

void helmgemm_call_add_bytes(helmgemm_call *call, const void *data, size_t bytes) {
    if (hg_call_use_body(call, HG_BODY_BYTES)) hg_call_add_piece(call, data, bytes);
}

void helmgemm_call_set_source(helmgemm_call *call, int64_t total_bytes, helmgemm_source *source, void *context) {
    if (!hg_call_use_body(call, HG_BODY_SOURCE)) return;
    if (!source) hg_call_fail(call, HELMGEMM_INVALID, "the source is NULL");
    call->body_bytes = hg_max(total_bytes, -1);
    call->source = source;
    call->source_context = context;
}

static curl_mimepart *add_part(helmgemm_call *call, const char *name, const char *content) {
    if (!hg_call_use_body(call, HG_BODY_FORM)) return NULL;
    if (!name || !content) {
        hg_call_fail(call, HELMGEMM_INVALID, "a form's name, value or path is NULL");
        return NULL;
    }
    if (!call->form) call->form = curl_mime_init(call->client->curl);
    curl_mimepart *part = call->form ? curl_mime_addpart(call->form) : NULL;
    if (part && curl_mime_name(part, name) != CURLE_OK) part = NULL;
    hg_call_has_memory(call, part);
    return part;
}

void helmgemm_call_add_field(helmgemm_call *call, const char *name, const char *value) {
    curl_mimepart *part = add_part(call, name, value);
    if (part && curl_mime_data(part, value, CURL_ZERO_TERMINATED) != CURLE_OK) hg_call_has_memory(call, NULL);
}

void helmgemm_call_add_file(helmgemm_call *call, const char *name, const char *path) {
    curl_mimepart *part = add_part(call, name, path);
    if (!part) return;
    struct stat file;
    const int cause = stat(path, &file) != 0 || access(path, R_OK) != 0 ? errno : S_ISDIR(file.st_mode) ? EISDIR : 0;
    if (cause)
        hg_call_fail(call, HELMGEMM_INVALID, "%s: %s", path, strerror(cause));
    else if (curl_mime_filedata(part, path) != CURLE_OK)
        hg_call_has_memory(call, NULL);
}

void helmgemm_call_set_sink(helmgemm_call *call, helmgemm_sink *sink, void *context) {
    if (!call) return;
    call->sink = sink;
    call->listener = NULL;
    call->reply_context = context;
}

void helmgemm_call_set_listener(helmgemm_call *call, helmgemm_listener *listener, void *context) {
    helmgemm_call_set_sink(call, NULL, context);
    if (call) call->listener = listener;
}
