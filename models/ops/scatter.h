/* Writing elements by index. */
#pragma once

#include "models/bind/lowering.h"

/* A copy of `data`, seen as rows, into which each of the equal parts of `updates` goes in turn, at the row that its
 * INT64 index names. HG_FN_IDENTITY replaces the row; otherwise the function is ADD, MUL, MAX or MIN. */
HG_MUST_CHECK hg_status hg_emit_scatter(hg_lowering *at, const hg_view *data, const hg_view *indices,
                                        const hg_view *updates, hg_function combine, hg_view *out);
