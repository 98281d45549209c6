/* An HTTP server in the test's own process, with routes that show what it did:
 * - POST /echo: the body, sent from a worker; `Offset` names the byte to align, and `Misaligned` tells how it is
 * - POST /upload: "memory" or "file", and the sum of each of the body's bytes times its place
 * - GET /words/{a}/{b}: "A|B|" and the request's `Note` header; the reply has A as its `First`
 * - GET /zeros/{bytes}: that many bytes, in many parts
 * - GET /busy: keeps a worker until `frees_workers`, for the tenant in the header `Tenant`
 * - GET /ready: 200, or 400 once the server is leaving; it counts as polled
 * - GET /hold: no reply until test_site_release, or until the caller hangs up
 * - GET /stream: offers a stream, and leaves the exchange in `held` for the test to write and end */
#pragma once

#include <stdatomic.h>

#include "server/http/exchange.h"
#include "tests/check.h"
#include "tests/server/http/client.h"

typedef struct {
    hg_http_options options; /* a test may change these before it starts the site */
    hg_memory_budget budget;
    hg_http_server *server;
    int port;
    hg_arena arena; /* for replies */

    _Atomic(hg_http_exchange *) held;
    atomic_int hang_ups, releases, posted_count, busy_workers;
    atomic_bool frees_workers;
    atomic_size_t reclaimable_bytes; /* of the budget; given back when a body needs room */
} test_site;

int test_site_create(void **state);
/* Also checks that the budget is whole again. */
int test_site_destroy(void **state);
#define SITE_TEST(name) cmocka_unit_test_setup_teardown(name, test_site_create, test_site_destroy)

void test_site_start(test_site *site);
/* Starts the site if need be. */
int test_site_connect(test_site *site);
/* Sends the text, and reads one reply. */
test_reply test_site_ask(test_site *site, int socket, const char *request);
void test_site_release(test_site *site);
