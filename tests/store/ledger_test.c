/* The ledger's writer and schema, on real files. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "store/place.h"
#include "store/schema.h"
#include "tests/store/book.h"
#include "tests/support/files.h"

enum { NOBODY = 65534 };

/* One of the entries that it holds is the event of its going down. */
static const hg_ledger_options usual = {.lock_wait_ms = 20, .max_held_entries = 5};

static void a_row_can_be_read_as_soon_as_its_caller_is_told(void **state) {
    book self;
    hg_error err;
    expect_ok(try_open(&self, *state, "new/folders/ledger.db", usual, &err), &err);
    append_and_wait(&self, (hg_ledger_row){"id", "mine", NULL, "/route", "bert", 200, 1700000000999999, "cpu-f32", 11,
                                           22, 3, 5000000000, .energy_source = "rapl+nvml"});
    expect_rows(self.path.text,
                "SELECT id, started_at, tenant, model, route, status, plan, queue_us, compute_us, tokens_in,"
                " tokens_out, energy_uj, energy_source, settled, batch_size, caller_id, started_us FROM requests",
                "id|2023-11-14 22:13:20.999|default|bert|/route|200|cpu-f32|11|22|NULL|NULL|5000000000|rapl+nvml|1|3|"
                "mine|1700000000999999");
    expect_rows(self.path.text, "PRAGMA journal_mode; PRAGMA user_version", "wal;4");
    append_and_wait(&self, (hg_ledger_row){"text", .energy_uj = 70, .has_tokens = true, .tokens_in = 40,
                                           .tokens_out = 5, .tokens_cached = 32, .decode_uj = 60, .audio_us = 1500000});
    expect_rows(self.path.text,
                "SELECT tokens_in, tokens_out, tokens_cached, prefill_uj, decode_uj, audio_seconds FROM requests ORDER "
                "BY started_us",
                "40|5|32|10|60|1.5;NULL|NULL|NULL|NULL|NULL|NULL");
    hg_ledger_close(self.ledger);
}

static void text_stays_text(void **state) {
    book self;
    open_book(&self, *state, usual);
    char cut_in_a_letter[2 * HG_ROW_MAX_TEXT_BYTES] = "a";
    for (size_t at = 1; at + 2 < sizeof cut_in_a_letter; at += 2) memcpy(cut_in_a_letter + at, "é", sizeof "é");
    append(&self, answered("'); DROP TABLE request_rows; --", 1));
    append(&self, answered("b\xff\xc0\xafü", 1));
    append(&self, answered(cut_in_a_letter, 1));
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT model FROM requests LIMIT 2", "'); DROP TABLE request_rows; --;b???ü");
    expect_rows(self.path.text, "SELECT length(CAST(model AS BLOB)), substr(model, -2) FROM requests LIMIT 2, 1",
                "256|é?");
}

static void *append_many(void *context) {
    for (int i = 1; i <= 2000; i++) append(context, answered("m", i));
    return NULL;
}

static void rows_from_many_threads_all_arrive_and_outlast_a_restart(void **state) {
    book self;
    for (int start = 0; start < 2; start++) {
        open_book(&self, *state, usual);
        self.next_id = start * 8000;
        pthread_t threads[4];
        for (size_t i = 0; i < HG_COUNT(threads); i++) pthread_create(&threads[i], NULL, append_many, &self);
        for (size_t i = 0; i < HG_COUNT(threads); i++) pthread_join(threads[i], NULL);
        hg_ledger_close(self.ledger);
        assert_int_equal(self.committed, 8000);
    }
    expect_rows(self.path.text, "SELECT count(*), sum(energy_uj) FROM requests", "16000|16008000");
}

static void while_locked_it_refuses_and_then_writes_the_refused_rows(void **state) {
    book self;
    open_book(&self, *state, usual);
    sqlite3 *other = lock_for_writing(self.path.text);
    append_and_wait(&self, answered("m", 7));
    hg_error err;
    expect_error(hg_ledger_check(self.ledger, &err), HG_BUSY, &err, "another program has it locked");
    append(&self, (hg_ledger_row){.status = HG_ROW_STATUS_HUNG_UP});
    for (int i = 0; i < 5; i++) append(&self, answered("m", 0));
    assert_int_equal(self.refused, 7);
    assert_non_null(strstr(self.last_failure.text, "the ledger cannot be written"));

    sqlite3_close(other);
    test_wait_until(is_up(&self));
    append_and_wait(&self, answered("m", 9));
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT status, energy_uj FROM requests", "503|7;499|0;503|0;503|0;200|9");
    assert_non_null(strstr(self.news, "requests get 503"));
    assert_non_null(strstr(self.news, "can be written again; 3 refused requests have no row"));
}

static void a_short_lock_is_waited_out(void **state) {
    book self;
    hg_error err;
    expect_ok(try_open(&self, *state, "ledger.db", (hg_ledger_options){.lock_wait_ms = 60000}, &err), &err);
    sqlite3 *other = lock_for_writing(self.path.text);
    append(&self, answered("m", 1));
    usleep(20000);
    assert_int_equal(self.committed + self.refused, 0);
    sqlite3_close(other);
    hg_ledger_close(self.ledger);
    assert_int_equal(self.committed, 1);
}

static void a_full_disk_loses_nothing_and_is_recovered_from(void **state) {
    book self;
    open_book(&self, *state, usual);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){512 << 10, before.rlim_max});
    for (int i = 0; i < 1000 && !self.refused; i++) append_and_wait(&self, answered("m", 1));
    setrlimit(RLIMIT_FSIZE, &before);
    assert_true(self.committed > 0 && self.refused == 1);

    test_wait_until(is_up(&self));
    hg_ledger_close(self.ledger);
    char wanted[32];
    snprintf(wanted, sizeof wanted, "200|%d;503|1;ok", self.committed);
    expect_rows(self.path.text, "SELECT status, count(*) FROM requests GROUP BY 1; PRAGMA integrity_check", wanted);
}

static void a_ledger_that_is_moved_away_keeps_its_rows_and_another_starts(void **state) {
    book self;
    open_book(&self, *state, usual);
    append_and_wait(&self, answered("before", 1));
    scratch_path archive = scratch_join(*state, "archive.db");
    assert_int_equal(rename(self.path.text, archive.text), 0);
    append_and_wait(&self, answered("after", 1));
    expect_rows(archive.text, "SELECT model FROM requests", "before");
    expect_rows(self.path.text, "SELECT model FROM requests", "after");
    assert_int_equal(unlink(self.path.text), 0);
    append_and_wait(&self, answered("last", 1));
    expect_rows(self.path.text, "SELECT model FROM requests", "last");
    hg_ledger_close(self.ledger);
}

static void a_reader_in_a_ledger_that_is_moved_or_deleted_harms_neither_file(void **state) {
    book self;
    open_book(&self, *state, usual);
    scratch_path archive = scratch_join(*state, "archive.db");
    for (int is_deleted = 0; is_deleted < 2; is_deleted++) {
        sqlite3 *reader;
        sqlite3_open(self.path.text, &reader);
        assert_int_equal(sqlite3_exec(reader, "BEGIN; SELECT count(*) FROM requests", NULL, NULL, NULL), SQLITE_OK);
        for (int i = 0; i < 50; i++) append_and_wait(&self, answered("before", 1));
        assert_int_equal(is_deleted ? unlink(self.path.text) : rename(self.path.text, archive.text), 0);
        append_and_wait(&self, answered("after", 1));
        assert_int_equal(sqlite3_exec(reader, "SELECT count(*) FROM events", NULL, NULL, NULL), SQLITE_OK);
        sqlite3_close(reader);
        expect_rows(self.path.text, "SELECT model FROM requests", "after");
    }
    hg_ledger_close(self.ledger);
    assert_int_equal(self.refused, 0);
    expect_rows(archive.text, "SELECT model, count(*) FROM requests; PRAGMA integrity_check", "before|50;ok");
}

static bool file_holds(const char *path, const char *text) {
    size_t bytes;
    char *content = test_file_read(path, &bytes);
    bool is_there = memmem(content, bytes, text, strlen(text));
    free(content);
    return is_there;
}

static void after_a_pause_the_file_holds_the_rows_without_its_log(void **state) {
    book self;
    open_book(&self, *state, usual);
    append_and_wait(&self, answered("unmistakable", 1));
    test_wait_until(file_holds(self.path.text, "unmistakable"));
    hg_ledger_close(self.ledger);
}

static void expect_refused_untouched(const char *folder, const char *name, hg_status wanted, const char *words) {
    size_t bytes, bytes_after;
    char *before = test_file_read(scratch_join(folder, name).text, &bytes);
    book self;
    hg_error err;
    expect_error(try_open(&self, folder, name, usual, &err), wanted, &err, words);
    assert_non_null(strstr(err.text, name));
    char *after = test_file_read(self.path.text, &bytes_after);
    assert_int_equal(bytes_after, bytes);
    assert_memory_equal(after, before, bytes);
    free(before);
    free(after);
}

static void foreign_newer_and_broken_files_are_refused_untouched(void **state) {
    scratch_write(*state, "notes.txt", "Dear diary,\n");
    expect_refused_untouched(*state, "notes.txt", HG_INVALID, "not a helmgemm ledger");
    query(scratch_join(*state, "shop.db").text, "CREATE TABLE requests (x)");
    expect_refused_untouched(*state, "shop.db", HG_INVALID, "another program's database");

    book self;
    open_book(&self, *state, usual);
    hg_ledger_close(self.ledger);
    query(self.path.text, "PRAGMA user_version = 99");
    expect_refused_untouched(*state, "ledger.db", HG_UNSUPPORTED, "its version is 99");
    sqlite3 *crashed; /* it leaves its log behind */
    sqlite3_open(self.path.text, &crashed);
    sqlite3_db_config(crashed, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    assert_int_equal(sqlite3_exec(crashed, "PRAGMA user_version = 100", NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(crashed);
    expect_refused_untouched(*state, "ledger.db", HG_UNSUPPORTED, "its version is 100");
    expect_rows(self.path.text, "PRAGMA user_version", "100");
    assert_int_equal(truncate(self.path.text, 2000), 0);
    expect_refused_untouched(*state, "ledger.db", HG_IO, "malformed");
}

static void places_that_cannot_be_written_are_refused(void **state) {
    book self, second;
    hg_error err;
    scratch_write(*state, "folder/file", "");
    expect_error(try_open(&self, *state, "folder", usual, &err), HG_IO, &err, "Is a directory");
    expect_error(try_open(&self, *state, "folder/file/ledger.db", usual, &err), HG_IO, &err, "Not a directory");
    assert_int_equal(mkfifo(scratch_join(*state, "pipe").text, 0600), 0);
    expect_error(try_open(&self, *state, "pipe", usual, &err), HG_INVALID, &err, "not a regular file");

    open_book(&self, *state, usual);
    expect_error(try_open(&second, *state, "ledger.db", usual, &err), HG_BUSY, &err, "another server is using it");
    hg_ledger_close(self.ledger);
    sqlite3 *other = lock_for_writing(self.path.text);
    expect_error(try_open(&second, *state, "ledger.db", usual, &err), HG_BUSY, &err, "another program has it locked");
    sqlite3_close(other);

    chmod(*state, 0755);
    chmod(scratch_join(*state, "folder").text, 0555);
    chmod(self.path.text, 0444);
    bool is_root = geteuid() == 0; /* whom permissions do not bind */
    if (is_root) assert_int_equal(seteuid(NOBODY), 0);
    hg_status status = try_open(&second, *state, "ledger.db", usual, &err);
    hg_error folder_err;
    hg_status folder_status = try_open(&second, *state, "folder/new/ledger.db", usual, &folder_err);
    if (is_root) assert_int_equal(seteuid(0), 0);
    chmod(scratch_join(*state, "folder").text, 0755);
    expect_error(folder_status, HG_IO, &folder_err, "folder/new cannot be made: Permission denied");
    expect_error(status, HG_IO, &err, "cannot be opened for writing: Permission denied");
}

static void migrations_apply_all_or_none(void **state) {
    book self;
    open_book(&self, *state, usual);
    hg_ledger_close(self.ledger);
    unlink(self.path.text);

    const char *migrations[] = {hg_schema_current().migrations[0], "ALTER TABLE request_rows ADD note", "NONSENSE"};
    sqlite3 *db;
    sqlite3_open(self.path.text, &db);
    hg_error err;
    expect_ok(hg_schema_migrate(db, (hg_schema){migrations, 1}, &err), &err);
    expect_error(hg_schema_migrate(db, (hg_schema){migrations, 3}, &err), HG_IO, &err, "migrating to version 3");
    sqlite3_close(db);
    query(self.path.text,
          "INSERT INTO request_rows (id, started_us, model, status, plan, queue_us, compute_us, energy_uj,"
          " energy_source, batch_size) VALUES ('id', 0, 'old', 200, 'cpu-f32', 1, 2, 3, 'model', 1)");
    expect_rows(self.path.text,
                "PRAGMA user_version; SELECT count(*) FROM pragma_table_info('request_rows') WHERE name = 'note'",
                "1;0");

    open_book(&self, *state, usual);
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT model, energy_uj, decode_uj FROM requests", "old|3|NULL");
}

static void the_default_place_follows_the_xdg_specification(void **state) {
    (void)state;
    hg_ledger_path path;
    hg_error err;
    setenv("HOME", "/home/ada", 1);
    setenv("XDG_STATE_HOME", "/state", 1);
    expect_ok(hg_ledger_default_path(&path, &err), &err);
    assert_string_equal(path.text, "/state/helmgemm/ledger.db");
    setenv("XDG_STATE_HOME", "relative", 1);
    expect_ok(hg_ledger_default_path(&path, &err), &err);
    assert_string_equal(path.text, "/home/ada/.local/state/helmgemm/ledger.db");
    unsetenv("HOME");
    expect_error(hg_ledger_default_path(&path, &err), HG_NOT_FOUND, &err, "--db");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_row_can_be_read_as_soon_as_its_caller_is_told),
        scratch_test(text_stays_text),
        scratch_test(rows_from_many_threads_all_arrive_and_outlast_a_restart),
        scratch_test(while_locked_it_refuses_and_then_writes_the_refused_rows),
        scratch_test(a_short_lock_is_waited_out),
        scratch_test(a_full_disk_loses_nothing_and_is_recovered_from),
        scratch_test(a_ledger_that_is_moved_away_keeps_its_rows_and_another_starts),
        scratch_test(a_reader_in_a_ledger_that_is_moved_or_deleted_harms_neither_file),
        scratch_test(after_a_pause_the_file_holds_the_rows_without_its_log),
        scratch_test(foreign_newer_and_broken_files_are_refused_untouched),
        scratch_test(places_that_cannot_be_written_are_refused),
        scratch_test(migrations_apply_all_or_none),
        cmocka_unit_test(the_default_place_follows_the_xdg_specification),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
