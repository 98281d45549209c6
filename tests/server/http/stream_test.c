/* Server-sent events. The test's own thread plays the handler. */
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/server/http/site.h"

#define STREAM "GET /stream HTTP/1.1\r\n\r\n"
#define WORDS "GET /words/a/b HTTP/1.1\r\n\r\n"

enum { BLOCK_BYTES = 64 << 10 };

static hg_http_exchange *open_stream(test_site *site, int socket, const char *request) {
    test_send(socket, "%s", request);
    test_wait_until(site->held);
    return atomic_exchange(&site->held, NULL);
}

static void write_event(hg_http_exchange *exchange, const char *event) {
    hg_http_stream(exchange, event, strlen(event));
}

static void write_block(hg_http_exchange *exchange) {
    static char block[BLOCK_BYTES];
    hg_http_stream(exchange, memset(block, 'x', sizeof block), sizeof block);
}

static void each_event_leaves_at_once_and_the_connection_lives_on(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM WORDS);
    assert_false(test_has_input(socket, 20));
    write_event(exchange, "data: 1\n\n");
    const test_reply head = test_receive_head(&site->arena, socket);
    assert_int_equal(head.status, 200);
    assert_string_equal(test_header(&head, "Content-Type"), "text/event-stream");
    assert_string_equal(test_header(&head, "X-Accel-Buffering"), "no");
    assert_string_equal(test_header(&head, "Offered"), "yes");
    assert_null(test_header(&head, "Content-Length"));
    assert_string_equal(test_receive_chunk(&site->arena, socket), "data: 1\n\n");
    assert_false(hg_http_withdraw_stream(exchange));
    write_event(exchange, "data: 2\n\n");
    assert_string_equal(test_receive_chunk(&site->arena, socket), "data: 2\n\n");
    hg_http_end_stream(exchange);
    assert_string_equal(test_receive_chunk(&site->arena, socket), "");
    expect_reply(test_receive(&site->arena, socket), 200, "a|b");

    hg_http_end_stream(open_stream(site, socket, STREAM));
    assert_int_equal(test_receive(&site->arena, socket).body_bytes, 0);
    close(socket);
}

static void a_stream_that_has_not_begun_can_give_way_to_an_error(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM);
    assert_true(hg_http_withdraw_stream(exchange));
    hg_http_send_error(exchange, 503, "full");
    const test_reply reply = test_receive(&site->arena, socket);
    expect_reply(reply, 503, "full");
    assert_null(test_header(&reply, "Offered"));
    close(socket);
}

static void silence_brings_comments(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 50;
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM);
    test_reply reply = test_receive_head(&site->arena, socket);
    for (int i = 0; i < 3; i++) assert_string_equal(test_receive_chunk(&site->arena, socket), ":\n\n");
    assert_false(hg_http_withdraw_stream(exchange));
    write_event(exchange, "data: late\n\n");
    hg_http_end_stream(exchange);
    test_receive_chunks(&reply, socket);
    expect_reply(reply, 200, "data: late\n\n");
    close(socket);
}

enum { NUMBERED_EVENTS = 200000 };

static void *write_numbers(void *exchange) {
    for (int i = 0; i < NUMBERED_EVENTS; i++) {
        char event[32];
        hg_http_stream(exchange, event, snprintf(event, sizeof event, "%d\n\n", i));
    }
    hg_http_end_stream(exchange);
    return NULL;
}

static void events_from_another_thread_arrive_whole_and_in_order(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, write_numbers, open_stream(site, socket, STREAM)), 0);
    char *at = test_receive(&site->arena, socket).body;
    pthread_join(writer, NULL);
    for (int i = 0; i < NUMBERED_EVENTS; i++) {
        const size_t digit_count = strcspn(at, "\n");
        at[digit_count] = '\0';
        assert_int_equal(strtol(at, NULL, 10), i);
        at += digit_count + strlen("\n\n");
    }
    assert_string_equal(at, "");
    close(socket);
}

static void http_1_0_gets_no_chunks(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, "GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    write_event(exchange, "data: 1\n\n");
    const test_reply head = test_receive_head(&site->arena, socket);
    assert_null(test_header(&head, "Transfer-Encoding"));
    assert_string_equal(test_header(&head, "Connection"), "close");
    write_event(exchange, "data: 2\n\n");
    hg_http_end_stream(exchange);
    char body[64] = "";
    assert_true(recv(socket, body, sizeof body - 1, MSG_WAITALL) > 0);
    assert_string_equal(body, "data: 1\n\ndata: 2\n\n");
    expect_closed(socket);
}

static bool write_until_hung_up(test_site *site, hg_http_exchange *exchange) {
    if (!site->hang_ups) write_block(exchange);
    return site->hang_ups;
}

static void expect_a_reader_that_stops_to_be_hung_up_on(test_site *site) {
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM);
    test_wait_until(write_until_hung_up(site, exchange));
    hg_http_end_stream(exchange);
    test_wait_until(site->releases == 1);
    close(socket);
}

static void a_reader_that_stops_times_out(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 100;
    site->options.max_unsent_bytes = site->budget.limit_bytes = INT64_MAX;
    expect_a_reader_that_stops_to_be_hung_up_on(site);
}

static void what_a_reader_leaves_unread_has_a_limit(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 1000000;
    site->options.max_unsent_bytes = 1 << 20;
    site->budget.limit_bytes = INT64_MAX;
    expect_a_reader_that_stops_to_be_hung_up_on(site);
}

static void what_a_reader_leaves_unread_is_charged(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 1000000;
    site->options.max_unsent_bytes = INT64_MAX;
    site->budget.limit_bytes = 1 << 20;
    expect_a_reader_that_stops_to_be_hung_up_on(site);
}

static void a_reader_that_keeps_up_needs_no_budget(void **state) {
    test_site *site = *state;
    site->budget.limit_bytes = 0;
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM);
    write_event(exchange, "data: 1\n\n");
    hg_http_end_stream(exchange);
    expect_reply(test_receive(&site->arena, socket), 200, "data: 1");
    close(socket);
}

static void a_silent_stream_learns_that_its_caller_left(void **state) {
    test_site *site = *state;
    site->options.stall_timeout_ms = 1000000;
    for (int way = 0; way < 4; way++) {
        int socket = test_site_connect(site);
        hg_http_exchange *exchange = open_stream(site, socket, STREAM);
        if (way & 1) {
            write_event(exchange, "data: 1\n\n");
            test_receive_head(&site->arena, socket);
            test_receive_chunk(&site->arena, socket);
        }
        if (way & 2)
            test_reset(socket);
        else
            close(socket);
        test_wait_until(site->hang_ups == way + 1);
        write_event(exchange, "data: unheard\n\n");
        hg_http_end_stream(exchange);
        test_wait_until(site->releases == way + 1);
    }
}

static void a_caller_that_only_stops_sending_gets_its_stream(void **state) {
    test_site *site = *state;
    for (int has_begun = 0; has_begun < 2; has_begun++) {
        int socket = test_site_connect(site);
        hg_http_exchange *exchange = open_stream(site, socket, STREAM);
        test_reply reply = {0};
        if (has_begun) {
            write_event(exchange, "data: 1\n\n");
            reply = test_receive_head(&site->arena, socket);
            test_receive_chunk(&site->arena, socket);
        }
        shutdown(socket, SHUT_WR);
        test_wait_until(test_has_input(socket, 0));
        write_event(exchange, "data: 2\n\n");
        hg_http_end_stream(exchange);
        if (!has_begun) reply = test_receive_head(&site->arena, socket);
        test_receive_chunks(&reply, socket);
        expect_reply(reply, 200, "data: 2\n\n");
        expect_closed(socket);
    }
    assert_int_equal(site->hang_ups, 0);
}

static void *drain(void *server) {
    hg_http_drain(server);
    return NULL;
}

static void draining_lets_a_stream_finish(void **state) {
    test_site *site = *state;
    site->options.drain_timeout_ms = 1000000;
    int idle = test_site_connect(site), socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM);
    write_event(exchange, "data: 1\n\n");
    test_reply reply = test_receive_head(&site->arena, socket);
    pthread_t drainer;
    assert_int_equal(pthread_create(&drainer, NULL, drain, site->server), 0);
    expect_closed(idle);
    write_event(exchange, "data: 2\n\n");
    hg_http_end_stream(exchange);
    test_receive_chunks(&reply, socket);
    assert_string_equal(reply.body, "data: 1\n\ndata: 2\n\n");
    expect_closed(socket);
    pthread_join(drainer, NULL);
}

static void draining_hangs_up_on_a_stream_that_outlasts_it(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    hg_http_exchange *exchange = open_stream(site, socket, STREAM);
    write_event(exchange, "data: 1\n\n");
    pthread_t drainer;
    assert_int_equal(pthread_create(&drainer, NULL, drain, site->server), 0);
    test_wait_until(site->hang_ups == 1);
    hg_http_end_stream(exchange);
    pthread_join(drainer, NULL);
    assert_int_equal(site->releases, 1);
    close(socket);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(each_event_leaves_at_once_and_the_connection_lives_on),
        SITE_TEST(a_stream_that_has_not_begun_can_give_way_to_an_error),
        SITE_TEST(silence_brings_comments),
        SITE_TEST(events_from_another_thread_arrive_whole_and_in_order),
        SITE_TEST(http_1_0_gets_no_chunks),
        SITE_TEST(a_reader_that_stops_times_out),
        SITE_TEST(what_a_reader_leaves_unread_has_a_limit),
        SITE_TEST(what_a_reader_leaves_unread_is_charged),
        SITE_TEST(a_reader_that_keeps_up_needs_no_budget),
        SITE_TEST(a_silent_stream_learns_that_its_caller_left),
        SITE_TEST(a_caller_that_only_stops_sending_gets_its_stream),
        SITE_TEST(draining_lets_a_stream_finish),
        SITE_TEST(draining_hangs_up_on_a_stream_that_outlasts_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
