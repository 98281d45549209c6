/* Bytes that lie in memory or, if there are too many for that, in an open file. It owns nothing, and any number of
 * threads may read it. */
#pragma once

#include "base/status.h"

typedef struct {
    const char *data; /* or NULL, if they are in the file */
    int descriptor;
    size_t start, bytes; /* within `data`, or the file */
} hg_byte_source;

/* The range must lie within the source, for both. */
static inline hg_byte_source hg_byte_source_slice(hg_byte_source source, size_t at, size_t bytes) {
    return (hg_byte_source){source.data, source.descriptor, source.start + at, bytes};
}

HG_MUST_CHECK hg_status hg_byte_source_read(hg_byte_source source, size_t at, size_t bytes, void *out, hg_error *err);
