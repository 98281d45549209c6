/* Resizing, one axis at a time: each output element is a weighted sum of a few gathered ones. Antialiasing
 * takes too many for a step each, so a host function sums those. */
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/gather.h"
#include "models/ops/layers/rows.h"
#include "models/ops/op.h"
#include "models/ops/sampling/filter.h"

enum { ROI = 1, SCALES, SIZES };
enum { TAP_COST = 8, SIDE_PLANES = 8 };
typedef enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL_FOR_NN, CROP } alignment;
typedef enum { HALF_DOWN, HALF_UP, DOWN, UP } rounding;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } policy;

typedef struct {
    int filter, alignment, rounding, policy;
    double cubic_coefficient;
    bool excludes_outside, antialiases, is_first_form;
} method;

typedef struct {
    bool is_changed, divides_in_f32;
    int64_t input, output;
    double scale, start, end;
} stretch;

static hg_status read_method(hg_lowering *at, method *out) {
    static const char *const filters[] = {"nearest", "linear", "cubic", NULL};
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
    static const char *const alignments[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    *out = (method){.cubic_coefficient = hg_node_float(at->node, "cubic_coeff_a", -0.75f),
                    .excludes_outside = hg_node_int(at->node, "exclude_outside", 0),
                    .antialiases = hg_node_int(at->node, "antialias", 0),
                    .is_first_form = at->node->opset < 11 || at->node->op->variant};
    HG_TRY(hg_read_choice(at, "keep_aspect_ratio_policy", policies, STRETCH, &out->policy));
    HG_TRY(hg_read_choice(at, "mode", filters, HG_NEAREST, &out->filter));
    HG_TRY(hg_read_choice(at, "nearest_mode", roundings, HALF_DOWN, &out->rounding));
    return hg_read_choice(at, "coordinate_transformation_mode", alignments,
                          out->is_first_form ? ASYMMETRIC : HALF_PIXEL, &out->alignment);
}

/* A scale of 0.2 is a little more than that in f32. Only a quotient in f32 finds the pixel that was meant. */
static double unscale(const stretch *s, double x) {
    return s->divides_in_f32 && x < 0x1p23 ? (float)(x / s->scale) : x / s->scale;
}

/* Where an output element's centre falls among the input's. */
static double source_of(alignment how, const stretch *s, int64_t index) {
    const double x = (double)index, input = (double)s->input, last = (double)(s->output - 1);
    switch (how) {
    case ASYMMETRIC: return unscale(s, x);
    case HALF_PIXEL_FOR_NN: return unscale(s, x + 0.5);
    case ALIGN_CORNERS: return last == 0 ? 0 : x * (input - 1) / last;
    case CROP: return (s->start + (s->end - s->start) * (last == 0 ? 0.5 : x / last)) * (input - 1);
    case SYMMETRIC: return (input - unscale(s, (double)s->output)) / 2 + unscale(s, x + 0.5) - 0.5;
    default: return how == PYTORCH && last == 0 ? 0 : unscale(s, x + 0.5) - 0.5;
    }
}

/* A position that should be whole, or a half, may be a rounding error away from it. */
static const double slack = 1e-9;

static double round_as(rounding how, double x) {
    if (how == HALF_DOWN || how == UP) return ceil(x - (how == UP ? 0 : 0.5) - slack);
    return floor(x + (how == DOWN ? 0 : 0.5) + slack);
}

/* Antialiasing widens the filter by as much as the axis shrinks. */
static double filter_width(const method *m, const stretch *s) {
    return m->filter != HG_NEAREST && m->antialiases && s->scale < 1 ? 1 / s->scale : 1;
}

static double weight_of(const method *m, const stretch *s, double source, double place) {
    if (m->excludes_outside && (place < 0 || place >= (double)s->input)) return 0;
    return hg_filter_weight(m->filter, m->cubic_coefficient, (source - place) / filter_width(m, s));
}

/* Both tables are [tap][output]. A single tap has no weight. */
static void fill_taps(const method *m, const stretch *s, int64_t taps, int64_t *indices, const hg_operand *weights) {
    const rounding how = !m->is_first_form ? (rounding)m->rounding : s->scale < 1 ? UP : DOWN;
    for (int64_t i = 0; i < s->output; i++) {
        const double source = source_of(m->alignment, s, i);
        const double first = taps == 1 ? round_as(how, source) : floor(source - m->filter * filter_width(m, s)) + 1;
        double total = 0;
        for (int64_t t = 0; t < taps; t++) total += weight_of(m, s, source, first + (double)t);
        for (int64_t t = 0, at = i; t < taps; t++, at += s->output) {
            indices[at] = (int64_t)fmin(fmax(first + (double)t, 0), (double)(s->input - 1));
            if (taps > 1) hg_reference_set_real(weights, at, weight_of(m, s, source, first + (double)t) / total);
        }
    }
}

static hg_view table_row(const hg_view *table, int64_t row) {
    const hg_view view = hg_view_slice(table, 0, row, 1, 1);
    return hg_view_drop_axes(&view, 1);
}

static hg_status sum_few_taps(hg_lowering *at, int axis, const hg_view *indices, const hg_view *weights,
                              hg_view *view) {
    const hg_view x = *view;
    for (int64_t t = 0; t < indices->shape.dims[0]; t++) {
        hg_view term = table_row(indices, t), weight = table_row(weights, t);
        weight = hg_view_along(&weight, axis, x.shape.rank);
        HG_TRY(hg_emit_gather(at, &x, axis, &term, &term));
        if (indices->shape.dims[0] > 1) HG_TRY(hg_emit_binary(at, HG_FN_MUL, &term, &weight, &term));
        if (t > 0) HG_TRY(hg_emit_binary(at, HG_FN_ADD, &term, view, &term));
        *view = term;
    }
    return HG_OK;
}

typedef struct {
    hg_lanes lanes;
    int64_t taps, outputs;
} tap_sums;

/* This and the next two make one output along the axis. `x` starts a plane, and the tables that output's column. */
static void sum_rows(const tap_sums *s, const float *x, const int64_t *indices, const float *weights, float *out) {
    const int64_t inner = s->lanes.inner;
    memset(out, 0, inner * sizeof *out);
    for (int64_t at = 0; at < s->taps * s->outputs; at += s->outputs)
        hg_row_add(out, x + indices[at] * inner, weights[at], inner);
}

/* Along the innermost axis a row is one number, so several planes go side by side. */
static HG_INLINE void sum_numbers(const tap_sums *s, const float *x, const int64_t *indices, const float *weights,
                                  const int planes, float *out) {
    float sums[SIDE_PLANES] = {0};
    for (int64_t at = 0; at < s->taps * s->outputs; at += s->outputs)
        for (int i = 0; i < planes; i++) sums[i] += x[i * s->lanes.length + indices[at]] * weights[at];
    for (int i = 0; i < planes; i++) out[i * s->outputs] = sums[i];
}

static void sum_rows_in_f64(const tap_sums *s, const double *x, const int64_t *indices, const double *weights,
                            double *out) {
    for (int64_t i = 0; i < s->lanes.inner; i++) {
        out[i] = 0;
        for (int64_t at = 0; at < s->taps * s->outputs; at += s->outputs)
            out[i] += x[indices[at] * s->lanes.inner + i] * weights[at];
    }
}

/* A unit is one output along the axis, in one plane. */
static hg_status sum_taps(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    tap_sums s;
    memcpy(&s, step->host.parameters, sizeof s);
    const int64_t *indices = step->in[1].data, inner = s.lanes.inner, side_units = SIDE_PLANES * s.outputs;
    const float *x = step->in[0].data, *weights = step->in[2].data;
    float *out = step->out.data;
    for (int64_t unit = range->first, end; unit < range->end; unit = end) {
        const int64_t first = unit % s.outputs, from = unit / s.outputs * s.lanes.length * inner;
        if (step->out.type == HG_F32 && inner == 1 && first == 0 && unit + side_units <= range->end) {
            for (int64_t i = 0; i < s.outputs; i++)
                sum_numbers(&s, x + from, indices + i, weights + i, SIDE_PLANES, out + unit + i);
            end = unit + side_units;
            continue;
        }
        end = hg_min(unit - first + s.outputs, range->end);
        for (int64_t i = first, to = unit * inner; to < end * inner; i++, to += inner) {
            if (step->out.type == HG_F64)
                sum_rows_in_f64(&s, (const double *)step->in[0].data + from, indices + i,
                                (const double *)step->in[2].data + i, (double *)step->out.data + to);
            else if (inner == 1)
                sum_numbers(&s, x + from, indices + i, weights + i, 1, out + to);
            else
                sum_rows(&s, x + from, indices + i, weights + i, out + to);
        }
    }
    return HG_OK;
}

/* In the order that the input lies in. */
static hg_status sum_on_host(hg_lowering *at, int axis, const hg_view *indices, const hg_view *weights, hg_view *view) {
    const hg_order order = hg_view_order(view);
    const hg_view x = hg_view_permute(view, order);
    int place = 0;
    while (order.axes[place] != axis) place++;
    const tap_sums s = {hg_lanes_along(&x.shape, place), indices->shape.dims[0], indices->shape.dims[1]};
    hg_shape shape = view->shape;
    shape.dims[axis] = s.outputs;
    HG_TRY(hg_new_view(at, hg_view_type(&x), &shape, order, view));
    const hg_view target = hg_view_permute(view, order);
    const hg_host_call call = {sum_taps,
                               &s,
                               sizeof s,
                               s.lanes.outer * s.outputs,
                               s.taps * (TAP_COST + 2 * s.lanes.inner),
                               .in = {x, *indices, *weights}};
    return hg_emit_host_into(at, &call, &target);
}

static hg_status resize_axis(hg_lowering *at, const method *m, int axis, const stretch *s, hg_view *view) {
    const int64_t taps = s->output == 0 ? 1 : (int64_t)fmin(ceil((1 << m->filter) * filter_width(m, s)), 0x1p49);
    hg_view indices, weights;
    HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){2, {taps, s->output}}, &indices));
    HG_TRY(hg_new_known(at, hg_view_type(view), &indices.shape, &weights));
    fill_taps(m, s, taps, indices.buffer->data,
              &(hg_operand){.data = weights.buffer->data, .type = hg_view_type(view)});
    return (taps > 1 << m->filter ? sum_on_host : sum_few_taps)(at, axis, &indices, &weights, view);
}

static hg_status extrapolate(hg_lowering *at, int axis, const stretch *s, hg_view *view) {
    hg_view is_inside, fill;
    HG_TRY(hg_new_known(at, HG_BOOL, &(hg_shape){1, {s->output}}, &is_inside));
    for (int64_t i = 0; i < s->output; i++) {
        const double source = source_of(CROP, s, i);
        ((uint8_t *)is_inside.buffer->data)[i] = source >= -slack && source <= (double)(s->input - 1) + slack;
    }
    is_inside = hg_view_along(&is_inside, axis, view->shape.rank);
    HG_TRY(hg_new_filled(at, hg_view_type(view), hg_node_float(at->node, "extrapolation_value", 0), &(hg_shape){0},
                         &fill));
    return hg_emit_select(at, hg_chain_start(&is_inside), view, &fill, view);
}

/* The scales or the sizes, which Upsample first had as an attribute. */
static hg_status read_given(hg_lowering *at, const method *m, int count, bool has_sizes, hg_view *out) {
    const hg_attribute *listed = hg_node_attribute(at->node, "scales");
    *out = at->in[has_sizes ? SIZES : m->is_first_form ? 1 : SCALES];
    if (listed) HG_TRY(hg_new_vector(at, HG_F32, listed->floats, listed->count, out));
    if (!out->buffer || hg_view_elements(out) != count)
        return hg_fail(at->err, HG_INVALID, "scales or sizes should have %d entries", count);
    if (m->alignment == CROP && (!at->in[ROI].buffer || hg_view_elements(&at->in[ROI]) != 2 * (int64_t)count))
        return hg_fail(at->err, HG_INVALID, "roi should have %d entries", 2 * count);
    return HG_OK;
}

static hg_status read_stretches(hg_lowering *at, const method *m, stretch *out) {
    const hg_shape *shape = &at->in[0].shape;
    const bool has_sizes = at->in[SIZES].buffer && hg_view_elements(&at->in[SIZES]) > 0;
    hg_int_list axes;
    hg_view given;
    HG_TRY(hg_read_axes_or_all(at, "axes", shape->rank, &axes));
    HG_TRY(read_given(at, m, axes.count, has_sizes, &given));
    double common = NAN;
    for (int i = 0; i < axes.count; i++) {
        const double scale = hg_view_real(&given, i) / (double)shape->dims[axes.items[i]];
        common = m->policy == NOT_LARGER ? fmin(common, scale) : fmax(common, scale);
    }
    for (int i = 0; i < axes.count; i++) {
        const int axis = (int)axes.items[i];
        const double input = (double)shape->dims[axis], number = hg_view_real(&given, i);
        const bool is_common = has_sizes && m->policy != STRETCH;
        stretch s = {.divides_in_f32 = !has_sizes && m->filter == HG_NEAREST,
                     .input = shape->dims[axis],
                     .scale = is_common   ? common
                              : has_sizes ? number / input
                                          : number,
                     .end = 1};
        if (m->alignment == CROP)
            s.start = hg_view_real(&at->in[ROI], i), s.end = hg_view_real(&at->in[ROI], axes.count + i);
        const double output = floor(is_common ? input * common + 0.5 : has_sizes ? number : (float)(input * number));
        if (output == input && (s.scale == 1 || input == 0) && s.start == 0 && s.end == 1) continue;
        if (!(output >= 0 && output < 0x1p48) || (input == 0 && output > 0))
            return hg_fail(at->err, HG_INVALID, "axis %d cannot go from %g to %g elements", axis, input, output);
        s.is_changed = true;
        s.output = (int64_t)output;
        out[axis] = s;
    }
    return HG_OK;
}

/* Interpolated integers are rounded, and held to their type's range. */
static hg_status narrow(hg_lowering *at, hg_type type, hg_view *view) {
    if (hg_type_is_float(type) || hg_view_type(view) == type) return hg_emit_cast(at, view, type, view);
    const int bits = 8 * (int)hg_type_bytes(type) - hg_type_has_sign(type);
    hg_chain chain = hg_chain_start(view);
    hg_chain_unary(&chain, HG_FN_ROUND);
    hg_chain_scalar(&chain, HG_FN_MAX, hg_type_has_sign(type) ? -ldexp(1, bits) : 0);
    hg_chain_scalar(&chain, HG_FN_MIN, ldexp(1, bits) - 1);
    return hg_chain_emit(at, &chain, type, view);
}

static hg_status lower_resize(hg_lowering *at) {
    const hg_type type = hg_view_type(&at->in[0]);
    const int rank = at->in[0].shape.rank;
    hg_view *out = &at->out[0];
    method m;
    stretch stretches[HG_MAX_RANK] = {0};
    HG_TRY(read_method(at, &m));
    HG_TRY(read_stretches(at, &m, stretches));
    const bool needs_f64 = type != HG_F32 && hg_type_bytes(type) >= sizeof(float);
    HG_TRY(hg_emit_cast(at, &at->in[0], m.filter == HG_NEAREST ? type : needs_f64 ? HG_F64 : HG_F32, out));
    /* Inner axes cost the most, so they go when the tensor is at its smallest. */
    for (int turn = 0; turn < 2 * rank; turn++) {
        const int axis = turn < rank ? turn : 2 * rank - 1 - turn;
        const stretch *s = &stretches[axis];
        if (s->is_changed && (s->output < s->input) == (turn < rank)) HG_TRY(resize_axis(at, &m, axis, s, out));
    }
    for (int axis = 0; axis < rank && m.alignment == CROP; axis++)
        if (stretches[axis].is_changed) HG_TRY(extrapolate(at, axis, &stretches[axis], out));
    at->kept_rows = !stretches[0].is_changed;
    return narrow(at, type, out);
}

static const hg_op ops[] = {
    {"Resize",
     {1, 4},
     lower_resize,
     "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i extrapolation_value:f "
     "keep_aspect_ratio_policy:s mode:s nearest_mode:s",
     .bind_inputs = ~1u,
     .size_inputs = 1 << SIZES},
    {"Upsample", {1, 2}, lower_resize, "mode:s scales:F", .variant = true, .bind_inputs = ~1u},
};

const hg_op_family hg_resize_ops = {ops, HG_COUNT(ops), "sampling"};
