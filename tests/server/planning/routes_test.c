/* Budgets over HTTP, and what the routes and the metrics say of a known book. */
#include <unistd.h>

#include "server/api/routes.h"
#include "tests/server/metrics/samples.h"
#include "tests/server/openai/replies.h"
#include "tests/server/planning/plans.h"
#include "tests/store/query.h"
#include "tests/support/checkpoint_writer.h"

static hg_http_server *http;
static hg_arena replies;

static void start(rig *self, const char *model, const char *budget) {
    hg_error err;
    hg_http_options options = hg_http_default_options();
    options.listen[0] = "127.0.0.1:0";
    set_budget(self, budget);
    rig_start(self, model);
    expect_ok(hg_http_create(&options, &http, &err), &err);
    expect_ok(hg_http_start(http, hg_api_routes(), self->service, &err), &err);
}

static void start_net(rig *self) {
    rig_write_model("net.onnx", 64);
    const claimed_plan plans[] = {{{0, HG_PRECISION_W8}, 0.04, 50}, {{0, HG_PRECISION_W4}, 0.12, 30}};
    shelve_plans(self, "net.onnx", 1, plans, HG_COUNT(plans));
    start(self, "net.onnx", "balanced");
}

static int stop(void **state) {
    hg_http_destroy(http);
    http = NULL;
    test_forget_replies();
    hg_arena_fini(&replies);
    return rig_destroy(state);
}

static test_reply ask(const char *method, const char *path, const char *budget, const char *body) {
    int socket = test_connect(test_port(hg_http_address(http, 0)));
    test_send(socket, "%s %s HTTP/1.1\r\nHost: test\r\nhelmgemm-budget: %s\r\nContent-Length: %zu\r\n\r\n%s", method,
              path, budget, strlen(body), body);
    test_reply reply = test_receive(&replies, socket);
    close(socket);
    return reply;
}

static test_reply get(const char *path) { return ask("GET", path, "", ""); }

static test_reply infer(const char *budget) {
#define EIGHT "1,1,1,1,1,1,1,1"
    return ask("POST", "/v2/models/net/infer", budget,
               "{\"inputs\":[{\"name\":\"v0\",\"datatype\":\"FP32\",\"shape\":[1,64],\"data\":[" EIGHT "," EIGHT
               "," EIGHT "," EIGHT "," EIGHT "," EIGHT "," EIGHT "," EIGHT "]}]}");
}

static const char *plan_in(test_reply reply) {
    assert_int_equal(reply.status, 200);
    return test_header(&reply, "Helmgemm-Plan");
}

static void a_plan_is_told_with_its_book(void **state) {
    start_net(*state);
    const json_t *listed = test_at(test_answer(get("/api/models")), "models.0");
    const json_t *plan = test_answer(get("/api/models/net/plan"));
    static const char *const both[][2] = {
        {"budget", "'balanced'"},
        {"budget_limit", "0.05"},
        {"measure", "'l2'"},
        {"plan", "'cpu-w8'"},
        {"plan_error", "0.02"},
        {"plan_bound", "0.04"},
        {"search", "null"},
        {"exact_reason", "null"},
        {"plans.1", "{'id':'cpu-w4','error':0.06,'bound':0.12,'held_out':8,'built':false,'joules':30,'seconds':1e-9}"},
    };
    for (size_t i = 0; i < HG_COUNT(both); i++) {
        expect_json(test_at(listed, both[i][0]), both[i][1]);
        expect_json(test_at(plan, both[i][0]), both[i][1]);
    }
    expect_json(test_each(test_at(plan, "budgets"), "plan"), "['cpu-f32','cpu-w8','cpu-w4']");
    expect_json(test_each(test_at(plan, "budgets"), "exact_reason"), "['no plan for it has been verified here']");
    expect_json(test_at(plan, "exact.joules"), "100");
    expect_json(test_at(plan, "curve.0"), "{'id':'cpu-w8','error':0.02,'joules':50,'seconds':1e-9}");
    expect_json(
        test_at(plan, "layers.1"),
        "{'name':'second','operation':'MatMul','weights':4096,'device':'cpu','precision':'w8',"
        "'bound_by':'memory','alternatives':["
        "{'device':'cpu','precision':'w8','error':0.04,'group':1,'bound_by':'memory','joules':2,'seconds':1},"
        "{'device':'cpu','precision':'w4','error':null,'group':0,'bound_by':'compute','joules':2,'seconds':1}]}");
}

static void another_budgets_plan_is_shown_but_not_built(void **state) {
    start_net(*state);
    const json_t *plan = test_answer(get("/api/models/net/plan?budget=economy"));
    expect_json(test_each(test_at(plan, "layers"), "precision"), "['w4','w4','w4']");
    expect_json(test_at(plan, "layers.2.bound_by"), "'compute'");
    expect_reply(get("/api/models/net/plan?budget=1e-3"), 200, "\"exact_reason\":\"no verified plan");
    expect_reply(get("/api/models/net/plan?budget=cheap"), 400, "a budget is exact, high");
    expect_reply(get("/api/models/net/plan?bugdet=high"), 400, "the only parameter is budget");
    expect_json(test_each(test_at(test_answer(get("/api/models")), "models.0.plans"), "built"), "[true,false]");
}

static void a_search_that_waits_for_samples_is_told(void **state) {
    rig *self = *state;
    rig_write_model("net.onnx", 64);
    self->options.planning.takes_live_samples = true;
    start(self, "net.onnx", "high");
    test_wait_until(strstr(get("/api/models").body, "\"search\":{\"stage\":\"collecting samples"));
    expect_reply(get("/api/models/net/plan"), 200, "\"exact_reason\":\"the search for its plan is not over\"");
    expect_sample(get("/metrics").body, "helmgemm_plan_searching{model=\"net\"}", 1);
}

static void each_plan_that_the_header_asks_for_gets_its_metrics(void **state) {
    rig *self = *state;
    self->options.planning.drift_share = 1;
    start_net(self);
    assert_string_equal(plan_in(infer("")), "cpu-w8");
    assert_string_equal(plan_in(infer("exact")), "cpu-f32");
    expect_reply(infer("cheap"), 400, "Helmgemm-Budget");
    test_wait_until(sample(get("/metrics").body, "helmgemm_drift_checks_total{model=\"net\",plan=\"cpu-w8\"}") == 1);
    const char *text = get("/metrics").body;
    expect_sample(text, "helmgemm_drift_failures_total", 0);
    expect_sample(text, "helmgemm_drift_step_ups_total", 0);
    assert_true(sample(text, "helmgemm_drift_error_total") < 0.01);

    test_wait_until(strcmp(plan_in(infer("economy")), "cpu-w4") == 0);
    text = get("/metrics").body;
    assert_int_equal(count_samples(text, "helmgemm_plan_info"), 3);
    expect_sample(text, "helmgemm_plan_default{model=\"net\",plan=\"cpu-w8\"}", 1);
    expect_sample(text, "helmgemm_plan_default{model=\"net\",plan=\"cpu-f32\"}", 0);
    expect_sample(text, "helmgemm_plan_error{model=\"net\",plan=\"cpu-w4\"}", 0.06);
    expect_sample(text, "helmgemm_plan_error_bound{model=\"net\",plan=\"cpu-w4\"}", 0.12);
    expect_sample(text, "helmgemm_budget_limit", 0.05);
    expect_sample(text, "helmgemm_plan_searching", 0);
}

static void a_completion_or_its_stream_names_the_plan_that_ran(void **state) {
    static const char whole[] = "{\"model\":\"llm\",\"prompt\":\"a\",\"max_tokens\":3}",
                      streamed[] = "{\"model\":\"llm\",\"prompt\":\"a\",\"max_tokens\":3,\"stream\":true}";
    rig *self = *state;
    test_checkpoint_write("llm", &(test_checkpoint){0});
    shelve_plans(self, "llm", 1, &(claimed_plan){{0, HG_PRECISION_W8}, 0.005, 50}, 1);
    start(self, "llm", "balanced");
    const json_t *plan = test_answer(get("/api/models/llm/plan"));
    expect_json(test_at(plan, "layers.0.precision"), "'w8'");
    expect_json(test_at(plan, "layers.0.decode"),
                "{'device':'cpu','precision':'f32','alternatives':[],'bound_by':null}");

    const char *const cases[][2] = {{"economy", test_string_at(plan, "plan")}, {"high", "cpu-f32"}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        assert_string_equal(plan_in(ask("POST", "/v1/completions", cases[i][0], whole)), cases[i][1]);
        test_reply stream = ask("POST", "/v1/completions", cases[i][0], streamed);
        assert_string_equal(plan_in(stream), cases[i][1]);
        assert_string_equal(test_string_at(test_events(stream), "-1.helmgemm.plan"), cases[i][1]);
    }
    expect_rows("ledger.db", "SELECT count(*) FROM requests WHERE plan LIKE 'mixed-%'", "2");
    expect_refusal(ask("POST", "/v1/completions", "cheap", whole), 400, NULL, "Helmgemm-Budget");
    expect_refusal(ask("POST", "/v1/completions", "-1", streamed), 400, NULL, "Helmgemm-Budget");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_create, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_plan_is_told_with_its_book),
        TEST(another_budgets_plan_is_shown_but_not_built),
        TEST(a_search_that_waits_for_samples_is_told),
        TEST(each_plan_that_the_header_asks_for_gets_its_metrics),
        TEST(a_completion_or_its_stream_names_the_plan_that_ran),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
