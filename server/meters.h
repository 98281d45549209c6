/* Turns a request's busy time into its energy, at rates that a sampler keeps in line with the devices' meters.
 * Safe from any thread; only hg_meters_sample ever reads a meter. */
#pragma once

#include "models/plan.h"
#include "store/row.h"

/* The source of a figure that no counter stands behind. */
#define HG_MODELLED_SOURCE "model"

typedef struct hg_meters hg_meters;

/* `root` is put before /proc; it is "" outside tests. The devices outlive the result. */
HG_MUST_CHECK hg_status hg_meters_create(const hg_device_list *devices, const char *root, hg_meters **out,
                                         hg_error *err);
void hg_meters_destroy(hg_meters *meters);

/* Reads each counter, and learns from the time since the last call. One thread at a time. */
void hg_meters_sample(hg_meters *meters, uint64_t now_ns);
/* Has a thread sample every second, if any device has a counter. */
HG_MUST_CHECK hg_status hg_meters_start(hg_meters *meters, hg_error *err);

/* Adds `change`, 1 or -1, to the runs that are under way on each device in the set. Their time is told only when they
 * end, and until then the device must not be thought at rest. */
void hg_meters_count_runs(hg_meters *meters, uint32_t devices, int change);

/* Adds a run's energy and its sources to the row. */
void hg_meters_charge(hg_meters *meters, const uint64_t busy_ns[HG_MAX_DEVICES], hg_ledger_row *row);
