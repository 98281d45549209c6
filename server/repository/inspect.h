/* Finds all that stands between a repository's model and being served, without reading its weights. */
#pragma once

#include "server/sources.h"

/* The findings have their arena set, and are empty. */
void hg_source_inspect(const hg_source *source, hg_findings *refusals, hg_findings *warnings);
