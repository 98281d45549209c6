/* Pooling. */
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"
#include "models/ops/window.h"

enum { TAP_COST = 30 };

/* For what the pool step lacks: FP64, and the places of maxima. It always has three axes. */
typedef struct {
    hg_slide slide;
    hg_reduction reduction;
    bool counts_padding, is_column_major;
} plain_pool;

/* The taps of one window that are inside the image, along one axis. */
typedef struct {
    int64_t first, end, step, counted;
} tap_span;

static tap_span find_span(const plain_pool *p, int axis, int64_t output) {
    const hg_slide *s = &p->slide;
    const int64_t start = output * s->stride[axis] - s->pad_before[axis], step = s->dilation[axis];
    const int64_t end = start + s->kernel[axis] * step;
    tap_span span = {start + hg_round_up(hg_max(-start, 0), step), hg_min(end, s->input[axis]), step, 0};
    const int64_t length =
        p->counts_padding ? hg_min(end, s->input[axis] + s->pad_after[axis]) - start : span.end - span.first;
    span.counted = hg_max(hg_divide_up(length, step), 1);
    return span;
}

static void pool_window(const hg_step *step, const plain_pool *p, int64_t at) {
    const int64_t *input = p->slide.input, *output = p->slide.output;
    const tap_span d = find_span(p, 0, at / output[2] / output[1] % output[0]);
    const tap_span h = find_span(p, 1, at / output[2] % output[1]), w = find_span(p, 2, at % output[2]);
    const int64_t plane = at / (output[0] * output[1] * output[2]) * input[0] * input[1] * input[2];
    double sum = 0, largest = -INFINITY;
    int64_t best = -1;
    for (int64_t z = d.first; z < d.end; z += d.step) {
        for (int64_t y = h.first; y < h.end; y += h.step) {
            for (int64_t x = w.first; x < w.end; x += w.step) {
                const int64_t place = (z * input[1] + y) * input[2] + x;
                const double value = hg_reference_real(&step->in[0], plane + place);
                sum += value;
                if (best >= 0 && (value <= largest || isnan(largest))) continue;
                largest = value;
                best = plane + (p->is_column_major ? (x * input[1] + y) * input[0] + z : place);
            }
        }
    }
    const double mean = sum / (double)(d.counted * h.counted * w.counted);
    hg_reference_set_real(&step->out, at,
                          p->reduction == HG_REDUCE_ARG_MAX ? (double)best
                          : p->reduction == HG_REDUCE_MAX   ? largest
                                                            : mean);
}

static hg_status pool_windows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    plain_pool p;
    memcpy(&p, step->host.parameters, sizeof p);
    for (int64_t at = range->first; at < range->end; at++) pool_window(step, &p, at);
    return HG_OK;
}

static hg_status pool_plainly(hg_lowering *at, const hg_view *x, plain_pool p, hg_view *out) {
    hg_slide *s = &p.slide;
    const hg_shape shape = hg_slide_output_shape(s, x->shape.dims[0], x->shape.dims[1]);
    int64_t taps = 1;
    for (int i = 0; i < HG_MAX_WINDOW_RANK; i++) {
        if (i >= s->rank) s->kernel[i] = s->stride[i] = s->dilation[i] = s->input[i] = s->output[i] = 1;
        taps *= hg_min(s->kernel[i], s->input[i]);
    }
    const hg_host_call call = {pool_windows,          &p,        sizeof p, hg_shape_elements(&shape),
                               TAP_COST * (taps + 4), .in = {*x}};
    return hg_emit_host(at, &call, p.reduction == HG_REDUCE_ARG_MAX ? HG_I64 : hg_view_type(x), &shape, out);
}

/* One step over `count` of the window's axes from `first`. In x, which has its channels last, the axes before them
 * count as images and those after them as channels. */
static hg_status pool_axes(hg_lowering *at, const plain_pool *p, int first, int count, hg_view *x) {
    const hg_slide *s = &p->slide;
    hg_shape shape = x->shape;
    hg_pool_step step = {
        .window = {hg_shape_product(&shape, 0, 1 + first), {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0}},
        .channels = hg_shape_product(&shape, 1 + first + count, shape.rank),
        .is_mean = p->reduction == HG_REDUCE_MEAN,
        .counts_padding = p->counts_padding};
    for (int from = first, to = 2 - count; to < 2; from++, to++) {
        step.window.input[to] = s->input[from];
        step.window.output[to] = shape.dims[1 + from] = s->output[from];
        step.window.kernel[to] = s->kernel[from];
        step.window.stride[to] = s->stride[from];
        step.window.dilation[to] = s->dilation[from];
        step.window.pad_before[to] = s->pad_before[from];
        step.pad_after[to] = s->pad_after[from];
    }
    hg_traced pool = {.step = {.kind = HG_STEP_POOL, .pool = step}, .in = {*x}};
    HG_TRY(hg_new_view(at, HG_F32, &shape, hg_order_row_major(), &pool.out));
    *x = pool.out;
    return hg_emit(at, &pool);
}

/* Over three axes it takes the last two and then the first, which gives the same. */
static hg_status emit_pool(hg_lowering *at, const hg_view *x, const plain_pool *p, hg_view *out) {
    const hg_type type = hg_view_type(x);
    if (!hg_type_is_float(type) && (p->reduction != HG_REDUCE_MAX || hg_type_bytes(type) > 1))
        return hg_fail(at->err, HG_INVALID, "input 0 is %s; expected a floating-point type", hg_type_name(type));
    if (type == HG_F64) return pool_plainly(at, x, *p, out);
    const int rank = p->slide.rank;
    const hg_order order = hg_order_channels_last(rank + 2);
    const hg_shape shape = hg_slide_output_shape(&p->slide, x->shape.dims[0], x->shape.dims[1]);
    hg_view pixels;
    HG_TRY(hg_emit_cast(at, x, HG_F32, &pixels));
    HG_TRY(hg_emit_dense(at, &pixels, order, &pixels));
    pixels = hg_view_permute(&pixels, order);
    HG_TRY(pool_axes(at, p, rank > 2, (int)hg_min(rank, 2), &pixels));
    if (rank > 2) HG_TRY(pool_axes(at, p, 0, 1, &pixels));
    *out = hg_view_dense(pixels.buffer, &shape, order);
    return hg_emit_cast(at, out, type, out);
}

static hg_status read_pool(hg_lowering *at, plain_pool *out) {
    hg_int_list kernel;
    *out = (plain_pool){.reduction = at->node->op->variant,
                        .counts_padding = hg_node_int(at->node, "count_include_pad", 0),
                        .is_column_major = hg_node_int(at->node, "storage_order", 0)};
    HG_TRY(hg_read_ints(at, -1, "kernel_shape", &kernel));
    HG_TRY(hg_slide_read(at, kernel.count, kernel.items, &out->slide));
    return hg_slide_over(at, &out->slide);
}

static bool is_dilated(const hg_slide *s) {
    for (int i = 0; i < s->rank; i++)
        if (s->dilation[i] > 1) return true;
    return false;
}

/* Makes a mean that counts padding divide by the whole kernel, even where ceil_mode takes a window past the padding. */
static void count_overhang(hg_slide *s) {
    for (int i = 0; i < s->rank; i++) s->pad_after[i] += s->stride[i];
}

static hg_status lower_pool(hg_lowering *at) {
    plain_pool p;
    HG_TRY(read_pool(at, &p));
    /* ONNX counts the overhang. PyTorch does not, and files come from it, but it cannot dilate a mean. */
    if (p.counts_padding && is_dilated(&p.slide)) count_overhang(&p.slide);
    HG_TRY(emit_pool(at, &at->in[0], &p, &at->out[0]));
    /* Indices count through the whole batch. */
    at->kept_rows = !hg_node_has_output(at->node, 1);
    if (at->kept_rows || p.reduction != HG_REDUCE_MAX) return HG_OK;
    p.reduction = HG_REDUCE_ARG_MAX;
    return pool_plainly(at, &at->in[0], p, &at->out[1]);
}

static hg_status lower_global_pool(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 3, HG_MAX_RANK));
    at->kept_rows = 1;
    return hg_emit_reduce(at, &at->in[0], hg_axes_from(2, at->in[0].shape.rank), at->node->op->variant, &at->out[0]);
}

static hg_status sum_windows(hg_lowering *at, hg_view *view) {
    plain_pool p;
    HG_TRY(read_pool(at, &p));
    p.counts_padding = true;
    count_overhang(&p.slide);
    double taps = 1;
    for (int i = 0; i < p.slide.rank; i++) taps *= (double)p.slide.kernel[i];
    HG_TRY(emit_pool(at, view, &p, view));
    return hg_emit_with_number(at, HG_FN_MUL, view, taps, view);
}

static hg_status lower_lp_pool(hg_lowering *at) {
    const double p = (double)hg_node_int(at->node, "p", 2);
    hg_view *out = &at->out[0];
    if (p < 1) return hg_fail(at->err, HG_INVALID, "p is %g; expected at least 1", p);
    HG_TRY(hg_check_rank(at, 0, 3, HG_MAX_RANK));
    HG_TRY(hg_emit_unary(at, HG_FN_ABS, &at->in[0], out));
    HG_TRY(hg_emit_with_number(at, HG_FN_POW, out, p, out));
    HG_TRY(at->node->op->variant == HG_REDUCE_MEAN
               ? sum_windows(at, out)
               : hg_emit_reduce(at, out, hg_axes_from(2, out->shape.rank), HG_REDUCE_SUM, out));
    at->kept_rows = 1;
    return hg_emit_with_number(at, p == 2 ? HG_FN_SQRT : HG_FN_POW, out, 1 / p, out);
}

#define WINDOW_ATTRIBUTES "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I strides:I"

enum { REAL = HG_OP_REAL | HG_OP_F64 };
static const char three_axes[] = "windows of over three axes";

static const hg_op ops[] = {
    {"MaxPool", {1, 1}, lower_pool, WINDOW_ATTRIBUTES " storage_order:i", HG_REDUCE_MAX, .limits = three_axes},
    {"AveragePool", {1, 1}, lower_pool, WINDOW_ATTRIBUTES " count_include_pad:i", HG_REDUCE_MEAN, .limits = three_axes},
    {"LpPool", {1, 1}, lower_lp_pool, WINDOW_ATTRIBUTES " p:i", HG_REDUCE_MEAN, REAL, .limits = three_axes},
    {"GlobalMaxPool", {1, 1}, lower_global_pool, .variant = HG_REDUCE_MAX, .flags = REAL},
    {"GlobalAveragePool", {1, 1}, lower_global_pool, .variant = HG_REDUCE_MEAN, .flags = REAL},
    {"GlobalLpPool", {1, 1}, lower_lp_pool, "p:i", HG_REDUCE_SUM, .flags = REAL},
};

const hg_op_family hg_pool_ops = {ops, HG_COUNT(ops), "pooling"};
