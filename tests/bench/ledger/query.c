/* Times reports over a day of ten million requests, and checks their totals against plain SQL over the rows.
 *
 *   bench_query FILE   makes FILE (2 GB) if it is not there, and otherwise times the reports
 *
 * The real writer records the first minute, and SQL repeats its rows and sums through the day. */
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mix.h"
#include "tests/store/query.h"
#include "tests/store/query/history.h"

enum { MINUTE_ROWS = 6945, TENANTS = 50, MODELS = 4 };

static void write_first_minute(const char *path) {
    hg_ledger *ledger = test_ledger_open(path, test_meters, 1);
    for (int i = 0; i < MINUTE_ROWS; i++) {
        const uint64_t bits = hg_mix_bits(i);
        char tenant[32], model[32];
        snprintf(tenant, sizeof tenant, "tenant-%d", (int)(bits % TENANTS));
        snprintf(model, sizeof model, "model-%d", (int)(bits / TENANTS % MODELS));
        hg_ledger_row row = {.tenant = tenant,
                             .model = model,
                             .route = "/v1/embeddings",
                             .status = 200,
                             .batch_size = 1,
                             .started_us = TEST_EPOCH_US + i * HG_MINUTE_US / MINUTE_ROWS,
                             .compute_us = 2000,
                             .share_count = 1,
                             .shares = {{.busy_ns = 2000000, .energy_uj = (int64_t)(bits >> 48)}}};
        snprintf(row.plan, sizeof row.plan, "%s", bits >> 40 & 1 ? "cpu-f32" : "cpu-int8");
        test_ledger_append(ledger, &row);
        test_ledger_close_window(ledger, (hg_meter_window){0, row.started_us, .duration_us = 1}, &row, true);
    }
    test_ledger_close(ledger, path);
}

#define SUMS(of)                                                                                                       \
    "run, meter, tenant, model, plan, source, " of " * requests, 0, " of " * ran, 0, 0, 0, 0, 0, " of                  \
    " * compute_us, " of " * energy_uj, 0, 0, 0, 0, 0"

static void repeat_through_the_day(const char *path) {
    query(
        path,
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
        "CREATE TEMP TABLE minutes AS WITH RECURSIVE m(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM m WHERE n < 1439)"
        "  SELECT n, n * 60000 AS ms FROM m;"
        "CREATE TEMP TABLE first_rows AS SELECT *, started_us / 1000 AS at_ms, substr(id, 14) AS tail FROM "
        "request_rows;"
        "CREATE TEMP TABLE first_sums AS SELECT * FROM request_sums WHERE span_s = 60;"
        "INSERT INTO request_rows (id, started_us, tenant, model, route, status, plan, queue_us, compute_us, energy_uj,"
        "  energy_source, settled, batch_size, run, modelled_uj, shares)"
        "  SELECT printf('%08x-%04x%s', at_ms + ms >> 16, at_ms + ms & 0xffff, tail), started_us + ms * 1000, tenant,"
        "  model, route, status, plan, queue_us, compute_us, energy_uj, energy_source, settled, batch_size, run,"
        "  modelled_uj, shares FROM minutes CROSS JOIN first_rows WHERE n > 0;"
        "UPDATE frontier SET id = (SELECT max(id) FROM request_rows);" /* as the writer does when all are settled */
        "DELETE FROM request_sums;"
        "INSERT INTO request_sums SELECT s.span_s, start_s + n * 60, " SUMS(
            "s.span_s / 60") "  FROM spans s CROSS JOIN minutes CROSS JOIN first_sums WHERE n * 60 % s.span_s = 0;"
                             "COMMIT; PRAGMA journal_mode = WAL");
}

static double seconds_since(uint64_t start_ns) { return (double)(hg_now_ns() - start_ns) / 1e9; }

/* The first of each pair is a report, and the second the same range in SQL, or NULL to leave it unchecked.
 * False if a day by tenant takes a second or more. */
static bool time_reports(const char *path) {
    bool is_quick = true;
    static const char *const cases[][2] = {
        {"?by=tenant&since=2026-03-28&until=2026-03-29", "true"},
        {"?by=tenant&since=2026-03-28T00:00:00.5&until=2026-03-28T23:59:59.5",
         "started_us >= 1774656000500000 AND started_us < 1774742399500000"},
        {"?by=tenant&since=2026-03-28&until=2026-03-29&tz=Asia/Kathmandu", NULL},
        {"?by=tenant,hour&since=2026-03-28&until=2026-03-29", NULL},
        {"?by=minute&since=2026-03-28&until=2026-03-29", NULL},
        {"?by=device&since=2026-03-28T00:00:00.5&until=2026-03-28T23:59:59.5", NULL},
        {"?by=tenant&since=2026-03-28T12:00&until=2026-03-28T13:00&percentiles", NULL},
        {"requests?top=10&since=2026-03-28T12:00&until=2026-03-28T13:00", NULL},
        {"requests?last=50", NULL},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        uint64_t start_ns = hg_now_ns();
        json_t *report = test_ask(PATHS(path), "%s", cases[i][0]);
        is_quick &= !cases[i][1] || seconds_since(start_ns) < 1;
        printf("%7.3f s  %s\n", seconds_since(start_ns), cases[i][0]);
        if (cases[i][1]) {
            char sql[256], wanted[64];
            snprintf(sql, sizeof sql, "SELECT count(*), sum(energy_uj) FROM requests WHERE %s", cases[i][1]);
            snprintf(wanted, sizeof wanted, "%" PRId64 "|%" PRId64, test_integer(test_total(report), "requests"),
                     test_integer(test_total(report), "energy_uj"));
            start_ns = hg_now_ns();
            expect_rows(path, sql, wanted);
            printf("%7.3f s    plain SQL, ungrouped, agrees: %s\n", seconds_since(start_ns), wanted);
        }
        json_decref(report);
    }
    return is_quick;
}

int main(int argc, char **argv) {
    if (argc != 2) return fputs("Usage: bench_query FILE\n", stderr), 2;
    if (access(argv[1], F_OK) == 0) return time_reports(argv[1]) ? 0 : 1;
    write_first_minute(argv[1]);
    repeat_through_the_day(argv[1]);
    puts("Made. Run it again to time the reports, and then delete the file.");
    return 0;
}
