/* Memory that a client shares with the server. Nothing that the client can do to it later makes a read or a write of
 * the mapping fail. */
#pragma once

#include <sys/types.h>

#include "base/status.h"

/* Zeroed, there is none. */
typedef struct {
    char *data;
    size_t bytes;
    ino_t file;
} hg_region;

/* Fills all but `data`. HG_INVALID unless the descriptor is of a memfd with ordinary pages and the right seals. */
HG_MUST_CHECK hg_status hg_region_inspect(int descriptor, hg_region *out, hg_error *err);
HG_MUST_CHECK hg_status hg_region_map(hg_region *region, int descriptor, hg_error *err);

/* Frees the file's pages, for a client that is done with them. The server pays for each that it touched first, and
 * would otherwise go on paying for as long as the client kept the file. */
void hg_region_empty(const hg_region *region);
void hg_region_unmap(hg_region *region);
