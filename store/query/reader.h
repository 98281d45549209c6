/* One ledger, open for reading. For store/query/ only. */
#pragma once

#include <sys/stat.h>

#include "store/sql.h"

typedef struct {
    hg_sql sql;
    const char *path;
    struct stat about;
    bool is_at_rest; /* no server had it open, so it is read without locks */
} hg_reader;

/* Begins a transaction that lasts until the close. An older ledger is read through a migrated temporary copy. Close it
 * even if this fails. */
HG_MUST_CHECK hg_status hg_reader_open(hg_reader *reader, const char *path, hg_error *err);
/* Fails if a statement did, or if what was read may not be of one moment. */
HG_MUST_CHECK hg_status hg_reader_close(hg_reader *reader, hg_error *err);
