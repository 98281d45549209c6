#include "gemm/cpu/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "gemm/device.h"

enum { PAGE_BYTES = 4 << 10, HUGE_PAGE_BYTES = 2 << 20 };

/* A mapping of its own starts on a huge page, and goes back to the system when it is released. */
static void *map_aligned(size_t bytes) {
    if (bytes > INT64_MAX / 2) return NULL;
    bytes = hg_round_up(bytes, PAGE_BYTES);
    char *mapped = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE_BYTES;
    if (lead) munmap(mapped, lead);
    munmap(mapped + lead + bytes, HUGE_PAGE_BYTES - lead);
    madvise(mapped + lead, bytes, MADV_HUGEPAGE);
    return mapped + lead;
}

hg_status hg_cpu_allocate(hg_memory_budget *budget, size_t bytes, void **out, hg_error *err) {
    *out = NULL;
    HG_TRY(hg_memory_reserve(budget, bytes, err));
    if (bytes >= HUGE_PAGE_BYTES)
        *out = map_aligned(bytes);
    else
        *out = aligned_alloc(HG_DEVICE_ALIGNMENT, hg_round_up(bytes, HG_DEVICE_ALIGNMENT));
    if (*out) return HG_OK;
    hg_memory_release(budget, bytes);
    return hg_fail(err, HG_NO_MEMORY, "the system has no memory for %zu more bytes", bytes);
}

void hg_cpu_release(hg_memory_budget *budget, void *memory, size_t bytes) {
    if (!memory) return;
    if (bytes >= HUGE_PAGE_BYTES)
        munmap(memory, bytes);
    else
        free(memory);
    hg_memory_release(budget, bytes);
}
