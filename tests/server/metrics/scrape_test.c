/* /metrics, /api/models and the dashboard's files over HTTP, from a service whose worker the test holds still. */
#include <unistd.h>

#include "server/api/routes.h"
#include "tests/server/http/client.h"
#include "tests/server/metrics/samples.h"
#include "tests/server/service/text_rig.h"
#include "tests/support/checkpoint_writer.h"

/* Room for one long sequence of the test checkpoint, but not for two. */
enum { SMALL_CACHE_BYTES = 120 << 10 };

static hg_http_server *http;
static hg_arena replies;

static void start(rig *self, const char *models) {
    hg_error err;
    hg_http_options options = hg_http_default_options();
    options.listen[0] = "127.0.0.1:0";
    rig_write_model("net.onnx", 64);
    rig_start(self, models);
    expect_ok(hg_http_create(&options, &http, &err), &err);
    expect_ok(hg_http_start(http, hg_api_routes(), self->service, &err), &err);
}

static int stop(void **state) {
    hg_http_destroy(http);
    http = NULL;
    hg_arena_fini(&replies);
    return rig_destroy(state);
}

static test_reply get(const char *path) {
    int socket = test_connect(test_port(hg_http_address(http, 0)));
    test_send(socket, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path);
    test_reply reply = test_receive(&replies, socket);
    close(socket);
    return reply;
}

static const char *scrape(void) { return get("/metrics").body; }

static void the_queue_is_seen_while_inference_stands_still(void **state) {
    rig *self = *state;
    start(self, "net.onnx idle=net.onnx");
    rig_hold_worker(self, "net");
    call *queued[3];
    for (size_t i = 0; i < HG_COUNT(queued); i++) queued[i] = rig_submit(self, "net", "FP32[1,64]{1}");
    test_reply reply = get("/metrics");
    assert_string_equal(test_header(&reply, "Content-Type"), "text/plain; version=0.0.4; charset=utf-8");
    expect_sample(reply.body, "vllm:num_requests_waiting", 3);
    expect_sample(reply.body, "vllm:num_requests_running", 1);
    expect_sample(reply.body, "vllm:kv_cache_usage_perc", 0);
    expect_sample(reply.body, "helmgemm_requests_waiting{model=\"net\"}", 3);
    expect_sample(reply.body, "helmgemm_requests_waiting{model=\"idle\"}", 0);
    expect_sample(reply.body, "helmgemm_ledger_up", 1);
    assert_int_equal(count_samples(reply.body, "helmgemm_kv_cache") + count_samples(reply.body, "vllm:cache"), 0);

    assert_true(hg_service_cancel(self->service, &queued[2]->request));
    expect_sample(scrape(), "vllm:num_requests_waiting", 2);
    rig_release(self);
    expect_answer(queued[1], "cpu");
    assert_true(call_record(queued[1], 200));
    expect_sample(scrape(), "helmgemm_requests_total{tenant=\"default\",model=\"net\"", 1);
    test_wait_until(sample(scrape(), "vllm:num_requests_running") == 0);
    expect_sample(scrape(), "vllm:num_requests_waiting", 0);
}

static void a_request_that_the_cache_has_no_room_for_is_waiting(void **state) {
    rig *self = *state;
    self->options.registry.max_cache_bytes = SMALL_CACHE_BYTES;
    test_checkpoint_write("llm", &(test_checkpoint){0});
    start(self, "llm");
    size_t pages = rig_model(self, "llm")->cache_tokens / HG_PAGE_TOKENS;
    size_t prompt_count = (pages - 2) * HG_PAGE_TOKENS + 1;
    text_call *first = rig_prepare_text(self, 1, prompt_count, 8);
    first->pause_at = 2;
    text_submit(first, "llm");
    test_wait_until(first->is_paused);
    text_call *second = text_submit(rig_prepare_text(self, 2, prompt_count, 1), "llm");
    first->pause_at = 5;
    first->is_paused = false;
    rig_release(self);
    test_wait_until(first->is_paused);

    const char *text = scrape();
    expect_sample(text, "vllm:num_requests_running", 1);
    expect_sample(text, "vllm:num_requests_waiting", 1);
    expect_sample(text, "vllm:kv_cache_usage_perc", (double)(pages - 1) / (double)pages);
    expect_sample(text, "helmgemm_kv_cache_usage_ratio{model=\"llm\"}", (double)(pages - 1) / (double)pages);
    assert_int_equal(strtol(strstr(text, "num_gpu_blocks=\"") + strlen("num_gpu_blocks=\""), NULL, 10), pages);
    rig_release(self);
    assert_true(call_record(text_finish(first)->call, 200));
    text_finish(second);
    test_wait_until(sample(scrape(), "vllm:kv_cache_usage_perc") == 0);
    text = scrape();
    expect_sample(text, "helmgemm_output_tokens_total", 8);
    expect_sample(text, "helmgemm_first_token_seconds_count{model=\"llm\"}", 1);
    assert_true(sample(text, "helmgemm_first_token_seconds_sum") <
                sample(text, "helmgemm_request_duration_seconds_sum{model=\"llm\"}"));
}

static void an_f32_plan_has_no_error_and_a_model_that_failed_has_no_plan(void **state) {
    start(*state, "net.onnx absent.onnx");
    const char *text = scrape();
    expect_sample(text, "helmgemm_plan_error{model=\"net\",plan=\"cpu-f32\"}", 0);
    expect_sample(text, "helmgemm_plan_info", 1);
    expect_sample(text, "helmgemm_model_ready{model=\"net\"}", 1);
    expect_sample(text, "helmgemm_model_ready{model=\"absent\"}", 0);
    expect_reply(get("/api/models"), 200,
                 "{\"name\":\"net\",\"version\":\"1\",\"loaded\":true,"
                 "\"ready\":true,\"reason\":null,\"task\":\"tensors\",\"budget\":\"exact\","
                 "\"budget_limit\":0,\"plan\":\"cpu-f32\",\"plan_error\":0,\"plan_bound\":0,\"exact_reason\":null,"
                 "\"measure\":\"l2\",\"search\":null,\"plans\":[],\"waiting\":0,\"running\":0},{\"name\":\"absent\","
                 "\"version\":\"1\",\"loaded\":false,\"ready\":false,\"reason\":\"");
    expect_reply(get("/api/models/absent/plan"), 400, "did not load");
    expect_reply(get("/api/models/other/plan"), 404, "the models served are: net");
}

static void an_error_that_is_not_measured_is_absent(void **state) {
    rig *self = *state;
    self->options.registry.pins.precision = HG_PRECISION_INT8;
    start(self, "net.onnx");
    expect_sample(scrape(), "helmgemm_plan_info{model=\"net\",plan=\"cpu-int8\",measure=\"l2\"}", 1);
    assert_int_equal(count_samples(scrape(), "helmgemm_plan_error"), 0);
    test_reply reply = get("/api/models/net/plan");
    expect_reply(reply, 200, "\"budget\":null,\"budget_limit\":null,\"plan\":\"cpu-int8\",\"plan_error\":null,");
    expect_reply(reply, 200,
                 "\"layers\":[{\"name\":\"first\",\"operation\":\"MatMul\",\"weights\":4096,\"device\":\"cpu\","
                 "\"precision\":\"int8\",\"alternatives\":[],\"bound_by\":null},");
}

static void the_dashboard_is_in_the_program(void **state) {
    start(*state, "net.onnx");
    test_reply page = get("/?from=a-link"), script = get("/dashboard/chart.min.js");
    expect_reply(page, 200, "</html>");
    assert_non_null(strstr(test_header(&page, "Content-Security-Policy"), "default-src 'none'"));
    assert_string_equal(test_header(&script, "Content-Type"), "text/javascript; charset=utf-8");
    expect_reply(get("/dashboard/chart-license.txt"), 200, "Permission is hereby granted");
    expect_reply(get("/dashboard/..%2Fnet.onnx"), 404, "has no file");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_create, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_queue_is_seen_while_inference_stands_still),
        TEST(a_request_that_the_cache_has_no_room_for_is_waiting),
        TEST(an_f32_plan_has_no_error_and_a_model_that_failed_has_no_plan),
        TEST(an_error_that_is_not_measured_is_absent),
        TEST(the_dashboard_is_in_the_program),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
