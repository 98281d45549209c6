/* Starting and stopping the service. The routes see only server/service.h. */
#pragma once

#include "server/planning/options.h"
#include "server/registry/options.h"
#include "server/scheduler.h"

typedef struct {
    hg_registry_options registry;
    hg_scheduler_limits limits;
    hg_meter_options meters;
    hg_planning_options planning;
    const char *ledger_path; /* it outlives the service */
    hg_energy_factors factors;
    int64_t keep_rows_us, keep_totals_us; /* 0 is for ever */
    bool survives_power_loss;
    size_t max_resident_bytes; /* of one tenant's GEMM operands; 0 for a share of the memory budget */
    hg_tenants *tenants;       /* or NULL; they outlive the service */
} hg_service_options;

/* Opens the ledger, loads the models and starts the workers. The devices and the budget outlive the service. */
HG_MUST_CHECK hg_status hg_service_create(const hg_service_options *options, const hg_device_list *devices,
                                          hg_memory_budget *budget, hg_service **out, hg_error *err);
/* First finishes the requests that it took, and commits their rows. */
void hg_service_destroy(hg_service *service);
