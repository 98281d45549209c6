/* Bills, meters and power, from one ledger and from several. */
#include <math.h>

#include "tests/store/query.h"
#include "tests/store/query/history.h"

enum { ROW_COUNT = 300, JOULE_UJ = 1000000 };

static hg_ledger_row rows[ROW_COUNT];

static int64_t sum_of_rows(const json_t *report, const char *name) {
    int64_t sum = 0;
    for (size_t i = 0; i < test_row_count(report); i++) sum += test_integer(test_row(report, i), name);
    return sum;
}

static double value_of(const char *path, const char *sql) { return strtod(query(path, sql).text, NULL); }

/* March in Kathmandu ends at 18:15 UTC. */
#define IN_MARCH "started_at < '2026-03-31 18:15'"

static void a_bill_adds_up_to_the_meters_before_and_after_pruning(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    test_history_write(path.text, 3, rows, ROW_COUNT);
    json_t *bill = test_ask(PATHS(path.text), "?month=2026-03&by=tenant&tz=Asia/Kathmandu");
    static const char *const columns[][2] = {
        {"energy_uj", "meter_uj"},
        {"direct_uj", "requests_uj"},
        {"idle_uj", "idle_uj"},
        {"server_uj", "server_uj"},
        {"other_uj", "other_uj"},
        {"modelled_uj", "meter_uj * (source = 'model')"},
        {"simulated_uj", "meter_uj * (source = 'simulated')"},
    };
    char sql[512];
    for (size_t i = 0; i < HG_COUNT(columns); i++) {
        snprintf(sql, sizeof sql, "SELECT sum(%s) FROM balance WHERE " IN_MARCH, columns[i][1]);
        assert_int_equal(sum_of_rows(bill, columns[i][0]), (int64_t)value_of(path.text, sql));
        assert_int_equal(sum_of_rows(bill, columns[i][0]), test_integer(test_total(bill), columns[i][0]));
    }
    assert_int_equal(test_row_count(bill), 4);
    assert_true(json_is_null(json_object_get(test_row(bill, 3), "tenant")));
    const double covered_s =
        value_of(path.text, "SELECT count(*) FROM balance WHERE " IN_MARCH " GROUP BY meter ORDER BY 1 DESC LIMIT 1");
    expect_near(test_number(bill, "hours_not_covered"), 31 * 24 - covered_s / 3600);

    json_t *own = test_ask(PATHS(path.text), "bill?month=2026-03&tz=Asia/Kathmandu&tenant=acme");
    assert_int_equal(test_row_count(own), 1);
    assert_int_equal(
        test_integer(test_row(own, 0), "direct_uj"),
        (int64_t)value_of(path.text,
                          "SELECT sum(energy_uj) FROM charges_by_minute WHERE tenant = 'acme' AND " IN_MARCH));
    const double idle_uj =
        value_of(path.text, "SELECT sum(1.0 * idle * direct / requests) FROM (SELECT device, sum(idle_uj) AS idle, "
                            "sum(requests_uj) AS requests"
                            " FROM balance WHERE " IN_MARCH
                            " GROUP BY 1) JOIN (SELECT device, sum(energy_uj) AS direct FROM charges_by_minute"
                            " WHERE tenant = 'acme' AND " IN_MARCH " GROUP BY 1) USING (device)");
    assert_true(fabs(test_number(test_row(own, 0), "idle_uj") - idle_uj) <= TEST_METER_COUNT);

    json_t *pair = test_ask(PATHS(path.text), "bill?month=2026-03&tz=Asia/Kathmandu&tenant=acme&tenant=o'hara");
    assert_int_equal(test_row_count(pair), 2);
    assert_int_equal(sum_of_rows(pair, "energy_uj"), test_integer(test_total(pair), "energy_uj"));
    json_decref(pair);

    test_ledger_prune(path.text, TEST_EPOCH_US + 99 * HG_DAY_US, HG_DAY_US, 0);
    expect_rows(path.text, "SELECT count(*) FROM balance_by_minute", "0");
    json_t *later = test_ask(PATHS(path.text), "?month=2026-03&by=tenant&tz=Asia/Kathmandu");
    assert_true(json_equal(bill, later));
    json_decref(bill), json_decref(own), json_decref(later);
}

/* A server that closes a window each second, with one request in each. */
typedef struct {
    const char *host_id, *host_name, *source, *tenant;
    double first_s;
    int seconds, requests_j, idle_j, server_j, other_j;
} steady_server;

static scratch_path run_server(const char *folder, const char *name, steady_server server) {
    const scratch_path path = scratch_join(folder, name);
    const hg_meter_identity meter = {server.host_id, server.host_name, server.source, "cpu", server.source};
    hg_ledger *ledger = test_ledger_open(path.text, &meter, 1);
    for (int i = 0; i < server.seconds; i++) {
        hg_ledger_row row = {.tenant = server.tenant,
                             .model = "m",
                             .plan = "cpu-f32",
                             .status = 200,
                             .batch_size = 1,
                             .started_us = TEST_EPOCH_US + (int64_t)((server.first_s + i) * 1e6),
                             .share_count = 1,
                             .shares = {{.energy_uj = server.requests_j * JOULE_UJ}}};
        const hg_meter_window window = {0,
                                        row.started_us,
                                        HG_SECOND_US,
                                        .idle_uj = server.idle_j * JOULE_UJ,
                                        .server_uj = server.server_j * JOULE_UJ,
                                        .other_uj = server.other_j * JOULE_UJ};
        if (server.requests_j) test_ledger_append(ledger, &row);
        test_ledger_close_window(ledger, window, server.requests_j ? &row : NULL, true);
    }
    test_ledger_close(ledger, path.text);
    return path;
}

/* The bill's direct, idle, server and other joules, in both orders of the files. */
static void expect_bill(const char *a, const char *b, const double joules[4]) {
    static const char *const names[] = {"direct_uj", "idle_uj", "server_uj", "other_uj"};
    json_t *bill = test_ask(PATHS(a, b), "bill"), *swapped = test_ask(PATHS(b, a), "bill");
    assert_true(json_equal(bill, swapped));
    for (size_t i = 0; i < HG_COUNT(names); i++)
        assert_int_equal(sum_of_rows(bill, names[i]), llround(joules[i] * 1e6));
    assert_int_equal(sum_of_rows(bill, "energy_uj"), llround((joules[0] + joules[1] + joules[2] + joules[3]) * 1e6));
    json_decref(bill), json_decref(swapped);
}

/* The host draws 100 W, 20 of them at rest. One server covers 0 to 100 s, and the other 50.25 to 130.25 s. */
static void two_servers_on_one_counter_count_it_once(void **state) {
    const scratch_path a =
        run_server(*state, "a", (steady_server){"boot", "pod-a", "rapl", "acme", 0, 100, 30, 20, 1, 49});
    const scratch_path b =
        run_server(*state, "b", (steady_server){"boot", "pod-b", "rapl", "zed", 50.25, 80, 10, 20, 2, 68});
    expect_bill(a.text, b.text, (double[]){3800, 20 * 130.25, 260, 80 * 130.25 - 3800 - 260});

    json_t *report = test_ask(PATHS(a.text, b.text), "power?since=2026-03-28&until=2026-03-28T00:03&points=18");
    assert_int_equal(test_integer(report, "step_seconds"), 10);
    static const double steps[][3] = {{2, 30, 49}, {7, 40, 37}, {11, 10, 68}, {13, 10, 68}};
    for (size_t i = 0; i < HG_COUNT(steps); i++) {
        const json_t *row = test_row(report, (size_t)steps[i][0]);
        expect_near(test_number(row, "watts"), 100);
        expect_near(test_number(row, "requests_w"), steps[i][1]);
        expect_near(test_number(row, "other_w"), steps[i][2]);
    }
    assert_true(json_is_null(json_object_get(test_row(report, 14), "watts")));
    json_decref(report);

    /* Periods that meet count every window once between them. */
    json_t *before = test_ask(PATHS(a.text, b.text), "meters?until=2026-03-28T00:01");
    json_t *after = test_ask(PATHS(a.text, b.text), "meters?since=2026-03-28T00:01");
    assert_int_equal(test_row_count(before), 1);
    assert_int_equal(sum_of_rows(before, "energy_uj") + sum_of_rows(after, "energy_uj"), INT64_C(13025) * JOULE_UJ);
    json_decref(before), json_decref(after);
}

static void modelled_work_adds_up_but_idle_counts_once_a_host(void **state) {
    const scratch_path a = run_server(*state, "a", (steady_server){"boot", "h", "model", "acme", 0, 100, 30, 20, 1, 0});
    const scratch_path b =
        run_server(*state, "b", (steady_server){"boot", "h", "model", "zed", 50.25, 80, 10, 20, 2, 0});
    expect_bill(a.text, b.text, (double[]){3800, 20 * 130.25, 260, 0});
    const scratch_path far = run_server(*state, "c", (steady_server){"other", "h", "model", "zed", 0, 10, 0, 5, 1, 0});
    expect_bill(a.text, far.text, (double[]){3000, 2050, 110, 0});
}

static void expect_mean_watts(const char *const *paths, double watts) {
    json_t *power = test_ask(paths, "power?since=2026-03-28&until=2026-03-28T00:01&points=1");
    json_t *meters = test_ask(paths, "meters");
    expect_near(test_number(test_row(power, 0), "watts"), watts);
    expect_near(test_number(test_total(meters), "watts"), watts);
    json_decref(power), json_decref(meters);
}

static void power_adds_up_over_hosts_but_not_over_restarts(void **state) {
    run_server(*state, "a", (steady_server){"boot", "h", "model", NULL, 0, 10, 0, 20, 0, 0});
    run_server(*state, "a", (steady_server){"boot", "h", "rapl", NULL, 10, 10, 0, 30, 0, 0});
    const scratch_path a = run_server(*state, "a", (steady_server){"moved", "g", "rapl", NULL, 20, 10, 0, 40, 0, 0});
    expect_mean_watts(PATHS(a.text), 30);
    const scratch_path b = run_server(*state, "b", (steady_server){"namesake", "h", "rapl", NULL, 0, 30, 0, 5, 0, 0});
    expect_mean_watts(PATHS(a.text, b.text), 35);
}

/* Neither sees the other's work on a card, so each claims all 80 W above rest. */
static void claims_beyond_the_meter_are_scaled_to_fit(void **state) {
    const scratch_path a = run_server(*state, "a", (steady_server){"boot", "h", "nvml", "acme", 0, 10, 80, 20, 0, 0});
    const scratch_path b = run_server(*state, "b", (steady_server){"boot", "h", "nvml", "zed", 0, 10, 80, 20, 0, 0});
    expect_bill(a.text, b.text, (double[]){800, 200, 0, 0});
}

static void energy_that_no_request_shares_is_the_remainder(void **state) {
    const scratch_path path = run_server(*state, "a", (steady_server){"boot", "h", "rapl", NULL, 0, 10, 0, 20, 1, 3});
    json_t *bill = test_ask(PATHS(path.text), "bill");
    assert_int_equal(test_row_count(bill), 1);
    assert_int_equal(test_integer(test_row(bill, 0), "energy_uj"), 240 * JOULE_UJ);
    json_decref(bill);

    char *csv;
    hg_error err;
    expect_ok(test_try_asking(PATHS(path.text), "bill?since=2026-03-28&until=2026-03-28T02:00&format=csv", &csv, &err),
              &err);
    assert_non_null(strstr(csv, ",hours,hours_not_covered\r\n"));
    assert_non_null(strstr(csv, ",2,1.99722222222\r\n"));
    free(csv);
}

/* Ten seconds at 6 W, and then two at 30 W in which the counter could not be read. */
static void a_long_window_is_spread_and_a_gap_is_modelled(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    hg_ledger *ledger = test_ledger_open(path.text, test_meters, 1);
    test_ledger_close_window(ledger, (hg_meter_window){0, TEST_EPOCH_US, 10 * HG_SECOND_US, .idle_uj = 60 * JOULE_UJ},
                             NULL, false);
    test_ledger_close_window(ledger,
                             (hg_meter_window){0, TEST_EPOCH_US + 10 * HG_SECOND_US, 2 * HG_SECOND_US,
                                               .idle_uj = 60 * JOULE_UJ, .is_gap = true},
                             NULL, false);
    test_ledger_close(ledger, path.text);
    json_t *power = test_ask(PATHS(path.text), "power?since=2026-03-28T00:00:04&until=2026-03-28T00:00:12");
    assert_int_equal(test_row_count(power), 8);
    for (size_t i = 0; i < 8; i++) {
        expect_near(test_number(test_row(power, i), "idle_w"), i < 6 ? 6 : 30);
        expect_near(test_number(test_row(power, i), "modelled_w"), i < 6 ? 0 : 30);
    }
    json_t *month = test_ask(PATHS(path.text), "power?month=2026-03&points=31"),
           *bill = test_ask(PATHS(path.text), "bill");
    expect_near(test_number(test_row(month, 27), "watts"), 10);
    assert_int_equal(test_integer(test_total(bill), "modelled_uj"), 60 * JOULE_UJ);
    assert_true(test_has_note(bill, "could not be read"));
    json_decref(power), json_decref(month), json_decref(bill);
}

static void expect_seconds(const char *const *paths, int64_t seconds) {
    json_t *totals = test_ask(paths, "?by=tenant,minute"), *bill = test_ask(paths, "bill");
    json_t *list = test_ask(paths, "requests?last=1000");
    assert_int_equal(sum_of_rows(totals, "requests"), seconds);
    assert_int_equal(sum_of_rows(list, "energy_uj"), seconds * 3 * JOULE_UJ);
    assert_int_equal(sum_of_rows(bill, "energy_uj"), seconds * 5 * JOULE_UJ);
    json_decref(totals), json_decref(bill), json_decref(list);
}

static void export_to(const char *path, const char *copy) {
    hg_error err;
    expect_ok(hg_query_export(path, copy, &err), &err);
}

static void copies_of_a_ledger_count_once(void **state) {
    steady_server server = {"boot", "h", "rapl", "acme", 0, 20, 3, 2, 0, 0};
    const scratch_path live = run_server(*state, "live", server), copy = scratch_join(*state, "copy");
    expect_seconds(PATHS(live.text, live.text), 20);
    export_to(live.text, copy.text);
    server.first_s = 2 * 86400;
    run_server(*state, "live", server);
    expect_seconds(PATHS(copy.text, live.text), 40);

    /* The copy alone still has the first day. */
    test_ledger_prune(live.text, TEST_EPOCH_US + 3 * HG_DAY_US, 2 * HG_DAY_US, 2 * HG_DAY_US);
    expect_seconds(PATHS(live.text), 20);
    expect_seconds(PATHS(live.text, copy.text), 40);

    /* Served in its turn, it goes its own way. */
    server.host_id = "elsewhere";
    run_server(*state, "copy", server);
    expect_seconds(PATHS(live.text, copy.text, live.text), 60);

    /* Where it has only sums, they decide how a range is cut. */
    test_ledger_prune(copy.text, TEST_EPOCH_US + 3 * HG_DAY_US, HG_DAY_US, 0);
    json_t *report = test_ask(PATHS(live.text, copy.text), "?since=2026-03-28T00:00:10");
    assert_int_equal(sum_of_rows(report, "requests"), 60);
    assert_true(test_has_note(report, "rounded down"));
    json_decref(report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_bill_adds_up_to_the_meters_before_and_after_pruning),
        scratch_test(two_servers_on_one_counter_count_it_once),
        scratch_test(modelled_work_adds_up_but_idle_counts_once_a_host),
        scratch_test(power_adds_up_over_hosts_but_not_over_restarts),
        scratch_test(claims_beyond_the_meter_are_scaled_to_fit),
        scratch_test(energy_that_no_request_shares_is_the_remainder),
        scratch_test(a_long_window_is_spread_and_a_gap_is_modelled),
        scratch_test(copies_of_a_ledger_count_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
