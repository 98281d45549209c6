/* Element-wise steps: a chain of functions over inputs that broadcast, and the copies and casts made from one. */
#pragma once

#include "models/bind/lowering.h"

typedef struct {
    int input_count, link_count;
    hg_view inputs[HG_STEP_INPUTS];
    hg_link links[HG_MAP_LINKS];
    bool needs_f64; /* whatever the types */
} hg_chain;

hg_chain hg_chain_start(const hg_view *x);
void hg_chain_unary(hg_chain *chain, hg_function function);
void hg_chain_scalar(hg_chain *chain, hg_function function, double y);
void hg_chain_binary(hg_chain *chain, hg_function function, const hg_view *y);
/* Makes the last link function(y, x). */
void hg_chain_swap(hg_chain *chain);
void hg_chain_select(hg_chain *chain, const hg_view *if_true, const hg_view *if_false);

/* Into a new view that is laid out like the largest input. */
HG_MUST_CHECK hg_status hg_chain_emit(hg_lowering *at, const hg_chain *chain, hg_type type, hg_view *out);
HG_MUST_CHECK hg_status hg_chain_emit_into(hg_lowering *at, const hg_chain *chain, const hg_view *target);

/* function(x, y), of x's type. */
HG_MUST_CHECK hg_status hg_emit_binary(hg_lowering *at, hg_function function, const hg_view *x, const hg_view *y,
                                       hg_view *out);
HG_MUST_CHECK hg_status hg_emit_copy_into(hg_lowering *at, const hg_view *x, const hg_view *target);
HG_MUST_CHECK hg_status hg_emit_copy(hg_lowering *at, const hg_view *x, hg_order order, hg_view *out);

/* These copy only if they must. */
HG_MUST_CHECK hg_status hg_emit_cast(hg_lowering *at, const hg_view *x, hg_type type, hg_view *out);
HG_MUST_CHECK hg_status hg_emit_dense(hg_lowering *at, const hg_view *x, hg_order order, hg_view *out);
HG_MUST_CHECK hg_status hg_emit_reshape(hg_lowering *at, const hg_view *x, const hg_shape *shape, hg_view *out);
