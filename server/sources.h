/* From the command line's models, and model repositories, to names and files. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef struct {
    const char *const *models; /* "[NAME=]MODEL" */
    size_t model_count;
    /* Each holds NAME/VERSION/ folders, of which the highest version counts, NAME/ folders, or NAME.onnx files. */
    const char *const *repositories;
    size_t repository_count;
} hg_source_options;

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

/* Whether the folder has a NAME/VERSION/ below it. */
bool hg_is_repository(const char *folder);

/* The caller finishes the arena, on failure too. */
HG_MUST_CHECK hg_status hg_sources_list(hg_sources *sources, const hg_source_options *options, hg_error *err);
