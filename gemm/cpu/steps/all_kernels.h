/* Every kernel, and the members of their table. Include one instruction set's vectors first. */
#pragma once

#include "gemm/cpu/steps/attention/few.h"
#include "gemm/cpu/steps/lanes_kernel.h"
#include "gemm/cpu/steps/map_kernel.h"
#include "gemm/cpu/steps/window_kernel.h"

#define HG_ALL_STEP_KERNELS                                                                                            \
    .link = link_tile, .transpose = transpose, .norm_rows = norm_rows, .softmax_rows = softmax_rows,                   \
    .column_moments = column_moments, .norm_columns = norm_columns, .softmax_columns = softmax_columns,                \
    .fold_row = fold_row, .fold_columns = fold_columns, .slide = slide, .attend = attend
