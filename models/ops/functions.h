/* Element-wise functions that are too rare for a map, and so run on the host. */
#pragma once

#include "models/bind/lowering.h"

HG_MUST_CHECK hg_status hg_emit_log1p(hg_lowering *at, const hg_view *x, hg_view *out);

/* A function of two integers of that type. Unlike a map, it has room for the upper half of UINT64. */
int64_t hg_integer_function(int function, hg_type type, int64_t x, int64_t y);
/* x and y broadcast. `type` is the result's. */
HG_MUST_CHECK hg_status hg_emit_integer_function(hg_lowering *at, int function, const hg_view *x, const hg_view *y,
                                                 hg_type type, hg_view *out);
