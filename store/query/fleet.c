#include "store/query/fleet.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

enum { STEPS_BETWEEN_CHECKS = 10000, SUMS_PER_ROW = 10 };

static const int64_t grain_us[HG_GRAIN_COUNT] = {1, HG_MINUTE_US, 15 * HG_MINUTE_US, HG_DAY_US};

/* What one file has of a run. */
typedef struct run_copy {
    hg_group group;
    struct run_copy *next; /* a copy that is less far on */
    const hg_member *member;
    int64_t progress[3];
    int64_t counted_until_us;
} run_copy;

typedef struct {
    hg_group group;
    run_copy *copies;
} run;

hg_groups hg_fleet_groups(const hg_fleet *fleet, size_t group_bytes) {
    return (hg_groups){fleet->report->arena, group_bytes, .max_count = SUMS_PER_ROW * fleet->scope->max_rows};
}

hg_status hg_fleet_check_rows(const hg_fleet *fleet, size_t row_count) {
    if (row_count <= fleet->scope->max_rows) return HG_OK;
    return hg_fail(fleet->err, HG_INVALID, "the report would have %zu rows, and the limit is %zu: ask for fewer",
                   row_count, fleet->scope->max_rows);
}

static int should_stop(void *context) {
    hg_fleet *fleet = context;
    const hg_query_scope *scope = fleet->scope;
    fleet->was_stopped |=
        (scope->deadline_ns && hg_now_ns() > scope->deadline_ns) || (scope->is_cancelled && *scope->is_cancelled);
    return fleet->was_stopped;
}

static void is_counted(sqlite3_context *context, int count, sqlite3_value **arguments) {
    (void)count;
    const hg_member *member = sqlite3_user_data(context);
    const run_copy *copy = hg_groups_find(&member->runs, &(hg_group_key){.at_us = sqlite3_value_int64(arguments[0])});
    sqlite3_result_int(context, !copy || sqlite3_value_int64(arguments[1]) < copy->counted_until_us);
}

static void passes_filter(sqlite3_context *context, int count, sqlite3_value **arguments) {
    (void)count;
    const hg_fleet *fleet = sqlite3_user_data(context);
    const hg_name_filter *filter = &fleet->question->filters[sqlite3_value_int(arguments[0])];
    sqlite3_result_int(context, hg_name_filter_passes(filter, (const char *)sqlite3_value_text(arguments[1])));
}

static hg_status open_member(hg_fleet *fleet, hg_member *member, const char *path) {
    static const char select[] =
        "SELECT id, rows_from_us, iif(?1, layer_minutes_from_us, minutes_from_us), iif(?1, layer_quarters_from_us, 0),"
        " totals_from_us, (SELECT min(started_us) FROM run_rows) FROM ledger";
    HG_TRY(hg_reader_open(&member->reader, path, fleet->err));
    hg_sql *sql = &member->reader.sql;
    sqlite3_progress_handler(sql->db, STEPS_BETWEEN_CHECKS, should_stop, fleet);
    sqlite3_stmt *row = hg_sql_bind(sql, select, "i", (int64_t)(fleet->question->kind == HG_REPORT_LAYERS));
    const char *id = hg_sql_step(sql, row) ? hg_sql_text(row, 0) : NULL;
    if (!id) return hg_fail(fleet->err, HG_IO, "the ledger %s is damaged: it has no id", path);
    member->id = hg_arena_text(fleet->report->arena, id, strlen(id), fleet->err);
    const int64_t first_us = sqlite3_column_int64(row, 1 + HG_GRAIN_COUNT);
    int64_t from_us = 0;
    for (int grain = HG_GRAIN_COUNT; grain--;) {
        const int64_t limit_us = hg_min(sqlite3_column_int64(row, 1 + grain), HG_END_OF_TIME_US);
        if (limit_us > first_us) from_us = hg_max(from_us, limit_us); /* or else it has pruned nothing yet */
        member->kept_from_us[grain] = hg_round_up(from_us, grain_us[hg_min(grain + 1, HG_GRAIN_DAYS)]);
        fleet->kept_from_us[grain] = hg_max(fleet->kept_from_us[grain], member->kept_from_us[grain]);
    }
    fleet->rows_from_us = hg_max(fleet->rows_from_us, from_us);
    sqlite3_reset(row);
    return member->id ? HG_OK : HG_NO_MEMORY;
}

static bool is_further_on(const run_copy *a, const run_copy *b) {
    size_t i = 0;
    while (i + 1 < HG_COUNT(a->progress) && a->progress[i] == b->progress[i]) i++;
    return a->progress[i] > b->progress[i];
}

/* A copy is further on if it has a later window; then if it has more requests and events; then if it has pruned less.
 */
static hg_status list_runs(hg_fleet *fleet, hg_member *member, hg_groups *runs) {
    static const char select[] =
        "SELECT run, r.id, max(last_us), sum(count) FROM run_rows r LEFT JOIN ("
        "  SELECT run, last_us, 0 AS count FROM window_sums JOIN meter_rows USING (meter) WHERE span_s = 86400"
        "  UNION ALL SELECT run, 0, requests FROM request_totals WHERE span_s = 86400 AND meter = 0"
        "  UNION ALL SELECT run, 0, 1 FROM event_rows) USING (run) GROUP BY run";
    member->runs = hg_fleet_groups(fleet, sizeof(run_copy));
    hg_sql *sql = &member->reader.sql;
    for (sqlite3_stmt *row = hg_sql_bind(sql, select, ""); hg_sql_step(sql, row);) {
        run *same;
        run_copy *copy;
        HG_TRY(hg_groups_add(runs, &(hg_group_key){.names = {member->id, hg_sql_text(row, 1)}}, &same, fleet->err));
        HG_TRY(hg_groups_add(&member->runs, &(hg_group_key){.at_us = sqlite3_column_int64(row, 0)}, &copy, fleet->err));
        copy->member = member;
        copy->progress[0] = sqlite3_column_int64(row, 2);
        copy->progress[1] = sqlite3_column_int64(row, 3);
        copy->progress[2] = -member->kept_from_us[HG_GRAIN_ROWS];
        run_copy **link = &same->copies;
        while (*link && !is_further_on(copy, *link)) link = &(*link)->next;
        copy->next = *link;
        *link = copy;
    }
    return HG_OK;
}

/* The copy that is furthest on counts. The next stands in only for the time whose totals that one has pruned. */
static hg_status share_out_runs(hg_fleet *fleet) {
    hg_groups runs = hg_fleet_groups(fleet, sizeof(run));
    for (size_t i = 0; i < fleet->member_count; i++) HG_TRY(list_runs(fleet, &fleet->members[i], &runs));
    bool has_copies = false;
    for (size_t i = 0; i < runs.count; i++) {
        int64_t until_us = INT64_MAX;
        for (run_copy *copy = ((run *)runs.all[i])->copies; copy; copy = copy->next) {
            copy->counted_until_us = until_us;
            until_us = hg_min(until_us, copy->member->kept_from_us[HG_GRAIN_DAYS]);
            has_copies |= copy->next != NULL;
        }
    }
    if (has_copies)
        hg_report_note(fleet->report, "Some of the files are copies of one ledger. What they share is counted once.");
    return HG_OK;
}

static int compare_members(const void *left, const void *right) {
    const hg_member *a = left, *b = right;
    const int order = strcmp(a->id, b->id);
    return order ? order : strcmp(a->reader.path, b->reader.path);
}

hg_status hg_fleet_open(hg_fleet *fleet, const hg_query_scope *scope, hg_report *report) {
    *fleet = (hg_fleet){scope, report->question, report, .err = report->err};
    if (should_stop(fleet)) return HG_BUSY;
    fleet->members = hg_arena_array(report->arena, scope->path_count, sizeof *fleet->members, fleet->err);
    if (!fleet->members) return HG_NO_MEMORY;
    for (size_t i = 0; i < scope->path_count; i++)
        HG_TRY(open_member(fleet, &fleet->members[fleet->member_count++], scope->paths[i]));
    qsort(fleet->members, fleet->member_count, sizeof *fleet->members, compare_members);
    for (hg_member *member = fleet->members; member < fleet->members + fleet->member_count; member++) {
        sqlite3 *db = member->reader.sql.db;
        const int flags = SQLITE_UTF8 | SQLITE_DIRECTONLY; /* not for a file's own views */
        if (sqlite3_create_function(db, "counted", 2, flags, member, is_counted, NULL, NULL) != SQLITE_OK ||
            sqlite3_create_function(db, "passes", 2, flags, fleet, passes_filter, NULL, NULL) != SQLITE_OK)
            return hg_sql_fail(db, fleet->err);
    }
    return fleet->member_count > 1 ? share_out_runs(fleet) : HG_OK;
}

hg_status hg_fleet_close(hg_fleet *fleet, hg_status status) {
    for (size_t i = 0; i < fleet->member_count; i++) {
        const hg_status closed = hg_reader_close(&fleet->members[i].reader, fleet->err);
        if (closed != HG_OK) status = closed;
    }
    if (!fleet->was_stopped) return status;
    return hg_fail(fleet->err, HG_BUSY,
                   "the report ran out of time: ask for a shorter range, or use `helmgemm energy`, which has no limit");
}

void hg_fleet_note_pruning(hg_fleet *fleet, hg_grain grain, const char *what) {
    const int64_t from_us = grain == HG_GRAIN_ROWS ? fleet->rows_from_us : fleet->kept_from_us[grain];
    if (fleet->report->range.since_us < from_us)
        hg_report_note(fleet->report, "%s from before %s are no longer kept%s.", what,
                       hg_time_write(&fleet->question->zone, from_us).text,
                       fleet->member_count > 1 ? " in every file" : "");
}

static void round_end(hg_fleet *fleet, hg_grain grain, bool is_start, int64_t *at_us) {
    static const char *const names[HG_GRAIN_COUNT] = {"", "minute", "quarter hour", "UTC day"};
    for (const hg_member *member = fleet->members; member < fleet->members + fleet->member_count; member++)
        while (*at_us >= member->kept_from_us[HG_GRAIN_DAYS] && *at_us < member->kept_from_us[grain]) grain++;
    if (*at_us % grain_us[grain] == 0) return;
    *at_us = hg_round_up(*at_us, grain_us[grain]) - is_start * grain_us[grain];
    hg_report_note(fleet->report, "The %s to %s, because only sums by the %s are kept of that time.",
                   is_start ? "start was rounded down" : "end was rounded up",
                   hg_time_write(&fleet->question->zone, *at_us).text, names[grain]);
}

void hg_fleet_round_range(hg_fleet *fleet, hg_grain finest) {
    round_end(fleet, finest, true, &fleet->report->range.since_us);
    round_end(fleet, finest, false, &fleet->report->range.until_us);
    hg_fleet_note_pruning(fleet, HG_GRAIN_DAYS, "Totals");
}

static void add_pieces(hg_scan *scan, hg_range range, hg_grain grain) {
    if (range.since_us >= range.until_us) return;
    const hg_range whole = {hg_round_up(range.since_us, grain_us[grain]),
                            range.until_us - range.until_us % grain_us[grain]};
    if (whole.since_us >= whole.until_us) {
        add_pieces(scan, range, grain - 1);
        return;
    }
    add_pieces(scan, (hg_range){range.since_us, whole.since_us}, grain - 1);
    assert(scan->piece_count < HG_SCAN_MAX_PIECES);
    scan->pieces[scan->piece_count].grain = grain;
    scan->pieces[scan->piece_count++].range = whole;
    add_pieces(scan, (hg_range){whole.until_us, range.until_us}, grain - 1);
}

static void plan_pieces(hg_scan *scan) {
    scan->piece_count = scan->pieces_begun = 0;
    hg_range rest = scan->range;
    const int64_t *kept_from_us = scan->member->kept_from_us;
    /* Pruning is gradual, so there may be some rows from before its limit. */
    rest.since_us = hg_max(rest.since_us, kept_from_us[HG_GRAIN_DAYS]);
    for (hg_grain grain = HG_GRAIN_DAYS; scan->over_sums && grain > scan->coarsest; grain--) {
        add_pieces(scan, (hg_range){rest.since_us, hg_min(rest.until_us, kept_from_us[grain - 1])}, grain);
        rest.since_us = hg_max(rest.since_us, kept_from_us[grain - 1]);
    }
    add_pieces(scan, rest, scan->coarsest);
}

/* An id begins with its request's time, in milliseconds. */
static const char *write_id_bound(char text[32], int64_t at_ms) {
    snprintf(text, 32, "%08" PRIx64 "-%04x", at_ms >> 16, (unsigned)(at_ms & 0xffff));
    return text;
}

static void begin_piece(hg_scan *scan) {
    const hg_range range = scan->pieces[scan->pieces_begun].range;
    const hg_name_filter *filters = scan->fleet->question->filters;
    scan->grain = scan->pieces[scan->pieces_begun++].grain;
    const char *text = scan->grain == HG_GRAIN_ROWS ? scan->over_rows : scan->over_sums;
    scan->row = hg_sql_bind(&scan->member->reader.sql, text, "iiittiiiii", grain_us[scan->grain] / HG_SECOND_US,
                            range.since_us, range.until_us, write_id_bound(scan->id_bounds[0], range.since_us / 1000),
                            write_id_bound(scan->id_bounds[1], range.until_us / 1000 + 1),
                            (int64_t)filters[HG_KEY_TENANT].count, (int64_t)filters[HG_KEY_MODEL].count,
                            (int64_t)filters[HG_KEY_DEVICE].count, (int64_t)filters[HG_KEY_PLAN].count, scan->extra);
}

bool hg_scan_next(hg_scan *scan) {
    const hg_fleet *fleet = scan->fleet;
    while (!scan->row || !hg_sql_step(&scan->member->reader.sql, scan->row)) {
        while (scan->pieces_begun == scan->piece_count) {
            scan->member = scan->member ? scan->member + 1 : fleet->members;
            if (scan->member == fleet->members + fleet->member_count) return false;
            plan_pieces(scan);
        }
        begin_piece(scan);
    }
    return true;
}
