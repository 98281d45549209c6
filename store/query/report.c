#include "store/query/report.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#define KWH_UJ 3.6e12

void hg_report_begin(hg_report *report, hg_sheet *sheet, hg_line_role role) {
    report->open_sheet = role == HG_LINE_HEAD ? sheet : NULL;
    report->next_cell = NULL;
    if (role == HG_LINE_HEAD || report->notes.has_failed) return;
    hg_line *line = hg_arena_array(report->arena, 1, sizeof *line + sheet->column_count * sizeof(hg_cell), report->err);
    report->notes.has_failed = !line;
    if (!line) return;
    line->role = role;
    *(sheet->last ? &sheet->last->next : &sheet->first) = line;
    sheet->last = line;
    sheet->row_count += role == HG_LINE_ROW;
    report->next_cell = line->cells;
}

void hg_report_add(hg_report *report, const char *name, const char *heading, hg_cell cell) {
    hg_sheet *sheet = report->open_sheet;
    if (sheet) {
        assert(sheet->column_count < HG_SHEET_MAX_COLUMNS);
        sheet->columns[sheet->column_count++] = (hg_column){name, heading};
    }
    if (!report->next_cell) return;
    if (cell.type == HG_CELL_TEXT && cell.is_known) {
        cell.text = hg_arena_text(report->arena, cell.text, strlen(cell.text), report->err);
        report->notes.has_failed |= !cell.text;
    }
    *report->next_cell++ = cell;
}

void hg_report_add_energy(hg_report *report, hg_energy energy) {
    hg_report_add(report, "energy_uj", NULL, hg_cell_count(energy.uj));
    hg_report_add(report, "joules", "joules", hg_cell_millionths(energy.uj));
}

void hg_report_add_footprint(hg_report *report, hg_energy energy) {
    const hg_energy_factors *factors = &report->question->factors;
    const double kwh = (energy.uj - energy.simulated_uj) / KWH_UJ;
    hg_report_add(report, "kwh", "kWh", hg_cell_real(kwh));
    hg_report_add(report, "cost", factors->currency ? factors->currency : "cost",
                  hg_cell_if(factors->has_price, hg_cell_real(kwh * factors->price_per_kwh)));
    hg_report_add(report, "co2_g", "g CO2", hg_cell_if(factors->has_co2, hg_cell_real(kwh * factors->co2_g_per_kwh)));
}

void hg_report_add_sources(hg_report *report, hg_energy energy) {
    hg_report_add(report, "modelled_uj", NULL, hg_cell_count(energy.modelled_uj));
    hg_report_add(report, NULL, "modelled", hg_cell_percent(energy.modelled_uj, energy.uj));
    hg_report_add(report, "simulated_uj", NULL, hg_cell_count(energy.simulated_uj));
    hg_report_add(report, NULL, "simulated", hg_cell_percent(energy.simulated_uj, energy.uj));
}

void hg_report_add_fact(hg_report *report, const char *name, double value) {
    assert(report->fact_count < HG_REPORT_MAX_FACTS);
    report->facts[report->fact_count].name = name;
    report->facts[report->fact_count++].value = value;
}

void hg_report_note(hg_report *report, const char *format, ...) {
    char note[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    hg_text_add(&report->notes, note, strlen(note) + 1);
}

const char *hg_report_next_note(const hg_report *report, const char *note) {
    const size_t at = note ? note + strlen(note) + 1 - report->notes.data : 0;
    return at < report->notes.bytes ? report->notes.data + at : NULL;
}

void hg_report_note_sources(hg_report *report, hg_energy total) {
    if (total.modelled_uj > 0)
        hg_report_note(report, "%.3g%% of the energy is modelled from time, with no energy counter behind it.",
                       100.0 * total.modelled_uj / total.uj);
    if (total.simulated_uj > 0)
        hg_report_note(report,
                       "%.3g%% of the energy is that of a simulated device and was never drawn: kWh, cost and CO2 "
                       "leave it out.",
                       100.0 * total.simulated_uj / total.uj);
}
