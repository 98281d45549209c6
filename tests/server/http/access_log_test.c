/* The access log, read back by a strict JSON parser. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/server/http/site.h"

#define LOG "access.log"
#define TRACE "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

/* Reads to the end of the file, and closes it. */
static json_t *read_lines(FILE *file) {
    json_t *lines = json_array();
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        json_error_t error;
        if (json_array_append_new(lines, json_loads(line, JSON_REJECT_DUPLICATES, &error)))
            fail_msg("%s: %s", error.text, line);
    }
    free(line);
    fclose(file);
    return lines;
}

static void stop(test_site *site) {
    hg_http_destroy(site->server);
    site->server = NULL;
}

static json_t *take_log(const char *path) {
    json_t *lines = read_lines(fopen(path, "r"));
    unlink(path);
    return lines;
}

static void expect_text(const json_t *lines, size_t index, const char *name, const char *text) {
    assert_string_equal(json_string_value(json_object_get(json_array_get(lines, index), name)), text);
}

static json_int_t number(const json_t *lines, size_t index, const char *name) {
    return json_integer_value(json_object_get(json_array_get(lines, index), name));
}

static void each_exchange_has_a_line_and_callers_text_stays_text(void **state) {
    test_site *site = *state;
    site->options.access_log_path = LOG;
    int client = test_site_connect(site);
    const test_reply reply =
        test_site_ask(site, client,
                      "GET /words/a/b?c HTTP/1.1\r\ntraceparent: " TRACE "\r\nX-Request-Id: \"},\\\t\xff\r\n"
                      "Authorization: Bearer secret\r\n\r\n");
    expect_reply(test_site_ask(site, client, "GET /ready HTTP/1.1\r\n\r\n"), 200, "");
    expect_reply(test_site_ask(site, client, "\x01 nonsense\r\n\r\n"), 400, "broken HTTP");
    expect_closed(client);
    test_send(client = test_site_connect(site), "GET /hold HTTP/1.1\r\n\r\n");
    test_wait_until(site->held);
    test_reset(client);
    test_wait_until(site->releases == 1);
    stop(site);

    json_t *lines = take_log(LOG);
    assert_int_equal(json_array_size(lines), 3);
    expect_text(lines, 0, "method", "GET");
    expect_text(lines, 0, "target", "/words/a/b?c");
    expect_text(lines, 0, "peer", "127.0.0.1");
    expect_text(lines, 0, "traceparent", TRACE);
    expect_text(lines, 0, "caller_id", "\"},\\\t\xef\xbf\xbd");
    assert_int_equal(number(lines, 0, "status"), 200);
    assert_int_equal(number(lines, 0, "bytes_out"), strlen(reply.head) + reply.body_bytes);
    assert_int_equal(number(lines, 1, "status"), 400);
    assert_int_equal(number(lines, 2, "status"), 499);
    char *all = json_dumps(lines, 0);
    assert_null(strstr(all, "secret"));
    free(all);
    json_decref(lines);
}

static off_t size_of(const char *path) {
    struct stat file;
    return stat(path, &file) ? 0 : file.st_size;
}

static void a_reload_starts_a_new_file(void **state) {
    test_site *site = *state;
    site->options.access_log_path = LOG;
    int client = test_site_connect(site);
    test_site_ask(site, client, "GET /before HTTP/1.1\r\n\r\n");
    test_wait_until(size_of(LOG));
    assert_return_code(rename(LOG, LOG ".1"), errno);
    hg_error err;
    expect_ok(hg_http_reload(site->server, &err), &err);
    test_site_ask(site, client, "GET /after HTTP/1.1\r\n\r\n");
    close(client);
    stop(site);
    json_t *old = take_log(LOG ".1"), *fresh = take_log(LOG);
    expect_text(old, 0, "target", "/before");
    expect_text(fresh, 0, "target", "/after");
    json_decref(old);
    json_decref(fresh);
}

static void *read_pipe(void *file) { return read_lines(file); }

static void a_stuck_reader_costs_lines_that_are_counted_but_no_replies(void **state) {
    enum { REQUESTS = 4000 };
    test_site *site = *state;
    assert_return_code(mkfifo(site->options.access_log_path = LOG, 0600), errno);
    const int pipe_end = open(LOG, O_RDONLY | O_NONBLOCK);
    int client = test_site_connect(site);
    char noise[501] = "";
    memset(noise, 0xff, sizeof noise - 1); /* six bytes each, once escaped */
    for (int i = 0; i < REQUESTS; i++) {
        test_send(client, "GET /zeros/0 HTTP/1.1\r\nUser-Agent: %s\r\n\r\n", noise);
        char reply[1024];
        assert_true(read(client, reply, sizeof reply) > 0);
    }
    close(client);
    test_wait_until(site->releases == REQUESTS);

    fcntl(pipe_end, F_SETFL, 0);
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, read_pipe, fdopen(pipe_end, "r")), 0);
    stop(site);
    json_t *lines;
    pthread_join(reader, (void **)&lines);
    json_int_t kept = 0, dropped = 0;
    for (size_t i = 0; i < json_array_size(lines); i++) {
        kept += number(lines, i, "status") == 200;
        dropped += number(lines, i, "dropped_lines");
    }
    assert_true(dropped > 0);
    assert_int_equal(kept + dropped, REQUESTS);
    json_decref(lines);
    unlink(LOG);
}

int main(void) {
    char folder[] = "/tmp/helmgemm-access-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) return 1;
    const struct CMUnitTest tests[] = {
        SITE_TEST(each_exchange_has_a_line_and_callers_text_stays_text),
        SITE_TEST(a_reload_starts_a_new_file),
        SITE_TEST(a_stuck_reader_costs_lines_that_are_counted_but_no_replies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) || rmdir(folder);
}
