/* The two reports that add up to what the meters read: by meter, and by tenant. */
#include "store/query/reports.h"
#include "store/query/windows.h"

typedef struct {
    hg_group group;
    int64_t duration_us;
} coverage;

typedef struct {
    hg_fleet *fleet;
    hg_fleet_meters meters;
    hg_groups coverages; /* by a ledger's id and a device */
    hg_groups strands;   /* the coverage of each */
    int64_t longest_strand_us;
    hg_balance total;
    hg_range time; /* from the first window to the last */
} readings;

static hg_status add_windows(void *context, const hg_windows *windows) {
    readings *self = context;
    hg_balance_add(&windows->meter->balance, &windows->balance, 1, 1);
    self->time.since_us = hg_min(self->time.since_us, windows->time.since_us);
    self->time.until_us = hg_max(self->time.until_us, windows->time.until_us);
    const hg_group_key key = {.names = {windows->member->id, windows->meter->group.key.names[HG_METER_DEVICE]}};
    coverage *covered;
    HG_TRY(hg_groups_add(&self->coverages, &key, &covered, self->fleet->err));
    covered->duration_us += windows->own_duration_us;
    HG_TRY(hg_groups_add(&self->strands, &windows->strand, &covered, self->fleet->err));
    covered->duration_us += windows->balance.duration_us;
    self->longest_strand_us = hg_max(self->longest_strand_us, covered->duration_us);
    return HG_OK;
}

/* A ledger covers as much of the period as its longest-read device. With several, the figure is the worst one's. */
static void note_coverage(const readings *self) {
    const hg_fleet *fleet = self->fleet;
    hg_report *report = fleet->report;
    const int64_t since_us = report->range.since_us ? report->range.since_us : self->time.since_us;
    const int64_t until_us = report->range.since_us || report->range.until_us < HG_END_OF_TIME_US
                                 ? report->range.until_us
                                 : self->time.until_us;
    const int64_t period_us = hg_max(hg_min(until_us, fleet->question->now_us) - since_us, 0);
    int64_t worst_us = 0;
    for (const hg_member *member = fleet->members; member < fleet->members + fleet->member_count; member++) {
        if (member > fleet->members && strcmp(member->id, member[-1].id) == 0) continue;
        int64_t missing_us = period_us;
        for (size_t i = 0; i < self->coverages.count; i++) {
            const coverage *each = (coverage *)self->coverages.all[i];
            if (strcmp(each->group.key.names[0], member->id) == 0)
                missing_us = hg_min(missing_us, hg_max(period_us - each->duration_us, 0));
        }
        if (missing_us >= HG_WINDOW_SEAM_US) worst_us = hg_max(worst_us, missing_us);
        if (missing_us >= HG_MINUTE_US)
            hg_report_note(report, "%.3f of the period's %.3f hours%s are not covered: no server was writing %s.",
                           (double)missing_us / HG_HOUR_US, (double)period_us / HG_HOUR_US,
                           until_us > fleet->question->now_us ? " so far" : "",
                           fleet->member_count > 1 ? member->reader.path : "the ledger");
    }
    hg_report_add_fact(report, "hours", (double)period_us / HG_HOUR_US);
    hg_report_add_fact(report, "hours_not_covered", (double)worst_us / HG_HOUR_US);
    if (self->total.gap_us)
        hg_report_note(report, "A counter could not be read for %.3g hours, whose energy is modelled.",
                       (double)self->total.gap_us / HG_HOUR_US);
}

static void note_unmetered(hg_fleet *fleet) {
    static const char select[] =
        "SELECT ended_us FROM run_rows WHERE run = 0 AND started_us < ?3 AND ended_us >= ?2 AND counted(run, 0)";
    for (hg_scan scan = {fleet, select, .range = fleet->report->range}; hg_scan_next(&scan);)
        hg_report_note(fleet->report,
                       "An older release, which kept no meter readings, served until %s. Its requests are "
                       "only in the totals.",
                       hg_time_write(&fleet->question->zone, hg_scan_integer(&scan, 0)).text);
}

static hg_status read_meters(hg_fleet *fleet, hg_grain finest, readings *out) {
    *out = (readings){fleet, .coverages = hg_fleet_groups(fleet, sizeof(coverage)),
                      .strands = hg_fleet_groups(fleet, sizeof(coverage)), .time.since_us = HG_END_OF_TIME_US};
    hg_fleet_round_range(fleet, finest);
    HG_TRY(hg_fleet_meters_read(fleet, &out->meters));
    HG_TRY(hg_fleet_meters_visit(&out->meters, fleet->report->range, HG_GRAIN_DAYS, add_windows, out));
    for (size_t i = 0; i < out->meters.meters.count; i++) {
        hg_fleet_meter *meter = (hg_fleet_meter *)out->meters.meters.all[i];
        if (hg_balance_settle(&meter->balance))
            hg_report_note(fleet->report, "Servers claimed more of %s than it read; their shares are scaled to fit.",
                           meter->group.key.names[HG_METER_NAME]);
        meter->group.rank = meter->balance.energy.uj;
        hg_balance_add(&out->total, &meter->balance, 1, 1);
    }
    hg_groups_sort(&out->meters.meters, false);
    note_coverage(out);
    note_unmetered(fleet);
    hg_report_note_sources(fleet->report, out->total.energy);
    return HG_OK;
}

static void add_part(hg_report *report, const char *name, const char *heading, int64_t energy_uj) {
    hg_report_add(report, name, NULL, hg_cell_count(energy_uj));
    hg_report_add(report, NULL, heading, hg_cell_millionths(energy_uj));
}

static void add_balance(hg_report *report, const char *name, const char *heading, const hg_balance *balance) {
    add_part(report, name, heading, balance->requests_uj);
    add_part(report, "idle_uj", "idle J", balance->idle_uj);
    add_part(report, "server_uj", "server J", balance->server_uj);
    add_part(report, "other_uj", "other J", balance->other_uj);
    hg_report_add_energy(report, balance->energy);
    hg_report_add_footprint(report, balance->energy);
    hg_report_add_sources(report, balance->energy);
}

static void add_meter_line(hg_report *report, hg_line_role role, const hg_group_key *key, const hg_balance *balance,
                           double watts) {
    static const char *const names[] = {"host", "meter", "device", "source"};
    hg_report_begin(report, &report->rows, role);
    for (size_t i = 0; i < HG_COUNT(names); i++) hg_report_add(report, names[i], names[i], hg_cell_text(key->names[i]));
    hg_report_add(report, "hours", "hours",
                  hg_cell_if(role == HG_LINE_ROW, hg_cell_ratio(balance->duration_us, HG_HOUR_US)));
    hg_report_add(report, "watts", "watts", hg_cell_real(watts));
    add_balance(report, "requests_uj", "requests J", balance);
}

hg_status hg_make_meters(hg_fleet *fleet) {
    readings read;
    HG_TRY(read_meters(fleet, HG_GRAIN_ROWS, &read));
    add_meter_line(fleet->report, HG_LINE_HEAD, &(hg_group_key){0}, &read.total, 0);
    for (size_t i = 0; i < read.meters.meters.count; i++) {
        const hg_fleet_meter *meter = (hg_fleet_meter *)read.meters.meters.all[i];
        const hg_balance *balance = &meter->balance;
        if (!balance->duration_us) continue;
        add_meter_line(fleet->report, HG_LINE_ROW, &meter->group.key, balance,
                       hg_cell_ratio(balance->energy.uj, balance->duration_us).real);
    }
    add_meter_line(fleet->report, HG_LINE_TOTAL, &(hg_group_key){0}, &read.total,
                   hg_cell_ratio(read.total.energy.uj, read.longest_strand_us).real);
    return HG_OK;
}

/* A tenant's line, or with no name the remainder. */
typedef struct {
    hg_group group;
    hg_balance balance;
} account;

/* A tenant's direct energy on the meter whose index is the key's time. */
typedef struct {
    hg_group group;
    hg_fleet_meter *meter;
    int64_t energy_uj;
} charge;

static hg_status read_charges(const readings *read, hg_groups *charges) {
    static const char select[] = "SELECT meter, tenant, energy_uj FROM charge_sums CROSS JOIN meter_rows USING (meter)"
                                 " WHERE " HG_IN_SUMS;
    hg_fleet *fleet = read->fleet;
    for (hg_scan scan = {fleet, NULL, select, fleet->report->range, .coarsest = HG_GRAIN_DAYS}; hg_scan_next(&scan);) {
        hg_fleet_meter *meter = hg_fleet_meters_find(&read->meters, scan.member, hg_scan_integer(&scan, 0));
        if (!meter) continue;
        charge *sum;
        HG_TRY(hg_groups_add(charges, &(hg_group_key){{hg_scan_text(&scan, 1)}, meter->index}, &sum, fleet->err));
        sum->meter = meter;
        sum->energy_uj += hg_scan_integer(&scan, 2);
    }
    hg_groups_sort(charges, true);
    return HG_OK;
}

/* Takes `part` / `whole` of what is left. When the parts have used up the whole, nothing is left. */
static int64_t take(int64_t *left_uj, int64_t part, int64_t whole) {
    const int64_t taken_uj = whole > 0 ? (int64_t)(((__int128)*left_uj * part + whole / 2) / whole) : 0;
    *left_uj -= taken_uj;
    return taken_uj;
}

static hg_balance take_share(hg_balance *left, int64_t part, int64_t whole) {
    hg_balance share = {.requests_uj = take(&left->requests_uj, part, whole),
                        .idle_uj = take(&left->idle_uj, part, whole),
                        .server_uj = take(&left->server_uj, part, whole)};
    share.energy.uj = share.requests_uj + share.idle_uj + share.server_uj;
    share.energy.modelled_uj = take(&left->energy.modelled_uj, share.energy.uj, left->energy.uj);
    share.energy.simulated_uj = take(&left->energy.simulated_uj, share.energy.uj, left->energy.uj);
    left->energy.uj -= share.energy.uj;
    return share;
}

/* Moves each meter's balance into the accounts, and leaves it with its remainder. */
static hg_status share_out(const hg_groups *charges, hg_groups *accounts, hg_error *err) {
    charge *const *all = (charge *const *)charges->all;
    for (size_t first = 0, end; first < charges->count; first = end) {
        int64_t whole_uj = 0;
        for (end = first; end < charges->count && all[end]->meter == all[first]->meter; end++)
            whole_uj += all[end]->energy_uj;
        for (size_t i = first; i < end; whole_uj -= all[i++]->energy_uj) {
            account *tenant;
            HG_TRY(hg_groups_add(accounts, &(hg_group_key){.names = {all[i]->group.key.names[0]}}, &tenant, err));
            const hg_balance share = take_share(&all[i]->meter->balance, all[i]->energy_uj, whole_uj);
            hg_balance_add(&tenant->balance, &share, 1, 1);
            tenant->group.rank = tenant->balance.energy.uj;
        }
    }
    hg_groups_sort(accounts, false);
    return HG_OK;
}

static void add_bill_line(hg_report *report, hg_line_role role, const char *tenant, const hg_balance *balance) {
    hg_report_begin(report, &report->rows, role);
    hg_report_add(report, "tenant", NULL, hg_cell_text(tenant));
    hg_report_add(report, NULL, "tenant", hg_cell_text(tenant || role != HG_LINE_ROW ? tenant : "(remainder)"));
    add_balance(report, "direct_uj", "direct J", balance);
}

hg_status hg_make_bill(hg_fleet *fleet) {
    hg_report *report = fleet->report;
    readings read;
    hg_groups charges = hg_fleet_groups(fleet, sizeof(charge)), accounts = hg_fleet_groups(fleet, sizeof(account));
    HG_TRY(read_meters(fleet, HG_GRAIN_MINUTES, &read));
    HG_TRY(read_charges(&read, &charges));
    HG_TRY(share_out(&charges, &accounts, fleet->err));

    const hg_name_filter *wanted = &fleet->question->filters[HG_KEY_TENANT];
    const size_t shown = fleet->question->top ? (size_t)fleet->question->top : accounts.count;
    HG_TRY(hg_fleet_check_rows(fleet, hg_min(shown, wanted->count ? wanted->count : accounts.count)));
    hg_balance rest = {0}, remainder = {0}, total = {0};
    add_bill_line(report, HG_LINE_HEAD, NULL, &total);
    for (size_t i = 0; i < accounts.count; i++) {
        const account *tenant = (account *)accounts.all[i];
        if (!hg_name_filter_passes(wanted, tenant->group.key.names[0])) continue;
        hg_balance_add(&total, &tenant->balance, 1, 1);
        if (report->rows.row_count < shown) {
            add_bill_line(report, HG_LINE_ROW, tenant->group.key.names[0], &tenant->balance);
        } else {
            hg_balance_add(&rest, &tenant->balance, 1, 1);
            report->more_rows++;
        }
    }
    if (report->more_rows) add_bill_line(report, HG_LINE_REST, NULL, &rest);
    for (size_t i = 0; i < read.meters.meters.count; i++)
        hg_balance_add(&remainder, &((hg_fleet_meter *)read.meters.meters.all[i])->balance, 1, 1);
    if (!wanted->count && read.total.duration_us) add_bill_line(report, HG_LINE_ROW, NULL, &remainder);
    if (report->rows.row_count)
        hg_report_note(report,
                       "Each meter's idle and server energy is shared in proportion to the tenants' direct energy "
                       "on it. The remainder is other programs' energy, and that of meters that no request used.");
    add_bill_line(report, HG_LINE_TOTAL, NULL, wanted->count ? &total : &read.total);
    return HG_OK;
}
