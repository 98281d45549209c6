/* Reading ledgers, which servers may be writing meanwhile. A reader has a connection of its own, sees one snapshot of
 * each file, and never changes one. Safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "store/query/report.h"

typedef struct {
    const char *const *paths;
    size_t path_count;
    size_t max_rows;                 /* of a report */
    uint64_t deadline_ns;            /* by hg_now_ns, or zero for none */
    const atomic_bool *is_cancelled; /* or NULL */
} hg_query_scope;

/* The report is in the arena, and points to the question. HG_INVALID if it would be too large, HG_NOT_FOUND for an id
 * that is not there, HG_BUSY past the deadline, and HG_IO for a file that cannot be read as a ledger. */
HG_MUST_CHECK hg_status hg_query_answer(const hg_query_scope *scope, const hg_question *question, hg_arena *arena,
                                        hg_report *out, hg_error *err);

/* Writes a snapshot of the ledger as a new file, whole or not at all. */
HG_MUST_CHECK hg_status hg_query_export(const char *ledger_path, const char *new_path, hg_error *err);
