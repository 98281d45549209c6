/* Files as a reader finds them, names as callers choose them, and a query's limits. */
#include <dirent.h>
#include <semaphore.h>
#include <unistd.h>

#include "store/query/desk.h"
#include "store/schema.h"
#include "tests/store/query.h"
#include "tests/store/query/history.h"
#include "tests/support/files.h"

static hg_ledger_row rows[200];

static size_t count_files(const char *folder) {
    DIR *listing = opendir(folder);
    size_t count = 0;
    for (struct dirent *entry; listing && (entry = readdir(listing));) count += *entry->d_name != '.';
    if (listing) closedir(listing);
    return count;
}

/* Gives the requests' energy, or -1 if it is refused with those words. */
static int64_t read_untouched(const char *folder, const char *path, const char *refusal) {
    size_t bytes, bytes_after, file_count = count_files(folder);
    char *before = test_file_read(path, &bytes), *text;
    hg_error err;
    const hg_status status = test_try_asking(PATHS(path, path), "?by=device", &text, &err);
    if (refusal)
        expect_error(status, HG_IO, &err, refusal);
    else
        expect_ok(status, &err);
    json_t *report = text ? json_loads(text, 0, NULL) : NULL;
    const int64_t energy_uj = report ? test_integer(test_total(report), "energy_uj") : -1;
    char *after = test_file_read(path, &bytes_after);
    assert_int_equal(bytes_after, bytes);
    assert_memory_equal(after, before, bytes);
    assert_int_equal(count_files(folder), file_count);
    free(before), free(after), free(text), json_decref(report);
    return energy_uj;
}

static void every_version_is_read_and_no_file_is_changed(void **state) {
    const scratch_path path = scratch_join(*state, "what? 100% #1.db");
    test_file_write(path.text, "", 0);
    assert_int_equal(read_untouched(*state, path.text, NULL), 0);
    hg_schema schema = hg_schema_current();
    for (schema.version = 1; schema.version <= hg_schema_current().version; schema.version++) {
        sqlite3 *db;
        hg_error err;
        assert_int_equal(sqlite3_open(path.text, &db), SQLITE_OK);
        expect_ok(hg_sql_run(db, "PRAGMA journal_mode = WAL", &err), &err);
        expect_ok(hg_schema_migrate(db, schema, &err), &err);
        sqlite3_close(db);
        if (schema.version == 1)
            query(path.text,
                  "INSERT INTO request_rows VALUES ('019d31bd-2000-7000-8000-000000000000', 1774656000000000,"
                  " 'default', 'm', '/', 200, 'cpu-f32', 1, 2, NULL, NULL, 345, 'model', 0, 1, NULL)");
        assert_int_equal(read_untouched(*state, path.text, NULL), 345);
    }
    json_t *bill = test_ask(PATHS(path.text), "bill?month=2026-03");
    assert_true(test_has_note(bill, "An older release"));
    json_decref(bill);
    query(path.text, "PRAGMA user_version = 1000");
    read_untouched(*state, path.text, "a newer helmgemm wrote it");
    query(path.text, "PRAGMA application_id = 5");
    read_untouched(*state, path.text, "another program's database");
    test_file_write(path.text, "tenant,joules\nacme,12.5\n", 24);
    read_untouched(*state, path.text, "not a helmgemm ledger");
}

static void an_export_has_what_is_committed_and_replaces_nothing(void **state) {
    const scratch_path live = scratch_join(*state, "live.db"), copy = scratch_join(*state, "copy.db");
    test_history_write(live.text, 5, rows, HG_COUNT(rows));
    sqlite3 *writer = lock_for_writing(live.text);
    hg_error err;
    expect_ok(hg_sql_run(writer, "UPDATE event_rows SET detail = 'in the log'; COMMIT; BEGIN; DELETE FROM request_rows",
                         &err),
              &err);
    expect_ok(hg_query_export(live.text, copy.text, &err), &err);
    expect_error(hg_query_export(live.text, copy.text, &err), HG_INVALID, &err, "is there already");
    sqlite3_close(writer);
    expect_rows(copy.text, "SELECT count(*), (SELECT min(detail) FROM events) FROM requests", "200|in the log");
    expect_error(hg_query_export("/dev/null", scratch_join(*state, "new.db").text, &err), HG_IO, &err, "not a regular");
    assert_int_equal(count_files(*state), 2);
}

/* As a crashed server's file and log are, once they are copied elsewhere. */
static void a_log_without_its_index_is_read_and_left_alone(void **state) {
    const scratch_path live = scratch_join(*state, "live.db"), moved = scratch_join(*state, "moved.db");
    test_history_write(live.text, 5, rows, HG_COUNT(rows));
    sqlite3 *writer = lock_for_writing(live.text);
    hg_error err;
    expect_ok(hg_sql_run(writer, "UPDATE event_rows SET detail = 'in the log'; COMMIT", &err), &err);
    static const char *const names[][2] = {{"live.db", "moved.db"}, {"live.db-wal", "moved.db-wal"}};
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        size_t bytes;
        char *data = test_file_read(scratch_join(*state, names[i][0]).text, &bytes);
        test_file_write(scratch_join(*state, names[i][1]).text, data, bytes);
        free(data);
    }
    sqlite3_close(writer);
    assert_true(read_untouched(*state, moved.text, NULL) > 0);
    const scratch_path copy = scratch_join(*state, "copy.db");
    expect_ok(hg_query_export(moved.text, copy.text, &err), &err);
    assert_int_equal(count_files(*state), 4);
    expect_rows(copy.text, "SELECT min(detail) FROM events", "in the log");
}

static void names_stay_text(void **state) {
    static const char *const names[][2] = {
        {"=1+1", "'=1+1"},
        {"@SUM(A1)", "'@SUM(A1)"},
        {" -2", "\" '-2\""},
        {"a;+1", "\"a;'+1\""},
        {"\t=1", "\\x09=1"},
        {"say \"hi\", ok", "\"say \"\"hi\"\", ok\""},
        {"\033[2J\r\n\xc2\x9b", "\\x1b[2J\\x0d\\x0a\\xc2\\x9b"},
        {"' OR 1 --", "\"' OR 1 --\""},
        {"Zürich-1", "Zürich-1"},
    };
    const scratch_path path = scratch_join(*state, "ledger.db");
    hg_ledger *ledger = test_ledger_open(path.text, test_meters, 1);
    for (size_t i = 0; i < HG_COUNT(names); i++)
        test_ledger_append(ledger, &(hg_ledger_row){.tenant = names[i][0], .status = 400, .started_us = TEST_EPOCH_US});
    test_ledger_close(ledger, path.text);
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        char url[256] = "?by=tenant&tenant=", *end = strchr(url, '\0'), line[128], *csv;
        for (const char *at = names[i][0]; *at; at++) end += sprintf(end, "%%%02x", (unsigned char)*at);
        json_t *report = test_ask(PATHS(path.text), "%s", url);
        assert_int_equal(test_row_count(report), 1);
        assert_string_equal(json_string_value(json_object_get(test_row(report, 0), "tenant")), names[i][0]);
        stpcpy(end, "&format=csv");
        hg_error err;
        expect_ok(test_try_asking(PATHS(path.text), url, &csv, &err), &err);
        snprintf(line, sizeof line, "\r\n%s,1,1,", names[i][1]);
        if (!strstr(csv, line)) fail_msg("%s lacks %s", csv, line);
        free(csv), json_decref(report);
    }
}

static void a_query_keeps_to_its_limits(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    test_history_write(path.text, 6, rows, HG_COUNT(rows));
    hg_question question = {0};
    hg_report report;
    hg_error err;
    expect_ok(hg_question_set(&question, "by", "minute,tenant", &err), &err);
    expect_ok(hg_question_set(&question, "percentiles", "", &err), &err);
    expect_ok(hg_question_finish(&question, NULL, NULL, 0, &err), &err);
    hg_memory_budget budget = {.limit_bytes = 0};
    hg_arena arena = {.budget = &budget};
    hg_query_scope scope = {PATHS(path.text), 1, .max_rows = 1000};
    for (hg_status status; (status = hg_query_answer(&scope, &question, &arena, &report, &err)) != HG_OK;) {
        assert_int_equal(status, HG_NO_MEMORY);
        hg_arena_fini(&arena);
        budget.limit_bytes += 1000 + budget.limit_bytes / 4;
    }
    arena.budget->limit_bytes = 1 << 30;
    scope.max_rows = report.rows.row_count - 1;
    expect_error(hg_query_answer(&scope, &question, &arena, &report, &err), HG_INVALID, &err, "ask for fewer");
    scope.max_rows = 2;
    expect_error(hg_query_answer(&scope, &question, &arena, &report, &err), HG_INVALID, &err, "a shorter range");
    scope.deadline_ns = 1;
    expect_error(hg_query_answer(&scope, &question, &arena, &report, &err), HG_BUSY, &err, "ran out of time");
    hg_arena_fini(&arena);
}

static sem_t has_begun, may_end;

static void hold_desk(hg_desk_job *job) {
    (void)job;
    sem_post(&has_begun);
    sem_wait(&may_end);
}

static void a_full_desk_refuses_at_once_and_finishes_what_it_took(void **state) {
    (void)state;
    sem_init(&has_begun, 0, 0), sem_init(&may_end, 0, 0);
    hg_desk *desk;
    hg_error err;
    hg_desk_job jobs[4] = {{.run = hold_desk}, {.run = hold_desk}, {.run = hold_desk}, {.run = hold_desk}};
    expect_ok(hg_desk_create(2, &desk, &err), &err);
    for (int i = 0; i < 3; i++) {
        expect_ok(hg_desk_submit(desk, &jobs[i], &err), &err);
        if (!i) sem_wait(&has_begun);
    }
    expect_error(hg_desk_submit(desk, &jobs[3], &err), HG_BUSY, &err, "too many reports");
    for (int i = 0; i < 3; i++) sem_post(&may_end);
    hg_desk_destroy(desk);
    int later_count;
    sem_getvalue(&has_begun, &later_count);
    assert_int_equal(later_count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_version_is_read_and_no_file_is_changed),
        scratch_test(an_export_has_what_is_committed_and_replaces_nothing),
        scratch_test(a_log_without_its_index_is_read_and_left_alone),
        scratch_test(names_stay_text),
        scratch_test(a_query_keeps_to_its_limits),
        cmocka_unit_test(a_full_desk_refuses_at_once_and_finishes_what_it_took),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
