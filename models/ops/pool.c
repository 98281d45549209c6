/* Pooling. */
#include "models/bind/chain.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"
#include "models/ops/window.h"

static hg_status lower_pool(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    hg_int_list kernel;
    hg_slide slide;
    HG_TRY(hg_read_ints(at, -1, "kernel_shape", &kernel));
    if (kernel.count > 2)
        return hg_fail(at->err, HG_UNSUPPORTED, "the window has %d axes; expected 1 or 2", kernel.count);
    HG_TRY(hg_slide_read(at, kernel.count, kernel.items, &slide));
    HG_TRY(hg_slide_over(at, &slide));
    hg_pool_step step = {.window = hg_slide_window(&slide, x->shape.dims[0]),
                         .channels = x->shape.dims[1],
                         .is_mean = at->node->op->variant == HG_REDUCE_MEAN,
                         .counts_padding = hg_node_int(at->node, "count_include_pad", 0)};
    for (int i = 0; i < slide.rank; i++) step.pad_after[2 - slide.rank + i] = slide.pad_after[i];
    hg_traced pool = {.step = {.kind = HG_STEP_POOL, .pool = step}};
    hg_order order = hg_order_channels_last(x->shape.rank);
    hg_shape shape = hg_slide_output_shape(&slide, x->shape.dims[0], x->shape.dims[1]);
    HG_TRY(hg_emit_dense(at, x, order, &pool.in[0]));
    HG_TRY(hg_new_view(at, HG_F32, &shape, order, &pool.out));
    at->out[0] = pool.out;
    at->kept_rows = 1;
    return hg_emit(at, &pool);
}

static hg_status lower_global_pool(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 3, HG_MAX_RANK));
    at->kept_rows = 1;
    return hg_emit_reduce(at, &at->in[0], hg_axes_from(2, at->in[0].shape.rank), at->node->op->variant, &at->out[0]);
}

#define WINDOW_ATTRIBUTES "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I strides:I"

static const hg_op ops[] = {
    {"MaxPool", {1, 1}, lower_pool, WINDOW_ATTRIBUTES " storage_order:i", HG_REDUCE_MAX, .flags = HG_OP_REAL},
    {"AveragePool", {1, 1}, lower_pool, WINDOW_ATTRIBUTES " count_include_pad:i", HG_REDUCE_MEAN, .flags = HG_OP_REAL},
    {"GlobalMaxPool", {1, 1}, lower_global_pool, .variant = HG_REDUCE_MAX, .flags = HG_OP_REAL},
    {"GlobalAveragePool", {1, 1}, lower_global_pool, .variant = HG_REDUCE_MEAN, .flags = HG_OP_REAL},
};

const hg_op_family hg_pool_ops = {ops, HG_COUNT(ops), "pooling"};
