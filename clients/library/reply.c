/* A call's reply: its headers, its body or events, and what it says of errors and energy. */
#include <stdlib.h>

#include "clients/library/parts.h"

static bool append(helmgemm_call *call, hg_reply_buffer *buffer, const char *data, size_t bytes) {
    const size_t limit_bytes = call->client->reply_limit_bytes, wanted_bytes = buffer->bytes + bytes;
    if (wanted_bytes > limit_bytes)
        return hg_call_fail(call, HELMGEMM_BAD_REPLY, "the reply is over the limit of %zu bytes", limit_bytes);
    if (wanted_bytes >= buffer->capacity_bytes) {
        const size_t capacity_bytes = hg_min(2 * wanted_bytes, limit_bytes) + 1;
        char *grown = realloc(buffer->data, capacity_bytes);
        if (!grown) return hg_call_has_memory(call, NULL);
        buffer->data = grown;
        buffer->capacity_bytes = capacity_bytes;
    }
    *(char *)mempcpy(buffer->data + buffer->bytes, data, bytes) = '\0';
    buffer->bytes = wanted_bytes;
    return true;
}

bool hg_call_take_header(helmgemm_call *call, const char *line, size_t bytes) {
    enum { MOST_HELD_BYTES = 1 << 20 };
    while (bytes && strchr(" \t\r\n", line[bytes - 1])) bytes--;
    if ((call->header_bytes += bytes + sizeof(hg_reply_header)) > MOST_HELD_BYTES)
        return hg_call_fail(call, HELMGEMM_BAD_REPLY, "the reply has over %d bytes of headers", MOST_HELD_BYTES);
    char *name = hg_call_copy(call, line, bytes), *colon = name ? strchr(name, ':') : NULL;
    if (name && strncmp(name, "HTTP/", 5) == 0) {
        call->http_status = (int)strtol(name + strcspn(name, " "), NULL, 10);
        call->reply_headers = NULL;
    } else if (colon) {
        hg_reply_header *header = hg_arena_array(&call->arena, 1, sizeof *header, &call->memory_error);
        if (!header) return hg_call_has_memory(call, NULL);
        *colon++ = '\0';
        *header = (hg_reply_header){call->reply_headers, name, colon + strspn(colon, " \t")};
        call->reply_headers = header;
    }
    return call->status == HELMGEMM_OK;
}

static bool is_success(const helmgemm_call *call) { return call->http_status / 100 == 2; }

static bool is_stream(const helmgemm_call *call) {
    const char *type = helmgemm_call_header(call, "Content-Type");
    return call->listener && is_success(call) && type && strncasecmp(type, "text/event-stream", 17) == 0;
}

/* Triton's error is a string, and OpenAI's an object with a message. NULL if the document is neither. */
static const char *find_error(const json_t *document) {
    const json_t *error = json_object_get(document, "error");
    return json_string_value(json_is_object(error) ? json_object_get(error, "message") : error);
}

static const char *copy_member(helmgemm_call *call, const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? hg_call_copy(call, text, strlen(text)) : NULL;
}

static void dispatch_event(helmgemm_call *call, const char *text) {
    if (strcmp(text, "[DONE]") == 0) return;
    json_t *event = json_loads(text, JSON_ALLOW_NUL, NULL);
    const json_t *response = json_object_get(event, "response"), *holder = response ? response : event;
    const json_t *energy = json_object_get(holder, "helmgemm");
    if (energy && call->joules < 0) {
        call->plan = copy_member(call, energy, "plan");
        call->energy_source = copy_member(call, energy, "energy_source");
        call->joules = json_number_value(json_object_get(energy, "energy_joules"));
    }
    if (!event)
        hg_call_fail(call, HELMGEMM_BAD_REPLY, "an event is not JSON");
    else if (find_error(holder))
        hg_call_fail(call, HELMGEMM_FAILED, "%s", find_error(holder));
    else if (call->listener(call->reply_context, text) != 0)
        hg_call_fail(call, HELMGEMM_CANCELLED, "the listener cancelled the call");
    json_decref(event);
}

/* Of server-sent events only the data matters here. A blank line ends an event. */
static void take_line(helmgemm_call *call, const char *line, size_t bytes) {
    if (bytes == 0 && call->event.bytes) {
        dispatch_event(call, call->event.data);
        call->event.bytes = 0;
    } else if (strncmp(line, "data:", 5) == 0) {
        const size_t start = line[5] == ' ' ? 6 : 5;
        if (call->event.bytes) append(call, &call->event, "\n", 1);
        append(call, &call->event, line + start, bytes - start);
    }
}

static bool take_events(helmgemm_call *call, const char *data, size_t bytes) {
    for (const char *at = data, *end = data + bytes; at < end && call->status == HELMGEMM_OK; at++) {
        const char *start = at;
        while (at < end && *at != '\r' && *at != '\n') at++;
        const bool ends_pair = call->is_after_return && at == start && *at == '\n';
        call->is_after_return = at < end && *at == '\r';
        if (!append(call, &call->reply, start, at - start) || at == end) break;
        if (!ends_pair) take_line(call, call->reply.data, call->reply.bytes);
        call->reply.data[call->reply.bytes = 0] = '\0';
    }
    return call->status == HELMGEMM_OK;
}

bool hg_call_take_body(helmgemm_call *call, const char *data, size_t bytes) {
    if (is_stream(call)) return take_events(call, data, bytes);
    if (!call->sink || !is_success(call)) return append(call, &call->reply, data, bytes);
    return call->sink(call->reply_context, data, bytes) == 0 ||
           hg_call_fail(call, HELMGEMM_CANCELLED, "the sink cancelled the call");
}

static void explain_refusal(helmgemm_call *call) {
    const int code = call->http_status;
    const helmgemm_status status = code == 401 || code == 403   ? HELMGEMM_DENIED
                                   : code == 429 || code == 503 ? HELMGEMM_BUSY
                                   : code / 100 == 4            ? HELMGEMM_REFUSED
                                   : code / 100 == 5            ? HELMGEMM_FAILED
                                                                : HELMGEMM_BAD_REPLY;
    json_t *document = json_loads(helmgemm_call_body(call, NULL), 0, NULL);
    if (find_error(document))
        hg_call_fail(call, status, "%s", find_error(document));
    else
        hg_call_fail(call, status, "%s answered with status %d", call->client->server, code);
    json_decref(document);
}

void hg_call_finish_reply(helmgemm_call *call) {
    if (!is_success(call))
        explain_refusal(call);
    else if (is_stream(call) && call->joules < 0)
        hg_call_fail(call, HELMGEMM_BAD_REPLY, "the stream ended before its last event");
    else if (call->listener && !is_stream(call))
        hg_call_fail(call, HELMGEMM_BAD_REPLY, "the reply is not a stream of events");
    else if (call->body_kind == HG_BODY_TENSORS && !call->sink && !call->listener)
        hg_call_read_outputs(call);
}

const char *helmgemm_call_error(const helmgemm_call *call) { return call ? call->error.text : "out of memory"; }

int helmgemm_call_http_status(const helmgemm_call *call) { return call ? call->http_status : 0; }

const char *helmgemm_call_header(const helmgemm_call *call, const char *name) {
    for (const hg_reply_header *header = call && name ? call->reply_headers : NULL; header; header = header->next)
        if (strcasecmp(header->name, name) == 0) return header->value;
    return NULL;
}

const char *helmgemm_call_body(const helmgemm_call *call, size_t *bytes) {
    if (bytes) *bytes = call ? call->reply.bytes : 0;
    return call && call->reply.data ? call->reply.data : "";
}

const char *helmgemm_call_request_id(const helmgemm_call *call) { return helmgemm_call_header(call, "X-Request-Id"); }

const char *helmgemm_call_plan(const helmgemm_call *call) {
    return call && call->plan ? call->plan : helmgemm_call_header(call, "Helmgemm-Plan");
}

const char *helmgemm_call_energy_source(const helmgemm_call *call) {
    return call && call->energy_source ? call->energy_source : helmgemm_call_header(call, "Helmgemm-Energy-Source");
}

double helmgemm_call_joules(const helmgemm_call *call) {
    const char *text = helmgemm_call_header(call, "Helmgemm-Energy-Joules");
    double joules = call ? call->joules : -1;
    /* As JSON, because strtod would follow the program's locale. */
    json_t *number = text && joules < 0 ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (json_is_number(number)) joules = json_number_value(number);
    json_decref(number);
    return joules;
}
