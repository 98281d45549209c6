#include "server/api/metadata.h"

#include <string.h>

#include "base/wire/infer_reply.h"
#include "base/wire/json_scan.h"
#include "server/api/support.h"

#define PLATFORM "onnx_onnxv1" /* the protocol's name for an ONNX model */

enum { NOT_READY = 400 /* the protocol says "no" with a 4xx */, MAX_INDEX_BODY_BYTES = 4096 };

typedef void port_printer(hg_text *text, const hg_port *port, const hg_shape *shape);

static void send_constant(hg_http_exchange *exchange, const char *json) {
    hg_http_send_json(exchange, 200, json, strlen(json));
}

static void send_text(hg_http_exchange *exchange, const hg_text *text) {
    hg_api_send_text(exchange, "application/json", text);
}

void hg_api_live(hg_http_exchange *exchange) { send_constant(exchange, "{\"live\":true}"); }

void hg_api_ready(hg_http_exchange *exchange) {
    hg_error err;
    if (hg_http_is_leaving(exchange))
        hg_http_send_error(exchange, NOT_READY, "the server is stopping");
    else if (hg_service_check_ready(exchange->context, &err) == HG_OK)
        send_constant(exchange, "{\"ready\":true}");
    else
        hg_http_send_error(exchange, NOT_READY, err.text);
}

void hg_api_server_metadata(hg_http_exchange *exchange) {
    send_constant(exchange, "{\"name\":\"helmgemm\",\"version\":\"" HG_VERSION
                            "\",\"extensions\":[\"binary_tensor_data\",\"classification\",\"model_configuration\"]}");
}

/* A probe loads nothing. */
void hg_api_model_ready(hg_http_exchange *exchange) {
    const hg_served_model *served;
    const char *message;
    hg_error err;
    hg_status status = hg_api_find_model(exchange, &served, &message, &err);
    if (served) status = hg_service_check_model_ready(exchange->context, served, &err);
    if (status != HG_OK) {
        hg_http_send_error(exchange, served ? NOT_READY : hg_api_http_status(status), message);
        return;
    }
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"name\":", served->name);
    hg_text_print(&text, ",\"ready\":true}");
    send_text(exchange, &text);
}

static void print_ports(hg_text *text, const char *key, const hg_port *ports, size_t count, port_printer *print) {
    const hg_shape any_shape = {1, {-1}}; /* the protocol cannot say that the rank is free too */
    hg_text_print(text, ",\"%s\":[", key);
    for (size_t i = 0; i < count; i++) {
        print(text, &ports[i], ports[i].has_shape ? &ports[i].shape : &any_shape);
        hg_text_print(text, "}%s", i + 1 < count ? "," : "");
    }
    hg_text_print(text, "]");
}

static void send_with_ports(hg_http_exchange *exchange, hg_text *text, const hg_model *model, const char *inputs_key,
                            const char *outputs_key, port_printer *print) {
    size_t input_count, output_count;
    const hg_port *inputs = hg_model_inputs(model, &input_count), *outputs = hg_model_outputs(model, &output_count);
    print_ports(text, inputs_key, inputs, input_count, print);
    print_ports(text, outputs_key, outputs, output_count, print);
    hg_text_print(text, "}");
    send_text(exchange, text);
}

static void print_metadata_port(hg_text *text, const hg_port *port, const hg_shape *shape) {
    hg_print_tensor_start(text, port->name, hg_type_name(port->type), shape);
}

void hg_api_model_metadata(hg_http_exchange *exchange) {
    const hg_served_model *served = hg_api_find_model_or_refuse(exchange);
    if (!served) return;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"name\":", served->name);
    hg_text_quote(&text, ",\"versions\":[", served->version);
    hg_text_print(&text, "],\"platform\":\"" PLATFORM "\"");
    send_with_ports(exchange, &text, served->model, "inputs", "outputs", print_metadata_port);
}

static void print_config_port(hg_text *text, const hg_port *port, const hg_shape *shape) {
    hg_text_quote(text, "{\"name\":", port->name);
    hg_text_print(text, ",\"data_type\":\"TYPE_%s\",\"dims\":%s,\"is_shape_tensor\":false", hg_type_name(port->type),
                  hg_shape_format(shape).text);
}

/* A max_batch_size of zero tells Triton's clients that the dimensions are given whole. */
void hg_api_model_config(hg_http_exchange *exchange) {
    const hg_served_model *served = hg_api_find_model_or_refuse(exchange);
    if (!served) return;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"name\":", served->name);
    hg_text_print(&text, ",\"platform\":\"" PLATFORM "\",\"backend\":\"helmgemm\",\"max_batch_size\":0");
    send_with_ports(exchange, &text, served->model, "input", "output", print_config_port);
}

typedef struct {
    bool follows_key, only_ready;
} index_query;

static hg_status read_index_query(void *context, const hg_json_token *token, hg_error *err) {
    index_query *query = context;
    if (query->follows_key && token->kind != HG_JSON_BOOL)
        return hg_fail(err, HG_INVALID, "\"ready\" is %s: expected true or false", hg_json_describe(token).text);
    if (query->follows_key) query->only_ready = token->text[0] == 't';
    query->follows_key = token->kind == HG_JSON_KEY && token->depth == 1 && token->length == strlen("ready") &&
                         memcmp(token->text, "ready", token->length) == 0;
    return HG_OK;
}

void hg_api_repository_index(hg_http_exchange *exchange) {
    hg_service *service = exchange->context;
    hg_error err, reason;
    index_query query = {0};
    if (exchange->body_bytes > MAX_INDEX_BODY_BYTES) {
        hg_http_send_error(exchange, 413, "the body is too long: expected nothing, or {\"ready\":true}");
        return;
    }
    if (exchange->body_bytes && hg_json_scan(exchange->body, exchange->body_bytes, read_index_query, &query, &err)) {
        hg_http_send_error(exchange, 400, err.text);
        return;
    }
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_model_list models;
    text.has_failed = hg_api_hold_models(exchange, HG_ALL_VERSIONS, &models, &err) != HG_OK;
    hg_text_print(&text, "[");
    for (size_t i = 0, listed = 0; i < models.count; i++) {
        const hg_served_model *served = models.items[i];
        bool is_ready = hg_service_check_model_ready(service, served, &reason) == HG_OK;
        if (query.only_ready && !is_ready) continue;
        hg_text_quote(&text, listed++ ? ",{\"name\":" : "{\"name\":", served->name);
        hg_text_quote(&text, ",\"version\":", served->version);
        hg_text_quote(&text, ",\"state\":", is_ready ? "READY" : "UNAVAILABLE");
        if (!is_ready) hg_text_quote(&text, ",\"reason\":", reason.text);
        hg_text_print(&text, "}");
    }
    hg_text_print(&text, "]");
    send_text(exchange, &text);
}

/* Most often a name with a slash in it, such as a hub's OWNER/NAME. */
void hg_api_unknown_model_route(hg_http_exchange *exchange) {
    hg_error err;
    hg_error_set(&err, "there is no route %.200s", exchange->target);
    hg_http_send_error(exchange, 404, hg_api_list_models(exchange, err.text));
}
