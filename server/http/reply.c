/* A reply, from the handler's call to the socket. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/wire/text.h"
#include "server/http/loop.h"

static const char *reason_phrase(int status) {
    switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 413: return "Content Too Large";
    case 415: return "Unsupported Media Type";
    case 417: return "Expectation Failed";
    case 429: return "Too Many Requests";
    case 431: return "Request Header Fields Too Large";
    case 500: return "Internal Server Error";
    case 503: return "Service Unavailable";
    case 505: return "HTTP Version Not Supported";
    default: return "Error";
    }
}

void hg_http_add_header(hg_http_exchange *exchange, const char *name, const char *format, ...) {
    hg_http_call *call = (hg_http_call *)exchange;
    const size_t room = sizeof call->added_headers - call->added_header_bytes, name_bytes = strlen(name);
    if (name_bytes + strlen(": \r\n") >= room) return;
    char *value = stpcpy(stpcpy(call->added_headers + call->added_header_bytes, name), ": ");
    const size_t value_room = room - name_bytes - strlen(": \r\n");
    va_list args;
    va_start(args, format);
    /* Most values are plain text, and these are on every reply's way. */
    const char *plain = strcmp(format, "%s") == 0 ? va_arg(args, const char *) : NULL;
    const size_t bytes = plain ? strlen(plain) : (size_t)vsnprintf(value, value_room, format, args);
    va_end(args);
    if (bytes >= value_room) return;
    if (plain) memcpy(value, plain, bytes + 1);
    for (char *at = value; at < value + bytes; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f) *at = ' ';
    call->added_header_bytes = stpcpy(value + bytes, "\r\n") - call->added_headers;
}

static void compress_and_reply(hg_http_exchange *exchange) {
    hg_http_compress_reply((hg_http_call *)exchange);
    hg_http_run_on_loop(exchange, hg_http_connection_reply);
}

void hg_http_send(hg_http_exchange *exchange, int status, const char *content_type, struct iovec *parts, size_t count) {
    hg_http_call *call = (hg_http_call *)exchange;
    if (content_type) hg_http_add_header(exchange, "Content-Type", "%s", content_type);
    if (status == 503) hg_http_add_header(exchange, "Retry-After", "1");
    call->status = status;
    call->parts = parts;
    call->part_count = count;
    if (status == 200 && exchange->route->compresses_replies && hg_http_choose_coding(exchange))
        hg_http_run_on_worker(exchange, compress_and_reply);
    else
        hg_http_run_on_loop(exchange, hg_http_connection_reply);
}

void hg_http_send_json(hg_http_exchange *exchange, int status, const char *json, size_t bytes) {
    hg_http_call *call = (hg_http_call *)exchange;
    call->only_part = (struct iovec){(char *)json, bytes};
    hg_http_send(exchange, status, "application/json", &call->only_part, 1);
}

void hg_http_send_error(hg_http_exchange *exchange, int status, const char *message) {
    static const char no_memory[] = "{\"error\":\"out of memory\"}";
    hg_error ignored;
    hg_text text = {.arena = &exchange->arena, .err = &ignored};
    hg_text_quote(&text, "{\"error\":", message);
    hg_text_print(&text, "}");
    if (text.has_failed)
        hg_http_send_json(exchange, status, no_memory, strlen(no_memory));
    else
        hg_http_send_json(exchange, status, text.data, text.bytes);
}

static const char *current_date(hg_http_server *server) {
    const time_t now_s = time(NULL);
    struct tm now;
    if (now_s != server->date_s)
        strftime(server->date, sizeof server->date, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now_s, &now));
    server->date_s = now_s;
    return server->date;
}

void hg_http_format_head(hg_http_call *call, bool is_stream) {
    size_t body_bytes = 0;
    for (size_t i = 0; i < call->part_count; i++) body_bytes += call->parts[i].iov_len;
    const hg_http_reader *reader = &call->reader;
    if (reader->exchange.method && reader->parser.method == HTTP_HEAD) call->part_count = 0;

    char *end = call->head_text;
    end += snprintf(end, HG_HTTP_OWN_HEADER_BYTES,
                    is_stream ? "HTTP/1.1 %d %s\r\n" : "HTTP/1.1 %d %s\r\nContent-Length: %zu\r\n", call->status,
                    reason_phrase(call->status), body_bytes);
    end = stpcpy(stpcpy(stpcpy(end, "Date: "), current_date(call->connection->server)), "\r\n");
    if (is_stream && reader->parser.http_minor) end = stpcpy(end, "Transfer-Encoding: chunked\r\n");
    if (!reader->keeps_alive)
        end = stpcpy(end, "Connection: close\r\n");
    else if (!reader->parser.http_minor)
        end = stpcpy(end, "Connection: keep-alive\r\n");
    end = stpcpy(mempcpy(end, call->added_headers, call->added_header_bytes), "\r\n");
    call->head = (struct iovec){call->head_text, end - call->head_text};
}

static size_t consume(struct iovec *part, size_t bytes) {
    size_t taken = hg_min(bytes, part->iov_len);
    if (taken) *part = (struct iovec){(char *)part->iov_base + taken, part->iov_len - taken};
    return bytes - taken;
}

ssize_t hg_http_write_reply(hg_http_call *call) {
    enum { MOST_PARTS = 64 };
    struct iovec parts[1 + MOST_PARTS] = {call->head};
    const size_t count = hg_min(call->part_count, MOST_PARTS);
    for (size_t i = 0; i < count; i++) parts[1 + i] = call->parts[i];
    ssize_t written = hg_transport_send(&call->connection->transport, parts, 1 + count);
    if (written < 0) return written;
    call->written_bytes += written;
    for (size_t left = consume(&call->head, written); call->part_count; call->parts++, call->part_count--) {
        left = consume(call->parts, left);
        if (call->parts->iov_len) break;
    }
    return written;
}
