/* One downloaded file, kept under its hash. HASH appears only once its bytes are checked. Until then they gather in
 * HASH.partial, under a lock on HASH.lock, whose time then says which HASH was checked. */
#pragma once

#include "models/hub/client.h"
#include "models/hub/locate.h"

typedef struct {
    hg_download_progress *progress; /* may be NULL */
    void *context;
} hg_hub_observer;

typedef struct {
    const char *name; /* in its repository */
    const char *hash; /* in hex: SHA-256 for a file in Git LFS, and otherwise Git's own SHA-1 of a blob */
    uint64_t bytes;
    char url[PATH_MAX], path[PATH_MAX];
} hg_hub_blob;

/* Sees that `path` holds the right bytes. With no `client` it downloads nothing, and HG_NOT_FOUND means that it would
 * have to. A blob that is cached needs no right to write. */
HG_MUST_CHECK hg_status hg_hub_blob_fetch(const hg_hub_blob *blob, hg_hub_client *client, hg_hub_observer observer,
                                          hg_error *err);
