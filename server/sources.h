/* From the command line's models, and a model repository, to names and files. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name;     /* as the operator gave it, or NULL for the default */
    const char *version;  /* digits, or NULL outside a repository's numbered folders */
    const char *location; /* for hg_model_locate */
} hg_source;

typedef struct {
    hg_arena arena;
    hg_source *items;
    size_t count;
} hg_sources;

enum { HG_MAX_NAME_BYTES = 255, HG_MAX_VERSION_DIGITS = 18 };

/* `arguments` are "[NAME=]MODEL". `repository`, which may be NULL, holds NAME/VERSION/ folders, of which the highest
 * version counts, or NAME/ folders, or NAME.onnx files. The caller finishes the arena, on failure too. */
HG_MUST_CHECK hg_status hg_sources_list(hg_sources *sources, const char *const *arguments, size_t argument_count,
                                        const char *repository, hg_error *err);
