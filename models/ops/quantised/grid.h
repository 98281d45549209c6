/* Real values that a file rounds to a grid of integers, and at once makes real again. */
#pragma once

#include "models/bind/lowering.h"

/* QuantizeLinear and then DequantizeLinear, in f32. Its attributes are those of a grid. */
#define HG_OP_REGRID "Regrid"

/* What the attributes grid_scale, grid_low, grid_high and grid_is_dynamic say. On a packed layer they stand for a
 * Regrid of its input, and on a Gather they say where its table lies. */
hg_grid hg_node_grid(const hg_node *node);

static inline bool hg_grid_rounds(hg_grid grid) { return grid.scale > 0 || grid.is_dynamic; }
static inline bool hg_grid_equal(hg_grid a, hg_grid b) {
    return a.scale == b.scale && a.low == b.low && a.high == b.high && a.is_dynamic == b.is_dynamic;
}

/* The static grid that a map's links round to, if the next HG_GRID_LINKS do; otherwise one that rounds nothing. */
enum { HG_GRID_LINKS = 5 };
hg_grid hg_links_grid(const hg_link *links, int count);

/* Lowers a packed layer. The rounding of its input goes in its GEMM step if the weights take it, and else before it. */
HG_MUST_CHECK hg_status hg_lower_packed_layer(hg_lowering *at, hg_view *input);
