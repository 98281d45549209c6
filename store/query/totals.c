/* The totals report: requests by their start, filtered and grouped. */
#include <math.h>
#include <stdlib.h>

#include "base/mix.h"
#include "store/query/reports.h"
#include "store/query/usage.h"

/* A request is a row on meter 0, and one more for each meter that it used. ?10 chooses which are wanted. */
#define REQUESTS(at_us, table, range, columns)                                                                         \
    "SELECT tenant, nullif(model, ''), device, plan, " at_us ", " columns " FROM " table                               \
    " LEFT JOIN (SELECT meter, device FROM meter_rows) USING (meter) WHERE " range                                     \
    " AND iif(meter = 0, ?10 & 1, ?10 & 2)" HG_OF_TENANT HG_OF_MODEL HG_OF_DEVICE HG_OF_PLAN

enum { WHOLE_REQUESTS = 1, DEVICE_SHARES = 2, FIRST_FIGURE = HG_KEY_COUNT };
enum { ENERGY, LATENCY, MEASURE_COUNT };

static const struct {
    int measure, percent;
    const char *name, *heading;
} percentiles[] = {
    {ENERGY, 50, "joules_p50", "J p50"},       {ENERGY, 95, "joules_p95", "J p95"},
    {ENERGY, 99, "joules_p99", "J p99"},       {LATENCY, 50, "latency_ms_p50", "ms p50"},
    {LATENCY, 95, "latency_ms_p95", "ms p95"}, {LATENCY, 99, "latency_ms_p99", "ms p99"},
};

typedef struct {
    hg_group group;
    hg_usage usage;
    bool has_baseline;
    double saved_uj; /* by the requests that have one */
    size_t sample_count, sample_capacity;
    int64_t *samples[MEASURE_COUNT];
} sum;

typedef struct {
    hg_fleet *fleet;
    hg_groups sums;
    sum total, rest;
    hg_baselines baselines;
    bool is_by_device, lacks_baseline;
    int64_t minute_us, start_us; /* the last minute that was looked up, and its group's time */
} totals;

static hg_group_key key_of(totals *self, const hg_scan *scan) {
    const hg_question *question = self->fleet->question;
    hg_group_key key = {0};
    for (size_t i = 0; i < question->by_count; i++)
        if (question->by[i] != HG_KEY_TIME) key.names[i] = hg_scan_text(scan, question->by[i]);
    if (!question->unit_us) return key;
    const int64_t minute_us = hg_scan_integer(scan, HG_KEY_TIME) / HG_MINUTE_US * HG_MINUTE_US;
    if (minute_us != self->minute_us) self->start_us = hg_time_floor_us(&question->zone, minute_us, question->unit_us);
    self->minute_us = minute_us;
    key.at_us = self->start_us;
    return key;
}

/* Grouped by device, the groups get the shares, and the total gets each request once. */
static hg_status find_sums(totals *self, const hg_scan *scan, sum *found[2]) {
    const bool is_whole = !hg_scan_text(scan, HG_KEY_DEVICE);
    found[0] = self->is_by_device && !is_whole ? NULL : &self->total;
    found[1] = NULL;
    if (self->is_by_device && is_whole) return HG_OK;
    const hg_group_key key = key_of(self, scan);
    return hg_groups_add(&self->sums, &key, &found[1], self->fleet->err);
}

static hg_scan scan_requests(const totals *self, const char *over_rows, const char *over_sums, hg_range range) {
    const hg_question *question = self->fleet->question;
    const hg_zone *zone = &question->zone;
    const bool has_utc_days = !zone->change_count && !zone->standard_s && !zone->has_summer;
    const int64_t unit_us = question->unit_us;
    const hg_grain coarsest = !unit_us || (unit_us == HG_DAY_US && has_utc_days) ? HG_GRAIN_DAYS
                              : unit_us == HG_MINUTE_US                          ? HG_GRAIN_MINUTES
                                                                                 : HG_GRAIN_QUARTERS;
    const int wanted = question->filters[HG_KEY_DEVICE].count ? DEVICE_SHARES
                       : self->is_by_device                   ? WHOLE_REQUESTS | DEVICE_SHARES
                                                              : WHOLE_REQUESTS;
    return (hg_scan){self->fleet, over_rows, over_sums, range, over_sums ? coarsest : HG_GRAIN_ROWS, .extra = wanted};
}

static hg_scan scan_usage(const totals *self, hg_range range) {
    static const char over_rows[] = REQUESTS("started_us", "request_terms", HG_IN_ROWS, HG_USAGE_COLUMNS);
    static const char over_sums[] =
        REQUESTS("start_s * 1000000", "request_totals", HG_IN_SUMS " AND requests != 0", HG_USAGE_COLUMNS);
    return scan_requests(self, over_rows, over_sums, range);
}

static void add_sum(sum *to, const sum *more) {
    hg_usage_add(&to->usage, &more->usage);
    to->has_baseline |= more->has_baseline;
    to->saved_uj += more->saved_uj;
    to->group.rank = to->usage.energy.uj;
}

/* A share of a request has no baseline: under `exact` the work may lie on another device. Nor has a request
 * that another server worked on, or that one's joules would pass for a saving. */
static hg_status add_up(totals *self) {
    for (hg_scan scan = scan_usage(self, self->fleet->report->range); hg_scan_next(&scan);) {
        sum *found[2], part = {.usage = hg_usage_read(&scan, FIRST_FIGURE)};
        HG_TRY(find_sums(self, &scan, found));
        if (part.usage.ran && !hg_scan_text(&scan, HG_KEY_DEVICE) && !hg_usage_has_remote(&part.usage)) {
            double exact_uj;
            HG_TRY(hg_baselines_estimate(&self->baselines, hg_scan_text(&scan, HG_KEY_MODEL),
                                         hg_scan_text(&scan, HG_KEY_PLAN), &part.usage, &exact_uj));
            part.has_baseline = exact_uj >= 0;
            part.saved_uj = part.has_baseline ? exact_uj - part.usage.energy.uj : 0;
            self->lacks_baseline |= !part.has_baseline;
        }
        for (size_t i = 0; i < HG_COUNT(found); i++)
            if (found[i]) add_sum(found[i], &part);
    }
    return HG_OK;
}

static hg_status add_sample(totals *self, sum *to, const hg_scan *scan) {
    for (int measure = 0; measure < MEASURE_COUNT && to->sample_count < to->sample_capacity; measure++) {
        int64_t **samples = &to->samples[measure];
        if (!*samples)
            *samples = hg_arena_bytes(self->sums.arena, to->sample_capacity * sizeof **samples, self->fleet->err);
        if (!*samples) return HG_NO_MEMORY;
        (*samples)[to->sample_count] = hg_scan_integer(scan, FIRST_FIGURE + measure);
    }
    to->sample_count += to->sample_count < to->sample_capacity;
    return HG_OK;
}

/* The sums say how many rows there will be, so that each group takes just the memory that it needs. */
static hg_status take_samples(totals *self) {
    static const char select[] =
        REQUESTS("started_us", "request_terms", HG_IN_ROWS " AND ran", "energy_uj, queue_us + compute_us");
    hg_range range = self->fleet->report->range;
    range.since_us = hg_max(range.since_us, self->fleet->rows_from_us);
    hg_fleet_note_pruning(self->fleet, HG_GRAIN_ROWS, "Percentiles are of single requests, and those");
    sum *found[2];
    for (hg_scan scan = scan_usage(self, range); hg_scan_next(&scan);) {
        HG_TRY(find_sums(self, &scan, found));
        for (size_t i = 0; i < HG_COUNT(found); i++)
            if (found[i]) found[i]->sample_capacity += hg_usage_read(&scan, FIRST_FIGURE).ran;
    }
    for (hg_scan scan = scan_requests(self, select, NULL, range); hg_scan_next(&scan);) {
        HG_TRY(find_sums(self, &scan, found));
        for (size_t i = 0; i < HG_COUNT(found); i++)
            if (found[i]) HG_TRY(add_sample(self, found[i], &scan));
    }
    return HG_OK;
}

/* The value that would be at `rank` if they were sorted, by Hoare's selection. */
static int64_t select_rank(int64_t *values, ptrdiff_t count, ptrdiff_t rank) {
    for (ptrdiff_t low = 0, high = count - 1; low < high;) {
        const int64_t pivot = values[low + (ptrdiff_t)(hg_mix_bits(high - low) % (high - low + 1))];
        ptrdiff_t left = low, right = high;
        while (left <= right) {
            while (values[left] < pivot) left++;
            while (values[right] > pivot) right--;
            if (left > right) break;
            const int64_t moved = values[left];
            values[left++] = values[right];
            values[right--] = moved;
        }
        if (right < rank) low = left;
        if (rank < left) high = right;
    }
    return values[rank];
}

static void add_percentiles(hg_report *report, const sum *line) {
    for (size_t i = 0; i < HG_COUNT(percentiles); i++) {
        const int measure = percentiles[i].measure;
        const int64_t count = line->sample_count, rank = hg_divide_up(count * percentiles[i].percent, 100) - 1;
        const int64_t value = count ? select_rank(line->samples[measure], count, rank) : 0;
        const hg_cell cell = measure == ENERGY ? hg_cell_millionths(value) : hg_cell_ratio(value, 1000);
        hg_report_add(report, percentiles[i].name, percentiles[i].heading, hg_cell_if(count, cell));
    }
}

static void add_keys(hg_report *report, hg_line_role role, const hg_group_key *key) {
    const hg_question *question = report->question;
    for (size_t i = 0; i < question->by_count; i++) {
        const char *name = hg_question_key_name(question, question->by[i]);
        const hg_cell cell = question->by[i] == HG_KEY_TIME ? hg_cell_time(key->at_us) : hg_cell_text(key->names[i]);
        hg_report_add(report, name, NULL, hg_cell_if(role == HG_LINE_ROW, cell));
        hg_report_add(report, NULL, name,
                      hg_cell_if(role == HG_LINE_ROW, cell.is_known ? cell : hg_cell_text("(not served)")));
    }
}

static void add_line(const totals *self, hg_line_role role, const sum *line) {
    hg_report *report = self->fleet->report;
    const hg_usage *usage = &line->usage;
    hg_report_begin(report, &report->rows, role);
    add_keys(report, role, &line->group.key);
    hg_report_add(report, "requests", "requests", hg_cell_count(usage->requests));
    hg_report_add(report, "failed", "failed", hg_cell_count(usage->failed));
    hg_report_add(report, "ran", NULL, hg_cell_count(usage->ran));
    hg_report_add(report, "provisional", NULL, hg_cell_count(usage->provisional));
    hg_report_add(report, "tokens_in", NULL, hg_cell_count(usage->tokens_in));
    hg_report_add(report, "tokens_out", NULL, hg_cell_count(usage->tokens_out));
    hg_report_add(report, "audio_seconds", NULL, hg_cell_millionths(usage->audio_us));
    hg_report_add_energy(report, usage->energy);
    hg_report_add(report, NULL, "share",
                  hg_cell_if(self->sums.count > 1, hg_cell_percent(usage->energy.uj, self->total.usage.energy.uj)));
    hg_report_add(report, "joules_per_request", "J/request", hg_cell_ratio(usage->energy.uj / 1e6, usage->ran));
    hg_report_add(report, "joules_per_token", "J/token",
                  hg_cell_ratio(usage->text_uj / 1e6, usage->tokens_in + usage->tokens_out));
    hg_report_add(report, "joules_per_audio_second", "J/audio s", hg_cell_ratio(usage->audio_uj, usage->audio_us));
    if (report->question->wants_percentiles) add_percentiles(report, line);
    hg_report_add(report, "estimated_saving_uj", NULL,
                  hg_cell_if(line->has_baseline, hg_cell_count(llround(line->saved_uj))));
    hg_report_add(report, "estimated_saving_percent", "est. saving",
                  hg_cell_if(line->has_baseline, hg_cell_percent(line->saved_uj, usage->energy.uj + line->saved_uj)));
    hg_report_add_footprint(report, usage->energy);
    char sources[HG_ROW_SOURCE_BYTES];
    hg_report_add(report, "source", "source", hg_cell_text(hg_usage_name_sources(usage, sources)));
    hg_report_add_sources(report, usage->energy);
}

static void add_notes(const totals *self) {
    hg_fleet *fleet = self->fleet;
    hg_report *report = fleet->report;
    const hg_usage *usage = &self->total.usage;
    if (fleet->question->unit_us == HG_MINUTE_US)
        hg_fleet_note_pruning(fleet, HG_GRAIN_MINUTES, "Early rows stand for quarter hours, because minutes");
    if (!usage->requests) return;
    hg_report_note(report, "These are the requests' own joules. A bill adds idle and server energy.");
    if (self->is_by_device) hg_report_note(report, "A request counts under each device that it used, and once in all.");
    if (fleet->question->filters[HG_KEY_DEVICE].count > 1)
        hg_report_note(report, "A request counts once for each of these devices that it used.");
    if (usage->provisional)
        hg_report_note(report, "The energy of %lld of the requests is provisional, until their windows close.",
                       (long long)usage->provisional);
    if (self->total.saved_uj != 0)
        hg_report_note(report, "The saving is an estimate: the same work, at what each model's f32 plans used.");
    if (self->lacks_baseline) hg_report_note(report, "No saving is estimated for a model that never ran in f32.");
    if (hg_usage_has_remote(usage))
        hg_report_note(report, "What remote devices drew is in their own servers' ledgers, under the model gemm.");
    hg_report_note_sources(report, usage->energy);
}

hg_status hg_make_totals(hg_fleet *fleet) {
    const hg_question *question = fleet->question;
    totals self = {fleet, hg_fleet_groups(fleet, sizeof(sum)), .baselines.fleet = fleet, .minute_us = -1,
                   .is_by_device =
                       hg_question_groups_by(question, HG_KEY_DEVICE) && !question->filters[HG_KEY_DEVICE].count};
    hg_fleet_round_range(fleet, HG_GRAIN_ROWS);
    HG_TRY(add_up(&self));
    const size_t shown = question->top ? (size_t)hg_min(question->top, self.sums.count) : self.sums.count;
    HG_TRY(hg_fleet_check_rows(fleet, shown));
    if (question->wants_percentiles) HG_TRY(take_samples(&self));

    hg_groups_sort(&self.sums, !question->top);
    add_line(&self, HG_LINE_HEAD, &self.rest);
    for (size_t i = 0; i < shown; i++) add_line(&self, HG_LINE_ROW, (sum *)self.sums.all[i]);
    for (size_t i = shown; i < self.sums.count; i++) add_sum(&self.rest, (sum *)self.sums.all[i]);
    fleet->report->more_rows = self.sums.count - shown;
    if (fleet->report->more_rows) add_line(&self, HG_LINE_REST, &self.rest);
    add_line(&self, HG_LINE_TOTAL, &self.total);
    add_notes(&self);
    return HG_OK;
}
