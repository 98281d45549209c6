#include "server/http/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/mix.h"
#include "server/http/router.h"

enum { TLS_HANDSHAKE = 0x16, MAX_SKIPPED_BYTES = 64 << 10, MAX_UNUSED_BODY_BYTES = 4 << 10 };

uint64_t hg_http_hash_tenant(const char *name) {
    uint64_t hash = 0;
    while (name && *name) hash = hg_mix_bits(hash + (unsigned char)*name++);
    return hash;
}

bool hg_http_parse_size(const char *text, size_t *out) {
    errno = 0;
    *out = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")] && !errno;
}

const char *hg_http_header(const hg_http_exchange *exchange, const char *name) {
    return hg_http_next_header(exchange, name, NULL);
}

const char *hg_http_next_header(const hg_http_exchange *exchange, const char *name, const char *previous) {
    const hg_http_reader *reader = (const hg_http_reader *)exchange;
    const char *end = reader->head + reader->head_bytes;
    for (const char *at = strchr(previous ? previous : reader->head, 0) + 1; at < end;) {
        const char *value = strchr(at, 0) + 1;
        if (strcasecmp(at, name) == 0) return value;
        at = strchr(value, 0) + 1;
    }
    return NULL;
}

static void publish_body(hg_http_reader *reader) {
    reader->exchange.body = reader->body.data ? reader->body.data : strchr(reader->head, 0);
    reader->exchange.body_bytes = reader->body.is_in_file ? 0 : reader->body.bytes;
}

hg_byte_source hg_http_upload(const hg_http_exchange *exchange) {
    const hg_http_body *body = &((const hg_http_reader *)exchange)->body;
    return (hg_byte_source){body->is_in_file ? NULL : exchange->body, body->descriptor, 0, body->bytes};
}

void hg_http_free_body(hg_http_exchange *exchange) {
    hg_http_reader *reader = (hg_http_reader *)exchange;
    hg_http_body_fini(&reader->body);
    publish_body(reader);
}

static void refuse(hg_http_reader *reader, int status) {
    reader->progress = HG_HTTP_REFUSED;
    reader->exchange.refusal_status = status;
    reader->wants_continue = false;
    hg_http_body_fini(&reader->body);
}

/* The head cannot overflow: no more than its size is fed, and each terminator takes the place of a delimiter. */
static int on_head_text(llhttp_t *parser, const char *text, size_t bytes) {
    hg_http_reader *reader = parser->data;
    if (reader->progress != HG_HTTP_READING_HEAD) return HPE_OK; /* a trailer */
    memcpy(reader->head + reader->head_bytes, text, bytes);
    reader->head_bytes += bytes;
    return HPE_OK;
}

static int on_head_text_end(llhttp_t *parser) {
    hg_http_reader *reader = parser->data;
    if (reader->progress != HG_HTTP_READING_HEAD) return HPE_OK;
    while (reader->head_bytes &&
           (reader->head[reader->head_bytes - 1] == ' ' || reader->head[reader->head_bytes - 1] == '\t'))
        reader->head_bytes--;
    reader->head[reader->head_bytes++] = 0;
    return HPE_OK;
}

static bool is_word(const char *value, const char *word) { return value && strcasecmp(value, word) == 0; }

static void limit_body(hg_http_reader *reader) {
    const hg_http_exchange *exchange = &reader->exchange;
    const hg_http_route *route = exchange->route;
    hg_http_body *body = &reader->body;
    body->make_room = route->make_room;
    if (route->takes_uploads && !reader->is_compressed) {
        body->disk = reader->site->disk;
        body->limit_bytes = reader->site->options.max_upload_bytes;
    }
    /* Such a route has no use for one, and may take no key. */
    if (is_word(route->method, "GET")) body->limit_bytes = MAX_UNUSED_BODY_BYTES;
    if (exchange->max_body_bytes && exchange->max_body_bytes < body->limit_bytes)
        body->limit_bytes = exchange->max_body_bytes;
    if (exchange->tenant) body->share = &reader->site->shares[hg_http_hash_tenant(exchange->tenant) % HG_HTTP_SHARES];
}

static int prepare_body(hg_http_reader *reader, hg_error *err) {
    const hg_http_exchange *exchange = &reader->exchange;
    const char *transfer = hg_http_header(exchange, "Transfer-Encoding");
    if (transfer && !is_word(transfer, "chunked"))
        return hg_fail(err, 400, "Transfer-Encoding is \"%.40s\": expected chunked", transfer);
    const char *coding = hg_http_header(exchange, "Content-Encoding");
    reader->is_compressed = is_word(coding, "gzip") || is_word(coding, "x-gzip") || is_word(coding, "deflate");
    if (coding && *coding && !reader->is_compressed && !is_word(coding, "identity"))
        return hg_fail(err, 415, "Content-Encoding is \"%.40s\": expected gzip or deflate", coding);
    const char *expectation = hg_http_header(exchange, "Expect");
    if (expectation && *expectation && !is_word(expectation, "100-continue"))
        return hg_fail(err, 417, "Expect is \"%.40s\": expected 100-continue", expectation);
    reader->wants_continue = is_word(expectation, "100-continue") && reader->parser.http_minor > 0;

    const char *offset = exchange->route->aligned_at ? hg_http_header(exchange, exchange->route->aligned_at) : NULL;
    if (offset) hg_http_parse_size(offset, &reader->body.aligned_offset); /* the route judges a bad one */
    limit_body(reader);
    return reader->parser.content_length ? hg_http_body_expect(&reader->body, reader->parser.content_length, err) : 0;
}

/* Skipping a small body costs less than a new connection, and a tenant at its limit is refused again and again. */
static int turn_away(hg_http_reader *reader) {
    const llhttp_t *parser = &reader->parser;
    if (parser->content_length <= MAX_SKIPPED_BYTES && !(parser->flags & F_TRANSFER_ENCODING) &&
        !hg_http_header(&reader->exchange, "Expect"))
        return HPE_OK;
    refuse(reader, reader->exchange.refusal_status);
    return -1;
}

static int on_headers_complete(llhttp_t *parser) {
    hg_http_reader *reader = parser->data;
    hg_http_exchange *exchange = &reader->exchange;
    reader->progress = HG_HTTP_READING_BODY;
    reader->framing_bytes = 0;
    exchange->method = llhttp_method_name(parser->method);
    exchange->target = reader->head;
    int refusal = parser->http_major == 1 ? hg_http_find_route(reader->site->routes, exchange, &reader->allowed)
                                          : hg_fail(&exchange->refusal, 505, "expected HTTP/1.1 or HTTP/1.0");
    const hg_http_gate *gate = reader->site->options.gate;
    if (!refusal && gate && (reader->turn_away = gate->admit(exchange))) return turn_away(reader);
    if (!refusal) refusal = prepare_body(reader, &exchange->refusal);
    if (!refusal) return HPE_OK;
    refuse(reader, refusal);
    /* With no body to skip, a wrong path need not cost the caller its connection. */
    bool has_body = parser->content_length || parser->flags & F_TRANSFER_ENCODING;
    return (refusal == 404 || refusal == 405) && !has_body ? HPE_OK : -1;
}

static int on_body(llhttp_t *parser, const char *data, size_t bytes) {
    hg_http_reader *reader = parser->data;
    if (reader->turn_away) {
        reader->framing_bytes = 0;
        return HPE_OK;
    }
    int refusal = hg_http_body_append(&reader->body, data, bytes, &reader->exchange.refusal);
    if (refusal) refuse(reader, refusal);
    return refusal ? -1 : HPE_OK;
}

static int on_message_complete(llhttp_t *parser) {
    hg_http_reader *reader = parser->data;
    reader->keeps_alive = llhttp_should_keep_alive(parser);
    reader->wants_continue = false;
    if (reader->progress != HG_HTTP_REFUSED) reader->progress = HG_HTTP_READ;
    publish_body(reader);
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_url = on_head_text,
    .on_url_complete = on_head_text_end,
    .on_header_field = on_head_text,
    .on_header_field_complete = on_head_text_end,
    .on_header_value = on_head_text,
    .on_header_value_complete = on_head_text_end,
    .on_headers_complete = on_headers_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

hg_status hg_http_reader_init(hg_http_reader *reader, const hg_http_site *site, hg_error *err) {
    *reader = (hg_http_reader){
        .exchange = {.context = site->context},
        .body = {.budget = site->options.budget, .limit_bytes = site->options.max_body_bytes, .context = site->context},
        .site = site,
        .head = malloc(site->options.max_header_bytes + 1),
    };
    llhttp_init(&reader->parser, HTTP_REQUEST, &settings);
    reader->parser.data = reader;
    return reader->head ? HG_OK : hg_fail(err, HG_NO_MEMORY, "out of memory for a request's headers");
}

void hg_http_reader_fini(hg_http_reader *reader) {
    if (reader->exchange.caller) reader->site->options.gate->dismiss(&reader->exchange);
    hg_http_body_fini(&reader->body);
    hg_arena_fini(&reader->exchange.arena);
    free(reader->head);
}

static void refuse_syntax(hg_http_reader *reader, llhttp_errno_t result, char first_byte) {
    hg_error *err = &reader->exchange.refusal;
    if (result == HPE_PAUSED_H2_UPGRADE)
        refuse(reader, hg_fail(err, 505, "HTTP/2 and gRPC are not served: use HTTP/1.1"));
    else if (first_byte == TLS_HANDSHAKE && !reader->head_bytes)
        refuse(reader, hg_fail(err, 400, "this port has no TLS: use http://"));
    else
        refuse(reader, hg_fail(err, 400, "broken HTTP: %s", llhttp_get_error_reason(&reader->parser)));
}

static size_t feed_slice(hg_http_reader *reader, const char *data, size_t bytes) {
    const size_t limit = reader->site->options.max_header_bytes, body_bytes_before = reader->body.bytes;
    if (reader->progress == HG_HTTP_READING_HEAD) bytes = hg_min(bytes, limit - reader->framing_bytes);
    reader->framing_bytes += bytes;
    llhttp_errno_t result = llhttp_execute(&reader->parser, data, bytes);
    if (result == HPE_PAUSED) return llhttp_get_error_pos(&reader->parser) - data;
    if (reader->body.bytes != body_bytes_before) reader->framing_bytes = 0;

    if (reader->progress == HG_HTTP_REFUSED) return bytes;
    if (result != HPE_OK)
        refuse_syntax(reader, result, *data);
    else if (reader->framing_bytes >= limit)
        refuse(reader,
               hg_fail(&reader->exchange.refusal, 431, "the %s are over the limit of %zu bytes",
                       reader->progress == HG_HTTP_READING_HEAD ? "path and headers" : "chunk extensions or trailers",
                       limit));
    return bytes;
}

size_t hg_http_reader_feed(hg_http_reader *reader, const char *data, size_t bytes) {
    size_t taken = 0;
    while (taken < bytes && reader->progress < HG_HTTP_READ) taken += feed_slice(reader, data + taken, bytes - taken);
    return taken;
}

char *hg_http_reader_room(hg_http_reader *reader, size_t *bytes) {
    if (reader->progress != HG_HTTP_READING_BODY || reader->parser.flags & F_CHUNKED || reader->body.is_in_file ||
        reader->turn_away)
        return NULL;
    *bytes = reader->body.capacity_bytes - reader->body.bytes;
    return reader->body.data + reader->body.bytes;
}

void hg_http_reader_abandon(hg_http_reader *reader, int status, const char *cause) {
    hg_error *err = &reader->exchange.refusal;
    if (reader->turn_away)
        status = reader->exchange.refusal_status;
    else if (reader->progress == HG_HTTP_READING_HEAD)
        hg_error_set(err, "%s before the headers ended", cause);
    else if (reader->parser.flags & F_CHUNKED)
        hg_error_set(err, "%s before the body's last chunk", cause);
    else
        hg_error_set(err, "%s after %zu of the %zu bytes that Content-Length promised", cause, reader->body.bytes,
                     reader->body.capacity_bytes);
    refuse(reader, status);
}

void hg_http_reader_inflate(hg_http_reader *reader) {
    int refusal = reader->body.bytes ? hg_http_body_inflate(&reader->body, &reader->exchange.refusal) : 0;
    if (refusal) refuse(reader, refusal);
    publish_body(reader);
}
