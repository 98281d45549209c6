/* The transforms of Winograd's F(4x4, 3x3). Include a vec header first. A lane is a channel throughout.
 *
 * Polynomials are evaluated at 0, a, -a, b, -b and infinity. These a and b are exact in binary, and round less than
 * the usual 1 and 2. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

static const float point_a = 0.625f, point_b = 1.5f;

static HG_INLINE vf add_times(vf x, float factor, vf y) { return vf_fma(vf_splat(factor), y, x); }

static HG_INLINE void transform_weights(const vf g[3], vf *to, int step) {
    const float aa = point_a * point_a, bb = point_b * point_b;
    vf even_a = add_times(g[0], aa, g[2]), even_b = add_times(g[0], bb, g[2]);
    to[0] = g[0] / (aa * bb);
    to[step] = add_times(even_a, point_a, g[1]) / (2 * aa * (aa - bb));
    to[2 * step] = add_times(even_a, -point_a, g[1]) / (2 * aa * (aa - bb));
    to[3 * step] = add_times(even_b, point_b, g[1]) / (2 * bb * (bb - aa));
    to[4 * step] = add_times(even_b, -point_b, g[1]) / (2 * bb * (bb - aa));
    to[5 * step] = g[2];
}

static HG_INLINE void transform_inputs(const vf d[HG_PATCH_SIDE], vf *to, int step) {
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

static HG_INLINE void transform_sums(const vf m[HG_PATCH_SIDE], vf *to, int step) {
    const float aa = point_a * point_a, bb = point_b * point_b;
    vf even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[step] = add_times(odd_a * point_a, point_b, odd_b);
    to[2 * step] = add_times(even_a * aa, bb, even_b);
    to[3 * step] = add_times(add_times(m[5], aa * point_a, odd_a), bb * point_b, odd_b);
}

static void winograd_weights(const float *from, float *to, int64_t tap_floats) {
    for (int64_t at = 0; at < tap_floats; at += VF_LANES) {
        vf columns[HG_PATCH_SIDE][3], line[HG_PATCH_SIDE];
        for (int y = 0; y < 3; y++) {
            for (int x = 0; x < 3; x++) line[x] = vf_load(from + (3 * y + x) * tap_floats + at);
            transform_weights(line, &columns[0][y], 3);
        }
        for (int x = 0; x < HG_PATCH_SIDE; x++) {
            transform_weights(columns[x], line, 1);
            for (int y = 0; y < HG_PATCH_SIDE; y++) vf_store(to + (x * HG_PATCH_SIDE + y) * tap_floats + at, line[y]);
        }
    }
}

static void winograd_input(const float *const pixels[HG_PATCH_POINTS], int64_t channels, float *to, int64_t stride) {
    for (int64_t c = 0; c < channels; c += VF_LANES) {
        vf columns[HG_PATCH_SIDE][HG_PATCH_SIDE], line[HG_PATCH_SIDE];
        const int64_t count = hg_min(VF_LANES, channels - c);
        for (int y = 0; y < HG_PATCH_SIDE; y++) {
            HG_UNROLL for (int x = 0; x < HG_PATCH_SIDE; x++) {
                line[x] = vf_load_first(pixels[y * HG_PATCH_SIDE + x] + c, count);
            }
            transform_inputs(line, &columns[0][y], HG_PATCH_SIDE);
        }
        for (int x = 0; x < HG_PATCH_SIDE; x++) {
            transform_inputs(columns[x], line, 1);
            HG_UNROLL for (int y = 0; y < HG_PATCH_SIDE; y++) {
                vf_store(to + (x * HG_PATCH_SIDE + y) * stride + c, line[y]);
            }
        }
    }
}

static void winograd_output(const hg_patch *patch) {
    const hg_patch p = *patch;
    for (int64_t c = 0; c < p.channels; c += VF_LANES) {
        vf rows[HG_PATCH_OUTPUTS][HG_PATCH_SIDE], line[HG_PATCH_SIDE];
        for (int x = 0; x < HG_PATCH_SIDE; x++) {
            HG_UNROLL for (int y = 0; y < HG_PATCH_SIDE; y++) {
                line[y] = vf_load(p.sums + (x * HG_PATCH_SIDE + y) * p.sums_stride + c);
            }
            transform_sums(line, &rows[0][x], HG_PATCH_SIDE);
        }
        for (int y = 0; y < p.size[0]; y++) {
            transform_sums(rows[y], line, 1);
            for (int x = 0; x < p.size[1]; x++) {
                int64_t pixel = y * p.image_width + x;
                vf value = line[x] + vf_load(p.bias + c);
                if (p.residual) value += vf_load_upto(p.residual + pixel * p.residual_stride + c, p.channels - c);
                vf_store_upto(p.out + pixel * p.out_stride + c, vf_max(vf_splat(p.least), value), p.channels - c);
            }
        }
    }
}
