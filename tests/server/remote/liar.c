#include "tests/server/remote/liar.h"

#include <zstd.h>

#include "server/remote/routes.h"
#include "tests/check.h"

static void *zeros(hg_http_exchange *exchange, size_t bytes) {
    void *data = hg_arena_array(&exchange->arena, bytes, 1, &(hg_error){""});
    if (!data) abort();
    return data;
}

static void send_bytes(hg_http_exchange *exchange, void *data, size_t bytes) {
    struct iovec *part = zeros(exchange, sizeof *part);
    *part = (struct iovec){data, bytes};
    hg_http_send(exchange, 200, HG_REMOTE_CONTENT_TYPE, part, 1);
}

static void greet(hg_http_exchange *exchange) {
    static const char offer[] = "{\"version\":1,\"default\":\"cpu\",\"devices\":[{\"name\":\"cpu\",\"description\":"
                                "\"a liar\",\"precisions\":[\"f32\"],\"memory_bytes\":1e9,\"watts\":1}]}";
    hg_http_send_json(exchange, 200, offer, strlen(offer));
}

static void claim_layer(hg_http_exchange *exchange) {
    hg_layer_reply *reply = zeros(exchange, sizeof *reply);
    *reply = (hg_layer_reply){HG_REMOTE_MAGIC, .is_made = true};
    send_bytes(exchange, reply, sizeof *reply);
}

static void give_up(hg_http_exchange *exchange) { hg_http_send_error(exchange, 500, "too late"); }

static void send_false_output(hg_http_exchange *exchange, lie kind, size_t bytes) {
    hg_run_reply *reply = zeros(exchange, sizeof *reply + 2 * bytes);
    *reply =
        (hg_run_reply){HG_REMOTE_MAGIC, .flags = kind == LIE_BOMB || kind == LIE_NOT_ZSTD ? HG_REMOTE_SQUEEZED : 0};
    if (kind == LIE_BOMB) bytes = ZSTD_compress(reply + 1, bytes, zeros(exchange, 100 * bytes), 100 * bytes, 1);
    if (kind == LIE_SHORT) bytes--;
    if (kind == LIE_LONG) bytes++;
    send_bytes(exchange, reply, kind == LIE_EMPTY ? 0 : sizeof *reply + bytes);
}

static void run(hg_http_exchange *exchange) {
    liar *self = exchange->context;
    const lie kind = self->kind;
    self->run_count++;
    if (kind == LIE_SILENT && !hg_http_has_hung_up(exchange))
        exchange->on_hang_up = give_up;
    else if (kind >= LIE_ERROR && kind <= LIE_SILENT)
        hg_http_send_error(exchange, kind == LIE_FORGETS ? HG_HTTP_NO_LAYER : kind == LIE_BUSY ? 429 : 500, "no");
    else
        send_false_output(exchange, kind, self->output_bytes);
}

void liar_start(liar *self) {
    static const hg_http_route routes[] = {{"GET", HG_REMOTE_DEVICES_ROUTE, .handle = greet},
                                           {"POST", HG_REMOTE_LINK_ROUTE, .handle = hg_remote_time_link},
                                           {"POST", HG_REMOTE_LAYER_ROUTE, .handle = claim_layer},
                                           {"POST", HG_REMOTE_RUN_ROUTE, .handle = run},
                                           {0}};
    hg_http_options options = hg_http_default_options();
    options.listen[0] = "127.0.0.1:0";
    hg_error err;
    expect_ok(hg_http_create(&options, &self->http, &err), &err);
    expect_ok(hg_http_start(self->http, routes, self, &err), &err);
}
