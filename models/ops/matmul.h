/* Products of matrices. */
#pragma once

#include "models/bind/lowering.h"

/* An attribute that the passes give to an Einsum's products: a depth of 1 in one operand is repeated to the other's. */
#define HG_SPREADS_DEPTH "spreads_depth"

/* In the type that its products are summed in: HG_F32, HG_F64 or HG_I64. */
HG_MUST_CHECK hg_status hg_emit_wide(hg_lowering *at, const hg_view *x, hg_view *out);
/* That input in f32, or absent if it is. Refuses a type that would lose by it. */
HG_MUST_CHECK hg_status hg_emit_f32(hg_lowering *at, int input, hg_view *out);

/* ONNX's MatMul, times `alpha`, of operands that both come at run time. The result is wide. */
HG_MUST_CHECK hg_status hg_emit_matmul(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out);

/* The same matrices, of rank 2 or more, with dense rows that do not overlap. Copies only if it must. */
HG_MUST_CHECK hg_status hg_emit_rows(hg_lowering *at, const hg_view *x, hg_view *out);

/* The f32 matrix x times the node's packed weights. Each group has an equal part of x's columns and of the `outputs`.
 */
HG_MUST_CHECK hg_status hg_emit_linear(hg_lowering *at, const hg_view *x, int64_t groups, int64_t outputs,
                                       hg_view *out);
/* For an operator whose weights are [channels, outputs]. The second also describes the first of a batch of them. */
bool hg_can_pack_linear(const hg_node *node, const hg_shape *weights);
HG_MUST_CHECK hg_status hg_describe_linear(hg_lowering *at, hg_view *weights, hg_weights *out);
