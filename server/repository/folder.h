/* One model's folder in a repository: its config, and the versions which that picks. */
#pragma once

#include "server/sources.h"

/* The names of its numbered subfolders, the highest first. None if it cannot be read: locating the model says why. */
typedef struct {
    const char **names;
    size_t count;
} hg_folder_versions;

HG_MUST_CHECK hg_status hg_folder_list_versions(const char *folder, hg_arena *arena, hg_folder_versions *out,
                                                hg_error *err);

/* Adds a source for each version, or one that says why there is none. `config_json` is as for hg_sources_find. */
HG_MUST_CHECK hg_status hg_folder_add_sources(hg_sources *sources, const char *folder, const char *name,
                                              const char *config_json, hg_error *err);
HG_MUST_CHECK hg_status hg_sources_append(hg_sources *sources, hg_source source, hg_error *err);
