/* Memory for weights and activations, on huge pages where the system grants them. */
#pragma once

#include "base/memory_budget.h"

/* Aligned to HG_DEVICE_ALIGNMENT, not cleared, and charged to `budget`. */
HG_MUST_CHECK hg_status hg_cpu_allocate(hg_memory_budget *budget, size_t bytes, void **out, hg_error *err);
void hg_cpu_release(hg_memory_budget *budget, void *memory, size_t bytes);
