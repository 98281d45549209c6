/* Building a tensor from pieces of others. */
#pragma once

#include "models/bind/lowering.h"

/* Surrounds x with the scalar `fill`: so many elements before and after on each axis, none of them negative. */
HG_MUST_CHECK hg_status hg_emit_pad(hg_lowering *at, const hg_view *x, const hg_view *fill, const int64_t *before,
                                    const int64_t *after, hg_view *out);
