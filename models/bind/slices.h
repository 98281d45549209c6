/* Depth-first order for a batch of images: a few of them pass through a chain of steps while they are in the cache, and
 * then the next few. No step's bits depend on its batch, so no answer changes. */
#pragma once

#include "models/bind/fuse_steps.h"

/* Repeats each such chain of the steps that `accepts` takes, once for each slice of the batch. A buffer that only the
 * chain uses shrinks to a slice's size. `cache_bytes` is all threads' together. It follows placing. */
HG_MUST_CHECK hg_status hg_trace_slice(hg_trace *trace, size_t cache_bytes, hg_step_judge *accepts, const void *context,
                                       hg_error *err);
