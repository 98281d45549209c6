/* The CPU as a device. An output element's bits depend on neither the thread count, nor how many rows or images
 * share its step, nor where it stands among them. */
#pragma once

#include "base/memory_budget.h"
#include "gemm/device.h"

typedef struct {
    int threads;                   /* 0: as many as the affinity mask and the cgroup's quota allow */
    hg_memory_budget *budget;      /* charged for allocations, packed weights and programs; may be NULL */
    const char *max_isa;           /* as for hg_cpu_detect */
    double idle_watts, full_watts; /* a thread's, for the modelled meter; 0: by the CPU's family */
    bool keeps_int8;               /* a layer that is asked for in int8 gets it, even where w8 is faster */
    const char *powercap_folder;   /* NULL: the kernel's */
} hg_cpu_options;

HG_MUST_CHECK hg_status hg_cpu_open(const hg_cpu_options *options, hg_device **out, hg_error *err);
/* Has it check its GEMMs. Call it before anything is packed. */
void hg_cpu_set_checks(hg_device *device, hg_checks *checks);
/* Whether plain layers that are asked for in int8 run in w8. */
bool hg_cpu_prefers_w8(const hg_device *device);
int hg_cpu_threads(const hg_device *device);
/* The CPU time of the device's own threads. The thread that submits a step works on it too. */
uint64_t hg_cpu_worker_time_ns(const hg_device *device);
