/* A 1-D convolution of a few products to a sum, whose channels are then each normalised over the whole signal, as at
 * the start of wav2vec2. Its output is far larger than its input, so the norm does not read that. The channels' means
 * and variances follow from those of the windows, and go into the weights. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/matmul.h"
#include "models/ops/normalised_conv.h"
#include "models/ops/op.h"
#include "models/ops/splice.h"
#include "models/ops/window.h"

enum { MOST_COLUMNS = HG_DEEPEST_NORMALISED + 1 };

typedef struct {
    int64_t windows, depth, outputs;
    float epsilon;
} fold_sizes;

/* In doubles, since a filter for a quiet band has a variance that is a small difference of these. */
typedef struct {
    double means[MOST_COLUMNS], covariances[MOST_COLUMNS][MOST_COLUMNS];
} window_moments;

/* A row is a window and a one. Only the lower triangle is filled. */
static void measure_windows(const float *rows, fold_sizes s, window_moments *m) {
    enum { TOGETHER = 8 };
    *m = (window_moments){0};
    for (int64_t first = 0; first < s.windows; first += TOGETHER) {
        double x[MOST_COLUMNS][TOGETHER] = {0};
        for (int64_t row = first; row < hg_min(first + TOGETHER, s.windows); row++)
            for (int64_t i = 0; i <= s.depth; i++) x[i][row - first] = rows[row * (s.depth + 1) + i];
        for (int64_t i = 0; i <= s.depth; i++) {
            for (int64_t j = 0; j <= i; j++) {
                double sums[2] = {0};
                HG_UNROLL for (int row = 0; row < TOGETHER; row++) sums[row % 2] += x[i][row] * x[j][row];
                m->covariances[i][j] += sums[0] + sums[1];
            }
        }
    }
    for (int64_t i = 0; i < s.depth; i++) {
        m->means[i] = m->covariances[s.depth][i] / (double)s.windows;
        for (int64_t j = 0; j <= i; j++)
            m->covariances[i][j] = m->covariances[i][j] / (double)s.windows - m->means[i] * m->means[j];
    }
}

/* Each signal gets [depth + 1][outputs] weights, whose last row is a bias. */
static hg_status fold_norm(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    fold_sizes s;
    memcpy(&s, step->host.parameters, sizeof s);
    const float *scales = step->in[HG_NORMALISED_SCALE].data, *shifts = step->in[HG_NORMALISED_SHIFT].data;
    for (int64_t signal = range->first; signal < range->end; signal++) {
        window_moments m;
        measure_windows((const float *)step->in[HG_NORMALISED_X].data + signal * s.windows * (s.depth + 1), s, &m);
        float *out = (float *)step->out.data + signal * (s.depth + 1) * s.outputs;
        for (int64_t o = 0; o < s.outputs; o++) {
            const float *w = (const float *)step->in[HG_NORMALISED_WEIGHTS].data + o * s.depth;
            double mean = 0, variance = 0;
            for (int64_t i = 0; i < s.depth; i++) {
                mean += w[i] * m.means[i];
                for (int64_t j = 0; j <= i; j++) variance += (i == j ? 1.0 : 2.0) * w[i] * w[j] * m.covariances[i][j];
            }
            const double factor = scales[o] / sqrt((variance < 0 ? 0 : variance) + s.epsilon);
            for (int64_t i = 0; i < s.depth; i++) out[i * s.outputs + o] = (float)(w[i] * factor);
            out[s.depth * s.outputs + o] = (float)(shifts[o] - mean * factor);
        }
    }
    return HG_OK;
}

/* [signal][window][channels x taps, and a one]. */
static hg_status copy_windows(hg_lowering *at, const hg_slide *slide, hg_view *out) {
    const int64_t before[HG_MAX_RANK] = {[2] = slide->pad_before[0]}, after[HG_MAX_RANK] = {[2] = slide->pad_after[0]};
    const int64_t signals = at->in[0].shape.dims[0], channels = at->in[0].shape.dims[1], taps = slide->kernel[0];
    hg_view filler, padded, windows;
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &filler));
    HG_TRY(hg_emit_pad(at, &at->in[0], &filler, before, after, &padded));
    windows = hg_view_slice(&padded, 2, 0, taps, slide->dilation[0]);
    windows = hg_view_insert_axis(&windows, 1);
    windows.shape.dims[1] = slide->output[0];
    windows.strides[1] = hg_view_slice(&padded, 2, 0, slide->output[0], slide->stride[0]).strides[2];
    const hg_shape shape = {3, {signals, slide->output[0], channels * taps + 1}};
    HG_TRY(hg_new_view(at, HG_F32, &shape, hg_order_row_major(), out));
    const hg_view target = {out->buffer, windows.shape, .strides = {out->strides[0], out->strides[1], taps, 1}};
    const hg_view ones = hg_view_slice(out, 2, channels * taps, 1, 1);
    HG_TRY(hg_emit_copy_into(at, &windows, &target));
    HG_TRY(hg_new_filled(at, HG_F32, 1, &ones.shape, &filler));
    return hg_emit_copy_into(at, &filler, &ones);
}

hg_status hg_lower_normalised_conv(hg_lowering *at) {
    const hg_shape *x = &at->in[HG_NORMALISED_X].shape, *w = &at->in[HG_NORMALISED_WEIGHTS].shape;
    hg_slide slide;
    HG_TRY(hg_slide_read(at, 1, w->dims + 2, &slide));
    HG_TRY(hg_slide_over(at, &slide));
    if (x->dims[1] != w->dims[1])
        return hg_fail(at->err, HG_INVALID, "the input has shape %s, but the weights expect %" PRId64 " channels",
                       hg_shape_format(x).text, w->dims[1]);
    const fold_sizes s = {slide.output[0], w->dims[1] * w->dims[2], w->dims[0], hg_node_float(at->node, "epsilon", 0)};
    hg_host_call call = {fold_norm, &s, sizeof s, x->dims[0], .unit_cost = (s.windows + s.outputs) * s.depth * s.depth};
    memcpy(call.in, at->in, HG_NORMALISED_INPUTS * sizeof *at->in);
    hg_view weights, *windows = &call.in[HG_NORMALISED_X];
    HG_TRY(copy_windows(at, &slide, windows));
    HG_TRY(hg_emit_host(at, &call, HG_F32, &(hg_shape){3, {x->dims[0], s.depth + 1, s.outputs}}, &weights));
    HG_TRY(hg_emit_matmul(at, windows, &weights, 1, &at->out[0]));
    at->out[0] = hg_view_swap_last(&at->out[0]);
    at->kept_rows = 1;
    return HG_OK;
}
