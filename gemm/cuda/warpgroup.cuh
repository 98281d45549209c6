/* Hopper's asynchronous products, which four warps make together straight from shared memory. As with primitives.cuh,
 * tests that run kernels on a CPU replace this header. */
#pragma once

#include <type_traits>

#include "gemm/cuda/primitives.cuh"

/* Whether the rest may be called. Only code for sm_90a has them: later cards run PTX that lacks them. */
__device__ constexpr bool hg_has_warpgroups() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    return true;
#else
    return false;
#endif
}

/* Lets products read what this thread has copied to shared memory. It comes before the barrier. */
__device__ __forceinline__ void hg_warpgroup_publish() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/* An instruction names each of its registers, so these spell out the lists. `as` is the constraint. */
#define HG_SUMS_4(as, i) as(sums[i][0]), as(sums[i][1]), as(sums[i][2]), as(sums[i][3])
#define HG_SUMS_16(as, i) HG_SUMS_4(as, i), HG_SUMS_4(as, i + 1), HG_SUMS_4(as, i + 2), HG_SUMS_4(as, i + 3)
#define HG_FIRST_32                                                                                                    \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                                           \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define HG_SECOND_32                                                                                                   \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "                                 \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define HG_WGMMA(form, flags, as)                                                                                      \
    if constexpr (fragments == 8)                                                                                      \
        asm volatile("wgmma.mma_async.sync.aligned.m64n64" form " {" HG_FIRST_32 "}, %32, %33, " flags ";"             \
                     : HG_SUMS_16(as, 0), HG_SUMS_16(as, 4)                                                            \
                     : "l"(a), "l"(b));                                                                                \
    else                                                                                                               \
        asm volatile("wgmma.mma_async.sync.aligned.m64n128" form " {" HG_FIRST_32 ", " HG_SECOND_32                    \
                     "}, %64, %65, " flags ";"                                                                         \
                     : HG_SUMS_16(as, 0), HG_SUMS_16(as, 4), HG_SUMS_16(as, 8), HG_SUMS_16(as, 12)                     \
                     : "l"(a), "l"(b))

/* Starts to add a[64][k] b[8 * fragments][k]' to the sums, for 8 or 16 fragments. T is __half, __nv_bfloat16 or int8_t,
 * and k is 128 bytes. Both start on 1024 bytes, and row r keeps its 16-byte chunk c in place c ^ (r % 8). Warp w of the
 * four has rows 16w to 16w + 15, in fragments like hg_mma's. */
template <typename T, typename Sum, int fragments>
__device__ __forceinline__ void hg_warpgroup_start([[maybe_unused]] Sum (&sums)[fragments][4],
                                                   [[maybe_unused]] const void *a_rows,
                                                   [[maybe_unused]] const void *b_rows) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    /* A descriptor counts in 16 bytes: this swizzle, 1024 bytes from 8 rows to the next, and the address. */
    constexpr uint64_t layout = uint64_t{1} << 62 | uint64_t{64} << 32 | 1 << 16;
    const uint32_t a_start = (uint32_t)__cvta_generic_to_shared(a_rows) / 16 % 0x4000;
    const uint32_t b_start = (uint32_t)__cvta_generic_to_shared(b_rows) / 16 % 0x4000;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
        const uint64_t a = layout | (a_start + chunk), b = layout | (b_start + chunk);
        if constexpr (std::is_same_v<T, __half>) {
            HG_WGMMA("k16.f32.f16.f16", "1, 1, 1, 0, 0", "+f");
        } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
            HG_WGMMA("k16.f32.bf16.bf16", "1, 1, 1, 0, 0", "+f");
        } else {
            HG_WGMMA("k32.s32.s8.s8", "1", "+r");
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
}

/* Until this returns, neither the sums nor the rows may be touched. */
template <typename Sum, int fragments>
__device__ __forceinline__ void hg_warpgroup_wait([[maybe_unused]] Sum (&sums)[fragments][4]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    /* Keeps the compiler from moving a use of the sums above the wait. */
#pragma unroll
    for (int i = 0; i < fragments; i++) {
        if constexpr (std::is_integral_v<Sum>)
            asm volatile("" : HG_SUMS_4("+r", i));
        else
            asm volatile("" : HG_SUMS_4("+f", i));
    }
#endif
}
