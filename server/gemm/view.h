/* A matrix in host memory. Strides count elements, and one of them is 1. */
#pragma once

#include "base/tensor.h"

typedef struct {
    char *data;
    hg_type type;
    int64_t rows, columns, row_stride, column_stride;
    bool is_shared; /* a client may rewrite it at any moment */
} hg_matrix_view;

static inline hg_matrix_view hg_view_dense(void *data, hg_type type, int64_t rows, int64_t columns) {
    return (hg_matrix_view){data, type, rows, columns, columns, 1, false};
}

static inline hg_matrix_view hg_view_transposed(hg_matrix_view x) {
    return (hg_matrix_view){x.data, x.type, x.columns, x.rows, x.column_stride, x.row_stride, x.is_shared};
}

/* Up to `rows` and `columns` from that corner. */
static inline hg_matrix_view hg_view_block(hg_matrix_view x, int64_t row, int64_t column, int64_t rows,
                                           int64_t columns) {
    x.data += (row * x.row_stride + column * x.column_stride) * (int64_t)hg_type_bytes(x.type);
    x.rows = hg_min(rows, x.rows - row);
    x.columns = hg_min(columns, x.columns - column);
    return x;
}

/* If it were dense. */
static inline size_t hg_view_bytes(hg_matrix_view x) { return (size_t)(x.rows * x.columns) * hg_type_bytes(x.type); }
