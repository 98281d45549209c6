/* The files of one commit of a repository. They never change, so only those that the cache lacks are downloaded. */
#pragma once

#include "models/hub/blob.h"

enum { HG_HUB_COMMIT_DIGITS = 40 };

typedef struct {
    const char *repository; /* OWNER/NAME */
    const char *folder;     /* the repository's, in the cache */
    const char *commit;
    hg_hub_client *client; /* NULL to use the cache alone */
    hg_hub_observer observer;
} hg_hub_snapshot;

bool hg_hub_is_hex(const char *text, size_t digits);

/* Fetches a model, the best one if `file` is NULL, with all that goes with it. It sets `path` and `folder`, and only on
 * success. */
HG_MUST_CHECK hg_status hg_hub_snapshot_fetch(const hg_hub_snapshot *snapshot, const char *file, hg_model_location *out,
                                              hg_error *err);
