#include "store/query/windows.h"

#include <stdlib.h>

#include "store/closing.h"

typedef struct {
    hg_group group;
    hg_fleet_meter *meter;
    const hg_member *member; /* the last that was seen to have it */
    bool is_counter;
    hg_text stretches;    /* of hg_range: the time that it has been counted for */
    size_t earlier_count; /* of those, the ones from earlier files, which are apart and in order */
} hardware;

typedef struct {
    hg_group group;
    hardware *hardware;
} meter_number;

static int64_t scale(int64_t amount, int64_t part, int64_t whole) {
    return part == whole || !whole ? amount : (int64_t)((__int128)amount * part / whole);
}

void hg_balance_add(hg_balance *sum, const hg_balance *more, int64_t part, int64_t whole) {
    const int64_t requests_uj = scale(more->requests_uj, part, whole), idle_uj = scale(more->idle_uj, part, whole);
    const int64_t server_uj = scale(more->server_uj, part, whole), other_uj = scale(more->other_uj, part, whole);
    const int64_t all_uj = requests_uj + idle_uj + server_uj + other_uj;
    sum->duration_us += scale(more->duration_us, part, whole);
    sum->gap_us += scale(more->gap_us, part, whole);
    sum->requests_uj += requests_uj;
    sum->idle_uj += idle_uj;
    sum->server_uj += server_uj;
    sum->other_uj += other_uj;
    sum->energy.uj += all_uj;
    sum->energy.modelled_uj += scale(more->energy.modelled_uj, all_uj, more->energy.uj);
    sum->energy.simulated_uj += scale(more->energy.simulated_uj, all_uj, more->energy.uj);
}

bool hg_balance_settle(hg_balance *balance) {
    const int64_t claimed_uj = balance->requests_uj + balance->server_uj, busy_uj = claimed_uj + balance->other_uj;
    if (balance->other_uj >= 0 || !claimed_uj) return false;
    balance->requests_uj = scale(balance->requests_uj, busy_uj, claimed_uj);
    balance->server_uj = busy_uj - balance->requests_uj;
    balance->other_uj = 0;
    return true;
}

static hg_group_key number_key(const hg_member *member, int64_t number) {
    return (hg_group_key){{member->reader.path}, number};
}

/* Containers on one host have names of their own for it, and for its cards. A meter keeps the first. */
static hg_status add_meter(hg_fleet_meters *meters, const hg_member *member, sqlite3_stmt *row) {
    hg_error *err = meters->fleet->err;
    const char *name = hg_sql_text(row, 3), *source = hg_sql_text(row, 5);
    hardware *same;
    HG_TRY(hg_groups_add(&meters->hardware, &(hg_group_key){.names = {hg_sql_text(row, 1), name, source}}, &same, err));
    if (!same->meter) {
        const hg_group_key key = {.names = {hg_sql_text(row, 2), name, hg_sql_text(row, 4), source}};
        const size_t count = meters->meters.count;
        HG_TRY(hg_groups_add(&meters->meters, &key, &same->meter, err));
        if (meters->meters.count > count) same->meter->index = count;
        same->is_counter = hg_source_is_counter(source);
        same->stretches = (hg_text){.arena = meters->meters.arena, .err = err};
    }
    meters->has_shared |= same->member && same->member != member;
    same->member = member;
    meter_number *number;
    const hg_group_key key = number_key(member, sqlite3_column_int64(row, 0));
    HG_TRY(hg_groups_add(&meters->numbers, &key, &number, err));
    number->hardware = same;
    return HG_OK;
}

hg_status hg_fleet_meters_read(hg_fleet *fleet, hg_fleet_meters *out) {
    static const char select[] = "SELECT meter, host_id, host_name, name, device, source FROM meter_rows"
                                 " WHERE meter > 0 AND counted(run, 0)" HG_OF_DEVICE " ORDER BY meter";
    *out = (hg_fleet_meters){fleet, hg_fleet_groups(fleet, sizeof(hg_fleet_meter)),
                             hg_fleet_groups(fleet, sizeof(meter_number)), hg_fleet_groups(fleet, sizeof(hardware)),
                             false};
    for (hg_scan scan = {fleet, select, .range = HG_ALL_TIME}; hg_scan_next(&scan);)
        HG_TRY(add_meter(out, scan.member, scan.row));
    return HG_OK;
}

static hardware *find_hardware(const hg_fleet_meters *meters, const hg_member *member, int64_t number) {
    const hg_group_key key = number_key(member, number);
    const meter_number *found = hg_groups_find(&meters->numbers, &key);
    return found ? found->hardware : NULL;
}

hg_fleet_meter *hg_fleet_meters_find(const hg_fleet_meters *meters, const hg_member *member, int64_t number) {
    const hardware *found = find_hardware(meters, member, number);
    return found ? found->meter : NULL;
}

static bool join(hg_range *stretch, hg_range next) {
    if (next.since_us < stretch->since_us || next.since_us > stretch->until_us + HG_WINDOW_SEAM_US) return false;
    stretch->until_us = hg_max(stretch->until_us, next.until_us);
    return true;
}

static int compare_stretches(const void *left, const void *right) {
    const hg_range *a = left, *b = right;
    return (a->since_us > b->since_us) - (a->since_us < b->since_us);
}

static void begin_next_file(hardware *meter, const hg_member *member) {
    hg_range *stretches = (hg_range *)meter->stretches.data;
    const size_t count = meter->stretches.bytes / sizeof *stretches;
    if (count) qsort(stretches, count, sizeof *stretches, compare_stretches);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!kept || !join(&stretches[kept - 1], stretches[i])) stretches[kept++] = stretches[i];
    meter->stretches.bytes = kept * sizeof *stretches;
    meter->earlier_count = kept;
    meter->member = member;
}

/* Marks the time as counted, and gives how much of it earlier files had counted. */
static int64_t cover(hardware *meter, const hg_member *member, hg_range time) {
    if (meter->member != member) begin_next_file(meter, member);
    hg_range *stretches = (hg_range *)meter->stretches.data;
    size_t first = 0;
    for (size_t end = meter->earlier_count; first < end;) {
        const size_t middle = (first + end) / 2;
        if (stretches[middle].until_us <= time.since_us)
            first = middle + 1;
        else
            end = middle;
    }
    int64_t covered_us = 0;
    for (size_t i = first; i < meter->earlier_count && stretches[i].since_us < time.until_us; i++)
        covered_us += hg_min(stretches[i].until_us, time.until_us) - hg_max(stretches[i].since_us, time.since_us);
    const size_t count = meter->stretches.bytes / sizeof *stretches;
    if (count == meter->earlier_count || !join(&stretches[count - 1], time))
        hg_text_add(&meter->stretches, &time, sizeof time);
    return covered_us;
}

static void give_up(hg_balance *balance, bool is_counter, int64_t covered_us, int64_t length_us) {
    hg_balance kept = {0};
    hg_balance_add(&kept, balance, length_us - covered_us, length_us);
    const int64_t idle_uj = balance->idle_uj - kept.idle_uj;
    const hg_energy was = balance->energy;
    if (!is_counter)
        kept.energy =
            (hg_energy){was.uj - idle_uj, hg_max(was.modelled_uj - idle_uj, 0), hg_max(was.simulated_uj - idle_uj, 0)};
    kept.requests_uj = balance->requests_uj;
    kept.server_uj = balance->server_uj;
    kept.other_uj = kept.energy.uj - kept.requests_uj - kept.idle_uj - kept.server_uj;
    *balance = kept;
}

static hg_windows read_windows(const hg_scan *scan, const hardware *meter, bool has_shared) {
    const char *const *names = meter->meter->group.key.names, *source = names[HG_METER_SOURCE];
    hg_windows read = {meter->meter,
                       scan->member,
                       has_shared ? meter->group.key
                                  : (hg_group_key){.names = {scan->member->id, names[HG_METER_DEVICE]}},
                       scan->grain,
                       hg_scan_integer(scan, 1),
                       {hg_scan_integer(scan, 2), hg_scan_integer(scan, 3)},
                       .own_duration_us = hg_scan_integer(scan, 4)};
    hg_balance *balance = &read.balance;
    int64_t *const fields[] = {
        &balance->duration_us, &balance->gap_us,    &balance->energy.uj, &balance->requests_uj,
        &balance->idle_uj,     &balance->server_uj, &balance->other_uj,  &balance->energy.modelled_uj};
    for (size_t i = 0; i < HG_COUNT(fields); i++) *fields[i] = hg_scan_integer(scan, 4 + (int)i);
    if (meter->is_counter) return read;
    const bool is_model = strcmp(source, HG_SOURCE_MODEL) == 0;
    balance->energy.modelled_uj = is_model ? balance->energy.uj : 0;
    balance->energy.simulated_uj = is_model ? 0 : balance->energy.uj;
    return read;
}

hg_status hg_fleet_meters_visit(hg_fleet_meters *meters, hg_range range, hg_grain coarsest, hg_windows_visitor *visit,
                                void *context) {
    static const char over_rows[] =
        "SELECT meter, started_us, started_us, started_us + duration_us, duration_us, is_gap * duration_us, meter_uj,"
        " requests_uj, idle_uj, server_uj, other_uj, is_gap * meter_uj FROM window_rows CROSS JOIN meter_rows"
        " USING (meter) WHERE started_us >= ?2 AND started_us < ?3 AND counted(run, started_us)";
    static const char over_sums[] =
        "SELECT meter, start_s * 1000000, first_us, last_us, duration_us, gap_us, meter_uj, requests_uj, idle_uj,"
        " server_uj, other_uj, gap_uj FROM window_sums CROSS JOIN meter_rows USING (meter) WHERE " HG_IN_SUMS;
    hg_scan scan = {meters->fleet, over_rows, over_sums, range, .coarsest = coarsest};
    if (meters->has_shared) {
        /* A window just outside the range may cover the time of another server's that is in it. */
        const int64_t margin_us = 15 * HG_MINUTE_US;
        scan.range = (hg_range){(range.since_us / margin_us - 1) * margin_us,
                                hg_min(hg_round_up(range.until_us, margin_us) + margin_us, HG_END_OF_TIME_US)};
        scan.coarsest = HG_GRAIN_ROWS;
    }
    bool has_overlap = false;
    while (hg_scan_next(&scan)) {
        hardware *meter = find_hardware(meters, scan.member, hg_scan_integer(&scan, 0));
        if (!meter) continue;
        hg_windows windows = read_windows(&scan, meter, meters->has_shared);
        const int64_t covered_us = meters->has_shared ? cover(meter, scan.member, windows.time) : 0;
        HG_TRY(hg_text_status(&meter->stretches));
        if (windows.at_us < range.since_us || windows.at_us >= range.until_us) continue;
        if (covered_us > 0)
            give_up(&windows.balance, meter->is_counter, covered_us, windows.time.until_us - windows.time.since_us);
        has_overlap |= covered_us > 0;
        HG_TRY(visit(context, &windows));
    }
    if (has_overlap)
        hg_report_note(meters->fleet->report, "Servers ran side by side on one meter, which is counted once.");
    return HG_OK;
}
