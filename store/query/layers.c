/* The layers report: the requests' energy by model, plan, layer, device and precision. */
#include "store/query/reports.h"

typedef struct {
    hg_group group;
    int64_t busy_ns;
    hg_energy energy;
} layer;

static void add_layer(layer *sum, const layer *more) {
    sum->busy_ns += more->busy_ns;
    hg_energy_add(&sum->energy, more->energy);
    sum->group.rank = sum->energy.uj;
}

static void add_line(hg_report *report, hg_line_role role, const layer *line, const layer *total) {
    static const char *const names[HG_GROUP_NAMES] = {"model", "plan", "layer", "device", "precision"};
    hg_report_begin(report, &report->rows, role);
    for (size_t i = 0; i < HG_GROUP_NAMES; i++) {
        const char *name = line->group.key.names[i];
        const bool is_other_steps = name && !*name && strcmp(names[i], "layer") == 0;
        hg_report_add(report, names[i], NULL, hg_cell_text(name));
        hg_report_add(report, NULL, names[i], hg_cell_text(is_other_steps ? "(other steps)" : name));
    }
    hg_report_add(report, "busy_ms", "busy ms", hg_cell_real(line->busy_ns / 1e6));
    hg_report_add_energy(report, line->energy);
    hg_report_add(report, NULL, "share", hg_cell_percent(line->energy.uj, total->energy.uj));
    hg_report_add_sources(report, line->energy);
}

hg_status hg_make_layers(hg_fleet *fleet) {
    static const char select[] =
        "SELECT model, plan, layer, device, precision, busy_ns, energy_uj,"
        " CASE source WHEN 'model' THEN energy_uj WHEN 'simulated' THEN 0 ELSE gap_uj END,"
        " energy_uj * (source = 'simulated') FROM layer_sums CROSS JOIN meter_rows USING (meter)"
        " WHERE " HG_IN_SUMS HG_OF_MODEL HG_OF_DEVICE HG_OF_PLAN;
    hg_report *report = fleet->report;
    hg_groups layers = hg_fleet_groups(fleet, sizeof(layer));
    layer total = {0}, rest = {0};
    hg_fleet_round_range(fleet, HG_GRAIN_MINUTES);
    for (hg_scan scan = {fleet, NULL, select, report->range, .coarsest = HG_GRAIN_DAYS}; hg_scan_next(&scan);) {
        layer *sum, part = {.busy_ns = hg_scan_integer(&scan, HG_GROUP_NAMES),
                            .energy = hg_scan_energy(&scan, HG_GROUP_NAMES + 1)};
        for (int i = 0; i < HG_GROUP_NAMES; i++) part.group.key.names[i] = hg_scan_text(&scan, i);
        HG_TRY(hg_groups_add(&layers, &part.group.key, &sum, fleet->err));
        add_layer(sum, &part);
        add_layer(&total, &part);
    }
    const size_t shown = fleet->question->top ? (size_t)hg_min(fleet->question->top, layers.count) : layers.count;
    HG_TRY(hg_fleet_check_rows(fleet, shown));
    hg_groups_sort(&layers, false);
    add_line(report, HG_LINE_HEAD, &total, &total);
    for (size_t i = 0; i < shown; i++) add_line(report, HG_LINE_ROW, (layer *)layers.all[i], &total);
    for (size_t i = shown; i < layers.count; i++) add_layer(&rest, (layer *)layers.all[i]);
    report->more_rows = layers.count - shown;
    if (report->more_rows) add_line(report, HG_LINE_REST, &rest, &total);
    add_line(report, HG_LINE_TOTAL, &total, &total);
    hg_report_note_sources(report, total.energy);
    return HG_OK;
}
