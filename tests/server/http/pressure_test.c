/* Clients that are slow or leave, resources that run out, and the end of the server. */
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/server/http/site.h"

#define WORDS "GET /words/a/b HTTP/1.1\r\n\r\n"
#define HOLD "GET /hold HTTP/1.1\r\n\r\n"
#define ECHO "POST /echo HTTP/1.1\r\n"

static int connect_and_hold(test_site *site) {
    int socket = test_site_connect(site);
    test_send(socket, HOLD);
    test_wait_until(site->held);
    return socket;
}

static void a_trickle_does_not_keep_a_request_open(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 100;
    static const char *const cases[][2] = {
        {ECHO "Slow: ", "stalled before the headers ended"},
        {ECHO "Content-Length: 100000\r\n\r\n", "of the 100000 bytes"},
        {ECHO "Transfer-Encoding: chunked\r\n\r\n1;", "before the body's last chunk"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        int socket = test_site_connect(site);
        test_send(socket, "%s", cases[i][0]);
        test_wait_until(test_has_input(socket, 0) || send(socket, "a", 1, MSG_NOSIGNAL) < 0);
        expect_reply(test_receive(&site->arena, socket), 408, cases[i][1]);
        expect_closed(socket);
    }
}

static void idle_connections_close_but_a_slow_handler_is_waited_for(void **state) {
    test_site *site = *state;
    site->options.idle_timeout_ms = site->options.stall_timeout_ms = 500;
    int waiting = connect_and_hold(site);
    expect_closed(test_site_connect(site));
    test_site_release(site);
    expect_reply(test_receive(&site->arena, waiting), 200, "released");
    expect_closed(waiting);
}

static void a_client_that_does_not_read_loses_its_reply(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 100;
    int socket = test_site_connect(site);
    test_send(socket, "GET /zeros/500000000 HTTP/1.1\r\n\r\n");
    test_wait_until(site->releases == 1);
    close(socket);
}

static void a_handler_learns_that_its_caller_left(void **state) {
    test_site *site = *state;
    close(connect_and_hold(site));
    test_wait_until(site->releases == 1);
    test_reset(connect_and_hold(site));
    test_wait_until(site->releases == 2);
    assert_int_equal(site->hang_ups, 2);

    int socket = test_site_connect(site);
    test_send(socket, "GET /zeros/500000000 HTTP/1.1\r\n\r\n");
    test_receive_head(&site->arena, socket);
    close(socket);
    test_wait_until(site->releases == 3);
}

static void a_caller_that_only_stops_sending_gets_its_reply(void **state) {
    test_site *site = *state;
    int socket = connect_and_hold(site);
    shutdown(socket, SHUT_WR);
    test_wait_until(test_has_input(socket, 0));
    test_site_release(site);
    expect_reply(test_receive(&site->arena, socket), 200, "released");
    expect_closed(socket);
    assert_int_equal(site->hang_ups, 0);
}

static void bodies_are_charged_as_they_arrive(void **state) {
    test_site *site = *state;
    site->budget.limit_bytes = 1000;
    int slow = test_site_connect(site), other = test_site_connect(site);
    test_send(slow, ECHO "Content-Length: 900\r\n\r\n%600d", 0);
    test_wait_until(hg_memory_used_bytes(&site->budget) == 600);
    expect_reply(test_site_ask(site, other, WORDS), 200, "a|b");
    const test_reply refused = test_site_ask(site, other, ECHO "Content-Length: 401\r\n\r\n");
    expect_reply(refused, 503, "memory budget");
    assert_string_equal(test_header(&refused, "Retry-After"), "1");
    expect_closed(other);
    test_reset(slow);
    test_wait_until(hg_memory_used_bytes(&site->budget) == 0);

    hg_error err;
    expect_ok(hg_memory_reserve(&site->budget, 999, &err), &err);
    site->reclaimable_bytes = 999;
    int last = test_site_connect(site);
    expect_reply(test_site_ask(site, last, ECHO "Content-Length: 4\r\n\r\nroom"), 200, "room");
    expect_reply(test_site_ask(site, last, ECHO "Content-Length: 1001\r\n\r\n"), 413, "whole memory budget");
    expect_closed(last);
}

static void at_the_connection_limit_newcomers_replace_idle_and_slow_clients(void **state) {
    test_site *site = *state;
    site->options.max_connections = 4;
    site->options.stall_timeout_ms = 600000;
    const int busy = connect_and_hold(site), idler = test_site_connect(site);
    const int sender = test_site_connect(site), reader = test_site_connect(site);
    test_send(sender, ECHO "Content-Length: 10\r\n\r\nfirst");
    test_send(reader, "GET /zeros/500000000 HTTP/1.1\r\n\r\n");
    test_receive_head(&site->arena, reader);
    int newcomers[3];
    for (size_t i = 0; i < HG_COUNT(newcomers); i++)
        test_send(newcomers[i] = test_site_connect(site), "GET /busy HTTP/1.1\r\n\r\n");
    test_wait_until(site->posted_count == HG_COUNT(newcomers));
    site->frees_workers = true;
    expect_closed(idler);
    expect_closed(sender);
    assert_int_equal(site->releases, 1);
    test_site_release(site);
    expect_reply(test_receive(&site->arena, busy), 200, "released");
    for (size_t i = 0; i < HG_COUNT(newcomers); i++) close(newcomers[i]);
    close(busy);
    close(reader);
}

static hg_http_task *admit_by_header(hg_http_exchange *exchange) {
    exchange->tenant = hg_http_header(exchange, "Tenant");
    return NULL;
}

static void one_tenant_s_slow_bodies_leave_memory_for_another(void **state) {
#define BODY_OF(tenant) ECHO "Tenant: " tenant "\r\nContent-Length: 301\r\n\r\n%300d"
    static const hg_http_gate gate = {.admit = admit_by_header};
    test_site *site = *state;
    site->options.gate = &gate;
    site->budget.limit_bytes = 1000;
    int sockets[4];
    for (size_t i = 0; i < HG_COUNT(sockets); i++) sockets[i] = test_site_connect(site);
    for (size_t i = 0; i < 2; i++) test_send(sockets[i], BODY_OF("heavy"), 0);
    test_wait_until(hg_memory_used_bytes(&site->budget) == 600);
    test_send(sockets[2], BODY_OF("heavy") "1", 0);
    expect_reply(test_receive(&site->arena, sockets[2]), 503, "other bodies hold 600 bytes");
    test_send(sockets[3], BODY_OF("light") "2", 0);
    expect_reply(test_receive(&site->arena, sockets[3]), 200, "02");

    test_reset(sockets[0]);
    test_wait_until(hg_memory_used_bytes(&site->budget) == 300);
    test_send(sockets[3], BODY_OF("heavy") "3", 0);
    expect_reply(test_receive(&site->arena, sockets[3]), 200, "03");
    for (size_t i = 1; i < HG_COUNT(sockets); i++) close(sockets[i]);
}

static void a_route_that_only_reads_takes_no_large_body(void **state) {
    test_site *site = *state;
    const int socket = test_site_connect(site);
    expect_reply(test_site_ask(site, socket, "GET /words/a/b HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}"), 200, "a|b");
    expect_reply(test_site_ask(site, socket, "GET /ready HTTP/1.1\r\nContent-Length: 4097\r\n\r\n"), 413, "4096");
    expect_closed(socket);
}

static void connections_wait_out_a_lack_of_descriptors(void **state) {
    test_site *site = *state;
    int busy = connect_and_hold(site), newcomer = socket(AF_INET, SOCK_STREAM, 0);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}), 0);
    test_connect_socket(newcomer, site->port);
    test_send(newcomer, WORDS);
    bool was_answered_early = test_has_input(newcomer, 100);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_false(was_answered_early);
    expect_reply(test_receive(&site->arena, newcomer), 200, "a|b");
    close(busy);
    close(newcomer);
}

static void *drain(void *server) {
    hg_http_drain(server);
    return NULL;
}

static void draining_answers_what_has_begun(void **state) {
    test_site *site = *state;
    site->options.drain_timeout_ms = 600000;
    int waiting = connect_and_hold(site), idler = test_site_connect(site), uploader = test_site_connect(site);
    test_send(uploader, ECHO "Content-Length: 10\r\n\r\nfirst");
    test_wait_until(hg_memory_used_bytes(&site->budget) == 5);
    pthread_t drainer;
    assert_int_equal(pthread_create(&drainer, NULL, drain, site->server), 0);
    expect_closed(idler);

    const test_reply reply = test_site_ask(site, uploader, " last");
    expect_reply(reply, 200, "first last");
    assert_string_equal(test_header(&reply, "Connection"), "close");
    expect_closed(uploader);
    test_site_release(site);
    expect_reply(test_receive(&site->arena, waiting), 200, "released");
    expect_closed(waiting);
    pthread_join(drainer, NULL);
}

static void draining_ends_at_its_timeout(void **state) {
    test_site *site = *state;
    int waiting = connect_and_hold(site), uploader = test_site_connect(site);
    test_send(uploader, ECHO "Content-Length: 10\r\n\r\nfirst");
    hg_http_drain(site->server);
    assert_int_equal(site->hang_ups, 1);
    assert_int_equal(site->releases, 1);
    expect_closed(waiting);
    expect_closed(uploader);
}

static void *leave(void *server) {
    hg_http_leave(server);
    return NULL;
}

static void a_leaving_server_is_not_ready_but_still_serves(void **state) {
    test_site *site = *state;
    site->options.drain_delay_ms = 600000;
    int kept = test_site_connect(site);
    expect_reply(test_site_ask(site, kept, "GET /ready HTTP/1.1\r\n\r\n"), 200, "");
    pthread_t leaver;
    assert_int_equal(pthread_create(&leaver, NULL, leave, site->server), 0);
    test_wait_until(test_site_ask(site, kept, "GET /ready HTTP/1.1\r\n\r\n").status == 400);
    expect_closed(kept);

    int newcomer = test_site_connect(site);
    const test_reply reply = test_site_ask(site, newcomer, ECHO "Content-Length: 2\r\n\r\nhi");
    expect_reply(reply, 200, "hi");
    assert_string_equal(test_header(&reply, "Connection"), "close");
    expect_closed(newcomer);
    assert_int_equal(pthread_tryjoin_np(leaver, NULL), EBUSY);
    pthread_cancel(leaver);
    pthread_join(leaver, NULL);
}

static void one_tenant_cannot_take_every_worker(void **state) {
    enum { WORKERS = 3, FLOOD = 6 };
    test_site *site = *state;
    site->options.worker_count = WORKERS;
    int flood[FLOOD];
    for (int i = 0; i < FLOOD; i++)
        test_send(flood[i] = test_site_connect(site), "GET /busy HTTP/1.1\r\nTenant: heavy\r\n\r\n");
    test_wait_until(site->posted_count == FLOOD && site->busy_workers >= WORKERS - 1);
    int light = test_site_connect(site);
    expect_reply(test_site_ask(site, light, ECHO "Content-Length: 2\r\n\r\nhi"), 200, "hi");
    close(light);
    assert_int_equal(site->busy_workers, WORKERS - 1);
    site->frees_workers = true;
    for (int i = 0; i < FLOOD; i++) {
        expect_reply(test_receive(&site->arena, flood[i]), 200, "freed");
        close(flood[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(a_trickle_does_not_keep_a_request_open),
        SITE_TEST(idle_connections_close_but_a_slow_handler_is_waited_for),
        SITE_TEST(a_client_that_does_not_read_loses_its_reply),
        SITE_TEST(a_handler_learns_that_its_caller_left),
        SITE_TEST(a_caller_that_only_stops_sending_gets_its_reply),
        SITE_TEST(bodies_are_charged_as_they_arrive),
        SITE_TEST(at_the_connection_limit_newcomers_replace_idle_and_slow_clients),
        SITE_TEST(one_tenant_s_slow_bodies_leave_memory_for_another),
        SITE_TEST(a_route_that_only_reads_takes_no_large_body),
        SITE_TEST(connections_wait_out_a_lack_of_descriptors),
        SITE_TEST(draining_answers_what_has_begun),
        SITE_TEST(draining_ends_at_its_timeout),
        SITE_TEST(a_leaving_server_is_not_ready_but_still_serves),
        SITE_TEST(one_tenant_cannot_take_every_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
