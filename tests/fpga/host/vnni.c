/* Linked in place of hg_cpu_detect, beside the emulated kernels, to give the host and the CPU AVX-512's formats. */
#include "gemm/cpu/features.h"

/* NOLINTNEXTLINE(clang-diagnostic-reserved-*): the linker's name for it */
hg_status __wrap_hg_cpu_detect(const char *max_isa, hg_cpu *out, hg_error *err) {
    (void)max_isa, (void)err;
    *out = (hg_cpu){.features = HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI | HG_CPU_AVX512_BF16,
                    .l2_bytes = 1 << 20};
    return HG_OK;
}
