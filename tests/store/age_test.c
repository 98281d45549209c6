/* Pruning under clocks that jump, and the files of earlier releases. */
#include <unistd.h>

#include "store/retention.h"
#include "store/schema.h"
#include "tests/store/book.h"
#include "tests/support/files.h"

#define DAY_US INT64_C(86400000000)

static const hg_ledger_options usual = {.lock_wait_ms = 60000};

/* A server's run, by clocks that the test sets. */
typedef struct {
    const char *path;
    hg_sql sql;
    hg_retention retention;
    hg_instant now;
} server;

static void add_request(book *self, int64_t started_us) {
    hg_ledger_row row = metered("ada", started_us, 10);
    append(self, row);
    settle(self, &row);
}

/* One request on each of these days after NOON_US. The ledger then forgets the real clock. */
static scratch_path write_days(const char *folder, size_t count, const int *days) {
    book self;
    open_book(&self, folder, usual);
    for (size_t i = 0; i < count; i++) add_request(&self, NOON_US + days[i] * DAY_US);
    hg_ledger_close(self.ledger);
    query(self.path.text, "DELETE FROM clock_stretches");
    return self.path;
}

static void start(server *self, int day) {
    hg_error err;
    hg_sql_close(&self->sql);
    expect_ok(hg_sql_open(&self->sql, self->path, 0, &err), &err);
    assert_int_equal(sqlite3_exec(self->sql.db, "PRAGMA synchronous = OFF", NULL, NULL, NULL), SQLITE_OK);
    self->now = (hg_instant){NOON_US + day * DAY_US, 12345};
    hg_retention_start(&self->retention, &self->sql, self->now);
}

/* Gives the number of slices that it took to prune afterwards. */
static int run_for(server *self, int days) {
    self->now.wall_us += days * DAY_US;
    self->now.steady_us += days * DAY_US;
    int slices = 1;
    while (hg_retention_prune(&self->retention, &self->sql, self->now)) slices++;
    hg_error err;
    expect_ok(hg_sql_end(&self->sql, &err), &err);
    return slices;
}

static void set_clock(server *self, int day) {
    self->now.wall_us = NOON_US + day * DAY_US;
    run_for(self, 0);
}

#define DAYS(view) "SELECT DISTINCT CAST(round(julianday(started_at) - 2487763.9) AS INT) FROM " view " ORDER BY 1"

static void rows_go_first_then_minutes_then_totals(void **state) {
    scratch_path path = write_days(*state, 2, (int[]){0, 5});
    server self = {path.text, .retention = {.rows_us = 10 * DAY_US, .totals_us = 397 * DAY_US}};
    start(&self, 0);
    run_for(&self, 10);
    expect_rows(path.text, DAYS("requests"), "0;5");
    expect_rows(path.text, DAYS("layers_by_minute"), "");
    run_for(&self, 1);
    expect_rows(path.text, DAYS("requests") ";" DAYS("balance"), "5;5");
    run_for(&self, 26);
    expect_rows(path.text, DAYS("requests") ";" DAYS("requests_by_minute") ";" DAYS("layers_by_quarter_hour"), "5;5");
    run_for(&self, 360);
    expect_rows(path.text,
                "SELECT sum(requests), sum(energy_uj) FROM requests_by_quarter_hour;"
                "SELECT sum(meter_uj) FROM balance_by_day; SELECT sum(energy_uj) FROM charges_by_quarter_hour;"
                "SELECT sum(energy_uj) FROM layers_by_day",
                "2|20;2020;20;20");
    run_for(&self, 1);
    expect_rows(path.text, DAYS("requests_by_day") ";" DAYS("balance_by_quarter_hour") ";" DAYS("layers_by_day"),
                "5;5;5");
    expect_rows(path.text, "SELECT datetime(totals_from_us / 1e6, 'unixepoch') FROM ledger", "2099-03-02 00:00:00");
    hg_sql_close(&self.sql);
}

static void totals_stay_as_long_as_their_rows(void **state) {
    scratch_path path = write_days(*state, 1, (int[]){0});
    server self = {path.text, .retention = {.rows_us = 0, .totals_us = DAY_US}};
    start(&self, 0);
    run_for(&self, 4000);
    expect_rows(path.text, DAYS("requests") ";" DAYS("requests_by_minute") ";" DAYS("charges_by_day"), "0;0;0");
    hg_sql_close(&self.sql);
}

static void a_clock_that_jumps_ahead_prunes_nothing_early(void **state) {
    scratch_path path = write_days(*state, 1, (int[]){0});
    server self = {path.text, .retention = {.rows_us = 10 * DAY_US, .totals_us = 10 * DAY_US}};
    start(&self, 0);
    run_for(&self, 3);
    set_clock(&self, 5000);
    run_for(&self, 3);
    start(&self, 9000);
    run_for(&self, 3);
    expect_rows(path.text, DAYS("requests") ";" DAYS("requests_by_day"), "0;0");
    run_for(&self, 2);
    expect_rows(path.text, DAYS("requests") ";" DAYS("requests_by_day"), "");
    hg_sql_close(&self.sql);
}

/* Readers take all before these marks to be gone. */
static void a_clock_that_was_ahead_marks_nothing_as_pruned(void **state) {
    scratch_path path = write_days(*state, 0, NULL);
    query(path.text, "DELETE FROM event_rows");
    server self = {path.text, .retention = {.rows_us = 10 * DAY_US, .totals_us = 10 * DAY_US}};
    start(&self, 5000);
    run_for(&self, 1);
    set_clock(&self, 0);
    expect_rows(path.text,
                "SELECT max(rows_from_us, minutes_from_us, totals_from_us, layer_minutes_from_us,"
                " layer_quarters_from_us) FROM ledger",
                "0");
    hg_sql_close(&self.sql);
}

/* Rows that were stamped while the clock was behind look old once it is right again. */
static void a_clock_that_was_behind_prunes_nothing_early(void **state) {
    scratch_path path = write_days(*state, 1, (int[]){-3000});
    server self = {path.text, .retention = {.rows_us = 10 * DAY_US, .totals_us = 10 * DAY_US}};
    start(&self, -3001);
    run_for(&self, 2);
    set_clock(&self, 0);
    run_for(&self, 4);
    start(&self, 4);
    run_for(&self, 4);
    expect_rows(path.text, DAYS("requests"), "-3000");
    run_for(&self, 2);
    expect_rows(path.text, DAYS("requests"), "");
    hg_sql_close(&self.sql);
}

static void pruning_takes_slices_and_spares_a_provisional_row(void **state) {
    book writer;
    open_book(&writer, *state, usual);
    append(&writer, metered("slow", NOON_US - 1, 1));
    for (int i = 0; i < 1200; i++) add_request(&writer, NOON_US + i);
    flush(&writer);
    server self = {writer.path.text, .retention.rows_us = DAY_US};
    scratch_path copy = scratch_join(*state, "copy.db");
    char *sql = sqlite3_mprintf("DELETE FROM clock_stretches; VACUUM INTO %Q", self.path = copy.text);
    query(writer.path.text, sql);
    sqlite3_free(sql);
    hg_ledger_close(writer.ledger);
    start(&self, 0);
    assert_in_range(run_for(&self, 2), 4, 8);
    expect_rows(copy.text, "SELECT tenant FROM requests; SELECT tenant, requests FROM requests_by_day",
                "slow;ada|1200;slow|1");
    hg_sql_close(&self.sql);
}

static void a_running_ledger_prunes_by_itself(void **state) {
    book self;
    open_book(&self, *state, (hg_ledger_options){.lock_wait_ms = 60000, .keep_rows_us = DAY_US});
    int64_t now_us = hg_instant_now().wall_us;
    add_request(&self, now_us - 2 * DAY_US);
    add_request(&self, now_us);
    flush(&self);
    test_wait_until(strcmp(query(self.path.text, "SELECT count(*) FROM requests").text, "1") == 0);
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT sum(requests), sum(energy_uj) FROM requests_by_day", "2|20");
}

static scratch_path copy_stored(const char *folder, int version) {
    char name[32];
    snprintf(name, sizeof name, "version-%d.db", version);
    size_t bytes;
    char *content = test_file_read(scratch_join(STORED_LEDGERS, name).text, &bytes);
    scratch_path path = scratch_join(folder, "ledger.db");
    test_file_write(path.text, content, bytes);
    free(content);
    return path;
}

/* Each file was written by the release that had its version, and holds the same five requests. */
static void a_file_of_each_earlier_version_is_migrated(void **state) {
    static const char rows[] = "SELECT id, started_at, tenant, model, route, status, plan, queue_us, compute_us,"
                               " tokens_in, energy_uj, energy_source, settled, batch_size, caller_id FROM requests"
                               " WHERE started_at < '2026-03-03'";
    for (int version = 1; version < hg_schema_current().version; version++) {
        scratch_path path = copy_stored(*state, version);
        assert_int_equal(strtol(query(path.text, "PRAGMA user_version").text, NULL, 10), version);
        const query_result before = query(path.text, rows);
        book self;
        open_book(&self, *state, usual);
        add_request(&self, NOON_US + 9 * DAY_US);
        hg_ledger_close(self.ledger);
        expect_rows(path.text, rows, before.text);
        expect_rows(path.text,
                    "SELECT model, sum(requests), sum(failed), sum(energy_uj), sum(modelled_uj) FROM requests_by_day"
                    " GROUP BY 1; SELECT sum(energy_uj) FROM request_devices",
                    "|1|1|0|0;bert|4|1|310|300;llama|1|0|5000000000|0;5000000310");
        expect_balanced(path.text);
    }
}

static void another_server_s_energy_is_apart_from_our_own(void **state) {
    book self;
    open_book(&self, *state, usual);
    add_request(&self, NOON_US);
    hg_ledger_close(self.ledger);
    static const char select[] = "SELECT energy_uj, remote_uj FROM requests;"
                                 "SELECT energy_uj, remote_uj FROM request_devices ORDER BY 1";
    expect_rows(self.path.text, select, "10|0;10|0");
    query(self.path.text, "UPDATE request_rows SET shares = '[[1,1000,10,0],[2,500,0,0,77]]'");
    expect_rows(self.path.text, select, "10|77;0|77;10|0");
}

static void an_upgrade_under_a_wrong_clock_prunes_nothing(void **state) {
    scratch_path path = copy_stored(*state, 2);
    server self = {path.text, .retention = {.rows_us = 10 * DAY_US, .totals_us = 10 * DAY_US}};
    hg_error err;
    expect_ok(hg_sql_open(&self.sql, path.text, 0, &err), &err);
    expect_ok(hg_schema_migrate(self.sql.db, hg_schema_current(), &err), &err);
    start(&self, 9000);
    run_for(&self, 8);
    expect_rows(path.text,
                "SELECT state, count(*) FROM requests; SELECT id = (SELECT min(id) FROM requests) FROM ledger",
                "estimated|5;1");
    run_for(&self, 3);
    expect_rows(path.text, "SELECT count(*) FROM requests", "0");
    hg_sql_close(&self.sql);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(rows_go_first_then_minutes_then_totals),
        scratch_test(totals_stay_as_long_as_their_rows),
        scratch_test(a_clock_that_jumps_ahead_prunes_nothing_early),
        scratch_test(a_clock_that_was_ahead_marks_nothing_as_pruned),
        scratch_test(a_clock_that_was_behind_prunes_nothing_early),
        scratch_test(pruning_takes_slices_and_spares_a_provisional_row),
        scratch_test(a_running_ledger_prunes_by_itself),
        scratch_test(a_file_of_each_earlier_version_is_migrated),
        scratch_test(another_server_s_energy_is_apart_from_our_own),
        scratch_test(an_upgrade_under_a_wrong_clock_prunes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
