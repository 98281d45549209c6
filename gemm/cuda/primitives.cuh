/* All that kernels use beyond plain CUDA C++: dynamic shared memory and inline PTX. Tests that run kernels on a CPU
 * replace this header. The fragment layouts are those of the PTX manual; below, g is lane / 4 and t is lane % 4. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

/* The block's dynamic shared memory, 1024-byte aligned. */
template <typename T> __device__ __forceinline__ T *hg_dynamic_shared() {
    extern __shared__ __align__(1024) unsigned char hg_shared_storage[];
    return reinterpret_cast<T *>(hg_shared_storage);
}

/* Starts to copy 16 aligned bytes. Unless `is_present`, it reads nothing and writes zeros. */
__device__ __forceinline__ void hg_copy_async(void *shared, const void *global, bool is_present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global), "r"(is_present ? 16 : 0)
                 : "memory");
#else
    *static_cast<uint4 *>(shared) = is_present ? *static_cast<const uint4 *>(global) : make_uint4(0, 0, 0, 0);
#endif
}

/* Likewise, but it reads only the first `bytes`, from 0 to 16, and writes zeros for the rest. */
__device__ __forceinline__ void hg_copy_async_part(void *shared, const void *global, int bytes) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global), "r"(bytes)
                 : "memory");
#else
    hg_copy_async(shared, global, bytes == 16);
    if (bytes == 16) return;
#pragma unroll 1
    for (int i = 0; i < bytes; i++) static_cast<char *>(shared)[i] = static_cast<const char *>(global)[i];
#endif
}

/* Closes a group of this thread's copies. */
__device__ __forceinline__ void hg_copy_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all but this thread's newest `pending` groups. Other threads see the bytes after a barrier. */
template <int pending> __device__ __forceinline__ void hg_copy_wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

/* A warp loads four 8x8 matrices of 16-bit elements. Lane 8i + r names the 16 aligned bytes of matrix i's row r, and
 * out[i] gets elements (g, 2t) and (g, 2t + 1), the first in the low half. */
__device__ __forceinline__ void hg_load_matrices(uint32_t (&out)[4], const void *shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(shared_row))
                 : "memory");
}

/* Likewise, but out[i] gets elements (2t, g) and (2t + 1, g). */
__device__ __forceinline__ void hg_load_matrices_transposed(uint32_t (&out)[4], const void *shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(shared_row))
                 : "memory");
}

/* A warp adds a[16][16] b[16][8] to sums[16][8]. T is __half, or from capability 80 on also __nv_bfloat16.
 * a holds the pairs along k that start at (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8); b0 and b1 hold those
 * at (2t, g) and (2t + 8, g); sums are (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). */
template <typename T> __device__ void hg_mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

template <>
__device__ __forceinline__ void hg_mma<__half>(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};\n"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

template <>
__device__ __forceinline__ void hg_mma<__nv_bfloat16>(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                                      uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

/* The same over 8 of k, from capability 80 on. a holds the floats at (g, t), (g + 8, t), (g, t + 4) and
 * (g + 8, t + 4); b0 and b1 hold those at (t, g) and (t + 4, g). The low 13 bits of each are ignored. */
__device__ __forceinline__ void hg_mma_tf32(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

/* The same over 32 of k, in signed bytes. a holds the fours along k that start at (g, 4t), (g + 8, 4t), (g, 4t + 16)
 * and (g + 8, 4t + 16); b0 and b1 hold those at (4t, g) and (4t + 16, g). */
__device__ __forceinline__ void hg_mma_int8(int (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%8}, {%0, %1};\n"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%5}, {%8}, {%2, %3};\n"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%6}, {%9}, {%0, %1};\n"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%7}, {%9}, {%2, %3};"
#endif
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
