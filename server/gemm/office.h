/* What all GEMM calls of one server share. Safe from any thread. */
#pragma once

#include "base/wire/text.h"
#include "server/gemm/residents.h"
#include "server/gemm/way.h"
#include "server/remote/berths.h"
#include "server/service_setup.h"

/* What a call's row gives as its model, and what a tenant's list of models must hold. */
#define HG_GEMM_MODEL "gemm"

typedef struct hg_gemm_office {
    hg_gemm_chooser chooser;
    hg_residents *residents;
    hg_berths berths;            /* for other servers' layers */
    size_t usual_resident_bytes; /* the limit of a tenant that has none of its own */
    hg_scheduler *scheduler;     /* the service sets it */

    _Atomic uint64_t operations, misses, fallbacks;
    _Atomic size_t connections, mapped_bytes;
} hg_gemm_office;

/* The owner destroys `residents` and clears `berths`, after the scheduler. */
HG_MUST_CHECK hg_status hg_gemm_office_init(hg_gemm_office *office, const hg_service_options *options,
                                            const hg_device_list *devices, const hg_memory_budget *budget,
                                            hg_error *err);

size_t hg_gemm_resident_limit(const hg_gemm_office *office, const hg_caller *caller);
/* To be called now and then: drops the operands that have long been idle. */
void hg_gemm_office_tidy(hg_gemm_office *office);
void hg_gemm_office_expose(hg_gemm_office *office, hg_text *text);
