/* Estimates a product's relative error, in the Frobenius norm, from a few random columns x of ones and minus ones: it
 * compares out x - beta * c x with alpha * a (b x), all in the caller's own precision on the CPU. */
#pragma once

#include "server/gemm/product.h"

/* Fewer columns would cost as much, since these fill one vector. */
enum { HG_PROBE_COLUMNS = 16, HG_PROBE_LONGEST_SIDE = 1 << 20 };

typedef struct {
    hg_product parts[4];
    size_t part_count, done_count;
    hg_matrix_view wanted, got;
    hg_arena arena;
} hg_gemm_probe;

/* Beyond this its own columns would be too long to draw and compare in one slice. */
static inline bool hg_gemm_probe_suits(int64_t m, int64_t n, int64_t k) {
    return hg_max(m, hg_max(n, k)) <= HG_PROBE_LONGEST_SIDE;
}

/* For a product that is done. After a failure too, the probe needs finishing. */
HG_MUST_CHECK hg_status hg_gemm_probe_init(hg_gemm_probe *probe, const hg_product *product, hg_memory_budget *budget,
                                           hg_error *err);
/* It takes a zeroed one. */
void hg_gemm_probe_fini(hg_gemm_probe *probe);

HG_MUST_CHECK hg_status hg_gemm_probe_advance(hg_gemm_probe *probe, hg_workbench *bench, hg_error *err);
static inline bool hg_gemm_probe_is_done(const hg_gemm_probe *probe) { return probe->done_count == probe->part_count; }
/* NaN or infinite if any number was. */
double hg_gemm_probe_error(const hg_gemm_probe *probe);
