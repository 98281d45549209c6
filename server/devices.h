/* Opening this machine's devices: the CPU, and the cards that the CUDA module finds. */
#pragma once

#include "gemm/cpu/device.h"
#include "models/plan.h"

typedef struct {
    hg_device_list list;
    hg_error cuda_absence; /* why there is no card, or why some did not open; otherwise empty */
} hg_devices;

/* The module is HELMGEMM_CUDA_MODULE, or else beside the program. Having no card is not a failure. */
HG_MUST_CHECK hg_status hg_devices_open(hg_devices *devices, const hg_cpu_options *cpu, bool wants_cards,
                                        hg_error *err);
void hg_devices_close(hg_devices *devices);
