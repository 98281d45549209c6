/* The names of a classifier's classes. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char **names; /* by class; one may be NULL */
    size_t count;
} hg_labels;

/* From the `id2label` of the folder's config.json, into `arena`. Without that there are none. */
HG_MUST_CHECK hg_status hg_labels_load(const char *folder, hg_arena *arena, hg_labels *out, hg_error *err);
