/* Tells the accounts of each run of a replica: who had a part in it, and how it fell on the layers. */
#pragma once

#include <pthread.h>

#include "server/request.h"

enum { HG_MAX_BATCH = 256 };

/* One replica's. Safe from any thread. */
typedef struct {
    hg_accounts *accounts;
    hg_deployment *deployment;
    const hg_engine *engine;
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
    hg_request *request;
    size_t prefill_work, decode_work;
} hg_run_member;

/*   hg_charger_begin -> the run -> hg_charger_charge... -> hg_charger_end */
void hg_charger_begin(hg_charger *charger, hg_run *run);
/* For members that ran together, in a run that has its `end_ns`. What a run costs whatever is in it, such as streaming
 * the weights, is shared equally, and the rest by work. With no member, the time is the server's own. */
void hg_charger_charge(hg_charger *charger, const hg_run *run, const uint64_t busy_ns[HG_MAX_DEVICES],
                       const hg_run_member *members, size_t count);
void hg_charger_end(hg_charger *charger, hg_run *run);
