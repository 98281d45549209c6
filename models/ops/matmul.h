/* Products of matrices that both come at run time. */
#pragma once

#include "models/bind/lowering.h"

/* ONNX's MatMul, times `alpha`. */
HG_MUST_CHECK hg_status hg_emit_matmul(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out);

/* The same matrices, of rank 2 or more, with dense rows that do not overlap. Copies only if it must. */
HG_MUST_CHECK hg_status hg_emit_rows(hg_lowering *at, const hg_view *x, hg_view *out);
