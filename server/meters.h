/* Reads each device's meter about once a second, on a thread of its own, and gives the readings to the accounts. */
#pragma once

#include "models/plan.h"
#include "store/accounts/accounts.h"
#include "store/ledger.h"

typedef struct hg_meters hg_meters;

/* One --idle-watts. */
typedef struct {
    char device[16];
    double watts;
} hg_idle_watts;

typedef struct {
    const char *root; /* put before /proc; NULL outside tests */
    hg_idle_watts idle[HG_MAX_DEVICES];
    size_t idle_count;
} hg_meter_options;

/* The devices outlive the result. */
HG_MUST_CHECK hg_status hg_meters_create(const hg_device_list *devices, const hg_meter_options *options,
                                         hg_meters **out, hg_error *err);
/* One for each device. */
const hg_meter_identity *hg_meters_identities(const hg_meters *meters);

/* Opens the first windows. Each that closes goes to `on_closing`, and news of the meters to the ledger, if any. */
HG_MUST_CHECK hg_status hg_meters_open(hg_meters *meters, hg_ledger *ledger,
                                       void (*on_closing)(void *context, const hg_closing *closing), void *context,
                                       hg_error *err);
hg_accounts *hg_meters_accounts(const hg_meters *meters);

/* Ends each meter's window. One thread at a time. */
void hg_meters_sample(hg_meters *meters);
/* Has a thread do that every second. */
HG_MUST_CHECK hg_status hg_meters_start(hg_meters *meters, hg_error *err);
/* Closes the last windows, and so settles every request. No run is under way. */
void hg_meters_stop(hg_meters *meters);
void hg_meters_destroy(hg_meters *meters);

/* A thread that runs models calls these first and last. Requests are never charged more CPU time than such threads
 * have had. */
void hg_meters_add_worker(hg_meters *meters);
void hg_meters_remove_worker(hg_meters *meters);
