/* What the server makes of its devices' checks: the log, the ledger's events, readiness and metrics. */
#pragma once

#include "base/wire/text.h"
#include "models/plan.h"
#include "store/ledger.h"

typedef struct hg_service hg_service;

typedef struct {
    const hg_device_list *devices;
    hg_ledger *ledger;
} hg_verification;

const hg_verification *hg_service_verification(const hg_service *service);

/* Before any step runs. From then on, each fault of a device that has `checks` is announced. */
void hg_verification_start(hg_verification *verification, const hg_device_list *devices, hg_ledger *ledger);
/* Once no step runs. It may never have started. */
void hg_verification_stop(hg_verification *verification);

/* HG_BUSY if the CPU is out of service. Nothing can stand in for it, so it still answers, and checks. */
HG_MUST_CHECK hg_status hg_verification_check_ready(const hg_verification *verification, hg_error *err);
void hg_verification_print_metrics(const hg_verification *verification, hg_text *text);
