/* A checked BLAS call, turned row-major: c = alpha op(a) op(b) + beta c. */
#pragma once

#include "base/wire/gemm_call.h"

typedef struct {
    const void *data;
    int64_t stride;
    bool is_transposed;
} hg_blas_operand;

typedef struct {
    size_t element_bytes;
    int64_t m, n, k;
    double alpha, beta;
    hg_blas_operand a, b;
    void *c;
    int64_t c_stride;
} hg_blas_product;

/* If not, a and b may point anywhere. */
static inline bool hg_blas_reads_operands(const hg_blas_product *product) {
    return product->m && product->n && product->k && product->alpha != 0;
}

/* An operand as runs of bytes; one run if its rows lie end to end. */
typedef struct {
    const char *data;
    size_t count, bytes, stride_bytes;
} hg_blas_runs;

hg_blas_runs hg_blas_runs_of(const hg_blas_operand *operand, hg_gemm_shape shape, size_t element_bytes);
void hg_blas_runs_copy(const hg_blas_runs *runs, char *dense);

/* Sets c from the dense op(a) op(b), which is not read unless the operands are. */
void hg_blas_finish(const hg_blas_product *product, const void *dense);
/* Plain loops, for a program that has no other BLAS. */
void hg_blas_multiply(const hg_blas_product *product);
