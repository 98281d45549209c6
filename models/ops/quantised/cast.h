#pragma once

#include "base/small_types.h"
#include "models/bind/lowering.h"

/* As hg_emit_cast, for an operator that has HG_OP_SMALL_TYPES: either type may be small. */
HG_MUST_CHECK hg_status hg_emit_any_cast(hg_lowering *at, const hg_view *x, hg_type type, hg_small_rounding rounding,
                                         hg_view *out);
/* The same bits as another type, which has as many. */
HG_MUST_CHECK hg_status hg_emit_bit_cast(hg_lowering *at, const hg_view *x, hg_type type, hg_view *out);
