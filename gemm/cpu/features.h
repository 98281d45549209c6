/* What the CPU and the operating system let kernels use. */
#pragma once

#include "gemm/cpu/executor.h"

/* Fills `l2_bytes`, and `features` up to the set `max_isa`. NULL means HELMGEMM_MAX_ISA, or else no limit. */
HG_MUST_CHECK hg_status hg_cpu_detect(const char *max_isa, hg_cpu *out, hg_error *err);

/* The highest instruction set among `features`, as `max_isa` spells it. */
const char *hg_cpu_isa_name(unsigned features);

typedef struct {
    char text[49];
} hg_cpu_brand;

hg_cpu_brand hg_cpu_read_brand(void);
