/* Any bytes as a connection's input. How they are cut into packets must not change the request that is read. */
#include <string.h>

#include "server/http/reader.h"
#include "tests/fuzz/require.h"

static const hg_http_route routes[] = {
    {"POST", "/models/{model}/versions/{version}", .aligned_at = "Offset"},
    {"GET", "/models/{model}", .handle = NULL},
    {NULL, "/any*", .handle = NULL},
    {0},
};

static size_t read_request(hg_http_reader *reader, const hg_http_site *site, const char *data, size_t bytes,
                           size_t packet_bytes) {
    hg_error err;
    fuzz_require(hg_http_reader_init(reader, site, &err) == HG_OK, "there is memory");
    size_t taken = 0;
    while (taken < bytes && reader->progress < HG_HTTP_READ) {
        size_t step = hg_min(packet_bytes, bytes - taken), room_bytes;
        char *room = hg_http_reader_room(reader, &room_bytes);
        if (room) step = hg_min(step, room_bytes);
        taken += hg_http_reader_feed(reader, room ? memcpy(room, data + taken, step) : data + taken, step);
    }
    if (reader->progress < HG_HTTP_READ) hg_http_reader_abandon(reader, 400, "the input ended");
    if (reader->progress == HG_HTTP_READ && reader->is_compressed) hg_http_reader_inflate(reader);
    if (reader->progress == HG_HTTP_REFUSED)
        fuzz_require(reader->exchange.refusal_status >= 400 && *reader->exchange.refusal.text,
                     "a refusal is explained");
    return taken;
}

static void compare(const hg_http_reader *whole, const hg_http_reader *cut) {
    const hg_http_exchange *a = &whole->exchange, *b = &cut->exchange;
    fuzz_require(a->route == b->route && whole->keeps_alive == cut->keeps_alive, "the routes agree");
    fuzz_require(whole->head_bytes == cut->head_bytes && memcmp(whole->head, cut->head, cut->head_bytes) == 0,
                 "the heads agree");
    fuzz_require(a->body_bytes == b->body_bytes && memcmp(a->body, b->body, a->body_bytes) == 0, "the bodies agree");
    fuzz_require(a->body_bytes <= whole->site->options.max_body_bytes, "the body is inside its limit");
    size_t strings = 0;
    for (size_t i = 0; i < whole->head_bytes; i++) strings += !whole->head[i];
    fuzz_require(strings % 2 == 1 && !whole->head[whole->head_bytes - 1], "the head is a target and pairs");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_memory_budget budget = {.limit_bytes = 1 << 20};
    const hg_http_site site = {{.budget = &budget, .max_header_bytes = 256, .max_body_bytes = 1024}, .routes = routes};
    for (bool goes_on = true; goes_on && bytes;) {
        hg_http_reader whole, cut;
        size_t taken = read_request(&whole, &site, (const char *)data, bytes, bytes);
        size_t cut_taken = read_request(&cut, &site, (const char *)data, bytes, 1 + bytes % 7);
        if (whole.progress == HG_HTTP_READ && cut.progress == HG_HTTP_READ) {
            fuzz_require(taken == cut_taken, "the requests end at the same byte");
            compare(&whole, &cut);
        } else if (whole.progress != cut.progress) { /* chunks' framing is measured a packet at a time */
            fuzz_require(whole.exchange.refusal_status + cut.exchange.refusal_status == 431, "the verdicts agree");
        }
        goes_on = whole.keeps_alive;
        hg_http_reader_fini(&whole);
        hg_http_reader_fini(&cut);
        data += taken;
        bytes -= taken;
    }
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "the budget is whole again");
    return 0;
}
