/* Settlement, sums and recovery. A copy of a live ledger is what a crash at that moment would leave. */
#include <unistd.h>

#include "base/mix.h"
#include "tests/store/book.h"
#include "tests/support/files.h"

static const hg_ledger_options usual = {.lock_wait_ms = 60000};

/* Gives the path of the copy, once a server has started on it and stopped. */
static scratch_path crash_and_restart(book *self, const char *folder) {
    scratch_path path = scratch_join(folder, "crashed.db");
    unlink(path.text);
    flush(self);
    char *copy = sqlite3_mprintf("VACUUM INTO %Q", path.text);
    query(self->path.text, copy);
    sqlite3_free(copy);
    book next;
    hg_error err;
    expect_ok(try_open(&next, folder, "crashed.db", usual, &err), &err);
    hg_ledger_close(next.ledger);
    return path;
}

static void close_window(book *self, size_t meter, int second, hg_settlement settlement) {
    hg_layer_share layer = {settlement.model, settlement.plan, "fc", "int8", 5, settlement.window_uj};
    hg_meter_window window = {
        meter, NOON_US + second * INT64_C(1000000), 1000000, settlement.window_uj + 6, settlement.window_uj, 1, 2, 3,
        false};
    hg_ledger_close_window(self->ledger, &(hg_closing){window, 1, 1, &settlement, &layer});
}

static hg_settlement chat(const char *id, bool is_final, int64_t window_uj, size_t count, const hg_share *shares) {
    return (hg_settlement){id,        "ada", "llama", "/chat",         "p1", NOON_US, is_final,
                           window_uj, 30,    count,   .shares = shares};
}

static void append_chat(book *self, const char *id) {
    hg_ledger_row row = {.tenant = "ada",
                         .model = "llama",
                         .plan = "p1",
                         .status = 200,
                         .started_us = NOON_US,
                         .compute_us = 2500000,
                         .batch_size = 1,
                         .energy_uj = 600,
                         .has_tokens = true,
                         .tokens_in = 7,
                         .tokens_out = 9,
                         .decode_uj = 300,
                         .energy_source = "rapl+simulated",
                         .share_count = 2,
                         .shares = {{CPU, 40, 400, 0, 0}, {FPGA, 10, 200, 0, 0}}};
    snprintf(row.id, sizeof row.id, "%s", id);
    append_and_wait(self, row);
}

static void a_row_is_provisional_until_its_last_window_closes(void **state) {
    static const char sql[] = "SELECT state, settled, energy_uj, energy_source, modelled_uj, simulated_uj, decode_uj"
                              " FROM requests; SELECT requests, tokens_out, energy_uj FROM requests_by_day";
    book self;
    open_book(&self, *state, usual);
    append_chat(&self, "a");
    const hg_share shares[] = {{CPU, 40, 100, 25, 0}, {FPGA, 10, 50, 0, 0}};
    close_window(&self, CPU, 0, chat("a", false, 100, 1, shares));
    flush(&self);
    expect_rows(self.path.text, sql, "provisional|0|600|rapl+simulated|0|200|300;1|9|600");
    close_window(&self, FPGA, 0, chat("a", true, 50, 2, shares));
    hg_ledger_close(self.ledger);

    expect_rows(self.path.text, sql, "settled|1|150|model+rapl+simulated|25|50|30;1|9|150");
    expect_rows(self.path.text, "SELECT device, source, busy_ns, energy_uj, simulated_uj FROM request_devices",
                "cpu|rapl|40|100|0;fpga:0|simulated|10|50|50");
    expect_rows(self.path.text, "SELECT * FROM balance WHERE window = 1",
                "rapl|1|106|100|1|2|3|2099-03-01 12:00:00.000|4076049600000000|1000000|cpu|rapl|0|host|boot|1");
    expect_rows(self.path.text, "SELECT started_at, layer, device, precision, energy_uj FROM layers_by_day",
                "2099-03-01 00:00:00|fc|cpu|int8|100;2099-03-01 00:00:00|fc|fpga:0|int8|50");
    expect_rows(self.path.text, "SELECT kind FROM events; SELECT count(*) FROM open_requests", "start;flush;stop;0");
    expect_balanced(self.path.text);
}

static void a_crash_keeps_what_was_charged_and_prices_the_rest_as_the_reply_did(void **state) {
    book self;
    open_book(&self, *state, usual);
    close_window(&self, CPU, 0, chat("answered", false, 70, 1, &(hg_share){CPU, 30, 70, 0, 0}));
    close_window(&self, CARD, 0, chat("cut off", false, 11, 1, &(hg_share){CARD, 5, 11, 0, 0}));
    hg_ledger_close_window(self.ledger, &(hg_closing){.window = {FPGA, NOON_US - 1, .duration_us = 1}});
    append_chat(&self, "answered");
    scratch_path path = crash_and_restart(&self, *state);

    /* A quarter of its time on the CPU, and all of that on the FPGA, lay in no closed window. */
    expect_rows(path.text, "SELECT id, state, status, tenant, energy_uj, modelled_uj, decode_uj FROM requests",
                "answered|recovered|200|ada|370|100|185;cut off|unanswered|0|ada|11|0|30");
    expect_rows(
        path.text, "SELECT window, device, source, started_at, duration_us, meter_uj FROM balance WHERE gap",
        "4|cpu|model|2099-03-01 12:00:01.000|1500000|100;5|fpga:0|simulated|2099-03-01 12:00:00.000|2500000|200");
    expect_rows(path.text, "SELECT run, kind FROM events WHERE kind != 'flush'", "1|start;1|crash;2|start;2|stop");
    expect_balanced(path.text);
    hg_ledger_close(self.ledger);
    expect_balanced(self.path.text);
    assert_string_equal(query(path.text, "SELECT id, ledger_id FROM runs WHERE run = 1").text,
                        query(self.path.text, "SELECT id, ledger_id FROM runs").text);
}

static void window_numbers_do_not_repeat_once_all_windows_are_gone(void **state) {
    book self;
    for (int start = 0; start < 2; start++) {
        open_book(&self, *state, usual);
        query(self.path.text, "DELETE FROM window_rows");
        hg_ledger_close_window(self.ledger, &(hg_closing){.window = {CPU, NOON_US - start, .duration_us = 1}});
        hg_ledger_close(self.ledger);
    }
    expect_rows(self.path.text, "SELECT window FROM balance", "2");
}

static void a_ledger_that_takes_a_moved_ones_place_does_not_count_its_requests(void **state) {
    book self;
    open_book(&self, *state, usual);
    hg_ledger_row row = metered("ada", NOON_US, 40);
    append_and_wait(&self, row);
    scratch_path archive = scratch_join(*state, "archive.db");
    assert_int_equal(rename(self.path.text, archive.text), 0);
    settle(&self, &row);
    hg_ledger_close(self.ledger);
    expect_rows(archive.text, "SELECT state, energy_uj FROM requests", "recovered|40");
    expect_balanced(archive.text);
    expect_rows(self.path.text, "SELECT id FROM requests; SELECT requests_uj, other_uj FROM balance", "0|40");
    expect_rows(self.path.text, "SELECT total(energy_uj) FROM layers_by_day", "0.0");
}

/* A row's callback, in which the writer is between two transactions. */
static void copy_now(void *context, const hg_error *failure) {
    book *self = context;
    char *copy = sqlite3_mprintf("VACUUM INTO '%q.copy'", self->path.text);
    sqlite3 *db;
    sqlite3_open(self->path.text, &db);
    self->refused += failure || sqlite3_exec(db, copy, NULL, NULL, NULL) != SQLITE_OK;
    sqlite3_close(db);
    sqlite3_free(copy);
}

static void a_crowded_window_is_settled_in_slices_that_a_crash_cannot_lose(void **state) {
    enum { CROWD = 700 };
    static hg_ledger_row rows[CROWD];
    static hg_settlement settlements[CROWD];
    const hg_share share = {CPU, 1000, 3, 0, 0};
    book self, next;
    open_book(&self, *state, usual);
    sqlite3 *other = lock_for_writing(self.path.text); /* or all slices might pass before the last row */
    for (int i = 0; i < CROWD; i++) {
        append(&self, rows[i] = metered("ada", NOON_US + i, 50));
        settlements[i] =
            (hg_settlement){rows[i].id, "ada", "bert", NULL, "exact", NOON_US + i, true, 3, 0, 1, .shares = &share};
    }
    hg_layer_share layer = {"bert", "exact", "fc", "f32", 1, 2100};
    hg_ledger_close_window(self.ledger,
                           &(hg_closing){{CPU, NOON_US, 1, 2100, .requests_uj = 2100}, CROWD, 1, settlements, &layer});
    hg_ledger_append(self.ledger, &(hg_ledger_row){.id = "last"}, copy_now, &self);
    sqlite3_close(other);
    hg_ledger_close(self.ledger);
    assert_int_equal(self.refused, 0);
    expect_rows(self.path.text, "SELECT state, count(*) FROM requests WHERE energy_uj = 3; SELECT * FROM backlog",
                "settled|700");
    expect_balanced(self.path.text);

    hg_error err;
    expect_ok(try_open(&next, *state, "ledger.db.copy", usual, &err), &err);
    hg_ledger_close(next.ledger);
    expect_rows(next.path.text, "SELECT count(*), sum(state = 'recovered') > 256 FROM requests WHERE energy_uj = 3",
                "700|1");
    expect_balanced(next.path.text);
}

enum { MAX_FLIGHTS = 200 };

/* A plain model of the accounts: requests work on random meters, and each meter's windows take what has piled up. */
typedef struct {
    hg_ledger_row row;
    hg_share charged[METER_COUNT];
    int64_t unbooked_ns[METER_COUNT];
    bool is_live, is_answered;
    char tenant[16];
} flight;

typedef struct {
    book book;
    uint64_t random;
    int64_t now_us;
    flight flights[MAX_FLIGHTS];
} traffic;

static int64_t below(traffic *self, int64_t limit) { return hg_mix_bits(self->random += HG_MIX_STEP) % limit; }

static void begin_flight(traffic *self, flight *each) {
    static const int statuses[] = {200, 200, 200, 404, 499, 503};
    *each = (flight){.is_live = true,
                     .row = {.tenant = each->tenant,
                             .model = below(self, 2) ? "bert" : "whisper",
                             .plan = "p",
                             .status = statuses[below(self, HG_COUNT(statuses))],
                             .started_us = self->now_us,
                             .queue_us = below(self, 100),
                             .audio_us = below(self, 2) * 1500,
                             .has_tokens = below(self, 2),
                             .tokens_in = below(self, 100),
                             .tokens_out = below(self, 100),
                             .tokens_cached = below(self, 9),
                             .energy_source = "model"}};
    snprintf(each->tenant, sizeof each->tenant, "t%d", (int)below(self, 150));
    snprintf(each->row.id, sizeof each->row.id, "%08d", self->book.next_id++);
}

static void advance_flight(traffic *self, flight *each) {
    hg_ledger_row *row = &each->row;
    if (!each->is_live) begin_flight(self, each);
    if (each->is_answered) return;
    if (below(self, 4)) {
        each->unbooked_ns[below(self, METER_COUNT)] += 1 + below(self, 1000);
        row->batch_size = 1;
        row->compute_us++;
        return;
    }
    for (size_t meter = 0; meter < METER_COUNT; meter++) {
        int64_t busy_ns = each->unbooked_ns[meter] + each->charged[meter].busy_ns;
        if (busy_ns) row->shares[row->share_count++] = (hg_share){meter, busy_ns, 3 * busy_ns, 0, 0};
        row->energy_uj += 3 * busy_ns;
    }
    row->decode_uj = row->energy_uj / 3;
    append(&self->book, *row);
    each->is_answered = true;
    each->is_live = row->share_count > 0;
}

static void close_random_window(traffic *self) {
    static hg_settlement settlements[MAX_FLIGHTS];
    static hg_share shares[MAX_FLIGHTS][METER_COUNT];
    hg_closing closing = {{below(self, METER_COUNT), self->now_us, 1000, .idle_uj = below(self, 50),
                           .server_uj = below(self, 50), .is_gap = !below(self, 5)},
                          .settlements = settlements};
    hg_meter_window *window = &closing.window;
    for (flight *each = self->flights; each < self->flights + MAX_FLIGHTS; each++) {
        int64_t busy_ns = each->unbooked_ns[window->meter], window_uj = busy_ns * below(self, 5);
        hg_share *share = &each->charged[window->meter];
        *share = (hg_share){window->meter, share->busy_ns + busy_ns, share->energy_uj + window_uj,
                            share->modelled_uj + window->is_gap * window_uj, 0};
        each->unbooked_ns[window->meter] = 0;
        bool is_final =
            each->is_answered && !(each->unbooked_ns[CPU] + each->unbooked_ns[CARD] + each->unbooked_ns[FPGA]);
        if (!each->is_live || (!busy_ns && !is_final)) continue;
        hg_share *kept = shares[closing.settlement_count];
        size_t count = 0;
        int64_t energy_uj = 0;
        for (size_t meter = 0; meter < METER_COUNT; meter++) {
            if (each->charged[meter].busy_ns) kept[count++] = each->charged[meter];
            energy_uj += each->charged[meter].energy_uj;
        }
        settlements[closing.settlement_count++] =
            (hg_settlement){each->row.id, each->tenant, each->row.model, NULL,  "p",           each->row.started_us,
                            is_final,     window_uj,    energy_uj / 2,   count, .shares = kept};
        window->requests_uj += window_uj;
        each->is_live = !is_final;
    }
    window->meter_uj = window->requests_uj + window->idle_uj + window->server_uj;
    closing.layers = &(hg_layer_share){"bert", "p", "fc", "f32", 1, window->requests_uj};
    closing.layer_count = window->requests_uj > 0;
    hg_ledger_close_window(self->book.ledger, &closing);
}

static void random_traffic_balances_wherever_it_is_cut_off(void **state) {
    static traffic self = {.random = 7, .now_us = NOON_US};
    open_book(&self.book, *state, usual);
    for (int turn = 1; turn <= 60; turn++) {
        self.now_us += (below(&self, 3000) - 1000) * (below(&self, 9) ? 20000 : 40000000); /* the clock jumps, too */
        for (int64_t steps = below(&self, 300); steps; steps--)
            advance_flight(&self, &self.flights[below(&self, MAX_FLIGHTS)]);
        if (turn % 15 == 0) {
            scratch_path path = crash_and_restart(&self.book, *state);
            expect_balanced(path.text);
            expect_rows(path.text, "SELECT DISTINCT state FROM requests ORDER BY 1", "recovered;settled;unanswered");
            assert_int_equal(strtol(query(path.text, "SELECT count(*) FROM requests WHERE status").text, NULL, 10),
                             self.book.committed);
        }
        close_random_window(&self);
    }
    hg_ledger_close(self.book.ledger);
    expect_balanced(self.book.path.text);
}

static void the_queries_in_the_manual_give_rows(void **state) {
    book self;
    open_book(&self, *state, usual);
    hg_ledger_row row = metered("ada", time(NULL) * INT64_C(1000000), 5000000);
    row.has_tokens = true;
    row.tokens_out = 10;
    append(&self, row);
    settle(&self, &row);
    hg_ledger_close(self.ledger);

    size_t bytes, count = 0;
    char *manual = test_file_read(MANUAL, &bytes);
    for (char *sql = manual, *end; (sql = strstr(sql, "```sql\n")) && (end = strstr(sql += 7, "```")); sql = end + 1) {
        *end = '\0';
        const query_result result = query(self.path.text, sql);
        if (!*result.text || strncmp(result.text, "NULL", 4) == 0) fail_msg("no rows from %s", sql);
        count++;
    }
    free(manual);
    assert_true(count >= 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_row_is_provisional_until_its_last_window_closes),
        scratch_test(a_crash_keeps_what_was_charged_and_prices_the_rest_as_the_reply_did),
        scratch_test(window_numbers_do_not_repeat_once_all_windows_are_gone),
        scratch_test(a_ledger_that_takes_a_moved_ones_place_does_not_count_its_requests),
        scratch_test(a_crowded_window_is_settled_in_slices_that_a_crash_cannot_lose),
        scratch_test(random_traffic_balances_wherever_it_is_cut_off),
        scratch_test(the_queries_in_the_manual_give_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
