/* What a layer that takes grids does besides multiplying. */
#pragma once

#include "gemm/cpu/gemm/layer.h"

/* The grid of a step's input. If that is dynamic, it reads the input, using the pool. */
hg_grid hg_grid_settle(const hg_step *step, hg_pool *pool);

static inline bool hg_gemm_rounds_outputs(const hg_gemm_step *gemm) {
    return gemm->sum_grid.scale > 0 || gemm->output_grid.scale > 0;
}

/* Runs a tile that does not pause, with `is_spare` in scalar loops, and then does all that the step does to its sums.
 */
void hg_tile_on_grids(const hg_kernel *kernel, const hg_gemm_step *gemm, hg_tile *tile, bool is_spare);
