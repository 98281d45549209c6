#include "gemm/cpu/gemm/compensation.h"

#include <string.h>

#include "gemm/cpu/gemm/blocks/format.h"

/* So much of an input's mean square, and of a typical one's, is added to its rest. Otherwise errors would be heaped on
 * inputs that the samples happened to leave small. */
static const double damping = 0.02;

static double size_of(const hg_moments *m, const hg_row_layout *layout, int64_t input) {
    return (double)m->sizes[input] * (layout->spreads ? layout->spreads[input % m->channels] : 1);
}

/* A typical input's size counts as one. */
static void fill_rows(const hg_compensation *c, const hg_moments *m, const hg_row_layout *layout) {
    const int64_t inputs = m->taps * m->channels;
    double typical = 0;
    for (int64_t i = 0; i < inputs; i++) typical += size_of(m, layout, i) / (double)inputs;
    for (int64_t row = 0; row < m->taps * layout->tap_rows; row++) {
        c->rests[row] = (float)damping;
        if (row % layout->tap_rows >= m->channels || typical == 0) continue;
        const int64_t input = row / layout->tap_rows * m->channels + row % layout->tap_rows;
        const double size = size_of(m, layout, input) / typical;
        for (int64_t d = 0; d < c->directions; d++)
            c->loadings[row * c->directions + d] = (float)(m->loadings[input * m->directions + d] * size * m->steps[d]);
        c->rests[row] += (float)(size * size * (hg_moments_rest(m, input) + damping));
    }
}

/* What the directions do not explain is shared evenly by a span's rows. */
static void rotate_span(const hg_compensation *c, int64_t first) {
    float span[HG_SPAN], rest = 0;
    for (int64_t d = 0; d < c->directions; d++) {
        float *loadings = c->loadings + first * c->directions + d;
        for (int i = 0; i < HG_SPAN; i++) span[i] = loadings[i * c->directions] * hg_span_sign(i);
        hg_span_mix(span);
        for (int i = 0; i < HG_SPAN; i++) loadings[i * c->directions] = span[i];
    }
    for (int i = 0; i < HG_SPAN; i++) rest += c->rests[first + i];
    for (int i = 0; i < HG_SPAN; i++) c->rests[first + i] = rest;
}

/* From the last row back. `harm` is the quadratic form that prices a drift which only the later rows can undo. */
static void share_out(const hg_compensation *c, int64_t rows, double *harm) {
    const int64_t count = c->directions;
    for (int64_t d = 0; d < count; d++) harm[d * count + d] = 1;
    for (int64_t row = rows - 1; row >= 0; row--) {
        const float *loadings = c->loadings + row * count;
        double pull[HG_MOST_DIRECTIONS] = {0}, cost = c->rests[row];
        for (int64_t d = 0; d < count; d++)
            for (int64_t e = 0; e < count; e++) pull[e] += harm[d * count + e] * loadings[d];
        for (int64_t d = 0; d < count; d++) cost += pull[d] * loadings[d];
        for (int64_t d = 0; d < count; d++) {
            const double share = pull[d] / cost;
            c->shares[row * count + d] = (float)share;
            for (int64_t e = 0; e < count; e++) harm[d * count + e] -= share * pull[e];
        }
    }
}

hg_status hg_compensation_init(hg_compensation *out, const hg_moments *moments, hg_row_layout layout, hg_arena *arena,
                               hg_error *err) {
    const int64_t rows = moments->taps * layout.tap_rows, count = moments->directions;
    float *floats = hg_arena_array(arena, rows, (2 * count + 1) * sizeof *floats, err);
    double *harm = hg_arena_array(arena, count * count, sizeof *harm, err);
    if (!floats || !harm) return HG_NO_MEMORY;
    *out = (hg_compensation){count, floats, floats + rows * count, floats + 2 * rows * count};
    fill_rows(out, moments, &layout);
    for (int64_t first = 0; layout.is_rotated && first < rows; first += HG_SPAN) rotate_span(out, first);
    share_out(out, rows, harm);
    return HG_OK;
}
