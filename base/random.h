/* Bytes that nobody can foresee. */
#pragma once

#include <sys/random.h>

#include "base/status.h"

/* At most 256, which the kernel gives whole. */
HG_MUST_CHECK static inline hg_status hg_random_bytes(void *out, size_t bytes, hg_error *err) {
    return getrandom(out, bytes, 0) == (ssize_t)bytes ? HG_OK : hg_fail(err, HG_IO, "the kernel gives no random bytes");
}
