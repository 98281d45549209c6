/* The Fourier transform is two GEMMs. The Hann window is symmetric about a frame's middle, so cosines need only the
 * sums of mirrored samples and sines only their differences, which halves the work. Speech spans 80 dB, so these layers
 * stay in f32. */
#include "models/checkpoint/log_mel.h"

#include <math.h>
#include <stdlib.h>

#include "models/ops/sequence.h"

enum { RATE = 16000, WIDTH = 400, HALF = WIDTH / 2, TONES = HALF + 1 };

/* From `first` up to `end`, on the last axis. */
static hg_value_id slice(hg_builder *b, hg_value_id x, int64_t first, int64_t end) {
    const int64_t numbers[] = {first, end, -1, end > first ? 1 : -1};
    hg_value_id inputs[5] = {x};
    for (int i = 0; i < 4; i++) inputs[1 + i] = hg_build_integers(b, &numbers[i], 1);
    return hg_build_node(b, "slice", "Slice", inputs, 5, 1);
}

/* Frames are centred on every hop, and the ends are mirrored. */
static hg_value_id cut_frames(hg_builder *b, hg_value_id audio, int64_t samples) {
    const hg_value_id parts[] = {slice(b, audio, HALF, 0), audio,
                                 slice(b, audio, samples - 2, samples - 2 - (HALF - HG_MEL_HOP))};
    hg_value_id x = hg_build_node(b, "pad", "Concat", parts, HG_COUNT(parts), 1);
    hg_build_set_int(b, "axis", -1);
    x = hg_build_apply(b, HG_OP_FRAMES, x, HG_NO_VALUE);
    hg_build_set_int(b, "width", WIDTH);
    hg_build_set_int(b, "hop", HG_MEL_HOP);
    return x;
}

typedef double weight_rule(int64_t row, int64_t column, int64_t columns);

static hg_value_id multiply(hg_builder *b, const char *name, hg_value_id x, int64_t rows, int64_t columns,
                            weight_rule *rule) {
    float *weights = malloc(rows * columns * sizeof *weights);
    if (!weights) {
        hg_build_fail(b, HG_NO_MEMORY, "out of memory for %s", name);
        return HG_NO_VALUE;
    }
    for (int64_t i = 0; i < rows * columns; i++) weights[i] = (float)rule(i / columns, i % columns, columns);
    const hg_value_id matrix = hg_build_constant(b, (hg_tensor){HG_F32, {2, {rows, columns}}, weights});
    free(weights);
    x = hg_build_node(b, name, "MatMul", (hg_value_id[]){x, matrix}, 2, 1);
    if (hg_build_ok(b)) b->graph->nodes[b->graph->node_count - 1].stays_f32 = true;
    return x;
}

/* Row r is for samples r + 1 and WIDTH - r - 1. The last row's are one and the same, and the window is zero at 0. */
static double windowed(double (*wave)(double), int64_t row, int64_t tone) {
    const double turn = 2 * M_PI * (double)(row + 1) / WIDTH;
    return (1 - cos(turn)) / (row + 1 == HALF ? 4 : 2) * wave(turn * (double)tone);
}

static double cosine(int64_t row, int64_t tone, int64_t tones) { return (void)tones, windowed(cos, row, tone); }
static double sine(int64_t row, int64_t tone, int64_t tones) { return (void)tones, windowed(sin, row, tone); }

/* Slaney's scale: even up to 1 kHz, which is 15 mels, and then a factor of 6.4 every 27 mels. */
static double hertz_at(double mel) { return mel < 15 ? mel * 1000 / 15 : 1000 * pow(6.4, (mel - 15) / 27); }

/* A triangle of unit area. */
static double mel_filter(int64_t tone, int64_t bin, int64_t bins) {
    const double spacing = (15 + 27 * log(RATE / 2000.0) / log(6.4)) / (double)(bins + 1);
    const double low = hertz_at(spacing * (double)bin), peak = hertz_at(spacing * (double)(bin + 1));
    const double high = hertz_at(spacing * (double)(bin + 2)), hertz = (double)tone * RATE / WIDTH;
    return fmax(0, fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak))) * 2 / (high - low);
}

static hg_value_id power_spectrum(hg_builder *b, hg_value_id frames) {
    const hg_value_id rising = slice(b, frames, 1, HALF + 1), falling = slice(b, frames, WIDTH - 1, HALF - 1);
    hg_value_id real = multiply(b, "log_mel.cosines", hg_build_apply(b, "Add", rising, falling), HALF, TONES, cosine);
    hg_value_id imaginary = multiply(b, "log_mel.sines", hg_build_apply(b, "Sub", rising, falling), HALF, TONES, sine);
    real = hg_build_apply(b, "Mul", real, real);
    return hg_build_apply(b, "Add", real, hg_build_apply(b, "Mul", imaginary, imaginary));
}

hg_value_id hg_build_log_mel(hg_builder *b, hg_value_id audio, int64_t samples, int64_t bins) {
    hg_value_id x = power_spectrum(b, cut_frames(b, audio, samples));
    x = multiply(b, "log_mel.filters", x, TONES, bins, mel_filter);
    /* (log10(x) + 4) / 4, in which 80 dB are 2. */
    x = hg_build_apply(b, "Log", hg_build_apply(b, "Max", x, hg_build_real(b, 1e-10f)), HG_NO_VALUE);
    x = hg_build_apply(b, "Mul", x, hg_build_real(b, (float)(M_LOG10E / 4)));
    x = hg_build_apply(b, "Add", x, hg_build_real(b, 1));
    const hg_value_id peak = hg_build_apply(b, "ReduceMax", x, hg_build_integers(b, (int64_t[]){1, 2}, 2));
    return hg_build_apply(b, "Max", x, hg_build_apply(b, "Sub", peak, hg_build_real(b, 2)));
}
