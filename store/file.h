/* A ledger's file, open for writing and locked against a second server. One thread at a time. For store/ only. */
#pragma once

#include <stdbool.h>

#include "base/status.h"
#include "store/row.h"

typedef struct hg_ledger_file hg_ledger_file;

/* A row that owns its text. */
typedef struct hg_ledger_entry {
    struct hg_ledger_entry *next;
    hg_ledger_row row;
} hg_ledger_entry;

/* Makes the file and its folders if need be, and migrates it. A file that is refused is left as it was. */
HG_MUST_CHECK hg_status hg_ledger_file_open(const char *path, int lock_wait_ms, hg_ledger_file **out, hg_error *err);
void hg_ledger_file_close(hg_ledger_file *file);

/* Whether it has been deleted or renamed, so that what is written to it would not be found at its path. */
bool hg_ledger_file_has_moved(hg_ledger_file *file);

/* Copies committed rows from the write-ahead log into the file itself, as far as readers allow. */
void hg_ledger_file_checkpoint(hg_ledger_file *file);

/* Commits the chain's rows, all or none. */
HG_MUST_CHECK hg_status hg_ledger_file_commit(hg_ledger_file *file, const hg_ledger_entry *entries, hg_error *err);
