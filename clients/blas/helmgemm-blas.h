/* libhelmgemm-blas: sgemm_, dgemm_, cblas_sgemm and cblas_dgemm, computed by a helmgemm server. Your BLAS's own header
 * declares those; this is the one function that it adds. */
#ifndef HELMGEMM_BLAS_H
#define HELMGEMM_BLAS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Sets the error that later calls may have, on all threads, as HELMGEMM_BUDGET does: "exact", "high", "balanced",
 * "economy" or a number. Returns 0, or -1 if it is none of those, which changes nothing.
 *
 * A program that should also run without the library says `#pragma weak helmgemm_blas_set_budget`, and tests the
 * function's address. */
__attribute__((visibility("default"))) int helmgemm_blas_set_budget(const char *budget);

#ifdef __cplusplus
}
#endif
#endif
