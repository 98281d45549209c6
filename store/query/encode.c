#include "store/query/encode.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/utf8.h"

/* Any known cell but text. */
static void write_plain(const hg_report *report, hg_cell cell, const char *quote, hg_text *out) {
    switch (cell.type) {
    case HG_CELL_COUNT: hg_text_print(out, "%" PRId64, cell.integer); break;
    case HG_CELL_MILLIONTHS:
        hg_text_print(out, "%s%lld.%06lld", cell.integer < 0 ? "-" : "", llabs(cell.integer / 1000000),
                      llabs(cell.integer % 1000000));
        break;
    case HG_CELL_TIME:
        hg_text_print(out, "%s%s%s", quote, hg_time_write(&report->question->zone, cell.integer).text, quote);
        break;
    case HG_CELL_FLAG: hg_text_print(out, "%s", cell.integer ? "true" : "false"); break;
    default: hg_text_print(out, "%.12g", cell.real);
    }
}

static void write_member(const hg_report *report, const char *before, const char *name, hg_cell cell, hg_text *out) {
    hg_text_print(out, "%s\"%s\":%s", before, name, cell.is_known ? "" : "null");
    if (cell.is_known && cell.type == HG_CELL_TEXT)
        hg_text_quote(out, "", cell.text);
    else if (cell.is_known)
        write_plain(report, cell, "\"", out);
}

/* False if there are none. */
static bool write_objects(const hg_report *report, const hg_sheet *sheet, hg_line_role role, hg_text *out) {
    bool has_any = false;
    for (const hg_line *line = sheet->first; line; line = line->next) {
        if (line->role != role) continue;
        const char *before = role != HG_LINE_ROW ? "{" : has_any ? ",\n{" : "\n{";
        for (size_t i = 0; i < sheet->column_count; i++) {
            if (!sheet->columns[i].name) continue;
            write_member(report, before, sheet->columns[i].name, line->cells[i], out);
            before = ",";
        }
        hg_text_print(out, "}");
        has_any = true;
    }
    return has_any;
}

static void write_heading(const hg_report *report, hg_text *out) {
    const hg_question *question = report->question;
    const hg_energy_factors *factors = &question->factors;
    const hg_range range = report->range;
    write_member(report, "{", "report", hg_cell_text(hg_report_kind_name(question->kind)), out);
    write_member(report, ",", "since", hg_cell_if(range.since_us > 0, hg_cell_time(range.since_us)), out);
    write_member(report, ",", "until", hg_cell_if(range.until_us < HG_END_OF_TIME_US, hg_cell_time(range.until_us)),
                 out);
    write_member(report, ",", "timezone", hg_cell_text(question->zone.name), out);
    write_member(report, ",", "price_per_kwh", hg_cell_if(factors->has_price, hg_cell_real(factors->price_per_kwh)),
                 out);
    write_member(report, ",", "currency", hg_cell_text(factors->currency), out);
    write_member(report, ",", "co2_g_per_kwh", hg_cell_if(factors->has_co2, hg_cell_real(factors->co2_g_per_kwh)), out);
    for (size_t i = 0; i < report->fact_count; i++)
        write_member(report, ",", report->facts[i].name, hg_cell_real(report->facts[i].value), out);
}

void hg_report_write_json(const hg_report *report, hg_text *out) {
    write_heading(report, out);
    hg_text_print(out, ",\n\"rows\":[");
    write_objects(report, &report->rows, HG_LINE_ROW, out);
    if (report->devices.column_count) hg_text_print(out, "],\n\"devices\":[");
    write_objects(report, &report->devices, HG_LINE_ROW, out);
    const bool is_counted = report->more_rows != HG_REPORT_UNCOUNTED;
    write_member(report, "],\n", "more_rows", hg_cell_if(is_counted, hg_cell_count(report->more_rows)), out);
    hg_text_print(out, ",\"rest\":");
    if (!write_objects(report, &report->rows, HG_LINE_REST, out)) hg_text_print(out, "null");
    hg_text_print(out, ",\n\"total\":");
    if (!write_objects(report, &report->rows, HG_LINE_TOTAL, out)) hg_text_print(out, "null");
    hg_text_print(out, ",\n\"notes\":[");
    for (const char *note = NULL; (note = hg_report_next_note(report, note));)
        hg_text_quote(out, note == report->notes.data ? "" : ",", note);
    hg_text_print(out, "]}\n");
}

/* A spreadsheet that splits at semicolons ignores quotes that do not open its field, so a formula may start there. */
static void write_csv_text(const char *text, hg_text *out) {
    const bool is_quoted = text[strcspn(text, ",;\" ")] != '\0';
    hg_text_add(out, "\"", is_quoted);
    for (bool may_start_field = true; *text;) {
        if (may_start_field && strchr("=+-@", *text)) hg_text_add(out, "'", 1);
        may_start_field = *text == ';' || (may_start_field && (*text == ' ' || *text == '"'));
        const size_t bytes = hg_utf8_printable_bytes(text);
        hg_text_add(out, "\"", *text == '"');
        if (bytes)
            hg_text_add(out, text, bytes);
        else
            hg_text_print(out, "\\x%02x", (unsigned char)*text);
        text += hg_max(bytes, 1);
    }
    hg_text_add(out, "\"", is_quoted);
}

static void write_csv_cell(const hg_report *report, hg_cell cell, bool is_first, hg_text *out) {
    hg_text_add(out, ",", !is_first);
    if (cell.is_known && cell.type == HG_CELL_TEXT)
        write_csv_text(cell.text, out);
    else if (cell.is_known)
        write_plain(report, cell, "", out);
}

/* With no line, the names. CSV has no other place for the facts than the end of each line. */
static void write_csv_line(const hg_report *report, const hg_line *line, hg_text *out) {
    const hg_sheet *sheet = &report->rows;
    for (size_t i = 0, written = 0; i < sheet->column_count; i++)
        if (sheet->columns[i].name)
            write_csv_cell(report, line ? line->cells[i] : hg_cell_text(sheet->columns[i].name), !written++, out);
    for (size_t i = 0; i < report->fact_count; i++)
        write_csv_cell(report, line ? hg_cell_real(report->facts[i].value) : hg_cell_text(report->facts[i].name), false,
                       out);
    hg_text_add(out, "\r\n", 2);
}

void hg_report_write_csv(const hg_report *report, hg_text *out) {
    write_csv_line(report, NULL, out);
    for (const hg_line *line = report->rows.first; line; line = line->next)
        if (line->role == HG_LINE_ROW) write_csv_line(report, line, out);
}
