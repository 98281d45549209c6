/* The parts in which models/passes/layers/attention.c spells out ONNX's Attention. */
#pragma once

#include "models/bind/lowering.h"

/* ScoreMask gives what is added to the scores. Its first four inputs are known integers: how many queries, keys and
 * keys from the past there are, and how far a query sees to its left and right, or -1 for no bound. The last two are
 * Attention's own, and optional. */
enum { HG_MASK_QUERIES, HG_MASK_KEYS, HG_MASK_PAST, HG_MASK_REACH, HG_MASK_GIVEN, HG_MASK_LENGTHS, HG_MASK_INPUTS };

/* [B, heads, S, depth], from that or from [B, S, heads * depth]. */
HG_MUST_CHECK hg_status hg_emit_split_heads(hg_lowering *at, const hg_view *x, int64_t heads, hg_view *out);
/* The other way, if `rank` is 3. */
HG_MUST_CHECK hg_status hg_emit_joined_heads(hg_lowering *at, const hg_view *x, int rank, hg_view *out);
/* A product of [B, heads, m, k] and [B, key heads, k, n], whose consecutive heads share a key head. */
HG_MUST_CHECK hg_status hg_emit_heads_product(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha,
                                              hg_view *out);
