/* Checking a step from its output alone: a product of two run-time operands, or any in f64. */
#pragma once

#include "gemm/cpu/gemm/check/rows.h"

size_t hg_product_check_bytes(const hg_step *step);
/* Of a step that has run, with no activation. `checksums` are a packed b's s and t. If they are NULL, it makes them in
 * the scratch. Uses the pool. */
hg_row_verdict hg_product_check(const hg_step *step, double *checksums, const hg_gemm_routines *routines,
                                hg_pool *pool);
/* Applies the step's activation to its f32 output, once that has been checked. */
void hg_product_activate(const hg_step *step, const hg_gemm_routines *routines, hg_pool *pool);
