#include "gemm/cpu/features.h"

#include <cpuid.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Level i adds feature bit i - 1, and needs all those below it. */
static const char *const levels[] = {"portable", "avx2", "avx512", "avx512_vnni", "avx512_bf16", "amx"};

/* The register states that the operating system must save, in XCR0. */
enum { SAVES_YMM = 0x6, SAVES_ZMM = 0xe6, SAVES_TILES = 0x60000 };
enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA_STATE = 18 }; /* of Linux's arch_prctl */
enum { AMX_BITS = 1 << 22 | 1 << 24 | 1 << 25 };                  /* bf16, tile and int8 */

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_leaf;

static cpuid_leaf read_leaf(unsigned leaf, unsigned subleaf) {
    cpuid_leaf out = {0};
    __get_cpuid_count(leaf, subleaf, &out.eax, &out.ebx, &out.ecx, &out.edx);
    return out;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Linux gives tiles only to a process that asks, so they are asked for only if `limit` would use them. */
static size_t detect_level(size_t limit) {
    cpuid_leaf basic = read_leaf(1, 0), extended = read_leaf(7, 0);
    if (!has_all(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    unsigned saved;
    __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const bool is_present[] = {
        has_all(saved, SAVES_YMM) && has_all(extended.ebx, bit_AVX2),
        has_all(saved, SAVES_ZMM) && has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL),
        has_all(extended.ecx, bit_AVX512VNNI),
        extended.eax >= 1 && has_all(read_leaf(7, 1).eax, bit_AVX512BF16),
        has_all(saved, SAVES_TILES) && has_all(extended.edx, AMX_BITS),
    };
    size_t level = 0;
    while (level < limit && is_present[level]) level++;
    bool uses_tiles = level == HG_COUNT(is_present);
    return uses_tiles && syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, TILE_DATA_STATE) != 0 ? level - 1 : level;
}

static size_t cache_bytes(int name, size_t usual) {
    long bytes = sysconf(name);
    return bytes > 0 ? (size_t)bytes : usual;
}

hg_status hg_cpu_detect(const char *max_isa, hg_cpu *out, hg_error *err) {
    if (!max_isa) max_isa = getenv("HELMGEMM_MAX_ISA");
    size_t limit = HG_COUNT(levels) - 1;
    while (max_isa && *max_isa && strcmp(max_isa, levels[limit]) != 0) {
        if (limit-- == 0)
            return hg_fail(
                err, HG_INVALID,
                "HELMGEMM_MAX_ISA is \"%s\": expected portable, avx2, avx512, avx512_vnni, avx512_bf16 or amx",
                max_isa);
    }
    *out = (hg_cpu){.features = (1u << detect_level(limit)) - 1,
                    .l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                    .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10)};
    return HG_OK;
}

const char *hg_cpu_isa_name(unsigned features) { return levels[__builtin_popcount(features)]; }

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
