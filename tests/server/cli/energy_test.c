/* `helmgemm energy` and /api/energy, beside a real server. */
#include <signal.h>

#include "tests/server/cli/shell.h"
#include "tests/support/files.h"

static void infer_as(test_program *program, const char *tenant, const char *model, const char *shape, int count) {
    char header[128], route[128], body[16384];
    snprintf(header, sizeof header, "Helmgemm-Tenant: %s\r\n", tenant);
    snprintf(route, sizeof route, "POST /v2/models/%s/infer", model);
    char *end = body + sprintf(body, "{'inputs':[{'name':'x','datatype':'FP32','shape':%s,'data':[1", shape);
    while (--count) end = stpcpy(end, ",1");
    stpcpy(end, "]}]}");
    assert_int_equal(test_program_ask(program, route, header, body).status, 200);
}

static void wait_for_windows(test_program *program) {
    test_wait_until(test_program_query(program, "SELECT min(settled) FROM requests"));
}

static void the_command_and_the_route_agree(void **state) {
    test_program *program = *state;
    expect_match(run(program, "energy", 1).text, "/state/helmgemm/ledger.db: there is no such file");
    test_program_add_model(program, "small", small_model);
    test_program_start(program,
                       (const char *[]){"small.onnx", "--gateway", "127.0.0.1", "--price-per-kwh", "0.3", NULL});
    expect_match(run(program, "energy --db ledger.db", 0).text, "no request in ledger.db yet");
    for (int i = 0; i < 3; i++) infer_as(program, "acme", "small", "[64,64]", 64 * 64);
    expect_reply(test_program_ask(program, "POST /v2/models/small/infer", "", "{"), 400, "error");
    expect_reply(test_program_ask(program, "POST /v2/models/typo/infer", "", "{"), 404, "error");
    wait_for_windows(program);

    output out = run(program, "energy --db ledger.db", 0);
    char line[128];
    snprintf(line, sizeof line, "^small +4 +1 +%.6f +100%%",
             test_program_query(program, "SELECT sum(energy_uj) FROM requests") / 1e6);
    expect_match(out.text, line);
    expect_match(out.text, "^\\(not served\\) +1 +1 +0.000000 +0%$");
    expect_match(out.text, "^\\(all\\) +5 +2 .* (model|rapl)");
    expect_match(run(program, "energy --db ledger.db --month this --by tenant", 0).text, "^\\(remainder\\) ");

    static const char *const pairs[][2] = {
        {"--since 2026-01 --by tenant,day --tz Asia/Kolkata --format json",
         "?since=2026-01&by=tenant%2Cday&tz=Asia/Kolkata"},
        {"--percentiles --top 1 --format csv 2>/dev/null", "?percentiles&top=1&format=csv"},
        {"requests --tenant acme --format json", "/requests?tenant=acme"},
        {"layers --format json", "/layers"},
        {"events --format json", "/events"},
    };
    for (size_t i = 0; i < HG_COUNT(pairs); i++) {
        char command[256], route[256];
        snprintf(command, sizeof command, "energy --db ledger.db --price-per-kwh 0.3 %s", pairs[i][0]);
        snprintf(route, sizeof route, "GET /api/energy%s", pairs[i][1]);
        assert_string_equal(test_program_ask(program, route, "", "").body, run(program, command, 0).text);
    }
    expect_reply(test_program_ask(program, "GET /api/energy?by=colour", "", ""), 400, "tenant, model, device");
    expect_reply(test_program_ask(program, "GET /api/energy/power?points=20000", "", ""), 400, "the limit is 10000");
    expect_reply(test_program_ask(program, "GET /api/energy/requests/none", "", ""), 404, "no request 'none'");
    expect_match(run(program, "energy --since soon", 2).text, "expected an age");

    run(program, "energy export copy.db --db ledger.db", 0);
    expect_match(run(program, "energy --db copy.db --db ledger.db", 0).text, "^\\(all\\) +5 +2 ");
}

/* The stored ledger has a request of 5,000 J, and others of 300 microjoules. */
static void a_small_figure_beside_a_large_one_is_not_zero(void **state) {
    const output out = run(*state, "energy --db '" STORED_LEDGER "' --model llama --model bert", 0);
    expect_match(out.text, "^llama +1 +0 +5000.00 +>99.9% ");
    expect_match(out.text, "^bert +3 +1 +0\\.0*[1-9][0-9] +<0.1% +0\\.0*[1-9][0-9] ");
}

/* Callers that leave, with their reports waiting or under way, cost the others nothing. */
static void a_flood_of_reports_is_answered_or_refused(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    test_program_start(program, (const char *[]){"small.onnx", NULL});
    int sockets[100], refused = 0;
    test_program_pause(program);
    for (size_t i = 0; i < HG_COUNT(sockets); i++) {
        sockets[i] = test_connect(program->port);
        test_send(sockets[i], "GET /api/energy/power?points=900 HTTP/1.1\r\nHost: test\r\n\r\n");
    }
    test_program_resume(program);
    for (size_t i = 1; i < HG_COUNT(sockets); i += 2) test_reset(sockets[i]);
    infer_as(program, "acme", "small", "[1,64]", 64);
    for (size_t i = 0; i < HG_COUNT(sockets); i += 2) {
        const test_reply reply = test_program_receive(program, sockets[i]);
        refused += reply.status == 503;
        expect_reply(reply, reply.status == 503 ? 503 : 200, reply.status == 503 ? "too many reports" : "\"watts\"");
    }
    assert_true(refused < (int)HG_COUNT(sockets) / 2);
}

/* Runs the next `helmgemm energy` line of the manual. */
static output run_from_manual(test_program *program, const char **manual) {
    static const char start[] = "\nhelmgemm energy ";
    *manual = strstr(*manual, start);
    assert_non_null(*manual);
    *manual += strlen(start);
    char command[256];
    snprintf(command, sizeof command, "energy %.*s --db ledger.db", (int)strcspn(*manual, "\n"), *manual);
    return run(program, command, 0);
}

/* A restart brings a heavy model, and one tenant sends it a large request. */
static void a_spike_is_traced_by_the_manuals_commands(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    test_program_add_slow_model(program);
    for (int run_number = 0; run_number < 2; run_number++) {
        test_program_start(program, (const char *[]){"--gateway", "127.0.0.1", "--powercap", "none", "small.onnx",
                                                     run_number ? "slow.onnx" : NULL, NULL});
        for (int i = 0; i < 3; i++) infer_as(program, "steady", "small", "[1,64]", 64);
        if (run_number) {
            infer_as(program, "greedy", "slow", "[8000,1]", 8000);
        }
        kill(program->pid, SIGTERM);
        assert_true(test_program_wait(program));
        program->port = 0;
    }
    char *text = test_file_read(MANUAL, NULL);
    const char *manual = strstr(text, "## Tracing a spike");
    assert_non_null(manual);
    expect_match(run_from_manual(program, &manual).text, "^time +watts +requests +idle.*\n(.*\n)*.* 100% +#{30}$");
    expect_match(run_from_manual(program, &manual).text, "^minute +tenant .*\n[-0-9: ]+greedy +slow +cpu-f32 +1 ");
    expect_match(run_from_manual(program, &manual).text, "^id +time .*\n[-0-9a-f: ]+greedy +slow +200 ");
    expect_match(run_from_manual(program, &manual).text, " load +slow .*\n(.*\n)*.* start .*\n.* stop ");
    free(text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(the_command_and_the_route_agree),
        PROGRAM_TEST(a_small_figure_beside_a_large_one_is_not_zero),
        PROGRAM_TEST(a_flood_of_reports_is_answered_or_refused),
        PROGRAM_TEST(a_spike_is_traced_by_the_manuals_commands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
