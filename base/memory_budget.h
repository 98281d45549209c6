/* One limit on the host memory that weights, bound shapes and requests hold together. Safe from any thread.
 * A NULL budget is no limit. */
#pragma once

#include "base/status.h"

typedef struct {
    size_t limit_bytes;
    size_t used_bytes; /* only through the functions below */
} hg_memory_budget;

/* Fails with HG_NO_MEMORY, giving the size asked for and what is left. */
HG_MUST_CHECK hg_status hg_memory_reserve(hg_memory_budget *budget, size_t bytes, hg_error *err);
void hg_memory_release(hg_memory_budget *budget, size_t bytes);
size_t hg_memory_used_bytes(const hg_memory_budget *budget);
