/* Host memory for a cache's pages. They never move, the budget is charged for those that are usable, and the system
 * backs one only once it is written. */
#pragma once

#include "base/memory_budget.h"

/* Empty when zeroed. */
typedef struct {
    hg_memory_budget *budget;
    char *data; /* page i is at data + i * page_bytes. NULL if there is nothing to hold */
    size_t page_bytes, page_count, max_pages;
} hg_page_store;

HG_MUST_CHECK hg_status hg_page_store_init(hg_page_store *store, hg_memory_budget *budget, size_t page_bytes,
                                           size_t max_pages, hg_error *err);
void hg_page_store_fini(hg_page_store *store);

/* As hg_forward_resize. */
HG_MUST_CHECK hg_status hg_page_store_resize(hg_page_store *store, size_t page_count, hg_error *err);
