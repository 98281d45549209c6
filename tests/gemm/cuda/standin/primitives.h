/* The stand-in's side of gemm/cuda/primitives.cuh, which has the contracts. */
#pragma once

#include <stdint.h>

namespace standin {

void *dynamic_shared();
/* Spoils the destination at once, and fills it only when it is waited for. */
void copy_async(void *shared, const void *global, int bytes);
void copy_commit();
bool has_warpgroups();
void copy_wait(int pending);
void load_matrices(uint32_t *out, const void *shared_row, bool is_transposed);

enum mma_format { F16, BF16, TF32, INT8 };
void mma(mma_format format, void *sums, const uint32_t *a, uint32_t b0, uint32_t b1);

} // namespace standin
