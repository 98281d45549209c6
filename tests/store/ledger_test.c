/* The ledger's writer and schema, on real files. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "store/ledger.h"
#include "store/place.h"
#include "store/schema.h"
#include "tests/scratch.h"
#include "tests/server/http/client.h"
#include "tests/store/query.h"
#include "tests/support/files.h"

enum { LOCK_WAIT_MS = 20, MAX_HELD_ROWS = 4, NOBODY = 65534 };

typedef struct {
    scratch_path path;
    hg_ledger *ledger;
    atomic_int next_id, committed, refused;
    pthread_mutex_t mutex;
    char news[4096];
    hg_error last_failure;
} book;

static void keep_news(void *context, const char *text) {
    book *self = context;
    pthread_mutex_lock(&self->mutex);
    size_t used = strlen(self->news);
    snprintf(self->news + used, sizeof self->news - used, "%s\n", text);
    pthread_mutex_unlock(&self->mutex);
}

static void count_outcome(void *context, const hg_error *failure) {
    book *self = context;
    if (failure) self->last_failure = *failure;
    ++*(failure ? &self->refused : &self->committed);
}

static hg_status try_open(book *self, const char *folder, const char *name, int lock_wait_ms, hg_error *err) {
    *self = (book){.path = scratch_join(folder, name), .mutex = PTHREAD_MUTEX_INITIALIZER};
    hg_ledger_options options = {.path = self->path.text,
                                 .lock_wait_ms = lock_wait_ms,
                                 .max_held_entries = MAX_HELD_ROWS + 1,
                                 .on_news = keep_news,
                                 .context = self};
    return hg_ledger_open(&options, &self->ledger, err);
}

static void open_book(book *self, const char *folder) {
    hg_error err;
    expect_ok(try_open(self, folder, "ledger.db", LOCK_WAIT_MS, &err), &err);
}

static void append(book *self, hg_ledger_row row) {
    if (!row.id[0]) snprintf(row.id, sizeof row.id, "%08d", self->next_id++);
    hg_ledger_append(self->ledger, &row, count_outcome, self);
}

static void append_and_wait(book *self, hg_ledger_row row) {
    int told = self->committed + self->refused;
    append(self, row);
    test_wait_until(self->committed + self->refused > told);
}

static hg_ledger_row answered(const char *model, int64_t energy_uj) {
    return (hg_ledger_row){
        .model = model, .status = 200, .batch_size = 1, .energy_uj = energy_uj, .energy_source = "model"};
}

static bool is_up(book *self) { return hg_ledger_check(self->ledger, &(hg_error){""}) == HG_OK; }

static void a_row_can_be_read_as_soon_as_its_caller_is_told(void **state) {
    book self;
    hg_error err;
    expect_ok(try_open(&self, *state, "new/folders/ledger.db", LOCK_WAIT_MS, &err), &err);
    append_and_wait(&self, (hg_ledger_row){"id", "mine", NULL, "/route", "bert", 200, 1700000000999999, "cpu-f32", 11,
                                           22, 3, 5000000000, .energy_source = "rapl+nvml"});
    expect_rows(self.path.text,
                "SELECT id, started_at, tenant, model, route, status, plan, queue_us, compute_us, tokens_in,"
                " tokens_out, energy_uj, energy_source, settled, batch_size, caller_id, started_us FROM requests",
                "id|2023-11-14 22:13:20.999|default|bert|/route|200|cpu-f32|11|22|NULL|NULL|5000000000|rapl+nvml|1|3|"
                "mine|1700000000999999");
    expect_rows(self.path.text, "PRAGMA journal_mode; PRAGMA user_version", "wal;3");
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
    open_book(&self, *state);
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
        open_book(&self, *state);
        self.next_id = start * 8000;
        pthread_t threads[4];
        for (size_t i = 0; i < HG_COUNT(threads); i++) pthread_create(&threads[i], NULL, append_many, &self);
        for (size_t i = 0; i < HG_COUNT(threads); i++) pthread_join(threads[i], NULL);
        hg_ledger_close(self.ledger);
        assert_int_equal(self.committed, 8000);
    }
    expect_rows(self.path.text, "SELECT count(*), sum(energy_uj) FROM requests", "16000|16008000");
}

static void a_killed_writer_loses_no_row_that_it_confirmed(void **state) {
    pid_t child = fork();
    if (child == 0) {
        book self;
        open_book(&self, *state);
        for (int i = 0; i < 100; i++) append(&self, answered("m", 1));
        test_wait_until(self.committed == 100);
        raise(SIGKILL);
    }
    int ending;
    assert_int_equal(waitpid(child, &ending, 0), child);
    assert_int_equal(WTERMSIG(ending), SIGKILL);
    book self;
    open_book(&self, *state);
    expect_rows(self.path.text, "SELECT count(*) FROM requests; PRAGMA integrity_check", "100;ok");
    hg_ledger_close(self.ledger);
}

static void a_reader_in_a_long_query_holds_nothing_up(void **state) {
    book self;
    open_book(&self, *state);
    sqlite3 *reader;
    sqlite3_open(self.path.text, &reader);
    assert_int_equal(sqlite3_exec(reader, "BEGIN; SELECT count(*) FROM requests", NULL, NULL, NULL), SQLITE_OK);
    append_and_wait(&self, answered("m", 1));
    assert_int_equal(self.committed, 1);
    sqlite3_close(reader);
    hg_ledger_close(self.ledger);
}

static void while_locked_it_refuses_and_then_writes_the_refused_rows(void **state) {
    book self;
    open_book(&self, *state);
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
    expect_ok(try_open(&self, *state, "ledger.db", 60000, &err), &err);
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
    open_book(&self, *state);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){512 << 10, usual.rlim_max});
    for (int i = 0; i < 1000 && !self.refused; i++) append_and_wait(&self, answered("m", 1));
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_true(self.committed > 0 && self.refused == 1);

    test_wait_until(is_up(&self));
    hg_ledger_close(self.ledger);
    char wanted[32];
    snprintf(wanted, sizeof wanted, "200|%d;503|1;ok", self.committed);
    expect_rows(self.path.text, "SELECT status, count(*) FROM requests GROUP BY 1; PRAGMA integrity_check", wanted);
}

static void a_ledger_that_is_moved_away_keeps_its_rows_and_another_starts(void **state) {
    book self;
    open_book(&self, *state);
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

static bool file_holds(const char *path, const char *text) {
    size_t bytes;
    char *content = test_file_read(path, &bytes);
    bool is_there = memmem(content, bytes, text, strlen(text));
    free(content);
    return is_there;
}

static void after_a_pause_the_file_holds_the_rows_without_its_log(void **state) {
    book self;
    open_book(&self, *state);
    append_and_wait(&self, answered("unmistakable", 1));
    test_wait_until(file_holds(self.path.text, "unmistakable"));
    hg_ledger_close(self.ledger);
}

static void expect_refused_untouched(const char *folder, const char *name, hg_status wanted, const char *words) {
    size_t bytes, bytes_after;
    char *before = test_file_read(scratch_join(folder, name).text, &bytes);
    book self;
    hg_error err;
    expect_error(try_open(&self, folder, name, LOCK_WAIT_MS, &err), wanted, &err, words);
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
    open_book(&self, *state);
    hg_ledger_close(self.ledger);
    query(self.path.text, "PRAGMA user_version = 99");
    expect_refused_untouched(*state, "ledger.db", HG_UNSUPPORTED, "its version is 99");
    assert_int_equal(truncate(self.path.text, 2000), 0);
    expect_refused_untouched(*state, "ledger.db", HG_IO, "malformed");
}

static void places_that_cannot_be_written_are_refused(void **state) {
    book self, second;
    hg_error err;
    scratch_write(*state, "folder/file", "");
    expect_error(try_open(&self, *state, "folder", 0, &err), HG_IO, &err, "Is a directory");
    expect_error(try_open(&self, *state, "folder/file/ledger.db", 0, &err), HG_IO, &err, "Not a directory");
    assert_int_equal(mkfifo(scratch_join(*state, "pipe").text, 0600), 0);
    expect_error(try_open(&self, *state, "pipe", 0, &err), HG_INVALID, &err, "not a regular file");

    open_book(&self, *state);
    expect_error(try_open(&second, *state, "ledger.db", 0, &err), HG_BUSY, &err, "another server is using it");
    hg_ledger_close(self.ledger);
    sqlite3 *other = lock_for_writing(self.path.text);
    expect_error(try_open(&second, *state, "ledger.db", 0, &err), HG_BUSY, &err, "another program has it locked");
    sqlite3_close(other);

    chmod(*state, 0755);
    chmod(scratch_join(*state, "folder").text, 0555);
    chmod(self.path.text, 0444);
    bool is_root = geteuid() == 0; /* whom permissions do not bind */
    if (is_root) assert_int_equal(seteuid(NOBODY), 0);
    hg_status status = try_open(&second, *state, "ledger.db", 0, &err);
    hg_error folder_err;
    hg_status folder_status = try_open(&second, *state, "folder/new/ledger.db", 0, &folder_err);
    if (is_root) assert_int_equal(seteuid(0), 0);
    chmod(scratch_join(*state, "folder").text, 0755);
    expect_error(folder_status, HG_IO, &folder_err, "folder/new cannot be made: Permission denied");
    expect_error(status, HG_IO, &err, "cannot be opened for writing: Permission denied");
}

static void migrations_apply_all_or_none(void **state) {
    book self;
    open_book(&self, *state);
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

    open_book(&self, *state);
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
        scratch_test(a_killed_writer_loses_no_row_that_it_confirmed),
        scratch_test(a_reader_in_a_long_query_holds_nothing_up),
        scratch_test(while_locked_it_refuses_and_then_writes_the_refused_rows),
        scratch_test(a_short_lock_is_waited_out),
        scratch_test(a_full_disk_loses_nothing_and_is_recovered_from),
        scratch_test(a_ledger_that_is_moved_away_keeps_its_rows_and_another_starts),
        scratch_test(after_a_pause_the_file_holds_the_rows_without_its_log),
        scratch_test(foreign_newer_and_broken_files_are_refused_untouched),
        scratch_test(places_that_cannot_be_written_are_refused),
        scratch_test(migrations_apply_all_or_none),
        cmocka_unit_test(the_default_place_follows_the_xdg_specification),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
