/* The repository's index, load and unload. Each reads its body and gives its order on a worker, since that looks at the
 * disk, and answers when the order is done. */
#include "base/wire/json_scan.h"
#include "server/api/support.h"
#include "server/api/triton.h"

typedef struct {
    hg_model_order order; /* first, so that its callback leads back here */
    hg_http_exchange *exchange;
    enum { OTHER, READY, PARAMETERS, CONFIG } keys[3]; /* the last at each depth */
    bool only_ready;
} call;

static bool is_key(const hg_json_token *token, const char *key) {
    return token->length == strlen(key) && memcmp(token->text, key, token->length) == 0;
}

static hg_status read_key(call *self, const hg_json_token *token, hg_error *err) {
    if (token->depth == 1) {
        self->keys[1] = is_key(token, "ready") ? READY : is_key(token, "parameters") ? PARAMETERS : OTHER;
        self->keys[2] = OTHER;
    }
    if (token->depth != 2 || self->keys[1] != PARAMETERS || self->order.kind != HG_ORDER_LOAD) return HG_OK;
    self->keys[2] = is_key(token, "config") ? CONFIG : OTHER;
    if (token->length < strlen("file:") || memcmp(token->text, "file:", strlen("file:")) != 0) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED,
                   "the parameter \"%.*s\" is not supported: files cannot be uploaded, so put them in the repository",
                   (int)hg_min(token->length, 100), token->text);
}

static hg_status read_token(void *context, const hg_json_token *token, hg_error *err) {
    call *self = context;
    if (token->kind == HG_JSON_KEY) return read_key(self, token, err);
    if (token->kind == HG_JSON_END || token->kind == HG_JSON_NULL || token->depth > 2) return HG_OK;
    const hg_json_description found = hg_json_describe(token);
    if (token->depth == 0 && token->kind != HG_JSON_OBJECT)
        return hg_fail(err, HG_INVALID, "the body is %s: expected an object, or nothing", found.text);
    switch (self->keys[token->depth]) {
    case READY:
        self->only_ready = is_key(token, "true");
        return token->kind == HG_JSON_BOOL
                   ? HG_OK
                   : hg_fail(err, HG_INVALID, "\"ready\" is %s: expected true or false", found.text);
    case PARAMETERS:
        return token->kind == HG_JSON_OBJECT
                   ? HG_OK
                   : hg_fail(err, HG_INVALID, "\"parameters\" is %s: expected an object", found.text);
    case CONFIG:
        if (token->kind != HG_JSON_STRING || token->length > HG_MAX_CONFIG_BYTES ||
            memchr(token->text, 0, token->length))
            return hg_fail(err, HG_INVALID, "\"config\" is %s: expected up to 1 MiB of JSON, inside a string",
                           found.text);
        if (self->order.config_json) return hg_fail(err, HG_INVALID, "\"config\" is given twice");
        self->order.config_json = hg_arena_text(&self->exchange->arena, token->text, token->length, err);
        return self->order.config_json ? HG_OK : HG_NO_MEMORY;
    default: return HG_OK;
    }
}

static void print_entry(hg_text *text, hg_service *service, const hg_served_model *served, const char *unready_reason) {
    const hg_load_news news = hg_service_load_news(service, served->name);
    hg_text_quote(text, "{\"name\":", served->name);
    hg_text_quote(text, ",\"version\":", served->version);
    hg_text_quote(text, ",\"state\":", !unready_reason ? "READY" : news.is_loading ? "LOADING" : "UNAVAILABLE");
    if (unready_reason || news.failure.text[0])
        hg_text_quote(text, ",\"reason\":", unready_reason ? unready_reason : news.failure.text);
    hg_text_print(text, "}");
}

static void send_index(hg_http_exchange *exchange) {
    const call *self = exchange->state;
    hg_error err, reason;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_model_list models;
    text.has_failed = hg_api_hold_models(exchange, HG_ALL_VERSIONS, &models, &err) != HG_OK;
    hg_text_print(&text, "[");
    for (size_t i = 0, listed = 0; i < models.count; i++) {
        const hg_served_model *served = models.items[i];
        const bool is_ready =
            served->model && hg_service_check_model_ready(exchange->context, served, &reason) == HG_OK;
        if (self->only_ready && !is_ready) continue;
        if (listed++) hg_text_print(&text, ",");
        print_entry(&text, exchange->context, served, is_ready ? NULL : served->model ? reason.text : served->failure);
    }
    hg_text_print(&text, "]");
    hg_api_send_text(exchange, "application/json", &text);
}

/* A model's files are the caller's to mend, so one that cannot be read is no fault of the server's. */
static void send_outcome(hg_http_exchange *exchange, hg_status status, const hg_error *err) {
    if (status == HG_OK)
        hg_http_send_json(exchange, 200, "{}", 2);
    else
        hg_http_send_error(exchange, hg_api_http_status(status == HG_IO ? HG_INVALID : status), err->text);
}

/* If the folders cannot be read just now, the index still tells what is served. */
static void on_done(hg_model_order *order) {
    hg_http_exchange *exchange = ((call *)order)->exchange;
    if (order->kind == HG_ORDER_REFRESH)
        hg_http_run_on_loop(exchange, send_index);
    else if (order->kind == HG_ORDER_UNLOAD && order->status == HG_NOT_FOUND)
        send_outcome(exchange, HG_OK, NULL); /* as in Triton, so that a script may unload twice */
    else
        send_outcome(exchange, order->status, &order->error);
}

static void read_and_order(hg_http_exchange *exchange) {
    call *self = exchange->state;
    hg_error err;
    const hg_status status =
        exchange->body_bytes ? hg_json_scan(exchange->body, exchange->body_bytes, read_token, self, &err) : HG_OK;
    if (status == HG_OK)
        hg_service_order(exchange->context, &self->order);
    else
        send_outcome(exchange, status, &err);
}

static void begin(hg_http_exchange *exchange, hg_order_kind kind) {
    hg_error err;
    call *self = exchange->state = hg_arena_array(&exchange->arena, 1, sizeof *self, &err);
    if (!self) {
        send_outcome(exchange, HG_NO_MEMORY, &err);
        return;
    }
    self->order = (hg_model_order){.kind = kind, .name = exchange->arguments[0], .on_done = on_done};
    self->exchange = exchange;
    hg_http_run_on_worker(exchange, read_and_order);
}

void hg_api_repository_index(hg_http_exchange *exchange) { begin(exchange, HG_ORDER_REFRESH); }
void hg_api_repository_load(hg_http_exchange *exchange) { begin(exchange, HG_ORDER_LOAD); }
void hg_api_repository_unload(hg_http_exchange *exchange) { begin(exchange, HG_ORDER_UNLOAD); }

void hg_api_absent_extension(hg_http_exchange *exchange) {
    hg_http_send_error(
        exchange, 404,
        "Triton's shared memory, trace and logging extensions are not supported; send tensors in the body, "
        "and see --access-log");
}
