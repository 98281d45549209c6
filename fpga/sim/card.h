/* What is stated of the simulated card. None of it was measured. */
#pragma once

/* Both lie beside the module. */
#define HG_SIM_DRIVER "libhelmgemm_fpga_sim.so"
#define HG_SIM_XCLBIN "helmgemm_sim.xclbin"

enum {
    HG_SIM_CLOCK_MHZ = 300,
    HG_SIM_WATTS = 25, /* while the kernel runs; nothing otherwise */
    HG_SIM_MEMORY_MIB = 4096,
    HG_SIM_LATENCY_CYCLES = 64,
    HG_SIM_STALL_PERCENT = 10
};
