/* Resizing, one axis at a time: each output element is a weighted sum of a few gathered ones. */
#include <math.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"

typedef enum { NEAREST, LINEAR, CUBIC } filter;
typedef enum { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC } alignment;
typedef enum { HALF_DOWN, HALF_UP, DOWN, UP } rounding;

typedef struct {
    int filter, alignment, rounding;
    double cubic_coefficient;
    bool excludes_outside;
} method;

typedef struct {
    int64_t input, output;
    double scale;
} stretch;

/* `names` ends in NULL. */
static hg_status read_choice(hg_lowering *at, const char *attribute, const char *const *names, int fallback, int *out) {
    const char *name = hg_node_text(at->node, attribute, names[fallback]);
    for (*out = 0; names[*out]; ++*out)
        if (strcmp(name, names[*out]) == 0) return HG_OK;
    return hg_fail(at->err, HG_UNSUPPORTED, "%s \"%s\" is not supported", attribute, name);
}

static hg_status read_method(hg_lowering *at, method *out) {
    static const char *const filters[] = {"nearest", "linear", "cubic", NULL}, *const policies[] = {"stretch", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
    static const char *const alignments[] = {"half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel",
                                             "align_corners", "asymmetric",           NULL};
    bool is_first_form = at->node->opset < 11;
    int policy;
    if (hg_node_int(at->node, "antialias", 0)) return hg_fail(at->err, HG_UNSUPPORTED, "antialias is not supported");
    out->cubic_coefficient = hg_node_float(at->node, "cubic_coeff_a", -0.75f);
    out->excludes_outside = hg_node_int(at->node, "exclude_outside", 0);
    HG_TRY(read_choice(at, "keep_aspect_ratio_policy", policies, 0, &policy));
    HG_TRY(read_choice(at, "mode", filters, NEAREST, &out->filter));
    HG_TRY(read_choice(at, "nearest_mode", roundings, is_first_form ? DOWN : HALF_DOWN, &out->rounding));
    return read_choice(at, "coordinate_transformation_mode", alignments, is_first_form ? ASYMMETRIC : HALF_PIXEL,
                       &out->alignment);
}

/* Where an output element's centre falls among the input's. */
static double source_of(alignment how, const stretch *s, int64_t index) {
    double x = (double)index, input = (double)s->input, exact_output = input * s->scale;
    if (how == ASYMMETRIC) return x / s->scale;
    if (how == ALIGN_CORNERS) return s->output == 1 ? 0 : x * (input - 1) / (double)(s->output - 1);
    if (how == PYTORCH_HALF_PIXEL && s->output == 1) return 0;
    double shift = how == HALF_PIXEL_SYMMETRIC ? input / 2 * (1 - (double)s->output / exact_output) : 0;
    return shift + (x + 0.5) / s->scale - 0.5;
}

static double round_as(rounding how, double x) {
    /* A position that should be whole, or a half, may be a rounding error away from it. */
    const double slack = 1e-9;
    if (how == HALF_DOWN || how == UP) return ceil(x - (how == UP ? 0 : 0.5) - slack);
    return floor(x + (how == DOWN ? 0 : 0.5) + slack);
}

static double weight_at(const method *m, double distance) {
    double a = m->cubic_coefficient, d = fabs(distance);
    if (m->filter == LINEAR) return 1 - d;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

/* Both tables are [tap][output]. */
static void fill_taps(const method *m, const stretch *s, int taps, int64_t *indices, float *weights) {
    for (int64_t i = 0; i < s->output; i++) {
        double source = source_of(m->alignment, s, i), each[4] = {1}, total = 0;
        double first = m->filter == NEAREST ? round_as(m->rounding, source) : floor(source) - (m->filter == CUBIC);
        for (int t = 0; t < taps; t++) {
            double inside = fmin(fmax(first + t, 0), (double)(s->input - 1));
            if (taps > 1) each[t] = m->excludes_outside && inside != first + t ? 0 : weight_at(m, source - first - t);
            indices[t * s->output + i] = (int64_t)inside;
            total += each[t];
        }
        for (int t = 0; t < taps; t++) weights[t * s->output + i] = (float)(each[t] / total);
    }
}

static hg_status resize_axis(hg_lowering *at, const method *m, int axis, const stretch *s, hg_view *view) {
    int taps = 1 << m->filter;
    hg_view indices, weights, sum = {0};
    HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){2, {taps, s->output}}, &indices));
    HG_TRY(hg_new_known(at, HG_F32, &indices.shape, &weights));
    fill_taps(m, s, taps, indices.buffer->data, weights.buffer->data);
    for (int t = 0; t < taps; t++) {
        hg_view term = hg_view_slice(&indices, 0, t, 1, 1), weight = hg_view_slice(&weights, 0, t, 1, 1);
        term = hg_view_drop_axes(&term, 1);
        weight = hg_view_drop_axes(&weight, 1);
        for (int i = axis + 1; i < view->shape.rank; i++) weight = hg_view_insert_axis(&weight, 1);
        HG_TRY(hg_emit_gather(at, view, axis, &term, &term));
        if (taps > 1) HG_TRY(hg_emit_binary(at, HG_FN_MUL, &term, &weight, &term));
        if (t > 0) HG_TRY(hg_emit_binary(at, HG_FN_ADD, &term, &sum, &term));
        sum = term;
    }
    *view = sum;
    return HG_OK;
}

static hg_status lower_resize(hg_lowering *at) {
    hg_view *out = &at->out[0];
    *out = at->in[0];
    method m;
    hg_int_list axes;
    HG_TRY(read_method(at, &m));
    HG_TRY(hg_read_ints(at, -1, "axes", &axes));
    if (m.filter != NEAREST && !hg_type_is_float(hg_view_type(out)))
        return hg_fail(at->err, HG_UNSUPPORTED, "interpolating %s is not supported", hg_type_name(hg_view_type(out)));
    bool has_sizes = at->in[3].buffer && hg_view_elements(&at->in[3]) > 0;
    const hg_view *given = &at->in[has_sizes ? 3 : at->node->opset < 11 ? 1 : 2];
    int count = axes.is_given ? axes.count : out->shape.rank;
    if (!given->buffer || hg_view_elements(given) != count)
        return hg_fail(at->err, HG_INVALID, "scales or sizes should have %d entries", count);
    at->kept_rows = 1;
    for (int i = 0, axis; i < count; i++) {
        HG_TRY(hg_resolve_axis(at, axes.is_given ? axes.items[i] : i, out->shape.rank, &axis));
        double input = (double)out->shape.dims[axis], number = hg_view_real(given, i);
        double output = floor(has_sizes ? number : (float)(input * number));
        if (number == (has_sizes ? input : 1)) continue;
        if (!(output >= 0 && output < 0x1p48) || (input == 0 && output > 0))
            return hg_fail(at->err, HG_INVALID, "axis %d cannot go from %g to %g elements", axis, input, output);
        if (axis == 0) at->kept_rows = 0;
        stretch s = {out->shape.dims[axis], (int64_t)output, has_sizes ? output / input : number};
        HG_TRY(resize_axis(at, &m, axis, &s, out));
    }
    return HG_OK;
}

static const hg_op ops[] = {
    {"Resize",
     {1, 4},
     lower_resize,
     "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i extrapolation_value:f "
     "keep_aspect_ratio_policy:s mode:s nearest_mode:s",
     .bind_inputs = ~1u,
     .size_inputs = 1 << 3},
};

const hg_op_family hg_resize_ops = {ops, HG_COUNT(ops), "sampling"};
