/* Books of plans, and the devices' cost tables, on the ledger's shelf. What is stored but cannot be read counts as
 * absent, since it can be made again. */
#pragma once

#include "policy/search/book.h"
#include "store/shelf.h"

/* False if no book was ever stored for a model with such layers. Unlike a key, it costs no reading of the weights. */
bool hg_archive_may_hold(hg_shelf *shelf, const hg_model *model);

/* Each fills a book that is zeroed but for its arena's budget and its key, and leaves it so with HG_NOT_FOUND. The
 * latest is the last one with a verified plan that was saved for that model, hardware and batch. */
HG_MUST_CHECK hg_status hg_archive_load(hg_shelf *shelf, const hg_model *model, const hg_device_list *devices,
                                        hg_book *book, hg_error *err);
HG_MUST_CHECK hg_status hg_archive_load_latest(hg_shelf *shelf, const hg_model *model, const hg_device_list *devices,
                                               hg_book *book, hg_error *err);
HG_MUST_CHECK hg_status hg_archive_save(hg_shelf *shelf, const hg_model *model, const hg_device_list *devices,
                                        const hg_book *book, hg_error *err);

/* For each device, its stored table or an empty one, in `arena`. The shelf may be NULL. */
HG_MUST_CHECK hg_status hg_archive_load_tables(hg_shelf *shelf, const hg_device_list *devices, hg_arena *arena,
                                               hg_cost_table *tables[HG_MAX_DEVICES], hg_error *err);
/* Passes over those that are NULL or empty. */
HG_MUST_CHECK hg_status hg_archive_save_tables(hg_shelf *shelf, hg_cost_table *const *tables, size_t count,
                                               hg_error *err);
