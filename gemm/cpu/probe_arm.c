/* Cores may be of several kinds. The first speaks for all, so that the description is the same at each start. */
#include "gemm/cpu/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

#define FIRST_CORE "/sys/devices/system/cpu/cpu0/"

/* The number that a file begins with, or 0. */
static uint64_t read_number(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    char line[32];
    const uint64_t number = fgets(line, sizeof line, file) ? strtoull(line, NULL, 0) : 0;
    fclose(file);
    return number;
}

/* The C library does not know the caches here. Linux lists them as data, instructions and level 2, in KiB. */
hg_cpu hg_cpu_probe(void) {
    return (hg_cpu){.features = HG_CPU_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? HG_CPU_NEON_DOT : 0),
                    .l2_bytes = read_number(FIRST_CORE "cache/index2/size") << 10};
}

/* An Arm core has no name in words. These are the numbers of /proc/cpuinfo. */
hg_cpu_brand hg_cpu_read_brand(void) {
    const unsigned id = (unsigned)read_number(FIRST_CORE "regs/identification/midr_el1");
    hg_cpu_brand brand = {"Arm CPU"};
    if (id) snprintf(brand.text, sizeof brand.text, "Arm CPU (implementer %#x, part %#x)", id >> 24, id >> 4 & 0xfff);
    return brand;
}
