#include "server/cli/energy_table.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/utf8.h"
#include "base/wire/table.h"

enum { LEAST_DIGITS = 3, MOST_DIGITS = 6, MOST_DECIMALS = 8, LINE_COLUMNS = 110 };

typedef struct {
    size_t index;
    int decimals;
} shown_column;

static bool is_number(hg_cell cell) { return cell.type >= HG_CELL_COUNT && cell.type <= HG_CELL_PERCENT; }

static double value_of(hg_cell cell) {
    return cell.type == HG_CELL_COUNT ? cell.integer : cell.type == HG_CELL_MILLIONTHS ? cell.integer / 1e6 : cell.real;
}

static bool is_named(const hg_column *column, const char *name) {
    return column->name && strcmp(column->name, name) == 0;
}

/* A column has the decimals that its least figure needs, unless its largest would then be long. A bill has them all,
 * so that it can be added up. False if it is all blank or zero, or kWh that are too few to matter. */
static bool measure_column(const hg_report *report, const hg_sheet *sheet, shown_column *column) {
    const hg_column *names = &sheet->columns[column->index];
    bool has_content = is_named(names, "joules");
    bool is_exact = false;
    double least = INFINITY, largest = 0;
    for (const hg_line *line = sheet->first; line; line = line->next) {
        const hg_cell cell = line->cells[column->index];
        const double size = cell.is_known && is_number(cell) ? fabs(value_of(cell)) : 0;
        has_content |= cell.is_known && (!is_number(cell) || size > 0);
        is_exact = cell.type == HG_CELL_MILLIONTHS;
        if (size > 0) least = fmin(least, size);
        largest = fmax(largest, size);
    }
    const int most = largest > 0 ? MOST_DIGITS - 1 - (int)floor(log10(largest)) : 0;
    column->decimals = (int)hg_max(largest > 0 ? hg_min(LEAST_DIGITS - 1 - (int)floor(log10(least)), most) : 0, 0);
    if (is_exact) column->decimals = report->question->kind == HG_REPORT_BILL ? 6 : (int)hg_min(hg_max(most, 0), 6);
    if (is_named(names, "cost")) column->decimals = (int)hg_max(column->decimals, 2);
    const hg_energy_factors *factors = &report->question->factors;
    return has_content && (!is_named(names, "kwh") || largest >= 0.001 || factors->has_price || factors->has_co2);
}

/* A step of power that no closed window covers. */
static bool is_blank(const hg_report *report, const hg_line *line) {
    return report->question->kind == HG_REPORT_POWER && line && !line->cells[1].is_known;
}

/* Only none and all are shown as such. */
static void add_percent(hg_table *table, double percent) {
    if (percent == 0 || fabs(percent - 100) < 1e-9)
        hg_table_add(table, "%.0f%%", percent);
    else if (percent > 0 && percent < 0.1)
        hg_table_add(table, "<0.1%%");
    else if (percent > 99.9 && percent < 100)
        hg_table_add(table, ">99.9%%");
    else
        hg_table_add(table, "%.1f%%", percent);
}

/* A figure that is too small for its column's decimals gets more, and does not read as zero. */
static void add_decimal(hg_table *table, double value, int decimals) {
    if (value != 0 && fabs(value) < pow(10, -decimals)) decimals = 1 - (int)floor(log10(fabs(value)));
    if (decimals > MOST_DECIMALS)
        hg_table_add(table, value != 0 ? "%.2e" : "%.0f", value);
    else
        hg_table_add(table, "%.*f", decimals, value);
}

static void add_cell(hg_table *table, const hg_report *report, hg_cell cell, int decimals) {
    if (!cell.is_known)
        hg_table_skip(table, 1);
    else if (cell.type == HG_CELL_TEXT)
        hg_table_add(table, "%s", cell.text);
    else if (cell.type == HG_CELL_TIME)
        hg_table_add(table, "%s", hg_time_show(&report->question->zone, cell.integer, report->time_unit_us).text);
    else if (cell.type == HG_CELL_FLAG)
        hg_table_add(table, "%s", cell.integer ? "yes" : "no");
    else if (cell.type == HG_CELL_COUNT)
        hg_table_add(table, "%" PRId64, cell.integer);
    else if (cell.type == HG_CELL_PERCENT)
        add_percent(table, cell.real);
    else if (cell.type == HG_CELL_MILLIONTHS && decimals == 6)
        hg_table_add(table, "%" PRId64 ".%06" PRId64, cell.integer / 1000000, cell.integer % 1000000);
    else
        add_decimal(table, value_of(cell), decimals);
}

static hg_status print_sheet(const hg_report *report, const hg_sheet *sheet) {
    if (!sheet->first) return HG_OK;
    shown_column columns[HG_TABLE_MAX_COLUMNS];
    const char *headings[HG_TABLE_MAX_COLUMNS];
    char alignments[HG_TABLE_MAX_COLUMNS + 1] = "";
    size_t count = 0;
    for (size_t i = 0; i < sheet->column_count && count < HG_TABLE_MAX_COLUMNS; i++) {
        columns[count].index = i;
        headings[count] = sheet->columns[i].heading;
        if (headings[count] && measure_column(report, sheet, &columns[count]))
            alignments[count++] = is_number(sheet->first->cells[i]) ? 'r' : 'l';
    }
    hg_table table;
    hg_table_init(&table, alignments, headings, report->arena, report->err);
    for (const hg_line *line = sheet->first, *before = NULL; line; before = line, line = line->next) {
        if (line->role == HG_LINE_TOTAL && before == sheet->first) continue;
        if (is_blank(report, line) && is_blank(report, before)) continue;
        if (line->role == HG_LINE_REST) hg_table_add(&table, "(%" PRId64 " more)", report->more_rows);
        if (line->role == HG_LINE_TOTAL) hg_table_add(&table, "(all)");
        for (size_t i = line->role != HG_LINE_ROW; i < count; i++) {
            const bool says_why = is_blank(report, line) && i + 1 == count;
            add_cell(&table, report, says_why ? hg_cell_text("(not recorded)") : line->cells[columns[i].index],
                     columns[i].decimals);
        }
    }
    return hg_table_print(&table);
}

/* One row, with a line for each of its fields. */
static hg_status print_fields(const hg_report *report) {
    const hg_sheet *sheet = &report->rows;
    hg_table table;
    hg_table_init(&table, "ll", (const char *[]){sheet->columns[0].name, sheet->first->cells[0].text}, report->arena,
                  report->err);
    for (size_t i = 1; i < sheet->column_count; i++) {
        const hg_cell cell = sheet->first->cells[i];
        if (!cell.is_known || strstr(sheet->columns[i].name, "_uj")) continue;
        hg_table_add(&table, "%s", sheet->columns[i].name);
        add_cell(&table, report, cell, cell.type == HG_CELL_REAL ? 3 : 6);
    }
    HG_TRY(hg_table_print(&table));
    if (!report->devices.row_count) return HG_OK;
    putchar('\n');
    return print_sheet(report, &report->devices);
}

static void print_end(const hg_report *report, const char *word, int64_t at_us) {
    const hg_zone *zone = &report->question->zone;
    const int64_t unit_us = hg_time_floor_us(zone, at_us, HG_DAY_US) == at_us ? HG_DAY_US
                            : at_us % HG_MINUTE_US                            ? HG_SECOND_US
                                                                              : HG_MINUTE_US;
    printf(" %s %s", word, hg_time_show(zone, at_us, unit_us).text);
}

static void print_range(const hg_report *report) {
    const hg_range range = report->range;
    if (range.since_us) print_end(report, "since", range.since_us);
    if (range.until_us < HG_END_OF_TIME_US) print_end(report, "until", range.until_us);
    if (range.since_us || range.until_us < HG_END_OF_TIME_US || report->time_unit_us)
        printf(" (%s)", report->question->zone.name);
}

static hg_status print_notes(const hg_report *report) {
    for (const char *note = NULL; (note = hg_report_next_note(report, note));) {
        if (note == report->notes.data) putchar('\n');
        char *rest = hg_arena_bytes(report->arena, strlen(note) * HG_ESCAPE_BYTES + 1, report->err);
        if (!rest) return HG_NO_MEMORY;
        hg_escape_controls(rest, note);
        for (char *space; strlen(rest) > LINE_COLUMNS && (space = memrchr(rest, ' ', LINE_COLUMNS)); rest = space + 1)
            printf("%.*s\n", (int)(space - rest), rest);
        puts(rest);
    }
    return HG_OK;
}

hg_status hg_energy_print_table(const hg_report *report, const char *ledger_name) {
    static const struct {
        const char *title, *thing;
    } words[] = {
        [HG_REPORT_TOTALS] = {"Energy of requests", "request"},
        [HG_REPORT_BILL] = {"Bill", "metered energy"},
        [HG_REPORT_METERS] = {"Meters", "metered energy"},
        [HG_REPORT_POWER] = {"Mean watts", "metered energy"},
        [HG_REPORT_EVENTS] = {"Events", "event"},
        [HG_REPORT_LAYERS] = {"Energy of layers", "layer"},
        [HG_REPORT_REQUESTS] = {"Requests", "request"},
    };
    const hg_question *question = report->question;
    if (question->kind == HG_REPORT_REQUEST) return print_fields(report);
    const bool is_empty = !report->rows.row_count || report->is_blank;
    if (is_empty)
        printf("There is no %s in %s", words[question->kind].thing, ledger_name);
    else
        printf("%s", words[question->kind].title);
    bool is_narrowed = report->range.since_us || report->range.until_us < HG_END_OF_TIME_US;
    for (hg_key key = 0; key < HG_KEY_TIME; key++) {
        const hg_name_filter *filter = &question->filters[key];
        if (filter->count) printf(" for %s", hg_question_key_name(question, key));
        for (size_t i = 0; i < filter->count; i++) printf("%s '%s'", i ? " or" : "", filter->names[i]);
        is_narrowed |= filter->count > 0;
    }
    if (is_narrowed || !is_empty) print_range(report);
    puts(!is_empty ? "\n" : is_narrowed ? "." : " yet.");
    if (!is_empty) HG_TRY(print_sheet(report, &report->rows));
    return print_notes(report);
}
