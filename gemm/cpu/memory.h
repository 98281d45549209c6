/* Memory for weights and activations, on huge pages where the system grants them. */
#pragma once

#include "base/memory_budget.h"

/* Aligned to HG_DEVICE_ALIGNMENT, not cleared, and charged to `budget`. */
HG_MUST_CHECK hg_status hg_cpu_allocate(hg_memory_budget *budget, size_t bytes, void **out, hg_error *err);
void hg_cpu_release(hg_memory_budget *budget, void *memory, size_t bytes);

/* What is left of a mapping that layers are cut from, so that those smaller than a huge page share them. It starts as
 * zeros, and serves one thread at a time. What was cut from it may outlive it. */
typedef struct {
    char *next;
    size_t left_bytes;
} hg_cpu_shelf;

void hg_cpu_shelf_fini(hg_cpu_shelf *shelf);

/* Like the pair above. `shelf` may be NULL. */
HG_MUST_CHECK hg_status hg_cpu_allocate_weights(hg_cpu_shelf *shelf, hg_memory_budget *budget, size_t bytes, void **out,
                                                hg_error *err);
void hg_cpu_release_weights(hg_memory_budget *budget, void *memory, size_t bytes);
