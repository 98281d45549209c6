/* Linked in place of hg_cpu_detect, to claim the instruction sets that this program emulates. */
#include <string.h>

#include "gemm/cpu/features.h"

/* NOLINTNEXTLINE(clang-diagnostic-reserved-*): the linker's name for it */
hg_status __wrap_hg_cpu_detect(const char *max_isa, hg_cpu *out, hg_error *err) {
    (void)err;
    *out = (hg_cpu){.features = HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI | HG_CPU_AVX512_BF16};
    if (max_isa && strcmp(max_isa, "avx512") == 0) out->features = HG_CPU_AVX2 | HG_CPU_AVX512;
    if (max_isa && strcmp(max_isa, "avx_vnni") == 0) out->features = HG_CPU_AVX2 | HG_CPU_AVX_VNNI;
    return HG_OK;
}
