/* What waits to be committed: a copy of a row, a closing or an event, in one block that `free` releases.
 * Its text is UTF-8, and cut to length. For store/ only. */
#pragma once

#include "store/ledger.h"

typedef enum {
    HG_ENTRY_ROW,
    HG_ENTRY_REFUSAL, /* a row that was committed after its caller had given up, and whose status must change */
    HG_ENTRY_CLOSING,
    HG_ENTRY_BACKLOG, /* a crowded closing that is committed, and whose rows are settled a slice at a time */
    HG_ENTRY_EVENT,
} hg_entry_kind;

typedef struct hg_entry {
    struct hg_entry *next;
    hg_entry_kind kind;
    hg_ledger_callback *on_done; /* a row's; NULL once its caller has been told */
    void *context;
    bool is_refused; /* its caller was told of a failure */
    bool is_crowded;
    size_t slice_start, slice_end; /* the settlements of a backlog that the next commit takes */
    union {
        hg_ledger_row row;
        hg_closing closing;
        hg_event event;
    };
} hg_entry;

/* Each gives NULL if there is no memory. */
hg_entry *hg_entry_of_row(const hg_ledger_row *row);
hg_entry *hg_entry_of_closing(const hg_closing *closing);
hg_entry *hg_entry_of_event(const hg_event *event);

typedef struct {
    hg_entry *first, *last;
    size_t count;
} hg_entry_list;

void hg_entries_add(hg_entry_list *list, hg_entry *entry);
/* Moves all of `more` to the end of `list`. */
void hg_entries_take(hg_entry_list *list, hg_entry_list *more);
