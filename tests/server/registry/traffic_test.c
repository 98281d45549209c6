/* Requests over HTTP while their models come and go. */
#include <math.h>
#include <unistd.h>

#include "server/api/routes.h"
#include "tests/server/openai/replies.h"
#include "tests/server/registry/repository.h"
#include "tests/store/query.h"
#include "tests/support/checkpoint_writer.h"

enum { CONNECTIONS = 12 };

static hg_http_server *http;
static hg_arena replies;

static void start(rig *self, hg_control_mode mode) {
    hg_error err;
    hg_http_options options = hg_http_default_options();
    options.listen[0] = "127.0.0.1:0";
    start_repository(self, mode);
    expect_ok(hg_http_create(&options, &http, &err), &err);
    expect_ok(hg_http_start(http, hg_api_routes(), self->service, &err), &err);
}

static void stop_http(void) {
    hg_http_destroy(http);
    http = NULL;
}

static int stop(void **state) {
    stop_http();
    test_forget_replies();
    hg_arena_fini(&replies);
    return rig_destroy(state);
}

static int send_with_headers(const char *method, const char *path, const char *headers, const char *body) {
    const int socket = test_connect(test_port(hg_http_address(http, 0)));
    test_send(socket, "%s %s HTTP/1.1\r\nHost: test\r\n%sContent-Length: %zu\r\n\r\n", method, path, headers,
              strlen(body));
    test_send_bytes(socket, body, strlen(body));
    return socket;
}

static int send_request(const char *method, const char *path, const char *body) {
    return send_with_headers(method, path, "", body);
}

static test_reply receive(int socket) {
    const test_reply reply = test_receive(&replies, socket);
    close(socket);
    return reply;
}

static test_reply get(const char *path) { return receive(send_request("GET", path, "")); }

static int send_row(const char *model) {
    char path[64], body[128 + 2 * WIDE];
    char *end =
        body + sprintf(body, "{\"inputs\":[{\"name\":\"x\",\"datatype\":\"FP32\",\"shape\":[1,%d],\"data\":[1", WIDE);
    for (int i = 1; i < WIDE; i++) end = stpcpy(end, ",1");
    stpcpy(end, "]}]}");
    snprintf(path, sizeof path, "/v2/models/%s/infer", model);
    return send_request("POST", path, body);
}

static long gain_in(const json_t *answer) { return lround(json_number_value(test_at(answer, "outputs.0.data.0"))); }

static bool has_metric(const char *line) { return strstr(get("/metrics").body, line); }

static void no_request_fails_while_versions_are_swapped(void **state) {
    enum { VERSIONS = 6 };
    rig *self = *state;
    write_version("net", 1, WIDE, 1);
    start(self, HG_CONTROL_AUTO);
    int sockets[CONNECTIONS];
    size_t answer_count = 0;
    for (int i = 0; i < CONNECTIONS; i++) sockets[i] = send_row("net");
    for (int version = 2; version <= VERSIONS; version++) {
        write_version("net", version, WIDE, version);
        pending_order load;
        give_order(self, &load, HG_ORDER_LOAD, "net");
        for (long seen = 0; seen < version; answer_count++) {
            int *socket = &sockets[answer_count % CONNECTIONS];
            const json_t *answer = test_answer(receive(*socket));
            seen = gain_in(answer);
            assert_int_equal(strtol(test_string_at(answer, "model_version"), NULL, 10), seen);
            test_forget_replies();
            *socket = send_row("net");
        }
        hg_error err;
        expect_ok(finish_order(self, &load, &err), &err);
    }
    for (int i = 0; i < CONNECTIONS; i++, answer_count++) test_answer(receive(sockets[i]));
    order(self, HG_ORDER_UNLOAD, "net");
    test_wait_until(hg_memory_used_bytes(&self->budget) == 0);
    expect_reply(receive(send_row("net")), 404, "is not loaded: unloaded");
    stop_http();
    rig_stop(self);
    char count[24];
    snprintf(count, sizeof count, "%zu", answer_count);
    expect_rows("ledger.db", "SELECT count(*) FROM requests WHERE status = 200 AND settled AND plan = 'cpu-f32'",
                count);
}

static void a_priority_in_the_body_orders_the_queue(void **state) {
    static const char body[] = "{\"parameters\":{\"priority\":1},\"inputs\":[{\"name\":\"x\",\"datatype\":\"FP32\","
                               "\"shape\":[1,1],\"data\":[1]}]}";
    rig *self = *state;
    self->options.limits.max_batch = 1;
    write_version("net", 1, 1, 3);
    start(self, HG_CONTROL_AUTO);
    call *holders[] = {rig_prepare(self, "FP32[1,1]{1}"), rig_prepare(self, "FP32[1,1]{1}")};
    for (int i = 0; i < 2; i++) {
        holders[i]->holds_worker = true;
        holders[i]->request.priority = 2;
        call_submit(holders[i], "net");
        call_wait(holders[0]);
    }
    const int socket = send_request("POST", "/v2/models/net/infer", body);
    test_wait_until(has_metric("helmgemm_requests_waiting{model=\"net\"} 2\n"));
    rig_release(self);
    assert_int_equal(gain_in(test_answer(receive(socket))), 3);
    call_wait(holders[1]); /* which holds the worker, so it must have come second */
    rig_release(self);
}

static void three_models_take_turns_in_room_for_two(void **state) {
    static const char *const names[] = {"a", "b", "c"};
    rig *self = *state;
    self->budget.limit_bytes = ROOM_FOR_TWO + WIDE_BYTES / 4;
    for (int i = 0; i < 3; i++) write_version(names[i], 1, WIDE, i + 1);
    start(self, HG_CONTROL_ON_DEMAND);
    int sockets[3];
    for (int i = 0; i < 3; i++) sockets[i] = send_row(names[i]);
    for (int turn = 0; turn < 60; turn++) {
        const int model = turn % 3;
        assert_int_equal(gain_in(test_answer(receive(sockets[model]))), model + 1);
        if (turn < 57) sockets[model] = send_row(names[model]);
    }
    assert_true(has_metric("kind=\"evict\"}"));
}

/* The load of "late" waits for the memory of the model that this gives, until that is released. */
static const hg_served_model *start_with_a_slow_load(rig *self) {
    self->budget.limit_bytes = 2 * (size_t)WIDE_BYTES - WIDE_BYTES / 4;
    self->options.limits.max_queue = 4;
    write_version("busy", 1, WIDE, 1);
    write_version("late", 1, WIDE, 2);
    start(self, HG_CONTROL_AUTO);
    return hg_service_hold(self->service, "busy", NULL);
}

static void requests_wait_for_one_load_and_the_metrics_do_not(void **state) {
    rig *self = *state;
    const hg_served_model *held = start_with_a_slow_load(self);
    const int waiters[] = {send_row("late"), send_row("late"), send_request("GET", "/v2/models/late", "")};
    const int leaver = send_row("late");
    test_wait_until(has_metric("helmgemm_requests_waiting{model=\"late\"} 4\n"));
    assert_true(has_metric("helmgemm_model_loaded{model=\"late\"} 0\n"));
    expect_reply(get("/v2/health/ready"), 200, "true");
    expect_reply(get("/v2/models/late/ready"), 200, "true");
    expect_reply(receive(send_request("POST", "/v2/repository/index", "")), 200, "LOADING");
    expect_reply(receive(send_row("late")), 503, "4 requests wait for late to load");
    test_reset(leaver);
    test_wait_until(has_metric("helmgemm_requests_waiting{model=\"late\"} 3\n"));

    hg_service_release(self->service, held);
    assert_int_equal(gain_in(test_answer(receive(waiters[0]))) + gain_in(test_answer(receive(waiters[1]))), 4);
    expect_json(test_at(test_answer(receive(waiters[2])), "inputs.0.name"), "'x'");
    assert_true(has_metric("helmgemm_model_events_total{model=\"late\",kind=\"load\"} 1\n"));
    assert_true(has_metric("helmgemm_model_events_total{model=\"busy\",kind=\"evict\"} 1\n"));
    assert_true(has_metric("helmgemm_model_load_seconds_count{model=\"late\"} 1\n"));
}

static void deadlines_and_hang_ups_end_the_wait_for_a_load(void **state) {
    static const char expired[] = "timeout has expired, and model", header[] = HG_TIMEOUT_HEADER ": 0.02\r\n";
    rig *self = *state;
    const hg_served_model *held = start_with_a_slow_load(self);
    write_version("unwanted", 1, 64, 1);
    const int first = send_row("late");
    test_wait_until(has_metric("{model=\"busy\",kind=\"evict\"} 1\n"));
    test_reset(first);
    const int leaver = send_request("GET", "/v2/models/unwanted/config", "");
    test_wait_until(hg_service_load_news(self->service, "unwanted").waiting_count);
    test_reset(leaver);
    test_wait_until(!hg_service_load_news(self->service, "unwanted").is_loading);
    test_wait_until(!hg_service_load_news(self->service, "late").waiting_count);
    expect_reply(receive(send_with_headers("POST", "/v2/models/late/infer", header, "{}")), 503, expired);
    expect_reply(receive(send_with_headers("POST", "/v1/completions", header, "{\"model\":\"late\"}")), 503, expired);
    expect_reply(
        receive(send_request("POST", "/v2/models/late/infer", "{\"inputs\":[],\"parameters\":{\"timeout\":20000}}")),
        503, expired);

    hg_service_release(self->service, held);
    test_wait_until(!hg_service_load_news(self->service, "late").is_loading);
    expect_listing(self, "busy/1~ late/1 unwanted/1~");
    stop_http();
    rig_stop(self);
    expect_rows("ledger.db", "SELECT status FROM requests ORDER BY 1", "499;503;503;503");
}

static void a_text_request_loads_its_model(void **state) {
    static const char asked[] = "{\"model\":\"llm\",\"prompt\":[1,2,3],\"max_tokens\":3,\"ignore_eos\":true}";
    rig *self = *state;
    scratch_write(".", "models/broken/1/model.onnx", "half a file");
    test_checkpoint_write("models/llm", &(test_checkpoint){0});
    start(self, HG_CONTROL_ON_DEMAND);
    expect_json(test_at(test_answer(receive(send_request("POST", "/v1/completions", asked))), "usage.total_tokens"),
                "6");
    expect_refusal(receive(send_request("POST", "/v1/completions", "{\"model\":\"broken\",\"prompt\":\"a\"}")), 400,
                   "model", "did not load");
    expect_refusal(receive(send_request("POST", "/v1/completions", "{\"model\":\"../llm\",\"prompt\":\"a\"}")), 404,
                   "model", "there is no model");
    expect_reply(get("/v2/models/..%2Fmodels%2Fllm"), 404, "there is no model");
    expect_reply(get("/v2/models/broken/ready"), 400, "did not load");
    expect_json(test_each(test_at(test_answer(get("/v1/models")), "data"), "id"), "['llm']");
    order(self, HG_ORDER_UNLOAD, "llm");
    expect_refusal(receive(send_request("POST", "/v1/completions", asked)), 404, "model", "unloaded");
}

static void the_metrics_speak_once_of_a_name_with_many_versions(void **state) {
    static const char ready[] = "helmgemm_model_ready{model=\"net\"} 1\n";
    scratch_write(".", "models/net/config.pbtxt", "version_policy { all {} }");
    write_version("net", 1, WIDE, 1);
    write_version("net", 2, WIDE, 2);
    start(*state, HG_CONTROL_AUTO);
    assert_int_equal(gain_in(test_answer(receive(send_row("net/versions/1")))), 1);
    expect_reply(receive(send_row("net/versions/3")), 404, "the versions served are 1, 2");
    const char *first = strstr(get("/metrics").body, ready);
    assert_true(first && !strstr(first + 1, ready));
}

#define http_test(test) cmocka_unit_test_setup_teardown(test, rig_create, stop)

int main(void) {
    unsetenv("HELMGEMM_CUDA_MODULE");
    const struct CMUnitTest tests[] = {
        http_test(no_request_fails_while_versions_are_swapped),
        http_test(a_priority_in_the_body_orders_the_queue),
        http_test(three_models_take_turns_in_room_for_two),
        http_test(requests_wait_for_one_load_and_the_metrics_do_not),
        http_test(deadlines_and_hang_ups_end_the_wait_for_a_load),
        http_test(a_text_request_loads_its_model),
        http_test(the_metrics_speak_once_of_a_name_with_many_versions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
