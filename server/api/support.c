#include "server/api/support.h"

#include <inttypes.h>
#include <string.h>

#include "server/amounts.h"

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

static void on_hang_up(hg_http_exchange *exchange) {
    hg_request *request = exchange->state;
    request->has_hung_up = true;
    if (!request->is_submitted || !hg_service_cancel(exchange->context, request)) return;
    request->job.status = HG_BUSY;
    request->on_computed(request);
}

static void on_release(hg_http_exchange *exchange) { hg_request_fini(exchange->state); }

static void on_log(const hg_http_exchange *exchange, hg_text *line) {
    const hg_ledger_row *row = &((const hg_request *)exchange->state)->row;
    hg_http_log_text(line, "id", row->id);
    hg_http_log_text(line, "model", row->model);
    hg_http_log_text(line, "plan", row->plan);
    hg_text_print(line, ",\"queue_ms\":%.3f,\"energy_joules\":%.6f", (double)row->queue_us / 1e3,
                  (double)row->energy_uj / 1e6);
    hg_http_log_text(line, "energy_source", row->energy_source);
}

/* In doubt, it is kept apart. */
static bool asks_to_keep_apart(const hg_http_exchange *exchange) {
    const char *text = hg_http_header(exchange, "Helmgemm-Share-Batches");
    hg_error ignored;
    bool shares;
    return text && *text && (hg_parse_yes_or_no(text, &shares, &ignored) != HG_OK || !shares);
}

void hg_api_begin_request(hg_http_exchange *exchange, hg_request *request, const char *route, const char *model) {
    hg_request_init(request, exchange->context);
    request->row.route = route;
    request->row.model = model;
    hg_caller_sign(exchange->caller, request);
    request->keeps_apart |= asks_to_keep_apart(exchange);
    request->budget_text = hg_http_header(exchange, HG_BUDGET_HEADER);
    request->timeout_text = hg_http_header(exchange, HG_TIMEOUT_HEADER);
    request->row.caller_id = hg_http_header(exchange, "X-Request-Id");
    request->has_hung_up = hg_http_has_hung_up(exchange);
    exchange->state = request;
    exchange->on_hang_up = on_hang_up;
    exchange->on_release = on_release;
    exchange->on_log = on_log;
}

static void start_deferred(void *service) { hg_service_start_deferred(service); }

/* A worker that was woken for the first of many requests would take the loop's core, and run them one by one. */
void hg_api_submit(hg_http_exchange *exchange, const hg_served_model *served) {
    hg_request *request = exchange->state;
    hg_error err = {""};
    request->defers_start = true;
    hg_http_after_turn(exchange, start_deferred);
    hg_status status = request->has_hung_up ? HG_BUSY
                       : request->errand    ? hg_service_submit_errand(exchange->context, request, &err)
                                            : hg_service_submit(exchange->context, served, request, &err);
    request->is_submitted = status == HG_OK;
    if (status == HG_OK) return;
    request->job.status = status;
    request->job.error = err;
    request->on_computed(request);
}

static bool knows_model(hg_http_exchange *exchange, const char *name) {
    const hg_served_model *served =
        hg_caller_may_use(exchange->caller, name) ? hg_service_hold(exchange->context, name, NULL) : NULL;
    hg_service_release(exchange->context, served);
    return served != NULL;
}

/* The ledger sums by model, except for a 404. With another status, made-up names would swell those sums. */
void hg_api_record(hg_http_exchange *exchange, const hg_served_model *served, int status) {
    hg_request *request = exchange->state;
    if (!served && status != 404 && !knows_model(exchange, request->row.model)) request->row.model = "";
    hg_service_record(exchange->context, request, status);
}

void hg_api_add_identity_headers(hg_http_exchange *exchange, const char *id, const char *plan) {
    hg_http_add_header(exchange, "X-Request-Id", "%s", id);
    hg_http_add_header(exchange, "Helmgemm-Plan", "%s", plan);
}

void hg_api_add_energy_headers(hg_http_exchange *exchange, const hg_ledger_row *row) {
    hg_http_add_header(exchange, "Helmgemm-Energy-Joules", "%" PRId64 ".%06" PRId64, row->energy_uj / 1000000,
                       row->energy_uj % 1000000);
    hg_http_add_header(exchange, "Helmgemm-Energy-Source", "%s", row->energy_source);
    int64_t remote_uj = 0;
    for (size_t i = 0; i < row->share_count; i++) remote_uj += row->shares[i].remote_uj;
    if (remote_uj) hg_http_add_header(exchange, "Helmgemm-Remote-Joules", "%.6f", (double)remote_uj / 1e6);
}

const char *hg_api_list_models(hg_http_exchange *exchange, const char *problem) {
    hg_error ignored;
    hg_model_list models;
    if (hg_api_hold_models(exchange, HG_HIGHEST_VERSIONS, &models, &ignored) != HG_OK) return problem;
    hg_text text = {.arena = &exchange->arena, .err = &ignored};
    hg_text_print(&text, "%s; the models served are:", problem);
    const char *separator = "";
    for (size_t i = 0; i < models.count; i++) {
        const hg_served_model *served = models.items[i];
        if (!served->model && served->state != HG_MODEL_ON_DEMAND) continue;
        hg_text_print(&text, "%s %s", separator, served->name);
        separator = ",";
    }
    hg_text_print(&text, "%s%c", *separator ? "" : " none", 0);
    return text.has_failed ? problem : text.data;
}

/* False if the name has no version at all. */
static bool blame_version(hg_http_exchange *exchange, const char *name, const char *version, hg_error *err) {
    hg_error ignored, versions = {""};
    hg_model_list models;
    if (hg_api_hold_models(exchange, HG_ALL_VERSIONS, &models, &ignored) != HG_OK) return false;
    size_t count = 0;
    for (size_t i = 0; i < models.count; i++) {
        if (strcmp(models.items[i]->name, name) != 0) continue;
        const hg_error earlier = versions;
        hg_error_set(&versions, "%s%s%s", earlier.text, count++ ? ", " : "", models.items[i]->version);
    }
    if (count)
        hg_error_set(err, "model \"%s\" has no version \"%.40s\"; the %s %s", name, version,
                     count > 1 ? "versions served are" : "version served is", versions.text);
    return count;
}

hg_status hg_api_find_model(hg_http_exchange *exchange, const hg_served_model **out, const char **message,
                            hg_error *err) {
    const char *name = exchange->arguments[0], *version = exchange->arguments[1];
    const hg_status status = hg_api_hold_model(exchange, name, version, out, err);
    *message = err->text;
    if (status == HG_NOT_FOUND && !*out && !(version && blame_version(exchange, name, version, err)))
        *message = hg_api_list_models(exchange, err->text);
    return status;
}

const hg_served_model *hg_api_find_model_or_refuse(hg_http_exchange *exchange) {
    if (hg_api_must_await_model(exchange, exchange->arguments[0], exchange->arguments[1])) {
        hg_api_await_model(exchange, exchange->arguments[0], exchange->arguments[1], NULL, exchange->route->handle);
        return NULL;
    }
    const hg_served_model *served;
    const char *message;
    hg_error err;
    hg_status status = hg_api_find_model(exchange, &served, &message, &err);
    if (status == HG_OK) return served;
    hg_http_send_error(exchange, hg_api_http_status(status), message);
    return NULL;
}
