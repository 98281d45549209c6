/* libhelmgemm, as it is installed: against the real server, and against a listener that says what the test tells it. */
#include <helmgemm.h>
#include <math.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/clients/rig.h"

#define EVENTS "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
#define LAST_EVENT "data: {\"helmgemm\":{\"plan\":\"p\",\"energy_joules\":1.5,\"energy_source\":\"rapl\"}}"

static helmgemm_client *connect_as(const test_program *program, const char *key) {
    helmgemm_client *client = helmgemm_client_create(test_url(program).text);
    helmgemm_client_set_key(client, key);
    return client;
}

static void expect_outcome(helmgemm_call *call, helmgemm_status wanted, const char *words) {
    const helmgemm_status status = helmgemm_call_run(call);
    if (status != wanted || !strstr(helmgemm_call_error(call), words))
        fail_msg("status %d, '%s': expected %d, '%s'", status, helmgemm_call_error(call), wanted, words);
}

static void expect_failure(helmgemm_call *call, helmgemm_status wanted, const char *words) {
    expect_outcome(call, wanted, words);
    helmgemm_call_destroy(call);
}

static void expect_call_row(test_program *program, const helmgemm_call *call) {
    assert_int_equal(test_program_query(program,
                                        "SELECT count(*) FROM requests WHERE id = '%s' AND plan = '%s' AND tenant = 'a'"
                                        " AND reply_uj = %lld AND energy_source = '%s'",
                                        helmgemm_call_request_id(call), helmgemm_call_plan(call),
                                        llround(helmgemm_call_joules(call) * 1e6), helmgemm_call_energy_source(call)),
                     1);
}

static helmgemm_call *create_doubling(helmgemm_client *client, const float *x, int64_t rows) {
    helmgemm_call *call = helmgemm_call_create_infer(client, "twice it", "1");
    helmgemm_call_add_input(call, "x", "FP32", 2, (int64_t[]){rows, 3}, x, rows * 3 * sizeof *x);
    return call;
}

static void tensors_go_and_come_back_over_each_transport(void **state) {
    test_program *program = *state;
    enum { ROWS = 100001 }; /* past a megabyte, where libcurl asks leave to send */
    static float x[ROWS * 3];
    for (int i = 0; i < ROWS * 3; i++) x[i] = (float)i - 1;
    char socket_path[PATH_MAX];
    snprintf(socket_path, sizeof socket_path, "unix:%s/http.sock", program->folder);
    const test_text url = test_url(program);
    const char *const servers[] = {url.text, url.text + strlen("http://"), socket_path};
    for (size_t i = 0; i < HG_COUNT(servers); i++) {
        helmgemm_client *client = helmgemm_client_create(servers[i]);
        helmgemm_client_set_key(client, "tenant-key");
        helmgemm_call *call = create_doubling(client, x, ROWS);
        expect_outcome(call, HELMGEMM_OK, "");
        expect_call_row(program, call);
        assert_int_equal(helmgemm_call_output_count(call), 2);
        assert_string_equal(helmgemm_call_output_datatype(call, 0), "BOOL");
        assert_string_equal(helmgemm_call_output_name(call, 1), "y");
        int rank;
        size_t bytes;
        assert_memory_equal(helmgemm_call_output_shape(call, 1, &rank), ((int64_t[]){ROWS, 3}), 2 * sizeof(int64_t));
        const float *y = helmgemm_call_output_data(call, 1, &bytes);
        assert_true(rank == 2 && bytes == sizeof x && (uintptr_t)y % sizeof *y == 0);
        for (int at = 0; at < ROWS * 3; at++) assert_true(y[at] == 2 * x[at]);
        assert_null(helmgemm_call_output_data(call, 2, NULL));
        expect_failure(call, HELMGEMM_INVALID, "only once");
        helmgemm_client_destroy(client);
    }
}

static void refusals_have_their_kind_and_the_servers_words(void **state) {
    const float x[3] = {0};
    helmgemm_client *client = connect_as(*state, NULL);
    expect_failure(create_doubling(client, x, 1), HELMGEMM_DENIED, "key");
    helmgemm_client_set_key(client, "tenant-key");
    expect_failure(helmgemm_call_create(client, "GET", "/v1/models/%s", "no?ne"), HELMGEMM_REFUSED, "no?ne");
    helmgemm_client_set_budget(client, "lavish");
    expect_failure(create_doubling(client, x, 1), HELMGEMM_REFUSED, "budget");
    helmgemm_client_set_budget(client, NULL);
    helmgemm_client_set_reply_limit(client, 100);
    expect_failure(create_doubling(client, x, 1), HELMGEMM_BAD_REPLY, "limit of 100 bytes");
    helmgemm_client_destroy(client);
}

static void wrong_arguments_are_reported_by_the_run(void **state) {
    const float x[3] = {0};
    helmgemm_client *client = connect_as(*state, "one\r\nHelmgemm-Tenant: two");
    expect_failure(create_doubling(client, x, 1), HELMGEMM_INVALID, "one line");
    helmgemm_client_set_key(client, "tenant-key");
    helmgemm_call *call = helmgemm_call_create_infer(client, "twice it", NULL);
    helmgemm_call_add_input(call, "x", "FP32", 2, (int64_t[]){2, 3}, x, sizeof x);
    helmgemm_call_add_header(call, "a b", "");
    expect_failure(call, HELMGEMM_INVALID, "12 bytes are not a tensor of type FP32 and shape [2,3]");
    call = create_doubling(client, x, 1);
    helmgemm_call_add_field(call, "model", "m");
    expect_failure(call, HELMGEMM_INVALID, "not two");
    call = helmgemm_call_create(client, "POST", "/v1/audio/transcriptions");
    helmgemm_call_add_file(call, "file", "/");
    expect_failure(call, HELMGEMM_INVALID, "Is a directory");
    expect_failure(helmgemm_call_create(client, "GET", "v2"), HELMGEMM_INVALID, "starts with /");
    helmgemm_client_destroy(client);
    expect_failure(create_doubling(NULL, x, 1), HELMGEMM_NO_MEMORY, "out of memory");
    for (const char *const *server = (const char *[]){"", "unix:", "http://", "/tmp/x", "file:///x", NULL}; *server;) {
        client = helmgemm_client_create(*server++);
        expect_failure(helmgemm_call_create(client, "GET", "/v2"), HELMGEMM_INVALID, "");
        helmgemm_client_destroy(client);
    }
}

static ptrdiff_t give_a_little(void *text, uint64_t offset, void *buffer, size_t room) {
    const size_t bytes = hg_min(hg_min(strlen(text) - offset, 7), room);
    memcpy(buffer, (char *)text + offset, bytes);
    return (ptrdiff_t)bytes;
}

static int collect(void *text, const void *data, size_t bytes) {
    strncat(text, data, hg_min(bytes, sizeof(test_text) - 1 - strlen(text)));
    return 0;
}

static int collect_event(void *text, const char *json) { return collect(text, json, strlen(json)); }
static int refuse_event(void *unused, const char *json) { return unused || json; }

static void a_source_feeds_a_sink_and_a_stream_has_its_row(void **state) {
    test_program *program = *state;
    helmgemm_client *client = connect_as(program, "tenant-key");
    char body[] = "{\"model\":\"text\",\"prompt\":\"a\",\"max_tokens\":3,\"ignore_eos\":true,\"stream\":true}";
    for (int has_length = 0; has_length < 2; has_length++) {
        test_text heard = {""};
        helmgemm_call *call = helmgemm_call_create(client, "POST", "/v1/completions");
        helmgemm_call_set_source(call, has_length ? (int64_t)strlen(body) : -1, give_a_little, body);
        if (has_length) helmgemm_call_set_sink(call, collect, heard.text);
        if (!has_length) helmgemm_call_set_listener(call, collect_event, heard.text);
        expect_outcome(call, HELMGEMM_OK, "");
        assert_non_null(strstr(heard.text, "\"finish_reason\":\"length\""));
        assert_int_equal(strstr(heard.text, "data: [DONE]") != NULL, has_length);
        if (!has_length) expect_call_row(program, call);
        helmgemm_call_destroy(call);
    }
    helmgemm_call *call = helmgemm_call_create(client, "POST", "/v1/completions");
    helmgemm_call_add_bytes(call, body, strlen(body));
    helmgemm_call_set_listener(call, refuse_event, NULL);
    expect_failure(call, HELMGEMM_CANCELLED, "listener");
    call = helmgemm_call_create(client, "POST", "/v1/completions");
    helmgemm_call_set_source(call, 1000, give_a_little, body);
    expect_failure(call, HELMGEMM_INVALID, "ended before");
    helmgemm_client_destroy(client);
}

static void *cancel(void *client) {
    helmgemm_client_cancel(client);
    return NULL;
}

static void a_stalled_server_is_given_up_and_the_client_lives_on(void **state) {
    helmgemm_client *client = connect_as(*state, "tenant-key");
    test_program_pause(*state);
    helmgemm_client_set_timeouts(client, 0, 20, 0);
    expect_failure(helmgemm_call_create(client, "GET", "/v2"), HELMGEMM_TIMED_OUT, "silent for 20 ms");
    helmgemm_client_set_timeouts(client, 0, 0, 20);
    expect_failure(helmgemm_call_create(client, "GET", "/v2"), HELMGEMM_TIMED_OUT, "127.0.0.1");
    helmgemm_client_set_timeouts(client, 0, 0, 0);
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, cancel, client), 0);
    expect_failure(helmgemm_call_create(client, "GET", "/v2"), HELMGEMM_CANCELLED, "cancelled");
    pthread_join(other, NULL);
    test_program_resume(*state);
    expect_failure(helmgemm_call_create(client, "GET", "/v2"), HELMGEMM_OK, "");
    helmgemm_client_destroy(client);
}

typedef struct {
    int listener;
    const char *reply;
} script;

static void *recite(void *context) {
    const script *play = context;
    const int peer = accept(play->listener, NULL, NULL);
    send(peer, play->reply, strlen(play->reply), MSG_NOSIGNAL);
    shutdown(peer, SHUT_WR);
    for (char request[512]; recv(peer, request, sizeof request, 0) > 0;) continue;
    close(peer);
    return NULL;
}

/* An inference, or with `heard` a stream. */
static void expect_of_reply(const char *reply, test_text *heard, helmgemm_status status, const char *words) {
    script play = {socket(AF_INET, SOCK_STREAM, 0), reply};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert_int_equal(bind(play.listener, (struct sockaddr *)&address, sizeof address) | listen(play.listener, 1), 0);
    getsockname(play.listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    pthread_t server;
    assert_int_equal(pthread_create(&server, NULL, recite, &play), 0);
    helmgemm_client *client = connect_as(&(test_program){.port = ntohs(address.sin_port)}, NULL);
    helmgemm_call *call = helmgemm_call_create_infer(client, "m", NULL);
    if (heard) helmgemm_call_set_listener(call, collect_event, heard->text);
    expect_outcome(call, status, words);
    if (heard && status == HELMGEMM_OK) assert_true(helmgemm_call_joules(call) == 1.5);
    helmgemm_call_destroy(call);
    helmgemm_client_destroy(client);
    pthread_join(server, NULL);
    close(play.listener);
}

static void replies_of_gateways_and_broken_servers_are_told_apart(void **state) {
    (void)state;
    expect_of_reply("HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", NULL, HELMGEMM_FAILED, "status 502");
    expect_of_reply("HTTP/1.1 429 No\r\n\r\n{\"error\":{\"message\":\"spent\"}}", NULL, HELMGEMM_BUSY, "spent");
    expect_of_reply("HTTP/1.1 302 Found\r\nLocation: /v2\r\n\r\n", NULL, HELMGEMM_BAD_REPLY, "status 302");
    expect_of_reply("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{", NULL, HELMGEMM_UNREACHABLE, "8 bytes");
    expect_of_reply("HTTP/1.1 200 OK\r\nInference-Header-Content-Length: 99\r\n\r\n{\"outputs\":[]}", NULL,
                    HELMGEMM_BAD_REPLY, "binary outputs");
    expect_of_reply("HTTP/1.1 200 OK\r\n\r\n{\"outputs\":[{\"name\":\"y\",\"datatype\":\"FP32\",\"shape\":[2],"
                    "\"parameters\":{\"binary_data_size\":8}}]}",
                    NULL, HELMGEMM_BAD_REPLY, "binary outputs");

    test_text heard = {""};
    expect_of_reply(EVENTS ": alive\n\nevent: x\r\ndata:[1,\r\ndata: 2]\r\n\r\ndata: [3]\r\r" LAST_EVENT "\n\n", &heard,
                    HELMGEMM_OK, "");
    assert_memory_equal(heard.text, "[1,\n2][3]{", 10);
    expect_of_reply(EVENTS "data: {}\n\n" LAST_EVENT, &heard, HELMGEMM_BAD_REPLY, "ended before");
    expect_of_reply(EVENTS "data: {\"error\":{\"message\":\"a fault\"}}\n\n", &heard, HELMGEMM_FAILED, "a fault");
    expect_of_reply("HTTP/1.1 200 OK\r\n\r\n{}", &heard, HELMGEMM_BAD_REPLY, "not a stream");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_go_and_come_back_over_each_transport),
        cmocka_unit_test(refusals_have_their_kind_and_the_servers_words),
        cmocka_unit_test(wrong_arguments_are_reported_by_the_run),
        cmocka_unit_test(a_source_feeds_a_sink_and_a_stream_has_its_row),
        cmocka_unit_test(a_stalled_server_is_given_up_and_the_client_lives_on),
        cmocka_unit_test(replies_of_gateways_and_broken_servers_are_told_apart),
    };
    return cmocka_run_group_tests(tests, test_start_with_models, test_program_destroy);
}
