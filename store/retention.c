/* The ledger's age is the steady time for which servers have run on it. A stretch is a part of that in which the wall
 * clock was the age plus one offset; a restart or a jump begins another. So whatever was stamped after the age A has a
 * time of at least A plus the least offset of the stretches that reach past A, and all before that time is older. */
#include "store/retention.h"

#include <stdlib.h>

#include "base/clock.h"

#define SECOND_US INT64_C(1000000)
#define DAY_US (86400 * SECOND_US)

enum { SLICE_ROWS = 500 };

/* Layers are many, so their finer sums go early. */
static const int64_t minutes_us = 35 * DAY_US, layer_minutes_us = 2 * DAY_US, layer_quarters_us = 35 * DAY_US;

hg_instant hg_instant_now(void) { return (hg_instant){hg_wall_us(), (int64_t)hg_clock_ns(CLOCK_BOOTTIME) / 1000}; }

static int64_t age_at(const hg_retention *retention, hg_instant now) {
    return now.steady_us + retention->age_minus_steady_us;
}

static void begin_stretch(hg_retention *retention, hg_sql *sql, hg_instant now) {
    retention->offset_us = now.wall_us - age_at(retention, now);
    hg_sql_do(sql, "INSERT INTO clock_stretches VALUES (?, ?)", "ii", retention->offset_us, age_at(retention, now));
}

void hg_retention_start(hg_retention *retention, hg_sql *sql, hg_instant now) {
    retention->age_minus_steady_us =
        hg_sql_do(sql, "SELECT max(until_age_us) FROM clock_stretches", "") - now.steady_us;
    begin_stretch(retention, sql, now);
}

bool hg_retention_sees_jump(const hg_retention *retention, hg_instant now) {
    return llabs(now.wall_us - age_at(retention, now) - retention->offset_us) > SECOND_US;
}

void hg_retention_watch(hg_retention *retention, hg_sql *sql, hg_instant now) {
    hg_sql_do(sql, "UPDATE clock_stretches SET until_age_us = ? WHERE rowid = (SELECT max(rowid) FROM clock_stretches)",
              "i", age_at(retention, now));
    if (hg_retention_sees_jump(retention, now)) begin_stretch(retention, sql, now);
}

/* The time before which everything is older than `keep_us`, rounded down to a multiple of `unit_us`. */
static int64_t horizon_us(hg_sql *sql, int64_t age_us, int64_t keep_us, int64_t unit_us) {
    if (!keep_us) return 0;
    int64_t time_us = hg_sql_do(sql, "SELECT ?1 + min(offset_us) FROM clock_stretches WHERE until_age_us >= ?1", "i",
                                age_us - keep_us);
    return time_us > 0 ? time_us / unit_us * unit_us : 0;
}

static int64_t longer(int64_t a_us, int64_t b_us) { return !a_us || !b_us ? 0 : a_us > b_us ? a_us : b_us; }
static int64_t shorter(int64_t a_us, int64_t b_us) { return !a_us || (b_us && b_us < a_us) ? b_us : a_us; }

/* What is older than `before_us` goes, and `mark` tells readers so. */
typedef struct {
    int64_t before_us;
    const char *mark;
} cutoff;

#define MARK(column) "UPDATE ledger SET " #column " = max(" #column ", ?)"

/* Only a deletion moves the mark. A clock that was ahead for a while would otherwise leave it in the future. */
static bool delete_slice(hg_sql *sql, const char *text, cutoff cut, int64_t span_s) {
    if (cut.before_us <= 0) return false;
    hg_sql_do(sql, text, "iii", cut.before_us, (int64_t)SLICE_ROWS, span_s);
    int count = sqlite3_changes(sql->db);
    if (count) hg_sql_do(sql, cut.mark, "i", cut.before_us);
    return count >= SLICE_ROWS;
}

/* Ids begin with the time, so the oldest rows come first. One that is still provisional stays. */
static bool prune_rows(hg_sql *sql, cutoff cut) {
    static const char requests[] =
        "DELETE FROM request_rows WHERE started_us < ?1 AND (settled > 0 OR run = 0) AND id <= (SELECT max(id) FROM"
        " (SELECT id FROM request_rows WHERE (settled > 0 OR run = 0)"
        "  AND id < printf('%08x-%04x', ?1 / 1000 >> 16, ?1 / 1000 & 0xffff) ORDER BY id LIMIT ?2))";
    static const char windows[] = "DELETE FROM window_rows WHERE sequence IN"
                                  " (SELECT sequence FROM window_rows WHERE started_us < ?1 LIMIT ?2)";
    return delete_slice(sql, requests, cut, 0) || delete_slice(sql, windows, cut, 0);
}

/* A slice ends with a whole minute, quarter hour or day. */
#define DELETE_SUMS(table)                                                                                             \
    "DELETE FROM " table " WHERE span_s = ?3 AND start_s <= (SELECT max(start_s) FROM (SELECT start_s FROM " table     \
    " WHERE span_s = ?3 AND start_s <= ?1 / 1000000 - ?3 ORDER BY start_s LIMIT ?2))"

static bool prune_sums(hg_sql *sql, int64_t span_s, cutoff cut, cutoff layers_cut) {
    return delete_slice(sql, DELETE_SUMS("request_sums"), cut, span_s) ||
           delete_slice(sql, DELETE_SUMS("window_sums"), cut, span_s) ||
           delete_slice(sql, DELETE_SUMS("charge_sums"), cut, span_s) ||
           delete_slice(sql, DELETE_SUMS("layer_sums"), layers_cut, span_s);
}

bool hg_retention_prune(hg_retention *retention, hg_sql *sql, hg_instant now) {
    static const char events[] =
        "DELETE FROM event_rows WHERE id IN (SELECT id FROM event_rows WHERE at_us < ?1 LIMIT ?2)";
    hg_retention_watch(retention, sql, now);
    int64_t age_us = age_at(retention, now), keep_totals_us = longer(retention->totals_us, retention->rows_us);
    int64_t keep_minutes_us = shorter(longer(minutes_us, retention->rows_us), keep_totals_us);
    cutoff rows = {horizon_us(sql, age_us, retention->rows_us, SECOND_US), MARK(rows_from_us)};
    cutoff minutes = {horizon_us(sql, age_us, keep_minutes_us, DAY_US), MARK(minutes_from_us)};
    cutoff totals = {horizon_us(sql, age_us, keep_totals_us, DAY_US), MARK(totals_from_us)};
    cutoff layer_minutes = {horizon_us(sql, age_us, shorter(layer_minutes_us, keep_totals_us), DAY_US),
                            MARK(layer_minutes_from_us)};
    cutoff layer_quarters = {horizon_us(sql, age_us, shorter(layer_quarters_us, keep_totals_us), DAY_US),
                             MARK(layer_quarters_from_us)};
    return prune_rows(sql, rows) || prune_sums(sql, 60, minutes, layer_minutes) ||
           prune_sums(sql, 900, totals, layer_quarters) || prune_sums(sql, 86400, totals, totals) ||
           delete_slice(sql, events, totals, 0);
}
