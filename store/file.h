/* A ledger's file, open for writing and locked against a second server. One thread at a time. For store/ only. */
#pragma once

#include "store/entry.h"

typedef struct hg_ledger_file hg_ledger_file;

/* Makes the file and its folders if need be, migrates it, and begins a run. A file that is refused is left as it was.
 */
HG_MUST_CHECK hg_status hg_ledger_file_open(const hg_ledger_options *options, hg_ledger_file **out, hg_error *err);
void hg_ledger_file_close(hg_ledger_file *file);
/* Makes or migrates it likewise, but begins no run. */
HG_MUST_CHECK hg_status hg_ledger_file_prepare(const hg_ledger_options *options, hg_error *err);

/* Whether it has been deleted or renamed, so that what is written to it would not be found at its path. */
bool hg_ledger_file_has_moved(hg_ledger_file *file);

/* Commits the chain, all or none. */
HG_MUST_CHECK hg_status hg_ledger_file_commit(hg_ledger_file *file, const hg_entry *entries, hg_error *err);

/* Deletes a little of what is too old, in a transaction of its own. */
HG_MUST_CHECK hg_status hg_ledger_file_prune(hg_ledger_file *file, bool *has_more, hg_error *err);
