/* `hgctl energy`. The server makes the report; this lays its JSON out as a table, whatever its fields are. */
#include <math.h>

#include "base/wire/table.h"
#include "clients/hgctl/session.h"

static const char *const parameters[] = {"since", "until",  "month", "tz",  "by",   "tenant",
                                         "model", "device", "plan",  "top", "last", "points"};
/* A terminal has no room for these. --csv and --json have them. */
static const char *const minor_fields[] = {"ran",       "provisional", "kwh",     "modelled_uj",  "modelled_w",
                                           "caller_id", "batch_size",  "settled", "reply_joules", "route"};

static bool is_among(const char *name, const char *const *names, size_t count) {
    while (count && strcmp(name, names[count - 1]) != 0) count--;
    return count;
}

static void add_encoded(hg_text *path, const char *before, const char *text) {
    hg_text_print(path, "%s", before);
    for (; *text; text++)
        hg_text_print(path, (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z' ? "%c" : "%%%02X", (unsigned char)*text);
}

static bool make_path(hgctl_session *session, hg_text *path) {
    const bool is_one = session->operand_count && strcmp(session->operands[0], "request") == 0;
    if (is_one ? session->operand_count != 2 : session->operand_count > 1)
        return hgctl_fail(session, HGCTL_USAGE, "expected one report's name, or `request ID`");
    if (session->wants_json && hgctl_flag_value(session, "csv"))
        return hgctl_fail(session, HGCTL_USAGE, "give --csv or --json, not both");
    hg_text_print(path, "/api/energy");
    if (session->operand_count) add_encoded(path, is_one ? "/requests/" : "/", session->operands[is_one]);
    hg_text_print(path, "?format=%s", hgctl_flag_value(session, "csv") ? "csv" : "json");
    for (const hgctl_flag *flag = session->flags; flag < session->flags + session->flag_count; flag++) {
        if (!is_among(flag->name, parameters, HG_COUNT(parameters))) continue;
        add_encoded(path, "&", flag->name);
        add_encoded(path, "=", flag->value);
    }
    hg_text_add(path, "", 1);
    return hgctl_check(session, hg_text_status(path));
}

static bool says_something(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) != 0 : json_is_string(value) || json_is_true(value);
}

static void add_cell(hg_table *table, const char *name, const json_t *value) {
    const size_t length = strlen(name);
    if (json_is_string(value))
        hg_table_add(table, "%s", json_string_value(value));
    else if (json_is_integer(value) && length > 3 && strcmp(name + length - 3, "_uj") == 0)
        hg_table_add(table, "%.6f", json_number_value(value) / 1e6);
    else if (json_is_integer(value))
        hg_table_add(table, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        hg_table_add(table, strstr(name, "joules") ? "%.6f" : "%.6g", json_real_value(value));
    else
        hg_table_add(table, "%s", json_is_null(value) || !value ? "" : json_is_true(value) ? "yes" : "no");
}

/* Microjoules are shown as joules. NULL for a field that another repeats. */
static const char *heading_of(hgctl_session *session, const char *name) {
    const size_t length = strlen(name);
    if (length <= 3 || strcmp(name + length - 3, "_uj") != 0) return name;
    if (strcmp(name, "energy_uj") == 0) return NULL;
    char *heading = hg_arena_text(&session->arena, name, length - 1, &session->error);
    if (heading) heading[length - 2] = 'J';
    return heading;
}

typedef struct {
    const char *names[HG_TABLE_MAX_COLUMNS], *headings[HG_TABLE_MAX_COLUMNS];
    char alignments[HG_TABLE_MAX_COLUMNS + 1];
    size_t count;
} layout;

static layout choose_columns(hgctl_session *session, const json_t *rows) {
    layout columns = {0};
    json_t *first = json_array_get(rows, 0);
    for (void *field = json_object_iter(first); field; field = json_object_iter_next(first, field)) {
        const char *name = json_object_iter_key(field), *heading = heading_of(session, name);
        const json_t *value = NULL;
        for (size_t i = 0; i < json_array_size(rows) && !says_something(value); i++)
            value = json_object_get(json_array_get(rows, i), name);
        const bool is_needed = says_something(value) || !columns.count || strcmp(name, "joules") == 0;
        if (!heading || !is_needed || is_among(name, minor_fields, HG_COUNT(minor_fields)) ||
            columns.count == HG_TABLE_MAX_COLUMNS)
            continue;
        columns.names[columns.count] = name;
        columns.headings[columns.count] = heading;
        columns.alignments[columns.count++] = json_is_number(value) ? 'r' : 'l';
    }
    return columns;
}

static void add_row(hg_table *table, const layout *columns, const json_t *row, const char *label) {
    if (!json_is_object(row)) return;
    if (!label && json_is_null(json_object_get(row, columns->names[0]))) label = "(none)";
    if (label) hg_table_add(table, "%s", label);
    for (size_t i = label != NULL; i < columns->count; i++)
        add_cell(table, columns->names[i], json_object_get(row, columns->names[i]));
}

static bool print_rows(hgctl_session *session, const json_t *rows, const json_t *report) {
    const layout columns = choose_columns(session, rows);
    if (!columns.count) return puts("Nothing was recorded.") >= 0;
    hg_table table;
    hg_table_init(&table, columns.alignments, columns.headings, &session->arena, &session->error);
    for (size_t i = 0; i < json_array_size(rows); i++) add_row(&table, &columns, json_array_get(rows, i), NULL);
    const json_t *rest = json_object_get(report, "rest");
    add_row(&table, &columns, rest, "(others)");
    if (json_array_size(rows) > 1 || json_is_object(rest))
        add_row(&table, &columns, json_object_get(report, "total"), "(all)");
    return hgctl_check(session, hg_table_print(&table));
}

/* One request, with a line for each field, and then its devices. */
static bool print_request(hgctl_session *session, json_t *row, const json_t *devices) {
    hg_table table;
    hg_table_init(&table, "ll", (const char *[]){"field", "value"}, &session->arena, &session->error);
    for (void *field = json_object_iter(row); field; field = json_object_iter_next(row, field)) {
        const char *name = json_object_iter_key(field), *heading = heading_of(session, name);
        if (!heading || json_is_null(json_object_iter_value(field))) continue;
        hg_table_add(&table, "%s", heading);
        add_cell(&table, name, json_object_iter_value(field));
    }
    if (!hgctl_check(session, hg_table_print(&table))) return false;
    return !json_array_size(devices) || (putchar('\n') != EOF && print_rows(session, devices, NULL));
}

static bool print_report(hgctl_session *session, const json_t *report) {
    const json_t *rows = json_object_get(report, "rows"), *devices = json_object_get(report, "devices");
    if (!(devices ? print_request(session, json_array_get(rows, 0), devices) : print_rows(session, rows, report)))
        return false;
    const json_t *notes = json_object_get(report, "notes");
    for (size_t i = 0; i < json_array_size(notes) && json_is_string(json_array_get(notes, i)); i++) {
        if (i == 0) putchar('\n');
        hgctl_print(json_string_value(json_array_get(notes, i)));
        putchar('\n');
    }
    return true;
}

bool hgctl_energy(hgctl_session *session) {
    hg_text path = hgctl_text(session);
    if (!make_path(session, &path)) return false;
    helmgemm_call *call = helmgemm_call_create(session->client, "GET", path.data);
    bool is_done;
    if (session->wants_json || hgctl_flag_value(session, "csv")) {
        is_done = hgctl_run(session, call);
        if (is_done) fputs(helmgemm_call_body(call, NULL), stdout);
    } else {
        json_t *report = hgctl_run_for_json(session, call);
        is_done = report && print_report(session, report);
        json_decref(report);
    }
    helmgemm_call_destroy(call);
    return is_done;
}
