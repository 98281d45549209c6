/* A thread that copies the write-ahead log into the ledger's file, and syncs both, so that commits need not.
 * The rest of these functions are for the one thread that writes. For store/ only. */
#pragma once

#include "store/sql.h"

typedef struct hg_checkpointer hg_checkpointer;

/* Takes over the checkpoints of `writer`, which outlives it. */
HG_MUST_CHECK hg_status hg_checkpointer_create(sqlite3 *writer, size_t max_log_bytes, hg_checkpointer **out,
                                               hg_error *err);
void hg_checkpointer_destroy(hg_checkpointer *self);

/* Around each transaction. The log can only start again while nothing is written, so once it has reached its limit,
 * `enter` waits for the last of it to be copied; but never for a reader. After a failure, do not call `leave`. */
HG_MUST_CHECK hg_status hg_checkpointer_enter(hg_checkpointer *self, hg_error *err);
void hg_checkpointer_leave(hg_checkpointer *self);
