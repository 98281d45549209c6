#include "gemm/cpu/features.h"

#include <stdlib.h>
#include <string.h>

#include "gemm/cpu/probe.h"

enum {
    AVX512 = HG_CPU_AVX2 | HG_CPU_AVX512,
    AVX512_VNNI = AVX512 | HG_CPU_AVX512_VNNI,
    AVX512_BF16 = AVX512_VNNI | HG_CPU_AVX512_BF16,
};

/* One order for both architectures, so that a ceiling means much the same on each. */
static const struct {
    const char *name;
    unsigned features;
} levels[] = {
    {"portable", 0},
    {"neon", HG_CPU_NEON},
    {"avx2", HG_CPU_AVX2},
    {"neon_dot", HG_CPU_NEON | HG_CPU_NEON_DOT},
    {"avx_vnni", HG_CPU_AVX2 | HG_CPU_AVX_VNNI},
    {"avx512", AVX512},
    {"avx512_vnni", AVX512_VNNI},
    {"avx512_bf16", AVX512_BF16},
    {"amx", AVX512_BF16 | HG_CPU_AMX},
};

static size_t highest_level(unsigned features, size_t limit) {
    while (levels[limit].features & ~features) limit--;
    return limit;
}

hg_status hg_cpu_detect(const char *max_isa, hg_cpu *out, hg_error *err) {
    if (!max_isa) max_isa = getenv("HELMGEMM_MAX_ISA");
    size_t limit = HG_COUNT(levels) - 1;
    while (max_isa && *max_isa && strcmp(max_isa, levels[limit].name) != 0) {
        if (limit-- == 0)
            return hg_fail(err, HG_INVALID,
                           "HELMGEMM_MAX_ISA is \"%s\": expected portable, neon, avx2, neon_dot, avx_vnni, avx512, "
                           "avx512_vnni, avx512_bf16 or amx",
                           max_isa);
    }
    *out = hg_cpu_probe();
    out->features = levels[highest_level(out->features, limit)].features;
    if (!out->l2_bytes) out->l2_bytes = 512 << 10;
    return HG_OK;
}

const char *hg_cpu_isa_name(unsigned features) { return levels[highest_level(features, HG_COUNT(levels) - 1)].name; }
