/* The two ends of a ConvTranspose, which models/passes/layers/convolutions.c makes a Conv between them.
 *
 * The Conv gives each pixel's share of the output for each tap, and OverlapAdd sums the shares. On a *folded* axis the
 * Conv itself sums the taps that lie whole strides apart, so that shares do not overlap. Nothing multiplies a zero that
 * lies between two pixels. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/layers/rows.h"
#include "models/ops/op.h"
#include "models/ops/window.h"

enum { COLUMNS, WEIGHT_SHAPE, BIAS };
enum { AXES = HG_MAX_WINDOW_RANK, UNIT_PIXELS = 128 };

typedef struct {
    hg_slide slide;          /* its kernel is the taps that have a share */
    int64_t summed[AXES];    /* the Conv's kernel */
    int64_t growth[AXES];    /* from the input's size to the Conv's output's */
    int64_t groups, outputs; /* of one group */
} transposition;

static hg_status read_transposition(hg_lowering *at, const hg_shape *weights, transposition *out) {
    hg_slide *slide = &out->slide;
    HG_TRY(hg_slide_read(at, weights->rank - 2, weights->dims + 2, slide));
    out->groups = hg_node_int(at->node, "group", 1);
    out->outputs = weights->dims[1];
    if (out->groups < 1 || weights->dims[0] % out->groups != 0 || hg_shape_elements(weights) == 0)
        return hg_fail(at->err, HG_INVALID, "weights of shape %s do not make %" PRId64 " groups",
                       hg_shape_format(weights).text, out->groups);
    for (int i = 0; i < slide->rank; i++) {
        const bool is_folded = hg_node_int(at->node, "folded_axes", 0) >> i & 1;
        out->summed[i] = is_folded ? slide->kernel[i] / slide->stride[i] : 1;
        out->growth[i] = (out->summed[i] - 1) * slide->dilation[i];
        slide->kernel[i] /= out->summed[i];
    }
    return HG_OK;
}

/* From [channels, outputs, taps...] to the Conv's [groups * shares * outputs, channels, summed taps...]. Only the last
 * two axes are ever folded. */
static hg_status lower_filters(hg_lowering *at) {
    const hg_shape *shape = &at->in[0].shape;
    transposition t;
    HG_TRY(read_transposition(at, shape, &t));
    const int last = t.slide.rank - 1;
    const int64_t channels = shape->dims[0] / t.groups, summed = last == 1 ? t.summed[0] : 1;
    const int64_t shares = hg_shape_product(shape, 2, 2 + last) / summed;
    hg_view *out = &at->out[0];
    HG_TRY(hg_emit_reshape(
        at, &at->in[0],
        &(hg_shape){7, {t.groups, channels, t.outputs, summed, shares, t.summed[last], t.slide.kernel[last]}}, out));
    *out = hg_view_slice(out, 3, summed - 1, summed, -1);
    *out = hg_view_slice(out, 5, t.summed[last] - 1, t.summed[last], -1);
    *out = hg_view_permute(out, (hg_order){{0, 4, 6, 2, 1, 3, 5}});
    hg_shape filters = {shape->rank, {hg_shape_product(&out->shape, 0, 4), channels}};
    memcpy(filters.dims + 2, t.summed, t.slide.rank * sizeof *t.summed);
    return hg_emit_reshape(at, out, &filters, out);
}

/* What all the shares cover. */
static int64_t extent_of(const hg_slide *slide, int axis) {
    return (slide->input[axis] - 1) * slide->stride[axis] + (slide->kernel[axis] - 1) * slide->dilation[axis] + 1;
}

static hg_status place_output(hg_lowering *at, transposition *t) {
    const int64_t longest_input = INT64_C(1) << 40;
    hg_slide *slide = &t->slide;
    hg_auto_pad mode;
    hg_int_list asked;
    int64_t pads[2 * AXES], added[AXES];
    HG_TRY(hg_slide_read_pads(at, slide->rank, &mode, pads));
    HG_TRY(hg_slide_read_list(at, "output_padding", slide->rank, 0, added));
    HG_TRY(hg_read_ints(at, -1, "output_shape", &asked));
    if (asked.count != 0 && asked.count != slide->rank && asked.count != slide->rank + 2)
        return hg_fail(at->err, HG_INVALID, "output_shape has %d entries; expected %d", asked.count, slide->rank);
    for (int i = 0; i < slide->rank; i++) {
        slide->input[i] = at->in[COLUMNS].shape.dims[2 + i];
        if (slide->input[i] > longest_input) return hg_fail(at->err, HG_INVALID, "axis %d is too long", 2 + i);
        const int64_t whole = extent_of(slide, i) + added[i];
        slide->output[i] = asked.count            ? asked.items[asked.count - slide->rank + i]
                           : mode != HG_PAD_GIVEN ? (slide->input[i] - t->growth[i]) * slide->stride[i]
                                                  : whole - pads[i] - pads[slide->rank + i];
        if (slide->output[i] < 1)
            return hg_fail(at->err, HG_INVALID, "the output's axis %d would have size %" PRId64, 2 + i,
                           slide->output[i]);
        const int64_t cut = hg_max(whole - slide->output[i], 0);
        slide->pad_before[i] = asked.count || mode != HG_PAD_GIVEN ? (cut + (mode != HG_PAD_SAME_UPPER)) / 2 : pads[i];
    }
    return HG_OK;
}

/* Whether each output pixel is exactly one share. */
static bool shares_tile(const hg_slide *slide) {
    for (int i = 0; i < slide->rank; i++)
        if (slide->kernel[i] != slide->stride[i] || (slide->kernel[i] > 1 && slide->dilation[i] > 1) ||
            slide->pad_before[i] + slide->output[i] > extent_of(slide, i))
            return false;
    return slide->rank <= 2;
}

static hg_status interleave(hg_lowering *at, const transposition *t) {
    const int64_t images = at->in[COLUMNS].shape.dims[0];
    const hg_window w = hg_slide_window(&t->slide, images);
    hg_shape whole = hg_slide_output_shape(&t->slide, images, t->groups * t->outputs);
    for (int i = 0; i < t->slide.rank; i++) whole.dims[2 + i] = extent_of(&t->slide, i);
    hg_view shares, target, bias = at->in[BIAS], *out = &at->out[0];
    HG_TRY(hg_emit_reshape(
        at, &at->in[COLUMNS],
        &(hg_shape){7, {images, t->groups, w.kernel[0], w.kernel[1], t->outputs, w.input[0], w.input[1]}}, &shares));
    shares = hg_view_permute(&shares, (hg_order){{0, 1, 4, 5, 2, 6, 3}});
    if (bias.buffer || !hg_view_try_reshape(&shares, &whole, out)) {
        hg_chain chain = hg_chain_start(&shares);
        if (bias.buffer) HG_TRY(hg_emit_reshape(at, &bias, &(hg_shape){6, {t->groups, t->outputs, 1, 1, 1, 1}}, &bias));
        if (bias.buffer) hg_chain_binary(&chain, HG_FN_ADD, &bias);
        HG_TRY(hg_new_view(at, HG_F32, &whole, hg_order_channels_last(whole.rank), out));
        HG_TRY(hg_emit_reshape(at, out, &shares.shape, &target));
        HG_TRY(hg_chain_emit_into(at, &chain, &target));
    }
    for (int i = 0; i < t->slide.rank; i++)
        *out = hg_view_slice(out, 2 + i, t->slide.pad_before[i], t->slide.output[i], 1);
    return HG_OK;
}

/* Always with three axes. */
typedef struct {
    int64_t input, output, kernel, stride, dilation, pad_before;
} overlap_axis;

typedef struct {
    overlap_axis axes[AXES];
    int64_t groups, outputs;
} overlap;

/* The input pixel whose share for that tap falls on the output pixel, or -1. */
static int64_t source_of(const overlap_axis *axis, int64_t output, int64_t tap) {
    const int64_t reach = output + axis->pad_before - tap * axis->dilation;
    return reach >= 0 && reach % axis->stride == 0 && reach / axis->stride < axis->input ? reach / axis->stride : -1;
}

/* Adds one line's shares, which start at one tap of the other axes, to pixels `first` to `end` of a line. */
static void add_line(const overlap *o, const float *shares, float *line, int64_t first, int64_t end) {
    const overlap_axis *x = &o->axes[2];
    const int64_t group_stride = o->axes[0].kernel * o->axes[1].kernel * x->kernel * o->outputs;
    for (int64_t tap = 0; tap < x->kernel; tap++) {
        const int64_t shift = tap * x->dilation - x->pad_before;
        for (int64_t i = hg_divide_up(hg_max(first - shift, 0), x->stride); i < x->input && i * x->stride + shift < end;
             i++)
            for (int64_t group = 0; group < o->groups; group++)
                hg_row_add(line + ((i * x->stride + shift) * o->groups + group) * o->outputs,
                           shares + (i * o->groups + group) * group_stride + tap * o->outputs, 1, o->outputs);
    }
}

static hg_status add_overlaps(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    overlap o;
    memcpy(&o, step->host.parameters, sizeof o);
    const overlap_axis *z = &o.axes[0], *y = &o.axes[1], *x = &o.axes[2];
    const int64_t channels = o.groups * o.outputs, parts = hg_divide_up(x->output, UNIT_PIXELS);
    const float *bias = step->in[1].data;
    const int64_t line_shares = x->input * z->kernel * y->kernel * x->kernel * channels;
    for (int64_t unit = range->first; unit < range->end; unit++) {
        const int64_t line = unit / parts, plane = line / y->output, image = plane / z->output;
        const int64_t first = unit % parts * UNIT_PIXELS, end = hg_min(first + UNIT_PIXELS, x->output);
        float *out = (float *)step->out.data + line * x->output * channels;
        if (!bias) memset(out + first * channels, 0, (end - first) * channels * sizeof *out);
        for (int64_t i = first; i < end && bias; i++) memcpy(out + i * channels, bias, channels * sizeof *out);
        for (int64_t tap = 0; tap < z->kernel * y->kernel; tap++) {
            const int64_t depth = source_of(z, plane % z->output, tap / y->kernel);
            const int64_t row = source_of(y, line % y->output, tap % y->kernel);
            if (depth < 0 || row < 0) continue;
            const float *shares = step->in[0].data;
            shares += ((image * z->input + depth) * y->input + row) * line_shares + tap * x->kernel * o.outputs;
            add_line(&o, shares, out, first, end);
        }
    }
    return HG_OK;
}

static hg_status emit_overlaps(hg_lowering *at, const transposition *t) {
    const hg_slide *s = &t->slide;
    const hg_view *columns = &at->in[COLUMNS];
    const hg_order order = hg_order_channels_last(columns->shape.rank);
    const hg_shape shape = hg_slide_output_shape(s, columns->shape.dims[0], t->groups * t->outputs);
    HG_TRY(hg_new_view(at, HG_F32, &shape, order, &at->out[0]));
    overlap o = {.groups = t->groups, .outputs = t->outputs};
    for (int axis = 0, i = s->rank - AXES; axis < AXES; axis++, i++)
        o.axes[axis] =
            i < 0 ? (overlap_axis){1, 1, 1, 1, 1, 0} : (overlap_axis){s->input[i],  s->output[i],   s->kernel[i],
                                                                      s->stride[i], s->dilation[i], s->pad_before[i]};
    const int64_t units =
        shape.dims[0] * o.axes[0].output * o.axes[1].output * hg_divide_up(o.axes[2].output, UNIT_PIXELS);
    hg_host_call call = {add_overlaps,
                         &o,
                         sizeof o,
                         units,
                         4 * (hg_view_elements(columns) + hg_shape_elements(&shape)) / hg_max(units, 1),
                         .in = {hg_view_permute(columns, order), at->in[BIAS]}};
    const hg_view target = hg_view_permute(&at->out[0], order);
    return hg_emit_host_into(at, &call, &target);
}

static hg_status lower_overlap_add(hg_lowering *at) {
    hg_shape weights;
    transposition t;
    HG_TRY(hg_read_shape(at, WEIGHT_SHAPE, "the weights' shape", &weights));
    HG_TRY(read_transposition(at, &weights, &t));
    HG_TRY(place_output(at, &t));
    if (at->in[BIAS].buffer) HG_TRY(hg_check_has_shape(at, BIAS, "the bias", (hg_shape){1, {t.groups * t.outputs}}));
    at->kept_rows = 1;
    return shares_tile(&t.slide) ? interleave(at, &t) : emit_overlaps(at, &t);
}

static const hg_op ops[] = {
    {"ConvTranspose",
     {2, 3},
     .attributes = "auto_pad:s dilations:I group:i kernel_shape:I output_padding:I output_shape:I pads:I strides:I",
     .limits = "FP64, and more than three axes"},
    {"TransposedFilters", {1, 1}, lower_filters, .flags = HG_OP_INTERNAL},
    {"OverlapAdd", {2, 3}, lower_overlap_add, .flags = HG_OP_REAL | HG_OP_INTERNAL, .bind_inputs = 1 << WEIGHT_SHAPE},
};

const hg_op_family hg_transposed_ops = {ops, HG_COUNT(ops), "layers"};
