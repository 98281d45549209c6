#include "tests/server/http/site.h"

#include <stdio.h>
#include <unistd.h>

static void echo_on_worker(hg_http_exchange *exchange) {
    const char *header = hg_http_header(exchange, "Offset");
    size_t offset;
    if (header && hg_http_parse_size(header, &offset))
        hg_http_add_header(exchange, "Misaligned", "%zu", ((uintptr_t)exchange->body + offset) % 16);
    hg_http_send_json(exchange, 200, exchange->body, exchange->body_bytes);
}

static void echo(hg_http_exchange *exchange) { hg_http_run_on_worker(exchange, echo_on_worker); }

static void upload(hg_http_exchange *exchange) {
    enum { TEXT_BYTES = 64 };
    const hg_byte_source body = hg_http_upload(exchange);
    uint8_t *bytes = hg_arena_bytes(&exchange->arena, body.bytes, &(hg_error){""});
    size_t sum = hg_byte_source_read(body, 0, body.bytes, bytes, &(hg_error){""});
    for (size_t i = 0; i < body.bytes; i++) sum += bytes[i] * i;
    char *text = hg_arena_bytes(&exchange->arena, TEXT_BYTES, &(hg_error){""});
    hg_http_send_json(exchange, 200, text, snprintf(text, TEXT_BYTES, "%s %zu", body.data ? "memory" : "file", sum));
}

static void words(hg_http_exchange *exchange) {
    enum { TEXT_BYTES = 256 };
    const char *note = hg_http_header(exchange, "Note");
    char *text = hg_arena_bytes(&exchange->arena, TEXT_BYTES, &(hg_error){""});
    snprintf(text, TEXT_BYTES, "%s|%s|%s", exchange->arguments[0], exchange->arguments[1], note ? note : "none");
    hg_http_add_header(exchange, "First", "%s", exchange->arguments[0]);
    hg_http_send_json(exchange, 200, text, strlen(text));
}

static void count_release(hg_http_exchange *exchange) { ((test_site *)exchange->context)->releases++; }

static void zeros(hg_http_exchange *exchange) {
    static const char block[10000];
    size_t bytes = strtoull(exchange->arguments[0], NULL, 10), count = bytes / sizeof block + 1;
    struct iovec *parts = hg_arena_array(&exchange->arena, count, sizeof *parts, &(hg_error){""});
    for (size_t i = 0; i < count; i++)
        parts[i] = (struct iovec){(char *)block, i ? sizeof block : bytes % sizeof block};
    exchange->on_release = count_release;
    hg_http_send(exchange, 200, "application/octet-stream", parts, count);
}

void test_site_release(test_site *site) {
    hg_http_exchange *exchange = atomic_exchange(&site->held, NULL);
    if (exchange) hg_http_send_json(exchange, 200, "released", strlen("released"));
}

static void on_hang_up(hg_http_exchange *exchange) {
    test_site *site = exchange->context;
    site->hang_ups += hg_http_has_hung_up(exchange);
    test_site_release(site);
}

static void hold(hg_http_exchange *exchange) {
    exchange->on_hang_up = on_hang_up;
    exchange->on_release = count_release;
    ((test_site *)exchange->context)->held = exchange;
}

static void count_hang_up(hg_http_exchange *exchange) { ((test_site *)exchange->context)->hang_ups++; }

static void stream(hg_http_exchange *exchange) {
    exchange->on_hang_up = count_hang_up;
    exchange->on_release = count_release;
    hg_http_add_header(exchange, "Offered", "yes");
    hg_http_offer_stream(exchange);
    ((test_site *)exchange->context)->held = exchange;
}

static void wait_on_worker(hg_http_exchange *exchange) {
    test_site *site = exchange->context;
    site->busy_workers++;
    while (!site->frees_workers) usleep(1000);
    hg_http_send_json(exchange, 200, "freed", strlen("freed"));
}

static void keep_worker(hg_http_exchange *exchange) {
    exchange->tenant = hg_http_header(exchange, "Tenant");
    hg_http_run_on_worker(exchange, wait_on_worker);
    ((test_site *)exchange->context)->posted_count++;
}

static void ready(hg_http_exchange *exchange) {
    hg_http_send_json(exchange, hg_http_is_leaving(exchange) ? 400 : 200, "", 0);
}

static void make_room(void *context) {
    test_site *site = context;
    hg_memory_release(&site->budget, atomic_exchange(&site->reclaimable_bytes, 0));
}

static const hg_http_route routes[] = {
    {"POST", "/echo", echo, NULL, make_room, .aligned_at = "Offset", .compresses_replies = true},
    {"GET", "/busy", .handle = keep_worker},
    {"GET", "/ready", .handle = ready, .is_polled = true},
    {"POST", "/upload", upload, .takes_uploads = true},
    {"GET", "/words/{a}/{b}", .handle = words},
    {"GET", "/zeros/{bytes}", .handle = zeros, .compresses_replies = true},
    {"GET", "/hold", .handle = hold},
    {"GET", "/stream", .handle = stream},
    {0},
};

int test_site_create(void **state) {
    test_site *site = *state = calloc(1, sizeof *site);
    if (!site) return -1;
    site->options = hg_http_default_options();
    site->options.listen[0] = "127.0.0.1:0";
    site->options.budget = &site->budget;
    site->options.drain_timeout_ms = 100;
    site->budget.limit_bytes = 256 << 20;
    return 0;
}

int test_site_destroy(void **state) {
    test_site *site = *state;
    hg_http_destroy(site->server);
    size_t leaked_bytes = hg_memory_used_bytes(&site->budget);
    hg_arena_fini(&site->arena);
    free(site);
    return leaked_bytes ? -1 : 0;
}

void test_site_start(test_site *site) {
    hg_error err;
    expect_ok(hg_http_create(&site->options, &site->server, &err), &err);
    expect_ok(hg_http_start(site->server, routes, site, &err), &err);
    site->port = test_port(hg_http_address(site->server, 0));
}

int test_site_connect(test_site *site) {
    if (!site->server) test_site_start(site);
    return test_connect(site->port);
}

test_reply test_site_ask(test_site *site, int socket, const char *request) {
    test_send(socket, "%s", request);
    return test_receive(&site->arena, socket);
}
