#include "models/ops/quantised/grid.h"

#include <math.h>

#include "gemm/given.h"
#include "models/bind/chain.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

hg_grid hg_node_grid(const hg_node *node) {
    return (hg_grid){hg_node_float(node, "grid_scale", 0), (int16_t)hg_node_int(node, "grid_low", 0),
                     (int16_t)hg_node_int(node, "grid_high", 0), hg_node_int(node, "grid_is_dynamic", 0)};
}

static const hg_function grid_functions[HG_GRID_LINKS] = {HG_FN_DIV, HG_FN_ROUND, HG_FN_MAX, HG_FN_MIN, HG_FN_MUL};

hg_grid hg_links_grid(const hg_link *links, int count) {
    for (int i = 0; i < HG_GRID_LINKS; i++)
        if (i >= count || links[i].function != grid_functions[i] || links[i].input >= 0 || links[i].is_swapped)
            return (hg_grid){0};
    const float scale = (float)links[0].scalar;
    const double low = links[2].scalar, high = links[3].scalar;
    const bool has_ends = low == rint(low) && high == rint(high) && low <= 0 && high >= 0 && high - low <= UINT8_MAX;
    if (!has_ends || !hg_grid_can_scale(scale) || (float)links[4].scalar != scale) return (hg_grid){0};
    return (hg_grid){scale, (int16_t)low, (int16_t)high, false};
}

static hg_status emit_end(hg_lowering *at, const hg_view *x, bool is_high, hg_view *out) {
    HG_TRY(hg_emit_reduce(at, x, hg_axes_from(0, x->shape.rank), is_high ? HG_REDUCE_MAX : HG_REDUCE_MIN, out));
    *out = hg_view_drop_axes(out, hg_axes_from(0, x->shape.rank));
    hg_chain chain = hg_chain_start(out);
    hg_chain_scalar(&chain, is_high ? HG_FN_MAX : HG_FN_MIN, 0);
    return hg_chain_emit(at, &chain, HG_F32, out);
}

/* Gives a dynamic grid's scale and zero point, and starts a chain that makes x its integers. All are f32. */
static hg_status start_dynamic(hg_lowering *at, const hg_view *x, hg_view *scale, hg_view *zero, hg_chain *out) {
    hg_view low, high, step;
    HG_TRY(emit_end(at, x, false, &low));
    HG_TRY(emit_end(at, x, true, &high));
    hg_chain chain = hg_chain_start(&high);
    hg_chain_binary(&chain, HG_FN_SUB, &low);
    hg_chain_scalar(&chain, HG_FN_DIV, UINT8_MAX);
    HG_TRY(hg_chain_emit(at, &chain, HG_F32, &step));
    /* A tensor of zeros has the scale 1. */
    chain = hg_chain_start(&step);
    hg_chain_scalar(&chain, HG_FN_EQUAL, 0);
    hg_chain_binary(&chain, HG_FN_ADD, &step);
    HG_TRY(hg_chain_emit(at, &chain, HG_F32, scale));
    chain = hg_chain_start(&low);
    hg_chain_binary(&chain, HG_FN_DIV, scale);
    hg_chain_unary(&chain, HG_FN_ABS);
    hg_chain_unary(&chain, HG_FN_ROUND);
    hg_chain_scalar(&chain, HG_FN_MIN, UINT8_MAX);
    HG_TRY(hg_chain_emit(at, &chain, HG_F32, zero));
    *out = hg_chain_start(x);
    hg_chain_binary(out, HG_FN_DIV, scale);
    hg_chain_unary(out, HG_FN_ROUND);
    hg_chain_binary(out, HG_FN_ADD, zero);
    hg_chain_scalar(out, HG_FN_MAX, 0);
    hg_chain_scalar(out, HG_FN_MIN, UINT8_MAX);
    return HG_OK;
}

static hg_status emit_regrid(hg_lowering *at, const hg_view *x, hg_grid grid, hg_view *out) {
    hg_chain chain = hg_chain_start(x);
    if (grid.is_dynamic) {
        hg_view scale, zero;
        HG_TRY(start_dynamic(at, x, &scale, &zero, &chain));
        hg_chain_binary(&chain, HG_FN_SUB, &zero);
        hg_chain_binary(&chain, HG_FN_MUL, &scale);
    } else {
        const double scalars[HG_GRID_LINKS] = {grid.scale, 0, grid.low, grid.high, grid.scale};
        for (int i = 0; i < HG_GRID_LINKS; i++) hg_chain_scalar(&chain, grid_functions[i], scalars[i]);
    }
    return hg_chain_emit(at, &chain, HG_F32, out);
}

hg_status hg_lower_packed_layer(hg_lowering *at, hg_view *input) {
    hg_trace *trace = at->trace;
    const hg_grid grid = hg_node_grid(at->node);
    const bool is_taken = trace->layers && hg_packed_takes_grids(trace->layers[at->node->layer]);
    if (hg_grid_rounds(grid) && !is_taken) HG_TRY(emit_regrid(at, input, grid, input));
    const hg_traced *before = trace->last;
    HG_TRY(at->node->op->lower(at));
    for (hg_traced *traced = trace->last; is_taken && traced != before; traced = traced->previous)
        if (traced->is_packed && traced->step.kind == HG_STEP_GEMM) traced->step.gemm.input_grid = grid;
    if (grid.is_dynamic) at->kept_rows = 0;
    return HG_OK;
}

static hg_status lower_regrid(hg_lowering *at) {
    const hg_grid grid = hg_node_grid(at->node);
    at->kept_rows = !grid.is_dynamic;
    return emit_regrid(at, &at->in[0], grid, &at->out[0]);
}

static hg_status lower_dynamic_quantise(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    if (hg_view_type(x) != HG_F32)
        return hg_fail(at->err, HG_INVALID, "input 0 is %s; expected FP32", hg_type_name(hg_view_type(x)));
    hg_view outputs[3];
    hg_chain chain;
    HG_TRY(start_dynamic(at, x, &outputs[1], &outputs[2], &chain));
    HG_TRY(hg_chain_emit(at, &chain, HG_U8, &outputs[0]));
    HG_TRY(hg_emit_cast(at, &outputs[2], HG_U8, &outputs[2]));
    for (size_t i = 0; i < HG_COUNT(outputs) && i < at->node->output_count; i++) at->out[i] = outputs[i];
    return HG_OK;
}

static const hg_op ops[] = {
    {"DynamicQuantizeLinear", {1, 1}, .lower = lower_dynamic_quantise},
    {HG_OP_REGRID, {1, 1}, lower_regrid, .flags = HG_OP_INTERNAL},
};

const hg_op_family hg_grid_ops = {ops, HG_COUNT(ops), "types and quantisation"};
