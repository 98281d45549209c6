/* Rotary positions, from frequencies (models/ops/sequence.h) or from tables. */
#pragma once

#include "models/bind/lowering.h"

/* ONNX Runtime's operator, which reads the cosines and sines of each position from tables. */
#define HG_OP_TABLE_ROTARY "com.microsoft.RotaryEmbedding"
enum { HG_TABLE_X, HG_TABLE_POSITIONS, HG_TABLE_COSINES, HG_TABLE_SINES };

/* `x` is f32 [B, S, heads, depth], and `turns` [B, S, 2, pairs]: the cosines, and then the sines. The node's attribute
 * `interleaved` says which channels are pairs. */
HG_MUST_CHECK hg_status hg_emit_turned(hg_lowering *at, const hg_view *x, const hg_view *turns, hg_view *out);
