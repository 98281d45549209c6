/* Takes the place of the module's header of this name, whose bodies are PTX. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "tests/gemm/cuda/standin/primitives.h"

template <typename T> T *hg_dynamic_shared() { return static_cast<T *>(standin::dynamic_shared()); }

inline void hg_copy_async(void *shared, const void *global, bool is_present) {
    standin::copy_async(shared, global, is_present ? 16 : 0);
}

inline void hg_copy_async_part(void *shared, const void *global, int bytes) {
    standin::copy_async(shared, global, bytes);
}

inline void hg_copy_commit() { standin::copy_commit(); }

template <int pending> void hg_copy_wait() { standin::copy_wait(pending); }

inline void hg_load_matrices(uint32_t (&out)[4], const void *shared_row) {
    standin::load_matrices(out, shared_row, false);
}

inline void hg_load_matrices_transposed(uint32_t (&out)[4], const void *shared_row) {
    standin::load_matrices(out, shared_row, true);
}

template <typename T> void hg_mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    standin::mma(std::is_same_v<T, __half> ? standin::F16 : standin::BF16, sums, a, b0, b1);
}

inline void hg_mma_tf32(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    standin::mma(standin::TF32, sums, a, b0, b1);
}

inline void hg_mma_int8(int (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    standin::mma(standin::INT8, sums, a, b0, b1);
}
