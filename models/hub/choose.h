/* Which of the files in a folder or a repository is the model, and which go with it. Paths are relative to it. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef struct hg_hub_files {
    const char *const *paths; /* of any kind of file */
    size_t count;
    /* Whether the config.json at the top can be built. HG_UNSUPPORTED or HG_INVALID says that it cannot. */
    hg_status (*check_config)(const struct hg_hub_files *files, hg_error *err);
} hg_hub_files;

/* The index of a path, or `files->count`. */
size_t hg_hub_find(const hg_hub_files *files, const char *path);

/* Gives the file `wanted`, if that is not NULL; else a checkpoint that can be built; else the best ONNX file. If there
 * is no choice, or no clear one, the error says why. */
HG_MUST_CHECK hg_status hg_hub_choose(const hg_hub_files *files, const char *wanted, size_t *out, hg_error *err);

/* If `chosen` is the encoder of an export in two files, the index of its decoder. Otherwise `files->count`. The model
 * is then their folder. */
size_t hg_hub_exported_decoder(const hg_hub_files *files, size_t chosen);

/* A folder with one of these files has a model's settings. NULL ends the list. */
extern const char *const hg_hub_companion_marks[];
/* How much of the model's path, with its slash, is the folder of its tokenizer and settings. */
size_t hg_hub_companion_folder(const hg_hub_files *files, const char *model);
/* Whether a path within that folder is one of those. */
bool hg_hub_is_companion(const char *path);
