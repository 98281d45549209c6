/* A book of plans as versioned JSON, which docs/plans.md describes. Layers and devices go by their names. */
#pragma once

#include "policy/search/book.h"

enum { HG_PLAN_FILE_VERSION = 1, HG_MAX_PLAN_FILE_BYTES = 512 << 20 };

/* The text is in `arena`, and terminated. */
HG_MUST_CHECK hg_status hg_plan_file_write(const hg_book *book, const hg_model *model, const hg_device_list *devices,
                                           hg_arena *arena, hg_span *out, hg_error *err);

/* Fills a book that is zeroed but for its arena's budget and what hg_book_key_fill sets. The caller finishes it, on
 * failure too. A file for another model is HG_INVALID, and one of another version HG_UNSUPPORTED.
 *
 * A plan that was edited has no bound. From other hardware, none has: then only the plans that can run here are read,
 * with no curve or alternatives. */
HG_MUST_CHECK hg_status hg_plan_file_read(hg_span text, const hg_model *model, const hg_device_list *devices,
                                          hg_book *book, hg_error *err);
