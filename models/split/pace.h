/* Times a layer on a device, with its own packed weights and made-up inputs. */
#pragma once

#include <pthread.h>

#include "base/memory_budget.h"
#include "models/split/shares.h"

/* What has been timed for one model. Layers of one shape are timed once. Ready when all but the lock is zeroed. Safe
 * from any thread. */
typedef struct {
    pthread_mutex_t lock;
    struct hg_known_pace *newest;
} hg_paces;

void hg_paces_fini(hg_paces *paces);

/* Reads only the sizes of `weights`. It takes some tenths of a second at most, or a few runs of the smallest size. The
 * CPU's threads each do a part of `host_row_ns`, which is their time together. A device that cannot run such a step
 * gets a pace of zeros. */
HG_MUST_CHECK hg_status hg_paces_find(hg_paces *paces, hg_device *device, const hg_weights *weights,
                                      const hg_packed *packed, hg_memory_budget *budget, hg_pace *out, double *threads,
                                      hg_error *err);
