/* Sampling images at the places that a grid names, and making such grids. Channels lie innermost, so that each tap
 * is a whole row. */
#include <math.h>
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/sampling/filter.h"

enum { MOST_AXES = HG_MAX_RANK - 2, TAP_COST = 16, BLOCK = 8 };
typedef enum { ZEROS, BORDER, REFLECTION } padding;

typedef struct {
    int rank, filter, padding;
    bool aligns_corners;
    int64_t channels, sizes[MOST_AXES], input_pixels, output_pixels;
} sampler;

typedef struct {
    int64_t pixel;
    float weight;
} tap;

/* Between the outer pixels' centres, or without `aligns_corners` their edges. */
static double reflect(const sampler *s, double x, double size) {
    const double low = s->aligns_corners ? 0 : -0.5, span = s->aligns_corners ? size - 1 : size;
    if (x >= low && x <= low + span) return x;
    const double place = span > 0 ? fmod(fabs(x - low), 2 * span) : 0;
    return low + (place > span ? 2 * span - place : place);
}

/* Returns the count, which leaves out the taps that read zeros. */
static HG_INLINE int find_taps(const sampler *s, int64_t size, float coordinate, tap *taps) {
    const float side = (float)size;
    double x = s->aligns_corners ? (coordinate + 1) / 2 * (side - 1) : ((coordinate + 1) * side - 1) / 2;
    if (s->padding == REFLECTION) x = reflect(s, x, side);
    /* No filter reaches in from further out. NaN ends up outside too. */
    x = x > -3 ? x < side + 2 ? x : side + 2 : -3;
    const int64_t below = (int64_t)(x + 3) - 3;
    const int64_t first = s->filter == HG_NEAREST ? (int64_t)nearbyint(x) : below - (s->filter == HG_CUBIC);
    int count = 0;
    for (int64_t i = first; i < first + (1 << s->filter); i++) {
        const bool is_inside = i >= 0 && i < size;
        if (!is_inside && s->padding == ZEROS) continue;
        const int64_t pixel = is_inside || s->padding == BORDER ? i : (int64_t)reflect(s, (double)i, side);
        const double weight = s->filter == HG_NEAREST ? 1 : hg_filter_weight(s->filter, -0.75, x - (double)i);
        taps[count++] = (tap){hg_min(hg_max(pixel, 0), size - 1), (float)weight};
    }
    return count;
}

/* Every combination of the axes' taps. The grid lists the innermost axis first. */
static HG_INLINE int64_t combine_taps(const sampler *s, const float *place, tap *all) {
    int64_t count = 1;
    all[0] = (tap){0, 1};
    for (int axis = 0; axis < s->rank; axis++) {
        tap own[4];
        const int added = find_taps(s, s->sizes[axis], place[s->rank - 1 - axis], own);
        for (int64_t i = count - 1; i >= 0; i--) {
            const tap old = all[i];
            for (int j = 0; j < added; j++)
                all[i * added + j] = (tap){old.pixel * s->sizes[axis] + own[j].pixel, old.weight * own[j].weight};
        }
        count *= added;
    }
    return count;
}

static HG_INLINE void sum_taps(const float *image, int64_t stride, const tap *taps, int64_t count, float *out,
                               const int channels) {
    float sums[BLOCK] = {0};
    for (int64_t t = 0; t < count; t++)
        for (int c = 0; c < channels; c++) sums[c] += taps[t].weight * image[taps[t].pixel * stride + c];
    memcpy(out, sums, channels * sizeof *out);
}

static HG_INLINE void sample_range(const hg_step *step, const hg_host_range *range, const sampler s) {
    tap *taps = range->scratch;
    for (int64_t pixel = range->first; pixel < range->end; pixel++) {
        const int64_t count = combine_taps(&s, (const float *)step->in[1].data + pixel * s.rank, taps);
        const float *image = (const float *)step->in[0].data + pixel / s.output_pixels * s.input_pixels * s.channels;
        float *out = (float *)step->out.data + pixel * s.channels;
        int64_t c = 0;
        for (; c + BLOCK <= s.channels; c += BLOCK) sum_taps(image + c, s.channels, taps, count, out + c, BLOCK);
        for (; c < s.channels; c++) sum_taps(image + c, s.channels, taps, count, out + c, 1);
    }
}

static hg_status sample_pixels(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    sampler s;
    memcpy(&s, step->host.parameters, sizeof s);
    /* In the usual case the compiler knows the counts of taps. */
    if (s.rank == 2 && s.filter == HG_LINEAR) {
        s.rank = 2, s.filter = HG_LINEAR;
        sample_range(step, range, s);
    } else {
        sample_range(step, range, s);
    }
    return HG_OK;
}

static hg_status read_sampler(hg_lowering *at, sampler *out) {
    static const char *const filters[] = {"nearest", "linear", "cubic", "", "bilinear", "bicubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    const hg_shape *image = &at->in[0].shape;
    hg_shape grid = at->in[1].shape;
    HG_TRY(hg_check_rank(at, 0, 3, HG_MAX_RANK));
    HG_TRY(hg_check_rank(at, 1, image->rank, image->rank));
    *out = (sampler){.rank = image->rank - 2,
                     .aligns_corners = hg_node_int(at->node, "align_corners", 0),
                     .channels = image->dims[1],
                     .input_pixels = hg_shape_product(image, 2, image->rank),
                     .output_pixels = hg_shape_product(&grid, 1, grid.rank - 1)};
    memcpy(out->sizes, image->dims + 2, sizeof out->sizes);
    grid.dims[0] = image->dims[0];
    grid.dims[grid.rank - 1] = out->rank;
    HG_TRY(hg_check_has_shape(at, 1, "grid", grid));
    if (out->input_pixels == 0) return hg_fail(at->err, HG_INVALID, "the image has no pixels");
    HG_TRY(hg_read_choice(at, "mode", filters, HG_LINEAR, &out->filter));
    out->filter %= 3;
    return hg_read_choice(at, "padding_mode", paddings, ZEROS, &out->padding);
}

static hg_status lower_grid_sample(hg_lowering *at) {
    const hg_type type = hg_view_type(&at->in[0]);
    if (hg_type_bytes(type) > sizeof(float) || type == HG_I32 || type == HG_U32)
        return hg_fail(at->err, HG_UNSUPPORTED, "sampling %s is not supported", hg_type_name(type));
    sampler s;
    HG_TRY(read_sampler(at, &s));
    HG_TRY(hg_check_real(at, 1));
    hg_shape shape = at->in[0].shape;
    memcpy(shape.dims + 2, at->in[1].shape.dims + 1, s.rank * sizeof *shape.dims);
    const int64_t taps = INT64_C(1) << (s.filter * s.rank);
    hg_host_call call = {sample_pixels,
                         &s,
                         sizeof s,
                         shape.dims[0] * s.output_pixels,
                         taps * (TAP_COST + s.channels),
                         .thread_bytes = taps * sizeof(tap)};
    for (int i = 0; i < 2; i++) HG_TRY(hg_emit_cast(at, &at->in[i], HG_F32, &call.in[i]));
    HG_TRY(hg_emit_host_by_pixel(at, call, HG_F32, &shape, &at->out[0]));
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_cast(at, &at->out[0], type, &at->out[0]);
}

/* Column `column` of the matrices, as [batch, 1..., axes]. */
static hg_view matrix_column(const hg_view *matrices, int column, int axes) {
    hg_view view = hg_view_slice(matrices, 2, column, 1, 1);
    view = hg_view_drop_axes(&view, 1 << 2);
    for (int i = 0; i < axes; i++) view = hg_view_insert_axis(&view, 1);
    return view;
}

static hg_status lower_affine_grid(hg_lowering *at) {
    const hg_view *matrices = &at->in[0];
    hg_shape size;
    HG_TRY(hg_read_shape(at, 1, "size", &size));
    HG_TRY(hg_check_shape(at, &size));
    const int axes = size.rank - 2;
    if (axes != 2 && axes != 3) return hg_fail(at->err, HG_INVALID, "size has %d entries; expected 4 or 5", size.rank);
    HG_TRY(hg_check_has_shape(at, 0, "theta", (hg_shape){3, {size.dims[0], axes, axes + 1}}));
    const bool aligns_corners = hg_node_int(at->node, "align_corners", 0);
    at->out[0] = matrix_column(matrices, axes, axes);
    for (int axis = 0; axis < axes; axis++) {
        const int64_t count = size.dims[2 + axis];
        hg_view places, factors = matrix_column(matrices, axes - 1 - axis, axes);
        HG_TRY(
            hg_new_range(at, hg_view_type(matrices), count == 1 && aligns_corners ? -1 : 1 - count, count, 2, &places));
        HG_TRY(hg_emit_with_number(at, HG_FN_DIV, &places, (double)hg_max(count - aligns_corners, 1), &places));
        places = hg_view_along(&places, axis, axes + 1);
        HG_TRY(hg_emit_binary(at, HG_FN_MUL, &factors, &places, &factors));
        HG_TRY(hg_emit_binary(at, HG_FN_ADD, &at->out[0], &factors, &at->out[0]));
    }
    at->kept_rows = 1;
    return HG_OK;
}

static const hg_op ops[] = {
    {"GridSample",
     {2, 2},
     lower_grid_sample,
     "align_corners:i mode:s padding_mode:s",
     .limits = "images of FP64, or of integers above 16 bits"},
    {"AffineGrid",
     {2, 2},
     lower_affine_grid,
     "align_corners:i",
     .flags = HG_OP_REAL | HG_OP_F64,
     .bind_inputs = 1 << 1,
     .size_inputs = 1 << 1},
};

const hg_op_family hg_grid_sample_ops = {ops, HG_COUNT(ops), "sampling"};
