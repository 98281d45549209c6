/* Rounding activations and weights for the block kernels. Include tile.h first.
 * Everything is done across vectors: a lane is a span of some row, or a column. */
#pragma once

#include "gemm/cpu/gemm/drift.h"
#include "gemm/cpu/vec/math.h"

/* A scale below this counts as zero. */
static const float least_scale = 0x1p-120f;

static HG_INLINE vf inverse_or_zero(vf x) {
    return vf_select(vf_less(vf_splat(least_scale), vf_abs(x)), 1.0f / x, vf_zero());
}

static HG_INLINE void add_and_subtract(vf x[8]) {
    HG_UNROLL for (int gap = 1; gap < 8; gap *= 2) {
        HG_UNROLL for (int i = 0; i < 8; i++) {
            if (i & gap) continue;
            vf sum = x[i] + x[i + gap];
            x[i + gap] = x[i] - x[i + gap], x[i] = sum;
        }
    }
}

/* Makes a span `gain` times eight times as long. */
static HG_INLINE void rotate(vf *span, const int64_t stride, const float gain) {
    vf x[8];
    HG_UNROLL for (int first = 0; first < HG_SPAN; first += 8) {
        HG_UNROLL for (int i = 0; i < 8; i++) x[i] = span[(first + i) * stride] * (gain * hg_span_sign(first + i));
        add_and_subtract(x);
        HG_UNROLL for (int i = 0; i < 8; i++) span[(first + i) * stride] = x[i];
    }
    for (int first = 0; first < 8; first++) {
        HG_UNROLL for (int i = 0; i < 8; i++) x[i] = span[(first + 8 * i) * stride];
        add_and_subtract(x);
        HG_UNROLL for (int i = 0; i < 8; i++) span[(first + 8 * i) * stride] = x[i];
    }
}

/* The least step with which a block fits signed bytes and, where sums have 16 bits, each half has at most `length`
 * steps before it is rounded. With `bounds_pairs` the two values of a pair also add up to at most 128 steps once they
 * are rounded, so that their products with any unsigned bytes do not saturate. NaN if a value is not finite. */
static HG_INLINE vf choose_step(const vf *x, const int64_t stride, const int block, float length,
                                const bool bounds_pairs) {
    vf largest[2] = {vf_zero(), vf_zero()}, squares[2][2] = {{vf_zero(), vf_zero()}, {vf_zero(), vf_zero()}};
    for (int i = 0; i < block / 2; i += 2) {
        HG_UNROLL for (int half = 0; half < 2; half++) {
            const vf a = x[(half * block / 2 + i) * stride], b = x[(half * block / 2 + i + 1) * stride];
            vf size = vf_max(vf_abs(a), vf_abs(b));
            largest[half] = vf_max(largest[half], bounds_pairs ? vf_max(size, vf_abs(a + b)) : size);
        }
    }
    const vf size = vf_max(largest[0], largest[1]), inverse = inverse_or_zero(size);
    for (int i = 0; i < block / 2; i += 2) {
        HG_UNROLL for (int j = 0; j < 4; j++) {
            vf share = x[(j / 2 * block / 2 + i + j % 2) * stride] * inverse;
            squares[j / 2][j % 2] = vf_fma(share, share, squares[j / 2][j % 2]);
        }
    }
    const vf longest = vf_max_or_nan(squares[0][0] + squares[0][1], squares[1][0] + squares[1][1]);
    return size * vf_max(vf_splat(1.0f / 127), SUMS_PAIRS ? vf_sqrt(longest) / length : longest * 0.0f);
}

/* How long half a block may be, to meet one of `length`, before rounding moves each of its values by up to a half. */
static HG_INLINE float length_to_meet(float length, const int block) {
    return (INT16_MAX - 1) / fmaxf(length, 1) - sqrtf((float)block / 2) / 2;
}

static HG_INLINE vbits word_of(const vbits bytes[HG_WORD_BYTES]) {
    return (bytes[0] & 0xff) | (bytes[1] & 0xff) << 8 | (bytes[2] & 0xff) << 16 | bytes[3] << 24;
}

static HG_INLINE int value_in_word(const int block, int word, const int byte) {
    return byte / 2 * block / 2 + 2 * word + byte % 2;
}

/* Returns the block's `start`. A sum of 32 bits starts from the rounder, which makes it a float. */
static HG_INLINE vbits round_activations(const vf *x, vf step, vf *words, const bool is_w4) {
    const int block = block_of(is_w4);
    const vf inverse = inverse_or_zero(step);
    vbits sums[2] = {{0}, {0}};
    for (int word = 0; word < block / HG_WORD_BYTES; word++) {
        vbits bytes[HG_WORD_BYTES];
        HG_UNROLL for (int i = 0; i < HG_WORD_BYTES; i++) {
            bytes[i] = (vbits)vf_fma(x[value_in_word(block, word, i)], inverse, vf_splat(HG_ROUNDER));
            sums[i / 2] -= bytes[i];
        }
        words[word] = (vf)word_of(bytes);
    }
    const uint32_t zero = zero_of(is_w4);
    if (SUMS_PAIRS) return (sums[0] * zero & 0xffff) | sums[1] * zero << 16;
    return (sums[0] + sums[1] + block * hg_float_bits(HG_ROUNDER)) * zero + hg_float_bits(HG_ROUNDER);
}

/* Where a lane's span comes from, and where its first block goes. */
typedef struct {
    const float *from, *spreads;
    char *to;
} lane_span;

static HG_INLINE void stage_spans(const hg_block_rows *p, const lane_span spans[VF_LANES], int count,
                                  const bool is_w4) {
    enum { SPAN_WORDS = HG_SPAN / HG_WORD_BYTES };
    const int block = block_of(is_w4), block_words = block / HG_WORD_BYTES;
    const int64_t block_stride_bytes = p->tile_rows * staged_bytes_of(is_w4);
    vf x[HG_SPAN], words[SPAN_WORDS];
    for (int first = 0; first < HG_SPAN; first += VF_LANES) {
        vf square[VF_LANES];
        HG_UNROLL for (int i = 0; i < VF_LANES; i++) square[i] = vf_load(spans[i].from + first);
        if (p->spreads) {
            HG_UNROLL for (int i = 0; i < VF_LANES; i++) square[i] *= vf_load(spans[i].spreads + first);
        }
        /* The spans of the next call mostly follow these. */
        HG_UNROLL for (int i = 0; i < VF_LANES * VF_LANES; i += HG_LINE_BYTES / sizeof(float)) {
            __builtin_prefetch(spans[VF_LANES - 1].from + HG_SPAN + first * VF_LANES + i);
        }
        vf_transpose(square);
        HG_UNROLL for (int i = 0; i < VF_LANES; i++) x[first + i] = square[i];
    }
    if (!is_w4) rotate(x, 1, 1.0f / HG_SPAN);
    for (int b = 0; b < HG_SPAN / block; b++) {
        const vf step =
            choose_step(x + b * block, 1, block, length_to_meet(p->weight_length, block), SUMS_PAIRS && !is_w4);
        const vbits start = round_activations(x + b * block, step, words + b * block_words, is_w4);
        for (int i = 0; i < count; i++)
            memcpy(spans[i].to + b * block_stride_bytes + block, &(hg_block_tail){start[i], step[i]},
                   sizeof(hg_block_tail));
    }
    const int piece_bytes = (int)hg_min(block, sizeof(vf));
    HG_UNROLL for (int first = 0; first < SPAN_WORDS; first += VF_LANES) vf_transpose(words + first);
    for (int i = 0; i < count; i++) {
        HG_UNROLL for (int at = 0; at < HG_SPAN; at += piece_bytes) {
            const char *piece = (const char *)&words[at / sizeof(vf) * VF_LANES + i] + at % sizeof(vf);
            memcpy(spans[i].to + at / block * block_stride_bytes + at % block, piece, piece_bytes);
        }
    }
}

static HG_INLINE void stage_rows(const hg_block_rows *p, const bool is_w4) {
    const int64_t row_spans = hg_divide_up(p->channels, HG_SPAN), row_bytes = staged_bytes_of(is_w4);
    const int64_t span_bytes = HG_SPAN / block_of(is_w4) * p->tile_rows * row_bytes;
    float filled[VF_LANES][HG_SPAN];
    for (int64_t row = p->first, span = 0; row < p->end;) {
        lane_span spans[VF_LANES];
        int count = 0;
        for (; count < VF_LANES && row < p->end; count++) {
            const int64_t left = p->channels - span * HG_SPAN, tile = (uint32_t)row / (uint32_t)p->tile_rows;
            spans[count].from = p->from + row * p->from_stride + span * HG_SPAN;
            spans[count].spreads = p->spreads ? p->spreads + span * HG_SPAN : NULL;
            spans[count].to = p->to + (tile * row_spans + span) * span_bytes + (row - tile * p->tile_rows) * row_bytes;
            __builtin_prefetch(spans[count].to, 1), __builtin_prefetch(spans[count].to + HG_LINE_BYTES, 1);
            if (left < HG_SPAN)
                spans[count].from =
                    memcpy(memset(filled[count], 0, sizeof *filled), spans[count].from, left * sizeof(float));
            if (++span == row_spans) span = 0, row++;
        }
        for (int i = count; i < VF_LANES; i++) spans[i] = spans[0];
        stage_spans(p, spans, count, is_w4);
    }
}

/* Two half blocks of this length, rounded, have a product below 2^15. */
static const float w8_length = 179;

/* Which of the levels is nearest to `steps`, counted from the one at zero. The fit errs only close to halfway. */
static HG_INLINE vf level_index(vf steps) {
    static const float terms[] = {2.50162518e-01f, -4.00341217e-04f, -8.28227512e-05f, 2.39850584e-07f,
                                  2.32527348e-08f};
    steps = vf_clamp(steps, -45, 39);
    return vf_fma(steps, vf_polynomial(steps, terms, HG_COUNT(terms)), vf_splat(HG_ROUNDER)) - HG_ROUNDER;
}

static HG_INLINE vf level_at(vf index) {
    static const float terms[] = {3.8f, 0.03f, 0.038125f};
    return vf_fma(index, vf_polynomial(index, terms, HG_COUNT(terms)), vf_splat(HG_ROUNDER)) - HG_ROUNDER;
}

/* The value that is farthest from zero, or NaN if one is not finite. */
static HG_INLINE vf farthest(const vf *x, int count) {
    vf low = vf_zero(), high = vf_zero(), poison = vf_zero();
    for (int i = 0; i < count; i++, x += PANEL_VECTORS)
        low = vf_min(low, *x), high = vf_max(high, *x), poison += *x * 0.0f;
    return vf_select(vf_less(high, -low), low, high) + poison;
}

/* The block's scale, in `units`, that errs least among a few. A large weight's error counts for more. */
static HG_INLINE vf search_scale(const vf *x, vf per_unit) {
    static const float stretches[] = {1, 0.93f, 0.965f, 1.035f, 1.07f, 1.11f, 1.16f};
    vf values[HG_W4_BLOCK], importances[HG_W4_BLOCK], mean_square = vf_zero();
    for (int i = 0; i < HG_W4_BLOCK; i++) {
        values[i] = x[i * PANEL_VECTORS] * per_unit;
        mean_square = vf_fma(values[i], values[i] * (1.0f / HG_W4_BLOCK), mean_square);
    }
    for (int i = 0; i < HG_W4_BLOCK; i++) importances[i] = vf_fma(values[i], values[i], mean_square);
    const vf plain = farthest(x, HG_W4_BLOCK) * per_unit / -(float)HG_W4_ZERO;
    vf best = vf_splat(1), least_error = vf_splat(INFINITY);
    for (size_t s = 0; s < HG_COUNT(stretches); s++) {
        const vf scale = vf_with_sign(vf_clamp(vf_round_small(vf_abs(plain) * stretches[s]), 1, INT8_MAX), plain);
        const vf inverse = 1.0f / scale;
        vf error = vf_zero();
        for (int i = 0; i < HG_W4_BLOCK; i++) {
            vf miss = vf_fma(level_at(level_index(values[i] * inverse)), -scale, values[i]);
            error = vf_fma(miss * miss, importances[i], error);
        }
        best = vf_select(vf_less(error, least_error), scale, best);
        least_error = vf_min(error, least_error);
    }
    return best;
}

/* Rotates a vector of columns in w8, and returns each one's scale: what one of its blocks' scales counts in. */
static HG_INLINE vf prepare_columns(vf *x, int64_t channels, const bool is_w4) {
    vf largest = vf_zero();
    for (int64_t first = 0; first < channels; first += HG_SPAN, x += HG_SPAN * PANEL_VECTORS) {
        if (is_w4) {
            largest = vf_max_or_nan(largest, vf_abs(farthest(x, HG_SPAN)) / (float)HG_W4_ZERO);
            continue;
        }
        rotate(x, PANEL_VECTORS, 1);
        for (int at = 0; at < HG_SPAN; at += W8_BLOCK)
            largest =
                vf_max_or_nan(largest, choose_step(x + at * PANEL_VECTORS, PANEL_VECTORS, W8_BLOCK, w8_length, false));
    }
    /* This leaves room to stretch a scale in w4, and to round it up in w8. */
    return largest / (is_w4 ? 120.0f : 254.5f);
}

/* Moves each weight of half a block to where it should be rounded from. */
static HG_INLINE void compensate(vf *x, vf inverse, drift *d, const bool is_w4) {
    const vf step = inverse_or_zero(inverse), reach = vf_abs(step) * 127.0f;
    for (int i = 0; i < block_of(is_w4) / 2; i++, x += PANEL_VECTORS) {
        const vf weight = *x;
        *x = vf_min(vf_max(drift_aim(d, weight), -reach), reach);
        const vf steps = is_w4 ? level_at(level_index(*x * inverse)) : vf_round_small(*x * inverse);
        drift_add(d, vf_fma(steps, step, -weight));
    }
}

/* Rounds one block of one vector of columns, and returns the greater square length of its halves. */
static HG_INLINE vf round_weights(vf *x, vf per_unit, drift *d, char *scales_to, char *to, int v, const bool is_w4) {
    const int block = block_of(is_w4), last = scales_of(is_w4) - 1;
    vf scales[2], squares[2] = {vf_zero(), vf_zero()};
    for (int i = 0; is_w4 && i <= last; i++) scales[i] = search_scale(x + i * HG_W4_BLOCK * PANEL_VECTORS, per_unit);
    if (!is_w4)
        scales[0] = vf_max(-vf_floor(-choose_step(x, PANEL_VECTORS, block, w8_length, false) * per_unit), vf_splat(1));
    const vf inverses[2] = {per_unit / scales[0], per_unit / scales[last]};
    for (int half = 0; d->by && half < 2; half++)
        compensate(x + half * block / 2 * PANEL_VECTORS, inverses[half], d, is_w4);
    const vbits scale_bytes = ((vbits)(scales[0] + HG_ROUNDER) & 0xff) | (vbits)(scales[last] + HG_ROUNDER) << 8;
    store_narrowed(scales_to + v * VF_LANES * scales_of(is_w4), scale_bytes, scales_of(is_w4), VF_LANES);
    for (int word = 0; word < block / HG_WORD_BYTES; word++) {
        vbits bytes[HG_WORD_BYTES];
        HG_UNROLL for (int i = 0; i < HG_WORD_BYTES; i++) {
            const vf steps = x[value_in_word(block, word, i) * PANEL_VECTORS] * inverses[i / 2];
            const vf code = is_w4 ? level_index(steps) : vf_round_small(steps), value = is_w4 ? level_at(code) : code;
            squares[i / 2] = vf_fma(value, value, squares[i / 2]);
            bytes[i] = (vbits)(code + (HG_ROUNDER + (is_w4 ? 8 : zero_of(false)))) & (is_w4 ? 0xf : 0xff);
        }
        vbits *stored = (vbits *)to + (is_w4 ? word : word * PANEL_VECTORS + v);
        *stored = is_w4 && v ? *stored | word_of(bytes) << 4 : word_of(bytes);
    }
    return vf_max(squares[0], squares[1]);
}

static HG_INLINE float narrow_panel(float *from, int64_t channels, const hg_compensation *compensation, char *panel,
                                    const bool is_w4) {
    const hg_precision precision = is_w4 ? HG_PRECISION_W4 : HG_PRECISION_W8;
    const int block = block_of(is_w4);
    char *scales = panel + PANEL_COLUMNS * sizeof(float);
    char *weights = panel + hg_panel_head_bytes(precision, PANEL_COLUMNS, block, channels);
    vf longest = vf_zero();
    for (int v = 0; v < PANEL_VECTORS; v++) {
        vf *x = (vf *)from + v;
        const vf unit = prepare_columns(x, channels, is_w4), per_unit = inverse_or_zero(unit);
        vf_store((float *)panel + v * VF_LANES, unit);
        drift d;
        drift_begin(&d, compensation);
        for (int64_t b = 0; b < channels / block; b++) {
            vf squares = round_weights(x + b * block * PANEL_VECTORS, per_unit, &d,
                                       scales + b * PANEL_COLUMNS * scales_of(is_w4),
                                       weights + b * hg_panel_weight_bytes(precision, PANEL_COLUMNS, block), v, is_w4);
            longest = vf_max(squares, longest);
        }
    }
    return sqrtf(vf_largest(longest));
}
