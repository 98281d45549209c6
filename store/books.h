/* Writes one run's rows, windows and events, and keeps the sums in step with them. All of it happens in the caller's
 * transaction, and failures stick to the connection. For store/ only. */
#pragma once

#include "store/closing.h"
#include "store/event.h"
#include "store/schema.h"
#include "store/sums.h"

typedef struct {
    int64_t number;
    int64_t first_meter; /* the ledger's number for `meters[0]`; the others follow */
    const hg_meter_identity *meters;
    size_t meter_count;
} hg_books_run;

typedef struct {
    hg_sql *sql;
    hg_books_run run;
    hg_sums requests, charges;
    char frontier[HG_ROW_ID_BYTES];    /* never less than the stored one; see store/migrations.c */
    const struct hg_figures *settling; /* what the row that is being updated gets */
} hg_books;

/* Takes zeroed storage. The caller then sets `run`. */
void hg_books_init(hg_books *books, hg_sql *sql);

/* Tenants are not NULL here, nor are the models, plans, layers and precisions of closings. */
void hg_books_add_row(hg_books *books, const hg_ledger_row *row);
void hg_books_note(hg_books *books, const hg_event *event);

/* With `defers_rows`, the final settlements are only put aside, which is quick, and every one of them must have a row.
 * Then hg_books_settle_some takes them a range at a time, in order. */
void hg_books_close_window(hg_books *books, const hg_closing *closing, bool defers_rows);
void hg_books_settle_some(hg_books *books, const hg_closing *closing, size_t first, size_t end);

/* Gives a provisional row its last figures, or makes a row for a request that has only been charged. False if the
 * ledger knows nothing of the request. */
bool hg_books_settle(hg_books *books, const hg_settlement *settlement, hg_row_state state);
void hg_books_change_status(hg_books *books, const char *id, int status);

/* Past the rows that are not provisional. It need not look at them if there is none that is. */
void hg_books_move_frontier(hg_books *books, bool are_all_settled);

/* Call it before the transaction ends, even one that has failed. */
void hg_books_flush(hg_books *books);
