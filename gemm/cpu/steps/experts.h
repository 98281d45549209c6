/* Weights that have `experts`. Each is packed as a plain layer. */
#pragma once

#include "gemm/cpu/gemm/layer.h"

/* As hg_layer_pack. */
HG_MUST_CHECK hg_status hg_experts_pack(const hg_cpu *cpu, const hg_kernel *kernel, const hg_weights *weights,
                                        hg_memory_budget *budget, hg_packed **out, hg_error *err);
void hg_experts_release(hg_packed *packed, hg_memory_budget *budget);
