/* Tells whether a model's files have changed, without reading them. */
#pragma once

#include "server/sources.h"

/* For a source in a repository. Two stamps are equal only if its version's files, its labels, and those beside its
 * config, are untouched. It is never 0. */
uint64_t hg_source_stamp(const hg_source *source);
/* Mixes the text in. It may be NULL. */
uint64_t hg_stamp_text(uint64_t stamp, const char *text);
