/* The reports that list what a ledger holds: requests and events. */
#include <ctype.h>
#include <stdlib.h>

#include "store/query/reports.h"
#include "store/row.h"

/* The cell that a statement's column becomes. */
typedef struct {
    const char *name, *heading;
    hg_cell_type type;
} field;

static void add_fields(hg_report *report, const field *fields, size_t count, sqlite3_stmt *row) {
    for (int i = 0; i < (int)count; i++) {
        hg_cell cell = {.type = fields[i].type, .is_known = row && sqlite3_column_type(row, i) != SQLITE_NULL};
        if (cell.is_known && cell.type == HG_CELL_TEXT)
            cell = hg_cell_text(hg_sql_text(row, i));
        else if (cell.is_known && (cell.type == HG_CELL_REAL || cell.type == HG_CELL_PERCENT))
            cell.real = sqlite3_column_double(row, i);
        else if (cell.is_known)
            cell.integer = sqlite3_column_int64(row, i);
        hg_report_add(report, fields[i].name, fields[i].heading, cell);
    }
}

/* Adds the head, and then a row for each of the scan's. */
static void add_scanned(hg_scan *scan, const field *fields, size_t count) {
    hg_report *report = scan->fleet->report;
    hg_report_begin(report, &report->rows, HG_LINE_HEAD);
    add_fields(report, fields, count, NULL);
    while (hg_scan_next(scan)) {
        hg_report_begin(report, &report->rows, HG_LINE_ROW);
        add_fields(report, fields, count, scan->row);
    }
}

typedef struct {
    hg_line *line;
    size_t place;
} placed_line;

static int compare_lines(const void *left, const void *right, void *column) {
    const placed_line *a = left, *b = right;
    const int64_t first = a->line->cells[*(size_t *)column].integer, second = b->line->cells[*(size_t *)column].integer;
    return first != second ? (first < second) - (first > second) : (a->place > b->place) - (a->place < b->place);
}

/* Each file gave its own highest `count`, and one more if it has any. */
static hg_status keep_highest(hg_report *report, size_t column, size_t count, const char *option) {
    hg_sheet *sheet = &report->rows;
    HG_TRY(hg_text_status(&report->notes));
    if (!sheet->row_count) return HG_OK;
    placed_line *lines = hg_arena_array(report->arena, sheet->row_count, sizeof *lines, report->err);
    if (!lines) return HG_NO_MEMORY;
    hg_line *line = sheet->first;
    for (size_t i = 0; i < sheet->row_count; i++, line = line->next) lines[i] = (placed_line){line, i};
    qsort_r(lines, sheet->row_count, sizeof *lines, compare_lines, &column);
    if (sheet->row_count > count) {
        report->more_rows = HG_REPORT_UNCOUNTED;
        hg_report_note(report, "There are more: '%s' says how many to list.", option);
    }
    sheet->row_count = hg_min(sheet->row_count, count);
    hg_line **link = &sheet->first;
    for (size_t i = 0; i < sheet->row_count; i++, link = &sheet->last->next) *link = sheet->last = lines[i].line;
    *link = NULL;
    return HG_OK;
}

enum { EVENT_TIME = 0, EVENT_HOST = 5 };

/* A filter leaves out the events that are about something else, and keeps those about the whole server. */
hg_status hg_make_events(hg_fleet *fleet) {
    static const field fields[] = {
        {"time", "time", HG_CELL_TIME},     {"kind", "event", HG_CELL_TEXT},    {"tenant", "tenant", HG_CELL_TEXT},
        {"model", "model", HG_CELL_TEXT},   {"device", "device", HG_CELL_TEXT}, {"host", "host", HG_CELL_TEXT},
        {"detail", "detail", HG_CELL_TEXT},
    };
    static const char select[] =
        "SELECT at_us, kind, tenant, model, device, host, detail FROM event_rows"
        " LEFT JOIN (SELECT run, min(host_name) AS host FROM meter_rows GROUP BY run) USING (run)"
        " WHERE at_us >= ?2 AND at_us < ?3 AND counted(run, at_us) AND (tenant IS NULL OR passes(0, tenant))"
        " AND (model IS NULL OR passes(1, model)) AND (device IS NULL OR passes(2, device))"
        " ORDER BY at_us DESC, id DESC LIMIT ?10";
    const int64_t count = fleet->question->last;
    HG_TRY(hg_fleet_check_rows(fleet, count));
    fleet->report->time_unit_us = HG_SECOND_US;
    hg_scan scan = {fleet, select, .range = fleet->report->range, .extra = count + 1};
    add_scanned(&scan, fields, HG_COUNT(fields));
    if (fleet->member_count == 1) fleet->report->rows.columns[EVENT_HOST].heading = NULL;
    return keep_highest(fleet->report, EVENT_TIME, count, "last");
}

enum { REQUEST_TIME = 1, REQUEST_ENERGY = 13 };

static const field request_fields[] = {
    {"id", "id", HG_CELL_TEXT},
    {"time", "time", HG_CELL_TIME},
    {"tenant", "tenant", HG_CELL_TEXT},
    {"model", "model", HG_CELL_TEXT},
    {"route", NULL, HG_CELL_TEXT},
    {"status", "status", HG_CELL_COUNT},
    {"plan", "plan", HG_CELL_TEXT},
    {"queue_ms", NULL, HG_CELL_REAL},
    {"compute_ms", "compute ms", HG_CELL_REAL},
    {"batch_size", NULL, HG_CELL_COUNT},
    {"tokens_in", "tokens in", HG_CELL_COUNT},
    {"tokens_out", "out", HG_CELL_COUNT},
    {"audio_seconds", "audio s", HG_CELL_MILLIONTHS},
    {"energy_uj", NULL, HG_CELL_COUNT},
    {"joules", "joules", HG_CELL_MILLIONTHS},
    {"modelled_uj", NULL, HG_CELL_COUNT},
    {"simulated_uj", NULL, HG_CELL_COUNT},
    {"source", "source", HG_CELL_TEXT},
    {"settled", NULL, HG_CELL_FLAG},
    {"state", NULL, HG_CELL_TEXT},
    {"reply_joules", NULL, HG_CELL_MILLIONTHS},
    {"tokens_cached", NULL, HG_CELL_COUNT},
    {"caller_id", NULL, HG_CELL_TEXT},
};

#define SELECT_REQUESTS                                                                                                \
    "SELECT id, started_us, tenant, model, route, status, plan, queue_us / 1e3, compute_us / 1e3, batch_size,"         \
    " tokens_in, tokens_out, round(audio_seconds * 1e6), energy_uj, energy_uj, modelled_uj, simulated_uj,"             \
    " energy_source, settled, state, reply_uj, tokens_cached, caller_id FROM requests r WHERE "
#define FILTERED_REQUESTS                                                                                              \
    SELECT_REQUESTS HG_IN_ROWS HG_OF_TENANT HG_OF_MODEL HG_OF_PLAN                                                     \
        " AND (NOT ?8 OR EXISTS (SELECT * FROM request_rows s, json_each(s.shares) CROSS JOIN meter_rows"              \
        " ON meter = value ->> 0 WHERE s.id = r.id AND passes(2, device)))"

hg_status hg_make_requests(hg_fleet *fleet) {
    static const char newest[] = FILTERED_REQUESTS " ORDER BY id DESC LIMIT ?10";
    static const char dearest[] = FILTERED_REQUESTS " ORDER BY energy_uj DESC, id LIMIT ?10";
    const int64_t top = fleet->question->top, count = top ? top : fleet->question->last;
    HG_TRY(hg_fleet_check_rows(fleet, count));
    fleet->report->time_unit_us = HG_SECOND_US;
    hg_scan scan = {fleet, top ? dearest : newest, .range = fleet->report->range, .extra = count + 1};
    add_scanned(&scan, request_fields, HG_COUNT(request_fields));
    if (top || fleet->report->rows.row_count <= (size_t)count)
        hg_fleet_note_pruning(fleet, HG_GRAIN_ROWS, "Single requests");
    return keep_highest(fleet->report, top ? REQUEST_ENERGY : REQUEST_TIME, count, top ? "top" : "last");
}

static void add_devices(hg_report *report, hg_sql *sql, const char *id) {
    static const field fields[] = {
        {"device", "device", HG_CELL_TEXT},    {"meter", "meter", HG_CELL_TEXT},
        {"source", "source", HG_CELL_TEXT},    {"busy_ms", "busy ms", HG_CELL_REAL},
        {"energy_uj", NULL, HG_CELL_COUNT},    {"joules", "joules", HG_CELL_MILLIONTHS},
        {"modelled_uj", NULL, HG_CELL_COUNT},  {NULL, "modelled", HG_CELL_PERCENT},
        {"simulated_uj", NULL, HG_CELL_COUNT},
    };
    static const char select[] = "SELECT device, meter, source, busy_ns / 1e6, energy_uj, energy_uj, modelled_uj,"
                                 " 100.0 * modelled_uj / energy_uj, simulated_uj FROM request_devices WHERE id = ?";
    hg_report_begin(report, &report->devices, HG_LINE_HEAD);
    add_fields(report, fields, HG_COUNT(fields), NULL);
    for (sqlite3_stmt *row = hg_sql_bind(sql, select, "t", id); hg_sql_step(sql, row);) {
        hg_report_begin(report, &report->devices, HG_LINE_ROW);
        add_fields(report, fields, HG_COUNT(fields), row);
    }
}

/* A copy that is less far on may have a row that the one which counts has pruned. */
hg_status hg_make_request(hg_fleet *fleet) {
    static const char select[] = SELECT_REQUESTS "id = ? AND (? OR counted(run, started_us)) AND passes(0, tenant)";
    hg_report *report = fleet->report;
    char id[HG_ROW_ID_BYTES + 1] = "";
    for (size_t i = 0; i < HG_ROW_ID_BYTES && fleet->question->id[i]; i++)
        id[i] = (char)tolower((unsigned char)fleet->question->id[i]);
    report->time_unit_us = 1000;
    for (size_t turn = 0; turn < 2 * fleet->member_count; turn++) {
        const bool takes_any = turn >= fleet->member_count;
        hg_sql *sql = &fleet->members[turn - takes_any * fleet->member_count].reader.sql;
        sqlite3_stmt *row = hg_sql_bind(sql, select, "ti", id, (int64_t)takes_any);
        if (!hg_sql_step(sql, row)) continue;
        for (hg_line_role role = HG_LINE_HEAD; role <= HG_LINE_ROW; role++) {
            hg_report_begin(report, &report->rows, role);
            add_fields(report, request_fields, HG_COUNT(request_fields), row);
        }
        add_devices(report, sql, id);
        return HG_OK;
    }
    const int64_t from_us = fleet->rows_from_us;
    return hg_fail(fleet->err, HG_NOT_FOUND, "there is no request '%.60s'; an id is a reply's X-Request-Id%s%s",
                   fleet->question->id, from_us ? ", and requests are kept from " : "",
                   from_us ? hg_time_write(&fleet->question->zone, from_us).text : "");
}
