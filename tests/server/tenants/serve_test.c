/* Tenants on the real program. */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "server/api/routes.h"
#include "server/http/exchange.h"
#include "tests/server/cli/shell.h"
#include "tests/server/openai/replies.h"
#include "tests/server/tenants/keys.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/files.h"

#define AS(key) "Authorization: Bearer " key "\r\n"
#define ADA "[tenant ada]\n" ADA_LINE
#define OTHERS "[tenant bob]\n" BOB_LINE "[operator watcher]\n" WATCHER_LINE "[admin boss]\n" BOSS_LINE "[end]\n"
#define INFER "POST /v2/models/slow/infer"
#define ONE_ROW "{'inputs':[{'name':'x','shape':[1,1],'datatype':'FP32','data':[1]}]}"
#define PROMPT "'prompt':'a prompt that is long enough to fill a page of the cache, and then some more of it'"

static test_program *start(void **state, const char *config) {
    test_program *program = *state;
    test_forget_replies();
    test_program_add_slow_model(program);
    test_checkpoint_write(scratch_join(program->folder, "writer").text, &(test_checkpoint){.type = HG_F32});
    scratch_write(program->folder, "tenants.ini", config);
    test_program_start(program, (const char *[]){"slow.onnx", "writer", "--config", "tenants.ini", NULL});
    return program;
}

#define GET(path, headers) test_program_ask(program, "GET " path, headers, "")
#define COMPLETE(headers)                                                                                              \
    test_program_ask(program, "POST /v1/completions", headers, "{'model':'writer','max_tokens':1," PROMPT "}")

static void reload(test_program *program, const char *config, const char *event) {
    static const char count[] = "SELECT count(*) FROM events WHERE kind = '%s'";
    const int64_t before = test_program_query(program, count, event);
    scratch_write(program->folder, "tenants.ini", config);
    kill(program->pid, SIGHUP);
    test_wait_until(test_program_query(program, count, event) > before);
}

static void expect_openai(test_reply reply, int status, const char *type, const char *code) {
    assert_int_equal(reply.status, status);
    assert_string_equal(test_string_at(test_document(reply), "error.type"), type);
    assert_string_equal(test_string_at(test_document(reply), "error.code"), code);
}

static void routes_take_their_own_kind_of_key_and_no_key_is_kept(void **state) {
    test_program *program = start(state, ADA OTHERS);
    static const char *const keys[] = {"", AS(ADA_KEY), AS(WATCHER_KEY), AS(BOSS_KEY)};
    static const struct {
        const char *route;
        int statuses[HG_COUNT(keys)];
    } cases[] = {
        {"GET /v2/health/live", {200, 200, 200, 200}},
        {"GET /v2/health/ready", {200, 200, 200, 200}},
        {"GET /v2/models/slow", {401, 200, 200, 200}},
        {"GET /v2/models/a/b", {401, 404, 404, 404}},
        {"GET /v1/models", {401, 200, 200, 200}},
        {"GET /api/tenants", {401, 200, 200, 200}},
        {INFER, {401, 200, 403, 200}},
        {"GET /v2/models/stats", {401, 403, 200, 200}},
        {"POST /v2/repository/models/none/unload", {401, 403, 403, 200}},
        {"GET /metrics", {401, 403, 200, 200}},
        {"GET /", {401, 403, 200, 200}},
        {"GET /api/energy/events", {401, 403, 200, 200}},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++)
        for (size_t key = 0; key < HG_COUNT(keys); key++) {
            const test_reply reply = test_program_ask(program, cases[i].route, keys[key], ONE_ROW);
            if (reply.status != cases[i].statuses[key]) fail_msg("%s, %s: %s", cases[i].route, keys[key], reply.head);
        }
    expect_openai(COMPLETE(AS("key-of-nobody")), 401, "invalid_request_error", "invalid_api_key");
    assert_int_equal(test_program_query(program, "SELECT group_concat(tenant) = 'ada,boss' FROM requests"), 1);
    expect_reply(GET("/metrics", "authorization: bearer  " BOSS_KEY "\r\n"), 200,
                 "helmgemm_refusals_total{tenant=\"(unknown)\",reason=\"missing_api_key\"} 10\n");

    for (const hg_http_route *route = hg_api_routes(); route->pattern; route++) {
        char line[256];
        snprintf(line, sizeof line, "%s %s", route->method ? route->method : "PUT", route->pattern);
        const test_reply reply = test_program_ask(program, line, "", "");
        if (reply.status != (strstr(line, "/health") ? 200 : 401)) fail_msg("%s, with no key: %s", line, reply.head);
    }

    /* "me:key-of-boss" and ":key-of-ada" */
    static const char boss[] = "Authorization: Basic bWU6a2V5LW9mLWJvc3M=\r\n";
    assert_int_equal(GET("/", boss).status, 200);
    assert_int_equal(test_program_ask(program, INFER, boss, ONE_ROW).status, 401);
    const test_reply asked_again = GET("/", "Authorization: Basic OmtleS1vZi1hZGE=\r\n");
    assert_int_equal(asked_again.status, 401);
    assert_string_equal(test_header(&asked_again, "WWW-Authenticate"), "Basic realm=\"helmgemm\"");

    kill(program->pid, SIGTERM);
    assert_true(test_program_wait(program));
    size_t bytes;
    char *ledger = test_file_read(scratch_join(program->folder, "ledger.db").text, &bytes);
    assert_null(memmem(ledger, bytes, "key-of", strlen("key-of")));
    assert_null(strstr(test_program_log(program), "key-of"));
    free(ledger);
}

static void a_tenant_learns_nothing_of_other_models_or_tenants(void **state) {
    test_program *program = start(state, "[server]\nprice_per_kwh = 2\ncurrency = EUR\n" ADA "models = s*\n" OTHERS);
    static const char *const lists[] = {"GET /api/models",     "GET /v1/models",      "POST /v2/repository/index",
                                        "GET /v2/models/none", "GET /v1/models/none", "GET /v2/models/a/b"};
    for (size_t i = 0; i < HG_COUNT(lists); i++) {
        assert_non_null(strstr(test_program_ask(program, lists[i], AS(BOB_KEY), "").body, "writer"));
        assert_null(strstr(test_program_ask(program, lists[i], AS(ADA_KEY), "").body, "writer"));
    }
    static const char *const ways[] = {"GET /v2/models/writer/ready", "GET /v2/models/writer/versions/2",
                                       "GET /api/models/writer/plan", "POST /v2/models/writer/infer"};
    for (size_t i = 0; i < HG_COUNT(ways); i++)
        assert_string_equal(test_program_ask(program, ways[i], AS(ADA_KEY), "").body,
                            "{\"error\":\"there is no model \\\"writer\\\"; the models served are: slow\"}");
    expect_openai(COMPLETE(AS(ADA_KEY)), 404, "invalid_request_error", "model_not_found");
    static const char *const early[] = {INFER, "POST /v2/models/writer/infer", "POST /v2/models/some/infer"};
    for (size_t i = 0; i < HG_COUNT(early); i++)
        assert_int_equal(test_program_ask(program, early[i], AS(ADA_KEY) "Content-Encoding: br\r\n", "").status, 415);
    assert_true(
        test_program_query(program, "SELECT group_concat(model, '|') = 'slow||' FROM requests WHERE status = 415"));

    assert_int_equal(test_program_ask(program, INFER, AS(ADA_KEY), ONE_ROW).status, 200);
    const test_reply of_bob = COMPLETE(AS(BOB_KEY));
    char by_id[128];
    snprintf(by_id, sizeof by_id, "GET /api/energy/requests/%s", test_header(&of_bob, "X-Request-Id"));
    expect_reply(test_program_ask(program, by_id, AS(BOB_KEY), ""), 200, "writer");
    expect_reply(test_program_ask(program, by_id, AS(ADA_KEY), ""), 404, "there is no request");
    test_wait_until(test_program_query(program, "SELECT min(settled) FROM requests"));
    static const char *const reports[] = {"GET /api/energy?by=tenant", "GET /api/energy/bill", "GET /api/tenants",
                                          "GET /api/energy/requests?format=csv"};
    for (size_t i = 0; i < HG_COUNT(reports); i++) {
        expect_reply(test_program_ask(program, reports[i], AS(WATCHER_KEY), ""), 200, "bob");
        const test_reply own = test_program_ask(program, reports[i], AS(ADA_KEY), "");
        expect_reply(own, 200, "ada");
        assert_null(strstr(own.body, "bob"));
    }
    expect_reply(GET("/api/energy?tenant=ada", AS(ADA_KEY)), 200, "EUR");
    expect_reply(GET("/api/energy?tenant=ada&tenant=bob", AS(ADA_KEY)), 403, "another tenant");

    static const char cached[] = "usage.prompt_tokens_details.cached_tokens";
    assert_true(json_integer_value(test_at(test_answer(COMPLETE("authorization: bearer " BOB_KEY "\r\n")), cached)) >
                0);
    expect_json(test_at(test_answer(COMPLETE(AS(BOSS_KEY))), cached), "0");
}

static void limits_hold_from_a_request_s_head_and_follow_the_file(void **state) {
    test_program *program = start(state, ADA "concurrency = 1\nmax_body = 1K\nmin_budget = high\n" OTHERS);
    expect_reply(test_program_ask(program, INFER, AS(ADA_KEY) "Helmgemm-Budget: exact\r\n", ONE_ROW), 400,
                 "exact is tighter than this tenant's min_budget of high");
    const int large = test_connect(program->port), slow = test_connect(program->port);
    test_send(large, INFER " HTTP/1.1\r\n" AS(ADA_KEY) "Content-Length: 1025\r\n\r\n");
    expect_reply(test_program_receive(program, large), 413, "limit of 1024 bytes");
    test_send(slow, INFER " HTTP/1.1\r\n" AS(ADA_KEY) "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    assert_int_equal(test_receive_head(&program->arena, slow).status, 100);

    static const char body[60000];
    const int kept = test_connect(program->port);
    for (int i = 0; i < 2; i++) {
        test_send(kept, INFER " HTTP/1.1\r\n" AS(ADA_KEY) "Content-Length: %zu\r\n\r\n", sizeof body);
        test_send_bytes(kept, body, sizeof body);
        const test_reply reply = test_receive(&program->arena, kept);
        expect_reply(reply, 429, "is at its limit of 1 requests at once");
        assert_string_equal(test_header(&reply, "Retry-After"), "1");
        assert_null(test_header(&reply, "X-Should-Retry"));
    }
    test_send(kept, INFER " HTTP/1.1\r\n" AS(ADA_KEY) "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    assert_int_equal(test_receive(&program->arena, kept).status, 429);
    expect_closed(kept);
    assert_int_equal(test_program_ask(program, INFER, AS(BOB_KEY), ONE_ROW).status, 200);

    reload(program, ADA, "config_refused");
    assert_non_null(strstr(test_program_log(program), "tenants.ini: it has no [end]"));
    expect_openai(COMPLETE(AS(ADA_KEY)), 429, "rate_limit_error", "concurrency_limit_exceeded");
    reload(program, OTHERS, "config_reloaded");
    assert_int_equal(COMPLETE(AS(ADA_KEY)).status, 401);
    test_send(slow, "{}");
    assert_int_equal(test_program_receive(program, slow).status, 400);
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests WHERE tenant = 'ada'"), 3);
}

/* Of Ada's request, which reaches the server between two of Bob's. */
static int64_t batch_size_among_others(test_program *program, const char *headers) {
    static const char body[] = "{\"inputs\":[{\"name\":\"x\",\"shape\":[1,1],\"datatype\":\"FP32\",\"data\":[1]}]}";
    int sockets[3];
    test_program_pause(program);
    for (int i = 0; i < 3; i++)
        test_send(sockets[i] = test_connect(program->port), INFER " HTTP/1.1\r\n%sContent-Length: %zu\r\n\r\n%s",
                  i == 1 ? headers : AS(BOB_KEY), strlen(body), body);
    test_program_resume(program);
    for (int i = 0; i < 3; i++) assert_int_equal(test_program_receive(program, sockets[i]).status, 200);
    return test_program_query(program, "SELECT batch_size FROM requests WHERE tenant = 'ada' ORDER BY id DESC");
}

static void a_request_can_stay_out_of_other_tenants_batches(void **state) {
    test_program *program = start(state, ADA OTHERS);
    for (int round = 0; round < 5; round++) {
        test_wait_until(batch_size_among_others(program, AS(ADA_KEY) "Helmgemm-Share-Batches: yes\r\n") > 1);
        assert_int_equal(batch_size_among_others(program, AS(ADA_KEY) "Helmgemm-Share-Batches: no\r\n"), 1);
    }
}

static long long used_uj(test_program *program) {
    const json_t *used = test_at(test_answer(GET("/api/tenants", AS(ADA_KEY))), "tenants.0.quotas.0.used");
    return (long long)(json_number_value(used) * 1e6 + 0.5);
}

static bool agrees_with_ledger(test_program *program) {
    return used_uj(program) ==
           test_program_query(program,
                              "SELECT iif(min(settled), sum(energy_uj), -1) FROM requests WHERE tenant = 'ada'");
}

static void a_joule_quota_is_the_ledger_s_and_survives_a_crash(void **state) {
    while (time(NULL) % 86400 > 86400 - 60) sleep(1); /* the month may be about to end */
    test_program *program = start(state, ADA "joules = 1 MJ/month\n" OTHERS);
    for (int i = 0; i < 3; i++) assert_int_equal(COMPLETE(AS(ADA_KEY)).status, 200);
    test_wait_until(agrees_with_ledger(program));
    assert_int_equal(test_program_ask(program, INFER, AS(ADA_KEY), ONE_ROW).status, 200);
    kill(program->pid, SIGKILL);
    waitpid(program->pid, NULL, 0);

    program->port = 0;
    start(state, ADA "joules = 0.000002/month\n" OTHERS);
    assert_true(agrees_with_ledger(program));
    const test_reply reply = COMPLETE(AS(ADA_KEY));
    expect_openai(reply, 429, "insufficient_quota", "insufficient_quota");
    assert_string_equal(test_header(&reply, "X-Should-Retry"), "false");
    assert_in_range(strtol(test_header(&reply, "Retry-After"), NULL, 10), 1, 31 * 86400);
}

static void a_new_key_opens_the_server_that_has_its_line(void **state) {
    test_program *program = *state;
    const output made = run(program, "key new 2>/dev/null", 0);
    expect_match(made.text, "^hg-[0-9a-f]{48}\nkey = sha256:[0-9a-f]{64}$");
    assert_string_not_equal(made.text, run(program, "key new 2>/dev/null", 0).text);
    expect_match(run(program, "key old", 2).text, "expected `helmgemm key new`");
    char config[256], header[256];
    snprintf(config, sizeof config, "[model slow]\nbudget = 0.25\n[tenant new]%.100s[end]", strchr(made.text, '\n'));
    snprintf(header, sizeof header, AS("%.51s"), made.text);
    start(state, config);
    expect_reply(GET("/api/models/slow/plan", header), 200, "\"budget\":\"0.25\"");
    expect_match(run(program, "config check tenants.ini", 0).text, "tenants: 1, operators: 0, admins: 0, keys: 1");
    scratch_write(program->folder, "bad.ini", "[server]\nport = 1\n[end]\n");
    expect_match(run(program, "config check bad.ini", 1).text, "bad.ini: line 2: .*'port'");
    expect_match(run(program, "serve slow.onnx --listen 127.0.0.1:0 --config bad.ini", 1).text, "line 2");
}

/* In a network of its own. The model is not there, so a server that gets past the check stops at that. */
static void listening_beyond_loopback_takes_a_key_or_a_flag(void **state) {
    test_program *program = *state;
    scratch_write(program->folder, "keys.ini", OTHERS);
    scratch_write(program->folder, "none.ini", "[tenant ada]\n[end]");
#define SERVE(more) run_under(program, "unshare -rn", "serve absent.onnx --device cpu --listen 0.0.0.0:0 " more, 1).text
    expect_match(SERVE(""), "it has no keys");
    expect_match(SERVE("--config none.ini"), "it has no keys");
    expect_match(SERVE("--config keys.ini"), "absent.onnx");
    expect_match(SERVE("--allow-no-keys"), "absent.onnx");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(routes_take_their_own_kind_of_key_and_no_key_is_kept),
        PROGRAM_TEST(a_tenant_learns_nothing_of_other_models_or_tenants),
        PROGRAM_TEST(limits_hold_from_a_request_s_head_and_follow_the_file),
        PROGRAM_TEST(a_request_can_stay_out_of_other_tenants_batches),
        PROGRAM_TEST(a_joule_quota_is_the_ledger_s_and_survives_a_crash),
        PROGRAM_TEST(a_new_key_opens_the_server_that_has_its_line),
        PROGRAM_TEST(listening_beyond_loopback_takes_a_key_or_a_flag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
