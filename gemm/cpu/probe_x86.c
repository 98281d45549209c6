#include "gemm/cpu/probe.h"

#include <cpuid.h>
#include <string.h>
#include <unistd.h>

/* The register states that the operating system must save, in XCR0. */
enum { SAVES_YMM = 0x6, SAVES_ZMM = 0xe6 };
enum {
    AMX_BITS = 1 << 22 | 1 << 24 | 1 << 25
}; /* bf16, tile and int8. No kernel uses them: they mark a kind of core */

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_leaf;

static cpuid_leaf read_leaf(unsigned leaf, unsigned subleaf) {
    cpuid_leaf out = {0};
    __get_cpuid_count(leaf, subleaf, &out.eax, &out.ebx, &out.ecx, &out.edx);
    return out;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned read_features(void) {
    const cpuid_leaf basic = read_leaf(1, 0), extended = read_leaf(7, 0);
    if (!has_all(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    const unsigned later = extended.eax >= 1 ? read_leaf(7, 1).eax : 0;
    unsigned saved, features = 0;
    __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    if (has_all(saved, SAVES_YMM) && has_all(extended.ebx, bit_AVX2)) features |= HG_CPU_AVX2;
    if (has_all(later, bit_AVXVNNI)) features |= HG_CPU_AVX_VNNI;
    if (has_all(saved, SAVES_ZMM) && has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        features |= HG_CPU_AVX512;
    if (has_all(extended.ecx, bit_AVX512VNNI)) features |= HG_CPU_AVX512_VNNI;
    if (has_all(later, bit_AVX512BF16)) features |= HG_CPU_AVX512_BF16;
    if (has_all(extended.edx, AMX_BITS)) features |= HG_CPU_AMX;
    return features;
}

hg_cpu hg_cpu_probe(void) {
    return (hg_cpu){.features = read_features(), .l2_bytes = hg_max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0)};
}

hg_cpu_brand hg_cpu_read_brand(void) {
    const cpuid_leaf leaves[] = {read_leaf(0x80000002, 0), read_leaf(0x80000003, 0), read_leaf(0x80000004, 0)};
    const char *text = (const char *)leaves;
    size_t first = 0, end = strnlen(text, sizeof leaves);
    while (first < end && text[first] == ' ') first++;
    while (end > first && text[end - 1] == ' ') end--;
    hg_cpu_brand brand = {{0}};
    memcpy(brand.text, text + first, end - first);
    return brand;
}
