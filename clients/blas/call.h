/* One product, there and back over one link. */
#pragma once

#include "clients/blas/link.h"
#include "clients/blas/residents.h"

typedef struct {
    const hg_blas_product *product;
    const hg_blas_transport *transport;
    hg_blas_link *link;
    hg_blas_residents *residents;
    hg_gemm_call wire;
    hg_gemm_reply reply;
} hg_blas_call;

/* Fills in `wire`, and returns the memory that it needs if no operand is resident, or 0 if that is beyond any. */
size_t hg_blas_call_describe(hg_blas_call *call);
/* On an open link. Fails as a transport does. Only with HG_OK and a reply of 200 has c changed. */
HG_MUST_CHECK hg_status hg_blas_call_run(hg_blas_call *call, hg_error *err);
