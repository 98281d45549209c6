/* A request's body: one block of memory or, for a large upload, a file with no name. The budget is charged as bytes
 * arrive, not as they are promised, so that a client cannot hold memory by sending a header alone. Failures are HTTP
 * statuses, and success is zero. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/memory_budget.h"

/* What one tenant's bodies hold. */
typedef struct {
    atomic_size_t memory_bytes, disk_bytes;
} hg_http_share;

/* Ready once the first group is set and the rest is zero. */
typedef struct {
    hg_memory_budget *budget;
    size_t limit_bytes;
    void (*make_room)(void *context); /* may be NULL */
    void *context;
    size_t aligned_offset;  /* the byte to put at a multiple of 16 */
    hg_memory_budget *disk; /* if not NULL, a large body goes to a file, which is charged to this */
    hg_http_share *share;   /* may be NULL */

    char *block, *data;
    bool is_in_file;
    int descriptor;
    size_t bytes, capacity_bytes;
} hg_http_body;

/* Makes room for a body of known length, or refuses it before it is sent. */
HG_MUST_CHECK int hg_http_body_expect(hg_http_body *body, uint64_t bytes, hg_error *err);
/* Bytes that were read straight into the room at `data + bytes` are not copied. */
HG_MUST_CHECK int hg_http_body_append(hg_http_body *body, const char *data, size_t bytes, hg_error *err);
/* Replaces gzip or zlib data with what it holds, under the same limits. */
HG_MUST_CHECK int hg_http_body_inflate(hg_http_body *body, hg_error *err);
/* Leaves it empty and ready. */
void hg_http_body_fini(hg_http_body *body);
