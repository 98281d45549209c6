#include "models/text/forward/pages.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

hg_status hg_page_store_init(hg_page_store *store, hg_memory_budget *budget, size_t page_bytes, size_t max_pages,
                             hg_error *err) {
    *store = (hg_page_store){.budget = budget, .page_bytes = page_bytes, .max_pages = max_pages};
    size_t bytes;
    if (__builtin_mul_overflow(page_bytes, max_pages, &bytes)) bytes = SIZE_MAX;
    if (bytes == 0) return HG_OK;
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return hg_fail(err, HG_NO_MEMORY, "the system cannot set aside memory for %zu pages of %zu bytes", max_pages,
                       page_bytes);
    /* Where Arm has larger pages a huge one is up to 512 MiB, far more than the budget may have been charged. */
    madvise(data, bytes, sysconf(_SC_PAGESIZE) == 4096 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    store->data = data;
    return HG_OK;
}

void hg_page_store_fini(hg_page_store *store) {
    if (store->data) munmap(store->data, store->max_pages * store->page_bytes);
    hg_memory_release(store->budget, store->page_count * store->page_bytes);
    *store = (hg_page_store){0};
}

hg_status hg_page_store_resize(hg_page_store *store, size_t page_count, hg_error *err) {
    assert(page_count <= store->max_pages);
    const size_t old_bytes = store->page_count * store->page_bytes, bytes = page_count * store->page_bytes;
    if (bytes > old_bytes) HG_TRY(hg_memory_reserve(store->budget, bytes - old_bytes, err));
    store->page_count = page_count;
    if (bytes >= old_bytes) return HG_OK;
    hg_memory_release(store->budget, old_bytes - bytes);
    /* To the very end, since a huge page reaches past those that were usable. */
    const size_t kept = hg_round_up(bytes, sysconf(_SC_PAGESIZE)), all = store->max_pages * store->page_bytes;
    if (kept < all) madvise(store->data + kept, all - kept, MADV_DONTNEED);
    return HG_OK;
}
