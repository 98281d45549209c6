/* The ledger of each release opens whole. What it should hold is what its own views, stored with it, give. */
#include "tests/release/stored.h"
#include "tests/store/book.h"
#include "tests/support/files.h"

#define SPANS(view) view "_by_minute", view "_by_quarter_hour", view "_by_day"

/* The public views, and the plans and cost tables. */
static const char *const kept[] = {"requests",        "request_devices", "balance",        "events",        "runs",
                                   SPANS("requests"), SPANS("balance"),  SPANS("charges"), SPANS("layers"), "shelf"};

static void restore(const char *dump, const char *path) {
    char *sql = test_file_read(dump, NULL);
    remove(path);
    query(path, sql);
    free(sql);
}

static query_result query_beside(const char *path, const char *other, const char *sql) {
    char *both = sqlite3_mprintf("ATTACH %Q AS other; %s", other, sql);
    const query_result result = query(path, both);
    sqlite3_free(both);
    return result;
}

/* The stored columns stay first, in their order, and every stored row is still there. */
static void expect_kept(const char *stored, const char *opened, const char *view) {
    char sql[4096];
    snprintf(sql, sizeof sql, "SELECT group_concat(format('\"%%w\"', name)) FROM pragma_table_info('%s')", view);
    const query_result columns = query(stored, sql), later = query(opened, sql);
    if (strncmp(later.text, columns.text, strlen(columns.text)) != 0)
        fail_msg("%s had %s, and has %s", view, columns.text, later.text);
    snprintf(sql, sizeof sql, "SELECT count(*) > 0 FROM %s", view);
    expect_rows(stored, sql, "1");
    snprintf(sql, sizeof sql, "SELECT * FROM other.%s EXCEPT SELECT %s FROM main.%s", view, columns.text, view);
    const query_result lost = query_beside(opened, stored, sql);
    if (*lost.text) fail_msg("%s has lost %s", view, lost.text);
}

static void serve_one_request(const char *folder, const char *name) {
    book self;
    hg_error err;
    expect_ok(try_open(&self, folder, name, (hg_ledger_options){.lock_wait_ms = 60000}, &err), &err);
    const hg_ledger_row row = metered("ada", NOON_US, 10);
    append(&self, row);
    settle(&self, &row);
    hg_ledger_close(self.ledger);
}

/* If its schema is not a new ledger's, a released migration was edited. */
static void each_release_s_ledger_keeps_its_rows_and_takes_more(void **state) {
    const scratch_path stored = scratch_join(*state, "stored.db"), opened = scratch_join(*state, "opened.db");
    serve_one_request(*state, "new.db");
    glob_t files = stored_files("ledger.sql");
    for (char **dump = files.gl_pathv; *dump; dump++) {
        restore(*dump, stored.text);
        restore(*dump, opened.text);
        serve_one_request(*state, "opened.db");
        for (size_t i = 0; i < HG_COUNT(kept); i++) expect_kept(stored.text, opened.text, kept[i]);
        expect_balanced(opened.text);
        const query_result edited =
            query_beside(opened.text, scratch_join(*state, "new.db").text,
                         "SELECT name FROM (SELECT name, sql FROM main.sqlite_master UNION ALL"
                         " SELECT name, sql FROM other.sqlite_master) GROUP BY name, sql HAVING count(*) = 1");
        assert_string_equal(edited.text, "");
    }
    globfree(&files);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_release_s_ledger_keeps_its_rows_and_takes_more)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
