/* The windows of a fleet's meters, with each physical meter counted once. For store/query/ only.
 *
 * Where two servers covered the same time on one meter, the first keeps its window whole, and the second gives up:
 * - of a counter, its reading and its idle energy. What its requests and it used comes out of the first one's `other`;
 * - of the model, only its idle energy, since each modelled just its own work. */
#pragma once

#include "store/query/fleet.h"

/* Windows start by one clock and last by another, so neighbours need not quite touch. */
enum { HG_WINDOW_SEAM_US = 50000 };

/* energy.uj is the sum of the four parts. Until it is settled, `other_uj` may be negative. */
typedef struct {
    int64_t duration_us, gap_us;
    hg_energy energy;
    int64_t requests_uj, idle_uj, server_uj, other_uj;
} hg_balance;

/* Adds `part` / `whole` of it. */
void hg_balance_add(hg_balance *sum, const hg_balance *more, int64_t part, int64_t whole);
/* If servers together claimed more than their meter read, scales their claims down. True if it had to. */
bool hg_balance_settle(hg_balance *balance);

/* The names in a meter's key. */
enum { HG_METER_HOST, HG_METER_NAME, HG_METER_DEVICE, HG_METER_SOURCE };

/* A meter under one host name, over any number of boots. */
typedef struct {
    hg_group group;
    size_t index;
    hg_balance balance; /* the caller's */
} hg_fleet_meter;

typedef struct {
    hg_fleet *fleet;
    hg_groups meters;   /* those of the question's device */
    hg_groups numbers;  /* what each file calls them */
    hg_groups hardware; /* by the host's boot and the name */
    bool has_shared;
} hg_fleet_meters;

HG_MUST_CHECK hg_status hg_fleet_meters_read(hg_fleet *fleet, hg_fleet_meters *out);
/* NULL if the question leaves it out. */
hg_fleet_meter *hg_fleet_meters_find(const hg_fleet_meters *meters, const hg_member *member, int64_t number);

/* A window, or a sum of them. */
typedef struct {
    hg_fleet_meter *meter;
    const hg_member *member;
    /* Names that are the same for windows that follow one another, and differ for those that run side by side. So
     * power is a mean within a strand, and a sum over strands. A ledger's device keeps its strand when a restart gives
     * it another host or meter, unless ledgers share hardware. */
    hg_group_key strand;
    hg_grain grain;
    int64_t at_us;           /* where it is counted */
    hg_range time;           /* from its first window's start to its last one's end */
    int64_t own_duration_us; /* with the time that another server covered */
    hg_balance balance;
} hg_windows;

typedef hg_status hg_windows_visitor(void *context, const hg_windows *windows);

/* Visits those that start in the range. Call it once. */
HG_MUST_CHECK hg_status hg_fleet_meters_visit(hg_fleet_meters *meters, hg_range range, hg_grain coarsest,
                                              hg_windows_visitor *visit, void *context);
