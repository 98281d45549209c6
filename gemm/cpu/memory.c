#include "gemm/cpu/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gemm/device.h"

enum { HUGE_PAGE_BYTES = 2 << 20, SHELF_BYTES = 64 << 20, FEWEST_SHELVED_BYTES = 64 << 10 };

/* A mapping of its own starts on a huge page, and goes back to the system when it is released. */
static void *map_aligned(size_t bytes) {
    if (bytes > INT64_MAX / 2) return NULL;
    bytes = hg_round_up(bytes, getpagesize());
    char *mapped = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE_BYTES;
    if (lead) munmap(mapped, lead);
    munmap(mapped + lead + bytes, HUGE_PAGE_BYTES - lead);
    madvise(mapped + lead, bytes, MADV_HUGEPAGE);
    return mapped + lead;
}

void hg_cpu_shelf_fini(hg_cpu_shelf *shelf) {
    if (shelf->left_bytes) munmap(shelf->next, shelf->left_bytes);
    *shelf = (hg_cpu_shelf){0};
}

/* Each piece is whole pages, and so can be unmapped alone. */
static void *cut_from(hg_cpu_shelf *shelf, size_t bytes) {
    if (!shelf || bytes > SHELF_BYTES / 2) return map_aligned(bytes);
    bytes = hg_round_up(bytes, getpagesize());
    if (bytes > shelf->left_bytes) {
        hg_cpu_shelf_fini(shelf);
        shelf->next = map_aligned(SHELF_BYTES);
        if (!shelf->next) return NULL;
        shelf->left_bytes = SHELF_BYTES;
    }
    shelf->next += bytes, shelf->left_bytes -= bytes;
    return shelf->next - bytes;
}

static hg_status allocate(hg_cpu_shelf *shelf, hg_memory_budget *budget, size_t bytes, bool is_mapped, void **out,
                          hg_error *err) {
    *out = NULL;
    HG_TRY(hg_memory_reserve(budget, bytes, err));
    *out = is_mapped ? cut_from(shelf, bytes)
                     : aligned_alloc(HG_DEVICE_ALIGNMENT, hg_round_up(bytes, HG_DEVICE_ALIGNMENT));
    if (*out) return HG_OK;
    hg_memory_release(budget, bytes);
    return hg_fail(err, HG_NO_MEMORY, "the system has no memory for %zu more bytes", bytes);
}

static void release(hg_memory_budget *budget, void *memory, size_t bytes, bool is_mapped) {
    if (!memory) return;
    if (is_mapped)
        munmap(memory, bytes);
    else
        free(memory);
    hg_memory_release(budget, bytes);
}

hg_status hg_cpu_allocate(hg_memory_budget *budget, size_t bytes, void **out, hg_error *err) {
    return allocate(NULL, budget, bytes, bytes >= HUGE_PAGE_BYTES, out, err);
}

void hg_cpu_release(hg_memory_budget *budget, void *memory, size_t bytes) {
    release(budget, memory, bytes, bytes >= HUGE_PAGE_BYTES);
}

hg_status hg_cpu_allocate_weights(hg_cpu_shelf *shelf, hg_memory_budget *budget, size_t bytes, void **out,
                                  hg_error *err) {
    return allocate(shelf, budget, bytes, bytes >= FEWEST_SHELVED_BYTES, out, err);
}

void hg_cpu_release_weights(hg_memory_budget *budget, void *memory, size_t bytes) {
    release(budget, memory, bytes, bytes >= FEWEST_SHELVED_BYTES);
}
