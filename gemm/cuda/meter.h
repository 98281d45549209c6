/* A card's meter: NVML's energy counter, or where that is missing a model of watts by busy time. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "gemm/meter.h"

/* `pci_bus_id` is cudaDeviceGetPCIBusId's, since NVML and CUDA number cards differently. It fails only for memory. */
HG_MUST_CHECK hg_status hg_cuda_meter_create(const char *pci_bus_id, hg_meter **out, hg_error *err);
/* Tells the model of time that the card spent working. Safe from any thread, and never calls NVML. */
void hg_cuda_meter_add_busy(hg_meter *meter, uint64_t busy_ns);
void hg_cuda_meter_destroy(hg_meter *base);

#ifdef __cplusplus
}
#endif
