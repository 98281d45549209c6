/* Blobs kept in the ledger's file, such as plans and cost tables. Nothing here looks inside them, or prunes them.
 * A shelf has its own connection, so it works beside a running server. One thread at a time; its calls wait for the
 * disk. */
#pragma once

#include "base/arena.h"

typedef struct hg_shelf hg_shelf;

typedef struct {
    const char *kind; /* "plan" */
    const char *key;  /* unique within its kind and version */
    int version;      /* of the blob's format, so that two releases can share a shelf */
} hg_shelf_label;

/* Makes the ledger, or migrates it, if need be. */
HG_MUST_CHECK hg_status hg_shelf_open(const char *ledger_path, hg_shelf **out, hg_error *err);
void hg_shelf_close(hg_shelf *shelf);

/* Replaces what had the label. */
HG_MUST_CHECK hg_status hg_shelf_put(hg_shelf *shelf, hg_shelf_label label, const void *data, size_t bytes,
                                     hg_error *err);
/* A copy in `arena`, followed by a zero byte; or HG_NOT_FOUND. */
HG_MUST_CHECK hg_status hg_shelf_get(hg_shelf *shelf, hg_shelf_label label, hg_arena *arena, const void **data,
                                     size_t *bytes, hg_error *err);
