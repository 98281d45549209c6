/* Opening the devices: the CPU, the cards that the CUDA module finds, and FPGAs and other servers that are named. */
#pragma once

#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "models/plan.h"
#include "server/remote/address.h"

typedef struct {
    hg_device_list list;
    hg_error cuda_absence; /* why there is no card, or why some did not open; otherwise empty */
    hg_error fpga_absence; /* likewise */
    _Atomic uint64_t simulator_deadline_ns;
    hg_checks checks[HG_MAX_DEVICES];
} hg_devices;

/* The module is HELMGEMM_CUDA_MODULE, or else beside the program. Having no card is not a failure. */
HG_MUST_CHECK hg_status hg_devices_open(hg_devices *devices, const hg_cpu_options *cpu, bool wants_cards,
                                        hg_error *err);
/* `xclbin` is a file or "sim". The module is HELMGEMM_FPGA_MODULE, or else beside the program. */
void hg_devices_add_fpgas(hg_devices *devices, const char *xclbin, hg_memory_budget *budget);
/* They are remote:0 and so on. One that cannot be reached is added all the same. */
HG_MUST_CHECK hg_status hg_devices_add_remotes(hg_devices *devices, const hg_remote_address *addresses, size_t count,
                                               hg_memory_budget *budget, hg_error *err);
/* Has every device check its GEMMs. Call it once all are open, and before anything is packed. */
void hg_devices_verify(hg_devices *devices);
/* The server is stopping: the simulated card, which may need minutes, leaves its work to the CPU after a while. */
void hg_devices_hurry(hg_devices *devices);
void hg_devices_close(hg_devices *devices);
