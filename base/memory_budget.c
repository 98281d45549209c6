#include "base/memory_budget.h"

#include <stdbool.h>

hg_status hg_memory_reserve(hg_memory_budget *budget, size_t bytes, hg_error *err) {
    if (!budget) return HG_OK;
    const double mib = 1 << 20;
    size_t used = hg_memory_used_bytes(budget);
    do {
        if (bytes > budget->limit_bytes - used)
            return hg_fail(err, HG_NO_MEMORY, "needs %.1f MiB, but %.1f MiB of the %.0f MiB memory budget are free",
                           bytes / mib, (budget->limit_bytes - used) / mib, budget->limit_bytes / mib);
    } while (!__atomic_compare_exchange_n(&budget->used_bytes, &used, used + bytes, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    return HG_OK;
}

void hg_memory_release(hg_memory_budget *budget, size_t bytes) {
    if (budget) __atomic_fetch_sub(&budget->used_bytes, bytes, __ATOMIC_RELAXED);
}

size_t hg_memory_used_bytes(const hg_memory_budget *budget) {
    return budget ? __atomic_load_n(&budget->used_bytes, __ATOMIC_RELAXED) : 0;
}
