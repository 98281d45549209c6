/* The transforms of Winograd's F(4x4, 3x3) and F(2x2, 3x3). Include a vec header first. A lane is a channel throughout.
 *
 * The small patch evaluates polynomials at 0, 1, -1 and infinity, and the large one at 0, a, -a, b, -b and infinity.
 * These a and b are exact in binary, and round less than the usual 1 and 2. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

static const float point_a = 0.625f, point_b = 1.5f;

static HG_INLINE vf add_times(vf x, float factor, vf y) { return vf_fma(vf_splat(factor), y, x); }

static HG_INLINE void transform_weights(const vf g[3], vf *to, int step, const int side) {
    if (side == HG_SMALL_PATCH_SIDE) {
        to[0] = g[0], to[3 * step] = g[2];
        to[step] = (g[0] + g[2] + g[1]) * 0.5f, to[2 * step] = (g[0] + g[2] - g[1]) * 0.5f;
        return;
    }
    const float aa = point_a * point_a, bb = point_b * point_b;
    vf even_a = add_times(g[0], aa, g[2]), even_b = add_times(g[0], bb, g[2]);
    to[0] = g[0] / (aa * bb);
    to[step] = add_times(even_a, point_a, g[1]) / (2 * aa * (aa - bb));
    to[2 * step] = add_times(even_a, -point_a, g[1]) / (2 * aa * (aa - bb));
    to[3 * step] = add_times(even_b, point_b, g[1]) / (2 * bb * (bb - aa));
    to[4 * step] = add_times(even_b, -point_b, g[1]) / (2 * bb * (bb - aa));
    to[5 * step] = g[2];
}

static HG_INLINE void transform_inputs(const vf d[HG_PATCH_SIDE], vf *to, int step, const int side) {
    if (side == HG_SMALL_PATCH_SIDE) {
        to[0] = d[0] - d[2], to[step] = d[1] + d[2], to[2 * step] = d[2] - d[1], to[3 * step] = d[3] - d[1];
        return;
    }
    const float aa = point_a * point_a, bb = point_b * point_b;
    vf even_a = add_times(d[4], -bb, d[2]), odd_a = add_times(d[3], -bb, d[1]);
    vf even_b = add_times(d[4], -aa, d[2]), odd_b = add_times(d[3], -aa, d[1]);
    to[0] = add_times(add_times(d[4], -(aa + bb), d[2]), aa * bb, d[0]);
    to[step] = add_times(even_a, point_a, odd_a);
    to[2 * step] = add_times(even_a, -point_a, odd_a);
    to[3 * step] = add_times(even_b, point_b, odd_b);
    to[4 * step] = add_times(even_b, -point_b, odd_b);
    to[5 * step] = add_times(add_times(d[5], -(aa + bb), d[3]), aa * bb, d[1]);
}

static HG_INLINE void transform_sums(const vf m[HG_PATCH_SIDE], vf *to, int step, const int side) {
    if (side == HG_SMALL_PATCH_SIDE) {
        to[0] = m[0] + m[1] + m[2], to[step] = m[1] - m[2] + m[3];
        return;
    }
    const float aa = point_a * point_a, bb = point_b * point_b;
    vf even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[step] = add_times(odd_a * point_a, point_b, odd_b);
    to[2 * step] = add_times(even_a * aa, bb, even_b);
    to[3 * step] = add_times(add_times(m[5], aa * point_a, odd_a), bb * point_b, odd_b);
}

static void winograd_weights(int side, const float *from, float *to, int64_t tap_floats) {
    for (int64_t at = 0; at < tap_floats; at += VF_LANES) {
        vf columns[HG_PATCH_SIDE][3], line[HG_PATCH_SIDE];
        for (int y = 0; y < 3; y++) {
            for (int x = 0; x < 3; x++) line[x] = vf_load(from + (3 * y + x) * tap_floats + at);
            transform_weights(line, &columns[0][y], 3, side);
        }
        for (int x = 0; x < side; x++) {
            transform_weights(columns[x], line, 1, side);
            for (int y = 0; y < side; y++) vf_store(to + (x * side + y) * tap_floats + at, line[y]);
        }
    }
}

static HG_INLINE void input_vector(const float *const *pixels, int64_t c, int64_t left, float *to, int64_t stride,
                                   const int side) {
    vf columns[HG_PATCH_SIDE][HG_PATCH_SIDE], line[HG_PATCH_SIDE];
    HG_UNROLL for (int y = 0; y < side; y++) {
        HG_UNROLL for (int x = 0; x < side; x++) line[x] = vf_load_upto(pixels[y * side + x] + c, left);
        transform_inputs(line, &columns[0][y], HG_PATCH_SIDE, side);
    }
    to += c;
    HG_UNROLL for (int x = 0; x < side; x++) {
        transform_inputs(columns[x], line, 1, side);
        HG_UNROLL for (int y = 0; y < side; y++, to += stride) vf_store(to, line[y]);
    }
}

static HG_INLINE void input_patch(const float *const *pixels, int64_t channels, float *to, int64_t stride,
                                  const int side) {
    int64_t c = 0;
    for (; c + VF_LANES <= channels; c += VF_LANES) input_vector(pixels, c, VF_LANES, to, stride, side);
    if (c < channels) input_vector(pixels, c, channels % VF_LANES, to, stride, side);
}

static void winograd_input(int side, const float *const *pixels, int64_t channels, float *to, int64_t stride) {
    if (side == HG_PATCH_SIDE)
        input_patch(pixels, channels, to, stride, HG_PATCH_SIDE);
    else
        input_patch(pixels, channels, to, stride, HG_SMALL_PATCH_SIDE);
}

static HG_INLINE void output_vector(const hg_patch *p, int64_t c, int64_t left, const int side) {
    vf rows[HG_PATCH_SIDE - 2][HG_PATCH_SIDE], line[HG_PATCH_SIDE];
    const float *sums = p->sums + c;
    HG_UNROLL for (int x = 0; x < side; x++) {
        HG_UNROLL for (int y = 0; y < side; y++, sums += p->sums_stride) line[y] = vf_load(sums);
        transform_sums(line, &rows[0][x], HG_PATCH_SIDE, side);
    }
    const vf bias = vf_load(p->bias + c), least = vf_splat(p->least);
    HG_UNROLL for (int y = 0; y < side - 2; y++) {
        if (y >= p->size[0]) break;
        transform_sums(rows[y], line, 1, side);
        HG_UNROLL for (int x = 0; x < side - 2; x++) {
            if (x >= p->size[1]) break;
            const int64_t pixel = y * p->image_width + x;
            vf value = line[x] + bias;
            if (p->residual) value += vf_load_upto(p->residual + pixel * p->residual_stride + c, left);
            vf_store_upto(p->out + pixel * p->out_stride + c, vf_max(least, value), left);
        }
    }
}

static void winograd_output(const hg_patch *patch) {
    const hg_patch p = *patch;
    for (int64_t c = 0; c < p.channels; c += VF_LANES) {
        if (p.side == HG_PATCH_SIDE)
            output_vector(&p, c, p.channels - c, HG_PATCH_SIDE);
        else
            output_vector(&p, c, p.channels - c, HG_SMALL_PATCH_SIDE);
    }
}
