/* Picking elements by index. */
#pragma once

#include "models/bind/lowering.h"

/* ONNX's Gather: the indices' axes take the place of the table's `axis`. */
HG_MUST_CHECK hg_status hg_emit_gather(hg_lowering *at, const hg_view *table, int axis, const hg_view *indices,
                                       hg_view *out);
