/* The CPU's meter: RAPL where it can be read, and otherwise a model of watts by CPU time. */
#pragma once

#include "gemm/meter.h"

typedef struct {
    const char *powercap_folder; /* NULL: the kernel's */
    unsigned signature;          /* family, model and stepping as CPUID gives them; 0: this CPU's */
    int threads;
    double idle_watts, full_watts; /* a thread's; 0: by the CPU's family */
} hg_cpu_meter_options;

HG_MUST_CHECK hg_status hg_cpu_meter_create(const hg_cpu_meter_options *options, hg_meter **out, hg_error *err);
void hg_cpu_meter_destroy(hg_meter *meter);
