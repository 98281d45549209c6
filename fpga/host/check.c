#include "fpga/host/check.h"

#include <float.h>

#include "gemm/cpu/gemm/check/rows.h"

/* In doubles, whole numbers of this size add up exactly. */
static hg_wide_sums expect_row(const hg_fpga_layer *layer, const hg_row_range *range, int64_t row, const double *s) {
    const double *t = s + layer->depth;
    hg_wide_sums sums = {0};
    for (int64_t k = 0; k < layer->depth; k++) {
        const char *strip = range->to + k / HG_CORE_STRIP * range->layout.activation_strip_bytes;
        const int64_t at = row * HG_CORE_STRIP + k % HG_CORE_STRIP;
        double x = layer->mode == HG_CORE_FLOAT ? hg_real_at(strip, HG_BF16, at) : (float)(int8_t)strip[at];
        if (hg_core_has_scales(layer->mode))
            x *= hg_real_at(strip + range->layout.activation_scales_offset, HG_F32, at / HG_CORE_BLOCK);
        sums.sum += x * s[k], sums.size += fabs(x) * t[k];
    }
    return sums;
}

static hg_threshold threshold_of(const hg_fpga_layer *layer, const double *t, const float *scales, int64_t columns) {
    if (layer->mode == HG_CORE_INT8) return (hg_threshold){.largest = INFINITY};
    double magnitude = 0, least_scale = 1;
    for (int64_t k = 0; k < layer->depth; k++) magnitude += t[k];
    for (int64_t c = 0; c < columns; c++)
        if (scales[c] > 0) least_scale = fmin(least_scale, scales[c]);
    /* In floats the core also cuts each product short, before it rounds their sum. */
    const double unit = layer->mode == HG_CORE_FLOAT ? FLT_EPSILON : FLT_EPSILON / 2;
    hg_threshold threshold = hg_threshold_f32(unit, layer->depth, columns, magnitude);
    /* The core's sums lack their columns' scales, and so overflow sooner. */
    threshold.largest *= least_scale;
    return threshold;
}

hg_row_verdict hg_fpga_judge(const hg_fpga_layer *layer, const hg_row_range *range, int64_t band, const void *results) {
    const int64_t index = hg_fpga_band_index(layer, range->group, range->pass, band);
    const int64_t columns = hg_fpga_band_columns(layer, band);
    const double *s = hg_fpga_checksums(layer, index);
    const float *scales = layer->scales + index * HG_BAND_COLUMNS;
    const hg_threshold threshold = threshold_of(layer, s + layer->depth, scales, columns);
    hg_row_verdict verdict = HG_VERDICT_RIGHT;
    for (int64_t row = 0; row < range->count; row++) {
        double found = 0;
        for (int64_t c = 0; c < columns; c++) {
            const int64_t at = (c / HG_CORE_STRIP * range->count + row) * HG_CORE_STRIP + c % HG_CORE_STRIP;
            found += layer->mode == HG_CORE_INT8 ? ((const int32_t *)results)[at]
                                                 : (double)((const float *)results)[at] * scales[c];
        }
        const hg_wide_sums expected = expect_row(layer, range, row, s);
        verdict = hg_verdict_worse(verdict, hg_threshold_judge(&threshold, found - expected.sum, expected.size));
    }
    return verdict;
}
