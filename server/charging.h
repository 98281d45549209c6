/* Tells the accounts of each run of a replica: who had a part in it, and how it fell on the layers. */
#pragma once

#include <pthread.h>

#include "server/request_queue.h"

/* One replica's. Safe from any thread. */
typedef struct {
    hg_accounts *accounts;
    hg_deployment *deployment;
    const hg_engine *engine; /* NULL for errands, which have no layers and run alone */
    const hg_layer *layers;
    uint32_t devices;

    pthread_mutex_t mutex; /* guards the rest, from which a run's fixed cost is estimated */
    double least_run_ns, least_run_work, least_ns_for_work;
} hg_charger;

/* The accounts and the engine outlive it, and it needs no finishing. */
void hg_charger_init(hg_charger *charger, hg_accounts *accounts, const char *model_name, const hg_model *model,
                     const hg_engine *engine, uint32_t devices);

/* A request's work in a run, in any unit that all of the replica's runs use. */
typedef struct {
    size_t prefill, decode;
} hg_run_work;

/* One run, which is charged a slice at a time. What it costs whatever is in it, such as streaming the weights, is
 * shared equally, and the rest by work. With no member, the time is the server's own. The time between slices is
 * nobody's.
 *
 *   hg_bill_open -> [hg_bill_pause -> hg_bill_resume]... -> hg_bill_close */
typedef struct {
    hg_charger *charger;
    size_t device; /* whose time makes a member's `cost_ns` */
    hg_run slice;
    uint64_t charged_ns; /* of the CPU's busy time */

    /* The caller may set these at any time before a slice ends. */
    hg_request_set members;
    hg_run_work works[HG_MAX_BATCH];
} hg_bill;

void hg_bill_open(hg_bill *bill, hg_charger *charger, size_t device);
void hg_bill_add(hg_bill *bill, hg_request *request, hg_run_work work);
/* These two take the busy time of the whole run so far. They add to each member's row. */
void hg_bill_pause(hg_bill *bill, uint64_t cpu_busy_ns);
void hg_bill_close(hg_bill *bill, const uint64_t busy_ns[HG_MAX_DEVICES], bool has_succeeded);
void hg_bill_resume(hg_bill *bill);
