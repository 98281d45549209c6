/* Windows and mel filters, which are worked out when shapes are bound. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/onnx/types.h"
#include "models/ops/op.h"

enum { HANN, HAMMING, BLACKMAN };

/* Zeroed. */
static hg_status new_table(hg_lowering *at, const hg_shape *shape, hg_operand *out) {
    enum { ONNX_FLOAT = 1 };
    HG_TRY(hg_onnx_type(hg_node_int(at->node, "output_datatype", ONNX_FLOAT), &out->type, at->err));
    HG_TRY(hg_new_known(at, out->type, shape, &at->out[0]));
    out->data = memset(at->out[0].buffer->data, 0, hg_shape_elements(shape) * hg_type_bytes(out->type));
    return HG_OK;
}

static hg_status lower_window(hg_lowering *at) {
    const double sums[][3] = {[HANN] = {0.5, 0.5},
                              [HAMMING] = {hg_node_float(at->node, "alpha", at->node->opset < 29 ? 25.f / 46 : 0.54f),
                                           hg_node_float(at->node, "beta", at->node->opset < 29 ? 21.f / 46 : 0.46f)},
                              [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *terms = sums[at->node->op->variant];
    int64_t size = 0;
    hg_operand table = {0};
    HG_TRY(hg_read_one_int(at, 0, "size", &size));
    HG_TRY(new_table(at, &(hg_shape){1, {size}}, &table));
    const int64_t period = size - !hg_node_int(at->node, "periodic", 1);
    for (int64_t i = 0; i < size; i++) {
        const double angle = period ? 2 * M_PI * (double)i / (double)period : M_PI;
        hg_reference_set_real(&table, i, terms[0] - terms[1] * cos(angle) + terms[2] * cos(2 * angle));
    }
    return HG_OK;
}

enum { BANDS, DFT_LENGTH, SAMPLE_RATE, LOWEST_HERTZ, HIGHEST_HERTZ, MEL_INPUTS };

typedef struct {
    int64_t bands, length, rate;
    double lowest, highest; /* ln(1 + hertz / 700), to which mels are proportional */
} mel_scale;

/* The bin at which a band starts, its neighbour below peaks, and the one below that ends. ONNX spaces them so that the
 * last stays a step short of the highest frequency. */
static int64_t edge_bin(const mel_scale *m, int64_t band) {
    const double hertz = 700 * expm1(m->lowest + (m->highest - m->lowest) * (double)band / (double)(m->bands + 2));
    return (int64_t)fmin(((double)m->length + 1) * hertz / (double)m->rate, (double)m->length);
}

static hg_status lower_mel_weights(hg_lowering *at) {
    mel_scale m = {0};
    HG_TRY(hg_read_one_int(at, BANDS, "num_mel_bins", &m.bands));
    HG_TRY(hg_read_one_int(at, DFT_LENGTH, "dft_length", &m.length));
    HG_TRY(hg_read_one_int(at, SAMPLE_RATE, "sample_rate", &m.rate));
    if (hg_view_elements(&at->in[LOWEST_HERTZ]) != 1 || hg_view_elements(&at->in[HIGHEST_HERTZ]) != 1)
        return hg_fail(at->err, HG_INVALID, "each edge must be one number");
    m.lowest = log1p(hg_view_real(&at->in[LOWEST_HERTZ], 0) / 700);
    m.highest = log1p(hg_view_real(&at->in[HIGHEST_HERTZ], 0) / 700);
    const int64_t bins = m.length / 2 + 1;
    hg_operand table = {0};
    HG_TRY(new_table(at, &(hg_shape){2, {bins, m.bands}}, &table));
    if (m.length < 1 || m.rate < 1 || !(m.lowest >= 0 && m.lowest <= m.highest) || edge_bin(&m, m.bands + 1) > bins)
        return hg_fail(at->err, HG_INVALID,
                       "the edges must rise from 0 to half the sample rate, and dft_length be above 0");
    for (int64_t band = 0; band < m.bands; band++) {
        const int64_t start = edge_bin(&m, band), peak = edge_bin(&m, band + 1), end = edge_bin(&m, band + 2);
        for (int64_t bin = start; bin < hg_min(hg_max(end, peak + 1), bins); bin++) {
            const int64_t foot = bin < peak ? start : end;
            hg_reference_set_real(&table, bin * m.bands + band,
                                  bin == peak ? 1 : (double)(bin - foot) / (double)(peak - foot));
        }
    }
    return HG_OK;
}

static const hg_op ops[] = {
    {"HannWindow", {1, 1}, lower_window, "output_datatype:i periodic:i", HANN, .bind_inputs = 1},
    {"HammingWindow", {1, 1}, lower_window, "alpha:f beta:f output_datatype:i periodic:i", HAMMING, .bind_inputs = 1},
    {"BlackmanWindow", {1, 1}, lower_window, "output_datatype:i periodic:i", BLACKMAN, .bind_inputs = 1},
    {"MelWeightMatrix", {MEL_INPUTS, MEL_INPUTS}, lower_mel_weights, "output_datatype:i", .bind_inputs = HG_ALL_INPUTS},
};

const hg_op_family hg_signal_table_ops = {ops, HG_COUNT(ops), "signals"};
