#include "server/api/support.h"

#include <inttypes.h>
#include <string.h>

int hg_api_http_status(hg_status status) {
    switch (status) {
    case HG_OK: return 200;
    case HG_INVALID:
    case HG_UNSUPPORTED: return 400;
    case HG_NOT_FOUND: return 404;
    case HG_NO_MEMORY:
    case HG_BUSY: return 503;
    default: return 500;
    }
}

void hg_api_send_text(hg_http_exchange *exchange, const char *content_type, const hg_text *text) {
    struct iovec *part = text->has_failed ? NULL : hg_arena_bytes(&exchange->arena, sizeof *part, text->err);
    if (!part) {
        hg_http_send_error(exchange, 503, text->err->text);
        return;
    }
    *part = (struct iovec){text->data, text->bytes};
    hg_http_send(exchange, 200, content_type, part, 1);
}

void hg_api_add_identity_headers(hg_http_exchange *exchange, const char *id, const char *plan) {
    hg_http_add_header(exchange, "X-Request-Id", "%s", id);
    hg_http_add_header(exchange, "Helmgemm-Plan", "%s", plan);
}

void hg_api_add_energy_headers(hg_http_exchange *exchange, const hg_ledger_row *row) {
    hg_http_add_header(exchange, "Helmgemm-Energy-Joules", "%" PRId64 ".%06" PRId64, row->energy_uj / 1000000,
                       row->energy_uj % 1000000);
    hg_http_add_header(exchange, "Helmgemm-Energy-Source", "%s", row->energy_source);
}

const char *hg_api_list_models(hg_http_exchange *exchange, const char *problem) {
    const hg_service *service = exchange->context;
    hg_error ignored;
    hg_text text = {.arena = &exchange->arena, .err = &ignored};
    hg_text_print(&text, "%s; the models served are:", problem);
    const char *separator = "";
    for (size_t i = 0; i < hg_service_model_count(service); i++) {
        const hg_served_model *served = hg_service_model(service, i);
        if (!served->model) continue;
        hg_text_print(&text, "%s %s", separator, served->name);
        separator = ",";
    }
    hg_text_print(&text, "%c", 0);
    return text.has_failed ? problem : text.data;
}

hg_status hg_api_find_model(hg_http_exchange *exchange, const hg_served_model **out, const char **message,
                            hg_error *err) {
    const char *name = exchange->arguments[0], *version = exchange->arguments[1];
    const hg_served_model *served = *out = hg_service_find(exchange->context, name);
    *message = err->text;
    if (!served) {
        hg_error_set(err, "there is no model \"%.200s\"", name);
        *message = hg_api_list_models(exchange, err->text);
        return HG_NOT_FOUND;
    }
    if (version && strcmp(version, served->version) != 0)
        return hg_fail(err, HG_NOT_FOUND, "model \"%s\" has no version \"%.40s\"; the version served is %s", name,
                       version, served->version);
    return served->model ? HG_OK : hg_fail(err, HG_INVALID, "model \"%s\" did not load: %s", name, served->failure);
}

const hg_served_model *hg_api_find_model_or_refuse(hg_http_exchange *exchange) {
    const hg_served_model *served;
    const char *message;
    hg_error err;
    hg_status status = hg_api_find_model(exchange, &served, &message, &err);
    if (status == HG_OK) return served;
    hg_http_send_error(exchange, hg_api_http_status(status), message);
    return NULL;
}
