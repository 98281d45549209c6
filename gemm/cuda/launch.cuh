/* The one way in which kernels are launched. It is plain C++, so that tests can run the same sources on a CPU. */
#pragma once

#include "gemm/cuda/executor.h"

enum { HG_WARP = 32, HG_DEFAULT_SHARED_BYTES = 48 * 1024 };
constexpr unsigned HG_ALL_LANES = 0xffffffffu;

/* One kernel must always be given the same `shared_bytes`, or never more than the default: the limit is a property of
 * the kernel, which other threads may be launching. */
template <typename... Parameters, typename... Arguments>
cudaError_t hg_launch(const hg_cuda_target *target, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                      size_t shared_bytes, Arguments... arguments) {
    if (shared_bytes > HG_DEFAULT_SHARED_BYTES) {
        cudaError_t error =
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes);
        if (error != cudaSuccess) return error;
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = target->stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Blocks for a kernel that strides by its grid over `items`: all of them at once, or enough to fill the card. */
inline unsigned hg_grid_for(const hg_cuda_card *card, int64_t items, int64_t items_per_block) {
    return (unsigned)hg_min(hg_divide_up(items, items_per_block), card->multiprocessors * 32);
}

inline bool hg_is_aligned(const void *address, size_t bytes) { return (uintptr_t)address % bytes == 0; }
