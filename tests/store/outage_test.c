/* The ledger on a disk that fills or hangs, and beside readers that take their time. */
#include "tests/store/book.h"
#include "tests/store/faulty_disk.h"

enum { STALL_MS = 500, SMALL_LOG_BYTES = 256 << 10, PAGE_BYTES = 4096 };

static const char outages[] = "SELECT DISTINCT kind FROM events WHERE kind LIKE 'ledger%'";

static void append_metered(book *self, int second) {
    hg_ledger_row row = metered("ada", NOON_US + second * INT64_C(1000000), 10);
    append_and_wait(self, row);
    settle(self, &row);
}

/* The first row is in the commit that hangs, the second waits behind it, and the third comes afterwards. */
static void check_hang(const char *folder, bool hangs_in_sync, disk_mood ending) {
    faulty_disk *disk = faulty_disk_install();
    _Atomic disk_mood *mood = hangs_in_sync ? &disk->syncs : &disk->writes;
    book self;
    open_book(&self, folder,
              (hg_ledger_options){.stall_ms = STALL_MS, .max_held_entries = 100, .syncs_commits = hangs_in_sync});
    *mood = DISK_HANGS;
    append(&self, answered("first", 0));
    test_wait_until(disk->hung_count);
    append_metered(&self, 1);
    test_wait_until(self.refused == 2);
    hg_error err;
    expect_error(hg_ledger_check(self.ledger, &err), HG_BUSY, &err, "its disk has not answered for 0.5 seconds");
    append_metered(&self, 2);

    *mood = ending;
    test_wait_until(!disk->hung_count);
    *mood = DISK_WORKS;
    test_wait_until(is_up(&self));
    append_metered(&self, 3);
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT status, state FROM requests",
                "503|settled;503|settled;503|settled;200|settled");
    expect_rows(self.path.text, outages, "ledger_down;ledger_back");
    expect_balanced(self.path.text);
}

static void a_write_that_hangs_is_not_waited_for(void **state) { check_hang(*state, false, DISK_WORKS); }
static void a_sync_that_hangs_is_not_waited_for(void **state) { check_hang(*state, true, DISK_WORKS); }
static void a_write_that_hangs_and_then_fails_counts_nothing_twice(void **state) {
    check_hang(*state, false, DISK_FAILS);
}
static void a_sync_that_hangs_and_then_fails_counts_nothing_twice(void **state) {
    check_hang(*state, true, DISK_FAILS);
}

static void a_long_outage_joins_idle_windows_and_keeps_the_balance(void **state) {
    faulty_disk *disk = faulty_disk_install();
    book self;
    open_book(&self, *state, (hg_ledger_options){.lock_wait_ms = 60000, .max_held_entries = 10});
    disk->writes = DISK_FAILS;
    append_metered(&self, 0);
    assert_non_null(strstr(self.last_failure.text, "disk is full"));
    for (int i = 0; i < 5000; i++) {
        hg_ledger_close_window(self.ledger, &(hg_closing){.window = {CARD, NOON_US + i, 1, 7, .idle_uj = 7}});
        hg_ledger_note(self.ledger, &(hg_event){.kind = "noise"});
        append(&self, answered("refused", 0));
    }
    append_metered(&self, 1);
    disk->writes = DISK_WORKS;
    test_wait_until(is_up(&self));
    hg_ledger_close(self.ledger);

    expect_rows(self.path.text,
                "SELECT count(*) < 10, sum(duration_us), sum(meter_uj) FROM balance WHERE device = 'cuda:0';"
                "SELECT count(*) < 10, sum(energy_uj) FROM requests; SELECT count(*) < 10 FROM events",
                "1|5000|35000;1|20;1");
    assert_non_null(strstr(self.news, "events were dropped"));
    expect_balanced(self.path.text);
}

static void joined_windows_keep_their_quarter_hours_and_their_gaps(void **state) {
    faulty_disk *disk = faulty_disk_install();
    book self;
    open_book(&self, *state, (hg_ledger_options){.lock_wait_ms = 60000, .max_held_entries = 1});
    disk->writes = DISK_FAILS;
    append_metered(&self, 0);
    for (int64_t second = 0; second < 2700; second++) {
        hg_meter_window window = {CARD, NOON_US + second * 1000000, 1000000, 7, .idle_uj = 7, .is_gap = second == 1000};
        hg_ledger_close_window(self.ledger, &(hg_closing){.window = window});
    }
    disk->writes = DISK_WORKS;
    test_wait_until(is_up(&self));
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT meter_uj, modelled_uj FROM balance_by_quarter_hour WHERE device = 'cuda:0'",
                "6300|0;6300|7;6300|0");
}

static size_t log_bytes(const char *folder) {
    struct stat about;
    assert_int_equal(stat(scratch_join(folder, "ledger.db-wal").text, &about), 0);
    return about.st_size;
}

/* With no pause between the commits, in which the log could start again by chance. */
static void commit_many(book *self, int count) {
    for (int i = 0; i < count && !self->refused; i++) {
        int told = self->committed;
        append(self, answered("m", 0));
        while (self->committed == told && !self->refused) sched_yield();
    }
}

static void the_log_is_bounded_but_for_a_reader_who_holds_up_nothing(void **state) {
    faulty_disk_install();
    book self;
    open_book(&self, *state, (hg_ledger_options){.max_log_bytes = SMALL_LOG_BYTES});
    commit_many(&self, 300);
    assert_in_range(log_bytes(*state), 0, 2 * SMALL_LOG_BYTES);

    sqlite3 *reader;
    sqlite3_open(self.path.text, &reader);
    assert_int_equal(sqlite3_exec(reader, "BEGIN; SELECT count(*) FROM requests", NULL, NULL, NULL), SQLITE_OK);
    commit_many(&self, 300);
    assert_true(log_bytes(*state) > 300 * PAGE_BYTES);
    sqlite3_close(reader);
    test_wait_until((commit_many(&self, 1), log_bytes(*state) <= 2 * SMALL_LOG_BYTES));
    assert_int_equal(self.refused, 0);
    hg_ledger_close(self.ledger);
}

static void check_stuck_checkpoint(const char *folder, disk_mood mood) {
    faulty_disk *disk = faulty_disk_install();
    book self;
    open_book(&self, folder,
              (hg_ledger_options){.stall_ms = STALL_MS, .max_held_entries = 9, .max_log_bytes = 8 * SMALL_LOG_BYTES});
    disk->syncs = mood;
    commit_many(&self, 1000);
    assert_int_equal(self.refused, 1);
    assert_in_range(log_bytes(folder), 0, 9 * SMALL_LOG_BYTES);
    disk->syncs = DISK_WORKS;
    test_wait_until(is_up(&self));
    hg_ledger_close(self.ledger);
    expect_rows(self.path.text, "SELECT count(*) FROM requests WHERE status = 503", "1");
    expect_balanced(self.path.text);
}

static void a_checkpoint_that_hangs_stops_commits_before_the_log_grows(void **state) {
    check_stuck_checkpoint(*state, DISK_HANGS);
}
static void so_does_one_that_fails(void **state) { check_stuck_checkpoint(*state, DISK_FAILS); }

static void commits_sync_the_disk_only_if_asked_to(void **state) {
    for (int syncs_commits = 0; syncs_commits < 2; syncs_commits++) {
        faulty_disk *disk = faulty_disk_install();
        book self;
        open_book(&self, *state, (hg_ledger_options){.syncs_commits = syncs_commits});
        self.next_id = 1000 * syncs_commits;
        commit_many(&self, 300);
        /* A log that starts again is synced once. */
        assert_in_range(disk->writer_sync_count, syncs_commits ? 300 : 0, syncs_commits ? 330 : 30);
        hg_ledger_close(self.ledger);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_write_that_hangs_is_not_waited_for),
        scratch_test(a_sync_that_hangs_is_not_waited_for),
        scratch_test(a_write_that_hangs_and_then_fails_counts_nothing_twice),
        scratch_test(a_sync_that_hangs_and_then_fails_counts_nothing_twice),
        scratch_test(a_long_outage_joins_idle_windows_and_keeps_the_balance),
        scratch_test(joined_windows_keep_their_quarter_hours_and_their_gaps),
        scratch_test(the_log_is_bounded_but_for_a_reader_who_holds_up_nothing),
        scratch_test(a_checkpoint_that_hangs_stops_commits_before_the_log_grows),
        scratch_test(so_does_one_that_fails),
        scratch_test(commits_sync_the_disk_only_if_asked_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
