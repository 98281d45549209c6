/* The two ends of a server's time on a ledger. Both happen in the caller's transaction. For store/ only. */
#pragma once

#include "store/books.h"

/* Recovers the last run if it never ended, and then sets `books->run`. The meters outlive it. */
void hg_books_begin_run(hg_books *books, const hg_meter_identity *meters, size_t meter_count, int64_t now_us);
/* Leaves no row provisional. */
void hg_books_end_run(hg_books *books, const char *why, int64_t now_us);
