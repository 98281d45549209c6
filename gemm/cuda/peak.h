/* A card's highest rate, taken as that of one large cuBLASLt GEMM. */
#pragma once

#include "gemm/device.h"

hg_status hg_cuda_measure_peak(hg_device *device, hg_precision precision, double *out, hg_error *err);
