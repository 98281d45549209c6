/* Pooling the regions that a detector proposes. A unit is one bin of one region, with its channels innermost. */
#include <math.h>
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/op.h"

enum { IMAGES, REGIONS, IMAGE_INDICES };
enum { MOST_SAMPLES = 64, BIN_COST = 200, TAP_COST = 16, TYPICAL_TAPS = 16, MOST_UNDERESTIMATE = 16 };

/* Index 0 is the height. A region lists its corners' x before their y. */
typedef struct {
    int64_t images, channels, sizes[2], bins[2];
    float scale;
    int64_t samples; /* along each axis of a bin, or 0 for about one to a pixel */
    bool is_max, shifts_half;
} pooler;

typedef struct {
    int64_t pixel;
    float weight;
} tap;

typedef struct {
    tap *taps;
    int64_t count;
    float samples; /* those outside the image too */
} axis_taps;

/* Samples lie over half a pixel apart, unless there are `samples` of them. */
static int64_t most_taps(const pooler *p, int axis) { return 2 * hg_max(p->samples, 2 * p->sizes[axis] + 6); }

static hg_status find_image(const pooler *p, const hg_step *step, double index, const float **out, hg_error *err) {
    if (!(index >= 0 && index < (double)p->images))
        return hg_fail(err, HG_INVALID, "a region is in image %g of %" PRId64, index, p->images);
    *out = (const float *)step->in[IMAGES].data + (int64_t)index * p->sizes[0] * p->sizes[1] * p->channels;
    return HG_OK;
}

/* Two taps for each sample that is within a pixel of the image. */
static axis_taps find_taps(const pooler *p, int axis, const float *region, int64_t bin, tap *taps) {
    const float shift = p->shifts_half ? 0.5f : 0, size = (float)p->sizes[axis];
    const float start = region[1 - axis] * p->scale - shift, span = region[3 - axis] * p->scale - shift - start;
    const float width = (p->shifts_half ? span : fmaxf(span, 1)) / (float)p->bins[axis];
    const float first = start + (float)bin * width, samples = p->samples ? (float)p->samples : ceilf(width);
    const float skipped = p->samples ? 0 : fmaxf(floorf((-1 - first) * samples / width) - 1, 0);
    axis_taps found = {taps, 0, samples};
    for (int64_t i = 0; i < most_taps(p, axis) / 2 && skipped + (float)i < samples; i++) {
        const float x = first + (skipped + (float)i + 0.5f) * width / samples;
        if (!(x >= -1 && x <= size)) continue;
        const int64_t below = hg_min(x > 0 ? (int64_t)x : 0, p->sizes[axis] - 1);
        const int64_t above = hg_min(below + 1, p->sizes[axis] - 1);
        const float fraction = x > 0 && above > below ? x - (float)below : 0;
        taps[found.count++] = (tap){below, 1 - fraction};
        taps[found.count++] = (tap){above, fraction};
    }
    return found;
}

/* For a sum, neighbouring samples' taps on one pixel can be one. */
static void join_taps(axis_taps *a) {
    int64_t count = 0;
    for (int64_t i = 0; i < a->count; i++) {
        int64_t same = hg_max(count - 2, 0);
        while (same < count && a->taps[same].pixel != a->taps[i].pixel) same++;
        if (same == count)
            a->taps[count++] = a->taps[i];
        else
            a->taps[same].weight += a->taps[i].weight;
    }
    a->count = count;
}

/* ONNX's maximum is that of the weighted taps, not of the samples. */
static void pool_taps(const pooler *p, const float *image, axis_taps down, axis_taps across, float *restrict out) {
    const bool is_whole = down.count > 0 && across.count > 0 && (float)down.count == 2 * down.samples &&
                          (float)across.count == 2 * across.samples;
    const float share = p->is_max ? 1 : 1 / (down.samples * across.samples);
    const float start = p->is_max && is_whole ? -INFINITY : 0;
    const int64_t channels = p->channels;
    if (!p->is_max) join_taps(&down), join_taps(&across);
    for (int64_t c = 0; c < channels; c++) out[c] = start;
    for (const tap *row = down.taps; row < down.taps + down.count; row++) {
        for (const tap *column = across.taps; column < across.taps + across.count; column++) {
            const float *restrict x = image + (row->pixel * p->sizes[1] + column->pixel) * channels;
            const float weight = row->weight * column->weight * share;
            if (p->is_max)
                for (int64_t c = 0; c < channels; c++) out[c] = weight * x[c] > out[c] ? weight * x[c] : out[c];
            else
                for (int64_t c = 0; c < channels; c++) out[c] += weight * x[c];
        }
    }
}

static hg_status align_bins(const hg_step *step, const hg_host_range *range, hg_error *err) {
    pooler p;
    memcpy(&p, step->host.parameters, sizeof p);
    tap *taps = range->scratch;
    for (int64_t bin = range->first; bin < range->end; bin++) {
        const int64_t row = bin / p.bins[1], index = row / p.bins[0];
        const float *region = (const float *)step->in[REGIONS].data + 4 * index, *image;
        HG_TRY(find_image(&p, step, (double)((const int64_t *)step->in[IMAGE_INDICES].data)[index], &image, err));
        const axis_taps down = find_taps(&p, 0, region, row % p.bins[0], taps);
        const axis_taps across = find_taps(&p, 1, region, bin % p.bins[1], taps + down.count);
        pool_taps(&p, image, down, across, (float *)step->out.data + bin * p.channels);
    }
    return HG_OK;
}

/* A region's corners are rounded to pixels, and both are inside it. `end` is 0 or 1. */
static int64_t bin_edge(const pooler *p, int axis, const float *region, int64_t bin, int end) {
    const float start = roundf(region[1 - axis] * p->scale);
    const float width = fmaxf(roundf(region[3 - axis] * p->scale) - start + 1, 1) / (float)p->bins[axis];
    const float edge = start + (end ? ceilf((float)(bin + 1) * width) : floorf((float)bin * width));
    return (int64_t)fmin(fmax(edge, 0), (double)p->sizes[axis]);
}

static hg_status pool_bins(const hg_step *step, const hg_host_range *range, hg_error *err) {
    pooler p;
    memcpy(&p, step->host.parameters, sizeof p);
    for (int64_t bin = range->first; bin < range->end; bin++) {
        const int64_t row = bin / p.bins[1] % p.bins[0], column = bin % p.bins[1];
        const float *region = (const float *)step->in[REGIONS].data + 5 * (bin / p.bins[1] / p.bins[0]), *image;
        HG_TRY(find_image(&p, step, *region++, &image, err));
        const int64_t top = bin_edge(&p, 0, region, row, 0), bottom = bin_edge(&p, 0, region, row, 1);
        const int64_t left = bin_edge(&p, 1, region, column, 0), right = bin_edge(&p, 1, region, column, 1);
        float *restrict out = (float *)step->out.data + bin * p.channels;
        for (int64_t c = 0; c < p.channels; c++) out[c] = top < bottom && left < right ? -INFINITY : 0;
        for (int64_t y = top; y < bottom; y++) {
            for (int64_t x = left; x < right; x++) {
                const float *restrict pixel = image + (y * p.sizes[1] + x) * p.channels;
                for (int64_t c = 0; c < p.channels; c++) out[c] = pixel[c] > out[c] ? pixel[c] : out[c];
            }
        }
    }
    return HG_OK;
}

/* `p` and `call` hold what differs between the operators. A region has `numbers`. */
static hg_status emit_bins(hg_lowering *at, pooler p, hg_host_call call, int64_t numbers) {
    const int64_t *dims = at->in[IMAGES].shape.dims, regions = at->in[REGIONS].shape.dims[0];
    const hg_type type = hg_view_type(&at->in[IMAGES]);
    if (type == HG_F64) return hg_fail(at->err, HG_UNSUPPORTED, "pooling regions of FP64 is not supported");
    HG_TRY(hg_check_real(at, IMAGES));
    HG_TRY(hg_check_rank(at, IMAGES, 4, 4));
    HG_TRY(hg_check_has_shape(at, REGIONS, "rois", (hg_shape){2, {regions, numbers}}));
    if (dims[2] == 0 || dims[3] == 0) return hg_fail(at->err, HG_INVALID, "the image has no pixels");
    const hg_shape shape = {4, {regions, dims[1], p.bins[0], p.bins[1]}};
    HG_TRY(hg_check_shape(at, &shape));
    p.images = dims[0], p.channels = dims[1], p.sizes[0] = dims[2], p.sizes[1] = dims[3];
    p.scale = hg_node_float(at->node, "spatial_scale", 1);
    call.parameters = &p;
    call.parameter_bytes = sizeof p;
    call.units = regions * p.bins[0] * p.bins[1];
    /* A region may be the whole image, and a run must still pause often enough. */
    const int64_t most_pixels =
        hg_divide_up(dims[2], hg_max(p.bins[0], 1)) * hg_divide_up(dims[3], hg_max(p.bins[1], 1));
    const int64_t taps = p.samples ? 4 * p.samples * p.samples : most_pixels / MOST_UNDERESTIMATE;
    call.unit_cost = BIN_COST + hg_max(taps, TYPICAL_TAPS) * (TAP_COST + p.channels);
    call.thread_bytes = (most_taps(&p, 0) + most_taps(&p, 1)) * sizeof(tap);
    for (int i = IMAGES; i <= REGIONS; i++) HG_TRY(hg_emit_cast(at, &at->in[i], HG_F32, &call.in[i]));
    HG_TRY(hg_emit_host_by_pixel(at, call, HG_F32, &shape, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], type, &at->out[0]);
}

static hg_status lower_align(hg_lowering *at) {
    static const char *const modes[] = {"avg", "max", NULL}, *const shifts[] = {"output_half_pixel", "half_pixel",
                                                                                NULL};
    int mode, shift;
    HG_TRY(hg_read_choice(at, "mode", modes, 0, &mode));
    HG_TRY(hg_read_choice(at, "coordinate_transformation_mode", shifts, at->node->opset >= 16, &shift));
    const pooler p = {.bins = {hg_node_int(at->node, "output_height", 1), hg_node_int(at->node, "output_width", 1)},
                      .samples = hg_max(hg_node_int(at->node, "sampling_ratio", 0), 0),
                      .is_max = mode == 1,
                      .shifts_half = shift == 1};
    if (p.samples > MOST_SAMPLES)
        return hg_fail(at->err, HG_UNSUPPORTED, "sampling_ratio is %" PRId64 "; the limit is %d", p.samples,
                       MOST_SAMPLES);
    hg_host_call call = {.function = align_bins};
    HG_TRY(hg_check_has_shape(at, IMAGE_INDICES, "batch_indices", (hg_shape){1, {at->in[REGIONS].shape.dims[0]}}));
    HG_TRY(hg_emit_indices(at, IMAGE_INDICES, &call.in[IMAGE_INDICES]));
    return emit_bins(at, p, call, 4);
}

static hg_status lower_max_pool(hg_lowering *at) {
    hg_int_list bins;
    HG_TRY(hg_read_ints(at, -1, "pooled_shape", &bins));
    if (bins.count != 2) return hg_fail(at->err, HG_INVALID, "pooled_shape has %d entries; expected 2", bins.count);
    return emit_bins(at, (pooler){.bins = {bins.items[0], bins.items[1]}}, (hg_host_call){.function = pool_bins}, 5);
}

static const hg_op ops[] = {
    {"RoiAlign",
     {3, 3},
     lower_align,
     "coordinate_transformation_mode:s mode:s output_height:i output_width:i sampling_ratio:i spatial_scale:f",
     .limits = "FP64, and a `sampling_ratio` above 64"},
    {"MaxRoiPool", {2, 2}, lower_max_pool, "pooled_shape:I spatial_scale:f", .limits = "FP64"},
};

const hg_op_family hg_region_ops = {ops, HG_COUNT(ops), "sampling"};
