/* Working along some axes of a tensor. */
#pragma once

#include "models/bind/lowering.h"

/* A dense view in which the chosen axes lie side by side in memory, in rising order. */
typedef struct {
    hg_view view;
    hg_order order;
    hg_lanes lanes;
} hg_arranged;

/* `axes` is a bit set. Copies x only if it must. */
HG_MUST_CHECK hg_status hg_emit_arranged(hg_lowering *at, const hg_view *x, unsigned axes, hg_arranged *out);

/* The reduced axes stay, with size 1. */
HG_MUST_CHECK hg_status hg_emit_reduce(hg_lowering *at, const hg_view *x, unsigned axes, hg_reduction reduction,
                                       hg_view *out);
HG_MUST_CHECK hg_status hg_emit_softmax(hg_lowering *at, const hg_view *x, unsigned axes, bool is_log, hg_view *out);

/* The axes of the node's softmax, by its `axis` and its opset. */
HG_MUST_CHECK hg_status hg_softmax_axes(hg_lowering *at, int rank, unsigned *out);

/* The bit set of the axes from `first` to the last. */
static inline unsigned hg_axes_from(int first, int rank) { return (1u << rank) - (1u << first); }
