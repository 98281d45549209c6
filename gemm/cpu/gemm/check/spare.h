/* Tiles in scalar loops, for when a kernel keeps giving wrong sums. They share no code with the kernels, round as those
 * do, and are a few hundred times as slow. */
#pragma once

#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/layer.h"

void hg_spare_tile(const hg_kernel *kernel, const hg_tile *tile);
void hg_spare_block_tile(const hg_packed_layer *layer, const hg_block_tile *tile);
