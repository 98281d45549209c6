/* A stand-in for the CUDA runtime, cuBLASLt and NVML, which runs the CUDA module's host code and kernels on a CPU.
 * Where a card would forgive a mistake by luck, it does not; docs/testing.md lists how.
 *
 * It is set up from the environment, at its first call and at each `standin_reset`:
 *   HELMGEMM_STANDIN_CARDS        how many cards; 1 by default
 *   HELMGEMM_STANDIN_MEMORY_MIB   of each card; 4096
 *   HELMGEMM_STANDIN_CAPABILITY   75, 80, 89 or 90; 90
 *   HELMGEMM_STANDIN_MISSING      any of: driver, cublaslt, nvml, counter, scaled_products (refused only when run)
 *   HELMGEMM_STANDIN_FAIL         CALL:N fails the Nth such call, and CALL:N+ each from there on. CALL is a function's
 *                                 name, `kernel` for a kernel or GEMM that starts to run, or `any`. A call that makes
 *                                 something runs out of memory; any other leaves its card faulted for good.
 *   HELMGEMM_STANDIN_FAULT_FILE   when this file appears, the next kernel or GEMM removes it and faults its card */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int64_t live_objects; /* allocations, streams, events, graphs and cuBLASLt's objects */
    int64_t device_bytes;
    /* Since the last reset: */
    int64_t allocations, uploads, downloads, graph_launches;
    int64_t direct_launches; /* kernels and GEMMs that were put on a stream outside a graph */
    int64_t refusals;        /* calls that broke a rule, each of which is explained on stderr */
    int64_t injected_failures;
} standin_counts;

standin_counts standin_count(void);
/* Reads the environment again, mends faulted cards, and restarts the counts and NVML's energy counters. */
void standin_reset(void);

#ifdef __cplusplus
}
#endif
