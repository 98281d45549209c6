#include "server/api/metadata.h"

#include <string.h>

#include "base/wire/infer_reply.h"
#include "server/api/support.h"
#include "server/verification.h"

enum { NOT_READY = 400 /* the protocol says "no" with a 4xx */ };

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
    else if (hg_service_check_ready(exchange->context, &err) == HG_OK &&
             hg_verification_check_ready(hg_service_verification(exchange->context), &err) == HG_OK)
        send_constant(exchange, "{\"ready\":true}");
    else
        hg_http_send_error(exchange, NOT_READY, err.text);
}

void hg_api_server_metadata(hg_http_exchange *exchange) {
    send_constant(exchange, "{\"name\":\"helmgemm\",\"version\":\"" HG_VERSION
                            "\",\"extensions\":[\"binary_tensor_data\",\"classification\",\"model_configuration\","
                            "\"model_repository\",\"schedule_policy\",\"statistics\"]}");
}

/* A probe loads nothing. */
void hg_api_model_ready(hg_http_exchange *exchange) {
    const hg_served_model *served;
    const char *message;
    hg_error err;
    hg_status status = hg_api_find_model(exchange, &served, &message, &err);
    if (!served || hg_service_check_model_ready(exchange->context, served, &err) != HG_OK) {
        hg_http_send_error(exchange, served ? NOT_READY : hg_api_http_status(status), message);
        return;
    }
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"name\":", served->name);
    hg_text_print(&text, ",\"ready\":true}");
    send_text(exchange, &text);
}

static void print_ports(hg_text *text, const hg_signature_ports *list) {
    const hg_shape any_shape = {1, {-1}}; /* the protocol cannot say that the rank is free too */
    hg_text_print(text, ",\"%ss\":[", list->role);
    for (size_t i = 0; i < list->count; i++) {
        const hg_port *port = &list->ports[i].port;
        hg_print_tensor_start(text, port->name, hg_type_name(port->type), port->has_shape ? &port->shape : &any_shape);
        hg_text_print(text, "}%s", i + 1 < list->count ? "," : "");
    }
    hg_text_print(text, "]");
}

void hg_api_model_metadata(hg_http_exchange *exchange) {
    const hg_served_model *served = hg_api_find_model_or_refuse(exchange);
    if (!served) return;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_model_list models = {&served, 1};
    if (!exchange->arguments[1])
        text.has_failed = hg_api_hold_models(exchange, HG_ALL_VERSIONS, &models, &err) != HG_OK;
    hg_text_quote(&text, "{\"name\":", served->name);
    hg_text_print(&text, ",\"versions\":[");
    for (size_t i = 0, listed = 0; i < models.count; i++) {
        const hg_served_model *each = models.items[i];
        if (strcmp(each->name, served->name) == 0 && (each->model || each->state == HG_MODEL_ON_DEMAND))
            hg_text_quote(&text, listed++ ? "," : "", each->version);
    }
    hg_text_print(&text, "],\"platform\":\"" HG_PLATFORM "\"");
    print_ports(&text, &served->signature->inputs);
    print_ports(&text, &served->signature->outputs);
    hg_text_print(&text, "}");
    send_text(exchange, &text);
}

/* Most often a name with a slash in it, such as a hub's OWNER/NAME. */
void hg_api_unknown_model_route(hg_http_exchange *exchange) {
    hg_error err;
    hg_error_set(&err, "there is no route %.200s", exchange->target);
    hg_http_send_error(exchange, 404, hg_api_list_models(exchange, err.text));
}
