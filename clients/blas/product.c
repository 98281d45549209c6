#include "clients/blas/product.h"

#include <string.h>

enum { BLOCK_COLUMNS = 256 };

hg_blas_runs hg_blas_runs_of(const hg_blas_operand *operand, hg_gemm_shape shape, size_t element_bytes) {
    const size_t row_bytes = shape.columns * element_bytes, stride_bytes = operand->stride * element_bytes;
    if (row_bytes == stride_bytes) return (hg_blas_runs){operand->data, 1, shape.rows * row_bytes, 0};
    return (hg_blas_runs){operand->data, shape.rows, row_bytes, stride_bytes};
}

void hg_blas_runs_copy(const hg_blas_runs *runs, char *dense) {
    for (size_t i = 0; i < runs->count; i++) dense = mempcpy(dense, runs->data + i * runs->stride_bytes, runs->bytes);
}

/* `width` is constant where these are inlined, so each type gets loops of its own. */
static HG_INLINE double load(const void *data, int64_t at, size_t width) {
    return width == sizeof(float) ? ((const float *)data)[at] : ((const double *)data)[at];
}

static HG_INLINE void store(void *data, int64_t at, size_t width, double value) {
    if (width == sizeof(float))
        ((float *)data)[at] = (float)value;
    else
        ((double *)data)[at] = value;
}

/* With a beta of zero, c is not read: it may hold NaN. With no `sums`, c is only scaled. */
static HG_INLINE void finish_run(const hg_blas_product *product, void *restrict c, size_t width,
                                 const void *restrict sums, size_t sum_width, int64_t count) {
    const double alpha = product->alpha, beta = product->beta;
    if (!sums && beta == 0)
        memset(c, 0, count * width);
    else if (!sums)
        for (int64_t j = 0; j < count; j++) store(c, j, width, beta * load(c, j, width));
    else if (beta == 0)
        for (int64_t j = 0; j < count; j++) store(c, j, width, alpha * load(sums, j, sum_width));
    else
        for (int64_t j = 0; j < count; j++)
            store(c, j, width, alpha * load(sums, j, sum_width) + beta * load(c, j, width));
}

void hg_blas_finish(const hg_blas_product *product, const void *dense) {
    const bool has_sums = hg_blas_reads_operands(product);
    if (!product->m || !product->n || (!has_sums && product->beta == 1)) return;
    const size_t width = product->element_bytes;
    const bool is_dense = product->c_stride == product->n;
    const int64_t rows = is_dense ? 1 : product->m, count = is_dense ? product->m * product->n : product->n;
    for (int64_t i = 0; i < rows; i++) {
        char *c = (char *)product->c + i * product->c_stride * width;
        const char *sums = has_sums ? (const char *)dense + i * count * width : NULL;
        if (sums && product->alpha == 1 && product->beta == 0)
            memcpy(c, sums, count * width);
        else if (width == sizeof(float))
            finish_run(product, c, sizeof(float), sums, sizeof(float), count);
        else
            finish_run(product, c, sizeof(double), sums, sizeof(double), count);
    }
}

static HG_INLINE void multiply(const hg_blas_product *product, size_t width) {
    const hg_blas_operand *a = &product->a, *b = &product->b;
    const int64_t a_row = a->is_transposed ? 1 : a->stride, a_depth = a->is_transposed ? a->stride : 1;
    const int64_t b_depth = b->is_transposed ? 1 : b->stride, b_column = b->is_transposed ? b->stride : 1;
    for (int64_t first = 0; first < product->n; first += BLOCK_COLUMNS)
        for (int64_t i = 0, count = hg_min(BLOCK_COLUMNS, product->n - first); i < product->m; i++) {
            double sums[BLOCK_COLUMNS];
            memset(sums, 0, count * sizeof *sums);
            for (int64_t p = 0; p < product->k; p++) {
                const double left = load(a->data, i * a_row + p * a_depth, width);
                for (int64_t j = 0; j < count; j++)
                    sums[j] += left * load(b->data, p * b_depth + (first + j) * b_column, width);
            }
            char *c = (char *)product->c + (i * product->c_stride + first) * width;
            finish_run(product, c, width, sums, sizeof *sums, count);
        }
}

void hg_blas_multiply(const hg_blas_product *product) {
    if (!hg_blas_reads_operands(product))
        hg_blas_finish(product, NULL);
    else if (product->element_bytes == sizeof(float))
        multiply(product, sizeof(float));
    else
        multiply(product, sizeof(double));
}
