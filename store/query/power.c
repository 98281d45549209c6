/* The power report: watts over time, in equal steps. */
#include <math.h>

#include "store/query/reports.h"
#include "store/query/windows.h"

/* No window starts earlier than this before a time that it holds. */
#define LONGEST_WINDOW_US HG_MINUTE_US

enum { BAR_COLUMNS = 30 };

typedef struct {
    hg_group group; /* a strand, and the step's start */
    hg_balance balance;
} strand_step;

typedef struct {
    hg_fleet *fleet;
    hg_range range;
    int64_t step_us;
    hg_groups steps;
} chart;

/* The sum over the strands of each one's mean while it was read. */
typedef struct {
    bool is_covered;
    double all, requests, idle, server, other, modelled, simulated;
} watts;

static hg_range cover_with_steps(const hg_zone *zone, hg_range range, int64_t step_us) {
    const int64_t local_us = range.since_us + hg_zone_offset_s(zone, range.since_us / HG_SECOND_US) * HG_SECOND_US;
    const int64_t first_us = hg_max(range.since_us - hg_max(local_us, 0) % hg_min(step_us, HG_DAY_US), 0);
    return (hg_range){first_us, first_us + hg_round_up(range.until_us - first_us, step_us)};
}

/* The shortest round step that gives at most the points asked for, and that what is kept can be cut into. */
static int64_t choose_step_us(const hg_fleet *fleet) {
    static const int round_steps_s[] = {1, 2, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200};
    const hg_range range = fleet->question->range;
    const int64_t least_us = range.since_us < fleet->kept_from_us[HG_GRAIN_MINUTES] ? 15 * HG_MINUTE_US
                             : range.since_us < fleet->kept_from_us[HG_GRAIN_ROWS]  ? HG_MINUTE_US
                                                                                    : 0;
    const int64_t points = fleet->question->points;
    for (size_t i = 0; i < HG_COUNT(round_steps_s); i++) {
        const int64_t step_us = round_steps_s[i] * HG_SECOND_US;
        const hg_range covered = cover_with_steps(&fleet->question->zone, range, step_us);
        if (step_us >= least_us && (covered.until_us - covered.since_us) / step_us <= points) return step_us;
    }
    const hg_range days = cover_with_steps(&fleet->question->zone, range, HG_DAY_US);
    return hg_round_up(hg_divide_up(days.until_us - days.since_us, points), HG_DAY_US);
}

static hg_status add_to_step(chart *self, const hg_windows *windows, int64_t start_us, int64_t part, int64_t whole) {
    if (start_us < self->range.since_us || start_us >= self->range.until_us) return HG_OK;
    hg_group_key key = windows->strand;
    key.at_us = start_us;
    strand_step *step;
    HG_TRY(hg_groups_add(&self->steps, &key, &step, self->fleet->err));
    hg_balance_add(&step->balance, &windows->balance, part, whole);
    return HG_OK;
}

/* A single window is spread over the steps that it lasts for. */
static hg_status add_windows(void *context, const hg_windows *windows) {
    chart *self = context;
    const hg_range time = windows->time;
    const int64_t since_us = self->range.since_us;
    int64_t start_us = since_us + hg_max(windows->at_us - since_us, 0) / self->step_us * self->step_us;
    if (windows->grain != HG_GRAIN_ROWS)
        return windows->at_us < since_us ? HG_OK : add_to_step(self, windows, start_us, 1, 1);
    for (; start_us < hg_min(time.until_us, self->range.until_us); start_us += self->step_us) {
        const int64_t part_us = hg_min(time.until_us, start_us + self->step_us) - hg_max(time.since_us, start_us);
        HG_TRY(add_to_step(self, windows, start_us, part_us, time.until_us - time.since_us));
    }
    return HG_OK;
}

static void add_watts(watts *sum, hg_balance *balance) {
    const double duration_us = balance->duration_us;
    if (duration_us <= 0) return;
    hg_balance_settle(balance);
    sum->is_covered = true;
    sum->all += balance->energy.uj / duration_us;
    sum->requests += balance->requests_uj / duration_us;
    sum->idle += balance->idle_uj / duration_us;
    sum->server += balance->server_uj / duration_us;
    sum->other += hg_max(balance->other_uj, 0) / duration_us;
    sum->modelled += balance->energy.modelled_uj / duration_us;
    sum->simulated += balance->energy.simulated_uj / duration_us;
}

static void add_line(hg_report *report, hg_line_role role, int64_t at_us, const watts *power, double peak_w) {
    char bar[BAR_COLUMNS + 1] = "";
    memset(bar, '#', peak_w > 0 ? (size_t)(BAR_COLUMNS * fmax(power->all, 0) / peak_w + 0.5) : 0);
    const bool is_known = power->is_covered;
    hg_report_begin(report, &report->rows, role);
    hg_report_add(report, "time", "time", hg_cell_time(at_us));
    hg_report_add(report, "watts", "watts", hg_cell_if(is_known, hg_cell_real(power->all)));
    hg_report_add(report, "requests_w", "requests", hg_cell_if(is_known, hg_cell_real(power->requests)));
    hg_report_add(report, "idle_w", "idle", hg_cell_if(is_known, hg_cell_real(power->idle)));
    hg_report_add(report, "server_w", "server", hg_cell_if(is_known, hg_cell_real(power->server)));
    hg_report_add(report, "other_w", "other", hg_cell_if(is_known, hg_cell_real(power->other)));
    hg_report_add(report, "modelled_w", NULL, hg_cell_if(is_known, hg_cell_real(power->modelled)));
    hg_report_add(report, NULL, "modelled", hg_cell_percent(power->modelled, power->all));
    hg_report_add(report, "simulated_w", NULL, hg_cell_if(is_known, hg_cell_real(power->simulated)));
    hg_report_add(report, NULL, "simulated", hg_cell_percent(power->simulated, power->all));
    hg_report_add(report, NULL, "", hg_cell_text(is_known ? bar : NULL));
}

static hg_status add_lines(const chart *self) {
    hg_report *report = self->fleet->report;
    const size_t count = (self->range.until_us - self->range.since_us) / self->step_us;
    watts *points = hg_arena_array(report->arena, count, sizeof *points, report->err);
    if (!points) return HG_NO_MEMORY;
    hg_energy total = {0};
    double peak_w = 0;
    for (size_t i = 0; i < self->steps.count; i++) {
        strand_step *step = (strand_step *)self->steps.all[i];
        watts *point = &points[(step->group.key.at_us - self->range.since_us) / self->step_us];
        add_watts(point, &step->balance);
        hg_energy_add(&total, step->balance.energy);
        peak_w = fmax(peak_w, point->all);
    }
    add_line(report, HG_LINE_HEAD, 0, points, peak_w);
    for (size_t i = 0; i < count; i++)
        add_line(report, HG_LINE_ROW, self->range.since_us + (int64_t)i * self->step_us, &points[i], peak_w);
    hg_report_note_sources(report, total);
    return HG_OK;
}

hg_status hg_make_power(hg_fleet *fleet) {
    hg_report *report = fleet->report;
    HG_TRY(hg_fleet_check_rows(fleet, fleet->question->points));
    chart self = {fleet, .step_us = choose_step_us(fleet), .steps = hg_fleet_groups(fleet, sizeof(strand_step))};
    self.range = report->range = cover_with_steps(&fleet->question->zone, fleet->question->range, self.step_us);
    const hg_grain coarsest = self.step_us < HG_MINUTE_US        ? HG_GRAIN_ROWS
                              : self.step_us < 15 * HG_MINUTE_US ? HG_GRAIN_MINUTES
                                                                 : HG_GRAIN_QUARTERS;
    hg_fleet_meters meters;
    HG_TRY(hg_fleet_meters_read(fleet, &meters));
    const hg_range starts = {self.range.since_us - LONGEST_WINDOW_US, hg_min(self.range.until_us, HG_END_OF_TIME_US)};
    HG_TRY(hg_fleet_meters_visit(&meters, starts, coarsest, add_windows, &self));
    report->is_blank = !self.steps.count;
    report->time_unit_us = hg_min(self.step_us, HG_MINUTE_US);
    hg_report_add_fact(report, "step_seconds", (double)self.step_us / HG_SECOND_US);
    hg_fleet_note_pruning(fleet, HG_GRAIN_DAYS, "Totals");
    return add_lines(&self);
}
