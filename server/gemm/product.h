/* out = alpha * a b + beta * c, a tile at a time. b is cut into blocks, and each is packed once and met by all the rows
 * of a. On the CPU a result's bits do not depend on the threads. */
#pragma once

#include "server/gemm/keeping.h"
#include "server/gemm/way.h"
#include "server/gemm/workbench.h"

typedef struct {
    /* The owner's. `out` has dense rows, and overlaps nothing. With no columns in `a`, it and `b` are not read. */
    hg_matrix_view a, b, c, out;
    double alpha, beta;
    hg_gemm_way way;
    const hg_locker *locker; /* with the next, where packed blocks are kept */
    const uint8_t *b_name;   /* NULL unless b is resident */

    /* These start as zeros. */
    bool is_done;
    int64_t column, depth, row; /* of the next tile */
    hg_matrix_view b_block;     /* where the device finds it, if it is not packed */
    hg_packed_block *packed;
    bool is_packed_kept;
} hg_product;

/* Does a few milliseconds' work. */
HG_MUST_CHECK hg_status hg_product_advance(hg_product *product, hg_workbench *bench, hg_error *err);
void hg_product_fini(hg_product *product);
