/* How the server reaches the FPGA module, which it loads at run time. */
#pragma once

#include "base/memory_budget.h"
#include "gemm/device.h"

#define HG_FPGA_SIMULATED "sim"

typedef struct {
    const char *xclbin;       /* a file, for every card of the machine, or HG_FPGA_SIMULATED */
    hg_memory_budget *budget; /* charged for all that is held in host memory; may be NULL */
    /* Zeros mean the usual: /sys, XRT's own driver library, and five seconds beyond what a run should take. */
    const char *sysfs, *driver;
    int patience_ms;
    /* May be NULL. Once it is not zero, the simulated card fails every run that goes on past that hg_now_ns. */
    const _Atomic uint64_t *deadline_ns;
} hg_fpga_options;

/* As hg_module_open_function. A process can load only one driver library, so its cards are all real or all not.
 * They must be destroyed before it exits: XRT's own clean-up of an open kernel reads freed memory. */
#define HG_FPGA_ENTRY "hg_fpga_open"
typedef hg_status hg_fpga_open_function(const hg_fpga_options *options, hg_device **devices, size_t capacity,
                                        size_t *count, hg_error *err);
