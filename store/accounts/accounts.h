/* An account for each meter: it notes who kept the hardware busy and when, and deals each window's energy out to them.
 * A window is split once the runs that overlap it have ended. Safe from any thread, but one alone gives readings.
 * Times are monotonic unless they are in microseconds. */
#pragma once

#include <semaphore.h>

#include "base/status.h"
#include "store/accounts/tariff.h"

typedef struct hg_accounts hg_accounts;
/* What one request has used. */
typedef struct hg_tab hg_tab;
/* One model under one plan, with the recent weight of each of its layers. */
typedef struct hg_deployment hg_deployment;

typedef struct {
    const hg_meter_identity *meters; /* they outlive the accounts */
    const hg_tariff *tariffs;        /* the first estimates, one for each meter */
    size_t meter_count;              /* at most HG_ROW_MAX_SHARES */
    uint64_t start_ns;
    int64_t started_us;
    /* Called on the thread that gives readings, with no lock held. What it is given lasts only for the call. */
    void (*on_closing)(void *context, const hg_closing *closing);
    void *context;
    /* Posted when a window has so many requests that settling more at once would hold up replies; or NULL. */
    sem_t *is_crowded;
} hg_accounts_options;

HG_MUST_CHECK hg_status hg_accounts_create(const hg_accounts_options *options, hg_accounts **out, hg_error *err);
/* It first hands over the quiet time that it has held back. */
void hg_accounts_destroy(hg_accounts *accounts);

/* Copies the names. NULL if there is no memory. */
hg_deployment *hg_accounts_add_deployment(hg_accounts *accounts, const char *model, const char *plan);
/* After its last run. It is freed once all that it was charged for is settled. */
void hg_accounts_retire_deployment(hg_accounts *accounts, hg_deployment *deployment);

/* Weights count only against those of the same deployment and meter. */
typedef struct {
    size_t slot; /* a small number that always means this layer, meter and precision */
    size_t meter;
    const char *layer, *precision;
    uint64_t weight;
} hg_layer_weight;

void hg_accounts_weigh_layers(hg_accounts *accounts, hg_deployment *deployment, const hg_layer_weight *weights,
                              size_t count);

/* The caller's storage, from begin to end. */
typedef struct hg_run {
    hg_deployment *deployment;
    uint32_t meters;           /* a bit for each that it may use */
    uint64_t start_ns, end_ns; /* set the end before charging */
    struct hg_run *next;
} hg_run;

void hg_accounts_begin_run(hg_accounts *accounts, hg_run *run);
void hg_accounts_end_run(hg_accounts *accounts, hg_run *run);

/* One request's part of a run. */
typedef struct {
    hg_tab **tab;       /* NULL in it until the first charge */
    hg_ledger_row *row; /* gains provisional figures, at the tariffs of the moment */
    uint64_t busy_ns[HG_ROW_MAX_SHARES];
    double decode_share; /* from 0 to 1 */
} hg_charge;

/* Between a run's begin and end. With no `charge->row`, the time is the server's own. */
void hg_accounts_charge(hg_accounts *accounts, const hg_run *run, const hg_charge *charge);
/* The request's row has been appended, so it may be settled. `tab` may be NULL. */
void hg_accounts_release(hg_accounts *accounts, hg_tab *tab);

/* What has happened since a meter's last reading. */
typedef struct {
    uint64_t time_ns;
    int64_t time_us;
    bool has_energy; /* for a meter with a counter, false is a gap */
    int64_t energy_uj;
    /* Of the host's meter, CPU time: of this process, of those of its threads that compute, and of all others. */
    bool has_cpu_times;
    uint64_t process_ns, compute_ns, others_ns;
} hg_meter_reading;

/* Ends the meter's window, and closes those that no run holds open. False if it lacks memory and took nothing. */
bool hg_accounts_read(hg_accounts *accounts, size_t meter, const hg_meter_reading *reading);
