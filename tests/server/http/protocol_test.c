/* HTTP/1.1 as RFC 9110 and RFC 9112 describe it, over real sockets. */
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/server/http/site.h"

#define WORDS "GET /words/a/b HTTP/1.1\r\n"
#define ECHO "POST /echo HTTP/1.1\r\n"
#define CHUNKED ECHO "Transfer-Encoding: chunked\r\n\r\n"

static char *make_pattern(test_site *site, size_t bytes) {
    char *data = hg_arena_bytes(&site->arena, bytes, &(hg_error){""});
    for (size_t i = 0; i < bytes; i++) data[i] = (char)(i * 7 + i / 251);
    return data;
}

static void expect_echo(test_site *site, int socket, const char *data, size_t bytes) {
    const test_reply reply = test_receive(&site->arena, socket);
    assert_int_equal(reply.status, 200);
    assert_int_equal(reply.body_bytes, bytes);
    assert_memory_equal(reply.body, data, bytes);
    assert_string_equal(test_header(&reply, "Misaligned"), "0");
}

static void one_connection_serves_many_requests(void **state) {
    test_site *site = *state;
    static const struct {
        const char *request;
        int status;
        const char *words;
    } cases[] = {
        {WORDS "nOtE: \t spaced out \t\r\nNote: second\r\n\r\n", 200, "a|b|spaced out"},
        {WORDS "Empty:\r\nBlank:  \r\nNote: after\r\n\r\n", 200, "a|b|after"},
        {"GET /words/%41%2fb/%C3%A9/?x=/y HTTP/1.1\r\n\r\n", 200, "A/b|\xc3\xa9|none"},
        {"GET http://localhost:1/words/c/d HTTP/1.1\r\n\r\n", 200, "c|d|"},
        {"GET /words/a HTTP/1.1\r\n\r\n", 404, "{\"error\":\"there is no route /words/a\"}"},
        {"GET /echo HTTP/1.1\r\n\r\n", 405, "/echo takes POST, not GET"},
        {ECHO "Content-Length: 2\r\n\r\nhi\r\n", 200, "hi"},
        {ECHO "\r\n", 200, ""},
        {ECHO "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 5\r\n\r\nplain", 200, "plain"},
        {WORDS "Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n", 200, "a|b|"},
        {CHUNKED "3;x=y\r\none\r\nA\r\n and other\r\n0\r\nNote: trailer\r\n\r\n", 200, "one and other"},
        {"GET /words/e/f HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", 200, "e|f|"},
        {WORDS "Connection: close\r\n\r\n", 200, "a|b|"},
    };
    for (int way = 0; way < 3; way++) { /* in turn, a byte at a time, and pipelined */
        int socket = test_site_connect(site);
        for (size_t i = 0; way == 2 && i < HG_COUNT(cases); i++) test_send(socket, "%s", cases[i].request);
        for (size_t i = 0; i < HG_COUNT(cases); i++) {
            if (way == 0) test_send(socket, "%s", cases[i].request);
            for (const char *at = cases[i].request; way == 1 && *at; at++) test_send_bytes(socket, at, 1);
            expect_reply(test_receive(&site->arena, socket), cases[i].status, cases[i].words);
        }
        expect_closed(socket);
    }
}

static void a_long_pipeline_keeps_its_order(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    enum { COUNT = 400 };
    test_send(socket, "GET /hold HTTP/1.1\r\n\r\n");
    for (int i = 0; i < COUNT; i++) test_send(socket, ECHO "Content-Length: 40\r\n\r\n%40d", i);
    shutdown(socket, SHUT_WR);
    test_wait_until(site->held);
    test_site_release(site);
    expect_reply(test_receive(&site->arena, socket), 200, "released");
    for (int i = 0; i < COUNT; i++) assert_int_equal(strtol(test_receive(&site->arena, socket).body, NULL, 10), i);
    expect_closed(socket);
}

static void replies_have_the_right_headers(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    test_send(socket, "HEAD /words/a/b HTTP/1.1\r\n\r\n");
    test_reply reply = test_receive_head(&site->arena, socket);
    assert_string_equal(test_header(&reply, "Content-Length"), "8");
    assert_non_null(strstr(test_header(&reply, "Date"), " GMT"));
    reply = test_site_ask(site, socket, "PUT /echo HTTP/1.1\r\n\r\n");
    assert_string_equal(test_header(&reply, "Allow"), "POST");
    reply = test_site_ask(site, socket, "GET /words/x%0d%0aForged:%20y/b HTTP/1.0\r\n\r\n");
    assert_string_equal(test_header(&reply, "First"), "x  Forged: y");
    assert_string_equal(test_header(&reply, "Connection"), "close");
    expect_closed(socket);
}

static void large_bodies_arrive_whole_and_aligned(void **state) {
    test_site *site = *state;
    const size_t bytes = (5 << 20) + 3;
    const char *data = make_pattern(site, bytes);
    int socket = test_site_connect(site);
    test_send(socket, ECHO "Offset: 37\r\nContent-Length: %zu\r\n\r\n", bytes);
    test_send_bytes(socket, data, bytes);
    expect_echo(site, socket, data, bytes);

    test_send(socket, ECHO "Offset: 5\r\nTransfer-Encoding: Chunked\r\n\r\n");
    for (size_t done = 0, step = 1; done < bytes; done += step, step = hg_min(3 * step, bytes - done)) {
        test_send(socket, "%zx\r\n", step);
        test_send_bytes(socket, data + done, step);
        test_send(socket, "\r\n");
    }
    test_send(socket, "0\r\n\r\n");
    expect_echo(site, socket, data, bytes);
    assert_int_equal(test_site_ask(site, socket, "GET /zeros/9000001 HTTP/1.1\r\n\r\n").body_bytes, 9000001);
    close(socket);
}

static void send_compressed(test_site *site, int socket, bool is_gzip, const char *data, size_t bytes,
                            size_t cut_bytes) {
    z_stream stream = {.next_in = (Bytef *)data, .avail_in = bytes};
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + (is_gzip ? 16 : 0), 8, Z_DEFAULT_STRATEGY), Z_OK);
    stream.avail_out = deflateBound(&stream, bytes);
    Bytef *packed = stream.next_out = hg_arena_bytes(&site->arena, stream.avail_out, &(hg_error){""});
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    test_send(socket, ECHO "Offset: 3\r\nContent-Encoding: %s\r\nContent-Length: %zu\r\n\r\n",
              is_gzip ? "gzip" : "deflate", stream.total_out - cut_bytes);
    test_send_bytes(socket, packed, stream.total_out - cut_bytes);
    deflateEnd(&stream);
}

static void compressed_bodies_are_inflated_up_to_the_limit(void **state) {
    test_site *site = *state;
    const size_t limit = site->options.max_body_bytes = 300000;
    const char *data = make_pattern(site, limit + 1);
    int socket = test_site_connect(site);
    for (int is_gzip = 0; is_gzip < 2; is_gzip++) {
        send_compressed(site, socket, is_gzip, data, limit, 0);
        expect_echo(site, socket, data, limit);
        send_compressed(site, socket, is_gzip, data, limit + 1, 0);
        expect_reply(test_receive(&site->arena, socket), 413, "once inflated: the body is over the limit of 300000");
        send_compressed(site, socket, is_gzip, data, limit, 5);
        expect_reply(test_receive(&site->arena, socket), 400, "does not match its Content-Encoding");
    }
    close(socket);
}

static void expect_gets_a_continue_or_the_refusal(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    test_send(socket, ECHO "Expect: 100-Continue\r\nContent-Length: 4\r\n\r\n");
    assert_int_equal(test_receive_head(&site->arena, socket).status, 100);
    expect_reply(test_site_ask(site, socket, "body"), 200, "body");
    expect_reply(test_site_ask(site, socket, ECHO "Expect: 100-continue\r\nContent-Length: 67108865\r\n\r\n"), 413,
                 "over the limit of 67108864 bytes");
    expect_closed(socket);
}

static void broken_requests_are_refused_and_end_the_connection(void **state) {
    test_site *site = *state;
    site->options.max_body_bytes = 8;
    static const struct {
        const char *request;
        int status;
        const char *words;
    } cases[] = {
        {"nonsense\r\n\r\n", 400, "broken HTTP"},
        {"\x16\x03\x01", 400, "no TLS"},
        {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "gRPC"},
        {"GET /words/a/b HTTP/2.0\r\n\r\n", 505, "HTTP/1.1"},
        {"GET /words/%zz/b HTTP/1.1\r\n\r\n", 400, "two hex digits"},
        {"GET /words/a%00/b HTTP/1.1\r\n\r\n", 400, "two hex digits"},
        {"GET /words/a/b%4 HTTP/1.1\r\n\r\n", 400, "two hex digits"},
        {WORDS "No colon\r\n\r\n", 400, "broken HTTP"},
        {ECHO "Content-Length: -1\r\n\r\n", 400, "Content-Length"},
        {ECHO "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400, "Content-Length"},
        {ECHO "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400, "Content-Length"},
        {ECHO "Content-Length: 18446744073709551615\r\n\r\n", 413, "limit of 8 bytes"},
        {ECHO "Transfer-Encoding: gzip, chunked\r\n\r\n", 400, "expected chunked"},
        {ECHO "Content-Encoding: br\r\n\r\n", 415, "expected gzip or deflate"},
        {ECHO "Expect: miracles\r\n\r\n", 417, "100-continue"},
        {CHUNKED "zz\r\n", 400, "chunk size"},
        {CHUNKED "5\r\n12345\r\n4\r\n6789\r\n", 413, "limit of 8 bytes"},
        {"POST /none HTTP/1.1\r\nContent-Length: 3\r\n\r\n", 404, "no route /none"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        int socket = test_site_connect(site);
        expect_reply(test_site_ask(site, socket, cases[i].request), cases[i].status, cases[i].words);
        expect_closed(socket);
    }
    int socket = test_site_connect(site);
    test_send(socket, ECHO "Content-Length: 8\r\n\r\nhalf");
    shutdown(socket, SHUT_WR);
    expect_reply(test_receive(&site->arena, socket), 400, "after 4 of the 8 bytes");
    expect_closed(socket);
}

static void headers_are_limited_to_the_byte(void **state) {
    test_site *site = *state;
    const int room = (int)(site->options.max_header_bytes - strlen(WORDS "Pad: \r\n\r\n"));
    int socket = test_site_connect(site);
    test_send(socket, WORDS "Pad: %0*d\r\n\r\n", room, 0);
    expect_reply(test_receive(&site->arena, socket), 200, "a|b");
    test_send(socket, WORDS "Pad: %0*d\r\n\r\n", room + 1, 0);
    expect_reply(test_receive(&site->arena, socket), 431, "over the limit of 32768 bytes");
    expect_closed(socket);

    socket = test_site_connect(site);
    test_send(socket, CHUNKED "1;%0*d", 3 * room, 0);
    expect_reply(test_receive(&site->arena, socket), 431, "chunk extensions");
    expect_closed(socket);
}

static void a_refusal_reaches_a_client_that_sends_everything_first(void **state) {
    test_site *site = *state;
    site->options.max_body_bytes = 1000;
    const size_t bytes = 16 << 20;
    const char *data = make_pattern(site, bytes);
    int socket = test_site_connect(site);
    test_send(socket, ECHO "Content-Length: %zu\r\n\r\n", bytes);
    test_send_bytes(socket, data, bytes);
    expect_reply(test_receive(&site->arena, socket), 413, "limit of 1000 bytes");
    expect_closed(socket);
}

static void expect_compressed_zeros(test_site *site, int socket, const char *accepted, const char *coding) {
    enum { BYTES = 345678 };
    test_send(socket, "GET /zeros/%d HTTP/1.1\r\nAccept-Encoding: %s\r\n\r\n", BYTES, accepted);
    const test_reply reply = test_receive(&site->arena, socket);
    if (!coding) {
        assert_null(test_header(&reply, "Content-Encoding"));
        assert_int_equal(reply.body_bytes, BYTES);
        return;
    }
    assert_string_equal(test_header(&reply, "Content-Encoding"), coding);
    static const Bytef zeros[BYTES];
    Bytef *inflated = malloc(BYTES + 1);
    z_stream stream = {
        .next_in = (Bytef *)reply.body, .avail_in = reply.body_bytes, .next_out = inflated, .avail_out = BYTES + 1};
    assert_int_equal(inflateInit2(&stream, MAX_WBITS + (strcmp(coding, "gzip") == 0 ? 16 : 0)), Z_OK);
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    assert_int_equal(stream.total_out, BYTES);
    assert_memory_equal(inflated, zeros, BYTES);
    inflateEnd(&stream);
    free(inflated);
}

static void replies_are_compressed_as_the_caller_prefers(void **state) {
    test_site *site = *state;
    int socket = test_site_connect(site);
    const char *cases[][2] = {{"gzip", "gzip"},
                              {"deflate", "deflate"},
                              {"br, deflate,GZIP", "gzip"},
                              {"gzip;q=0.2, deflate ; q=0.7", "deflate"},
                              {"gzip;q=0", NULL},
                              {"identity", NULL},
                              {"gzipped", NULL},
                              {"", NULL},
                              {";,;=", NULL}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) expect_compressed_zeros(site, socket, cases[i][0], cases[i][1]);

    test_wait_until(site->releases == HG_COUNT(cases) && !hg_memory_used_bytes(&site->budget));
    assert_int_equal(hg_memory_reserve(&site->budget, site->budget.limit_bytes, &(hg_error){""}), HG_OK);
    expect_compressed_zeros(site, socket, "gzip", NULL);
    hg_memory_release(&site->budget, site->budget.limit_bytes);
    close(socket);
}

static void bad_addresses_are_explained(void **state) {
    test_site *site = *state;
    close(test_site_connect(site));
    const char *cases[][2] = {{"8000", "expected HOST:PORT"},
                              {"127.0.0.1:65536", "expected HOST:PORT"},
                              {hg_http_address(site->server, 0), "Address already in use"}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_http_options options = site->options;
        options.listen[0] = cases[i][0];
        hg_http_server *server;
        hg_error err;
        expect_error(hg_http_create(&options, &server, &err), i < 2 ? HG_INVALID : HG_IO, &err, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(one_connection_serves_many_requests),
        SITE_TEST(a_long_pipeline_keeps_its_order),
        SITE_TEST(replies_have_the_right_headers),
        SITE_TEST(large_bodies_arrive_whole_and_aligned),
        SITE_TEST(compressed_bodies_are_inflated_up_to_the_limit),
        SITE_TEST(expect_gets_a_continue_or_the_refusal),
        SITE_TEST(broken_requests_are_refused_and_end_the_connection),
        SITE_TEST(headers_are_limited_to_the_byte),
        SITE_TEST(a_refusal_reaches_a_client_that_sends_everything_first),
        SITE_TEST(replies_are_compressed_as_the_caller_prefers),
        SITE_TEST(bad_addresses_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
