/* The small files beside a repository's models. */
#pragma once

#include "models/vision/labels.h"

/* "FOLDER/NAME" */
char *hg_repository_path(hg_arena *arena, const char *folder, const char *name, hg_error *err);
/* All of a plain file, and a NUL. HG_NOT_FOUND if there is none, and HG_INVALID if it is longer than `most_bytes`. */
HG_MUST_CHECK hg_status hg_repository_read_file(const char *folder, const char *name, size_t most_bytes,
                                                hg_arena *arena, char **text, size_t *bytes, hg_error *err);
/* One label on each line. */
HG_MUST_CHECK hg_status hg_repository_read_labels(const char *folder, const char *name, hg_arena *arena, hg_labels *out,
                                                  hg_error *err);
