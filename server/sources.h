/* From the command line's models, and model repositories, to names and files. */
#pragma once

#include "server/repository/config.h"

typedef struct {
    const char *const *models; /* "[NAME=]MODEL" */
    size_t model_count;
    /* Each holds NAME/VERSION/ folders, NAME/ folders, or NAME.onnx files. */
    const char *const *repositories;
    size_t repository_count;
    bool follows_links; /* also those that lead out of a repository */
    bool may_be_empty;  /* or a repository with no model is an error */
} hg_source_options;

/* One version of one model. Those that a `version_policy` picks stand together, the highest first, and share their
 * `name` pointer. */
typedef struct {
    const char *name;              /* as the operator gave it, or NULL for the default */
    const char *version;           /* digits, or NULL outside a repository's numbered folders */
    const char *location;          /* for hg_model_locate */
    const hg_model_config *config; /* for hg_signature_create. NULL outside a repository; empty with no config.pbtxt */
    const char *refusal;           /* why it must not be loaded, or NULL */
} hg_source;

typedef struct {
    hg_arena arena;
    hg_source *items;
    size_t count, capacity;
} hg_sources;

enum { HG_MAX_NAME_BYTES = 255, HG_MAX_VERSION_DIGITS = 18 };

/* Whether the folder has a NAME/VERSION/ below it. */
bool hg_is_repository(const char *folder);

/* Both read folders, so not on the event loop. The caller finishes the arena, on failure too. */
HG_MUST_CHECK hg_status hg_sources_list(hg_sources *sources, const hg_source_options *options, hg_error *err);
/* One model of the repositories, as its files are now. `name` may be a caller's: HG_INVALID if it is a path, and
 * HG_NOT_FOUND if no repository has it. `config_json`, unless NULL, stands in for its config.pbtxt. */
HG_MUST_CHECK hg_status hg_sources_find(hg_sources *sources, const hg_source_options *options, const char *name,
                                        const char *config_json, hg_error *err);
