/* Takes from rows' sums what they should be, going by the words that the kernels multiply. Include a vec header first.
 */
#pragma once

#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/tile.h"

typedef vf row_pairs[2][HG_TILE_ROWS];

/* A vector of words, or with `is_ragged` only the first `count` of them. */
typedef struct {
    int64_t offset_bytes, count;
    const char *planes;
    bool is_ragged;
} word_run;

static HG_INLINE vf load_run(const char *from, const word_run run) {
    return opaque(run.is_ragged ? vf_load_first((const float *)from, run.count) : load_words(from));
}

/* The planes have room for a whole vector after any word. */
static HG_INLINE void add_run(const hg_row_check *c, const char *const rows[HG_TILE_ROWS], const word_run run,
                              row_pairs sums, const tile_format format, const bool wants_second) {
    const bool is_whole = format.precision == HG_PRECISION_INT8;
    const int pairs = is_whole ? 1 : format.depth;
    HG_UNROLL for (int i = 0; i < pairs; i++) {
        const char *pair = run.planes + 2 * i * c->plane_bytes;
        const vf first = is_whole ? format.load(pair) : load_words(pair);
        const vf second = is_whole ? format.load(pair + c->plane_bytes) : load_words(pair + c->plane_bytes);
        HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) {
            vf x = load_run(rows[r] + run.offset_bytes, run);
            if (!is_whole && format.depth == 2) x = (vf)(i ? (vbits)x & 0xffff0000u : (vbits)x << 16);
            sums[0][r] = is_whole ? format.multiply_add(x, first, sums[0][r]) : vf_fma(x, first, sums[0][r]);
            if (!wants_second) continue;
            sums[1][r] = is_whole ? format.multiply_add(x, second, sums[1][r]) : vf_fma(vf_abs(x), second, sums[1][r]);
        }
    }
}

/* Adds the rows' products with two planes, or with two for each value of a word. A short tile repeats its first row. */
static HG_INLINE void add_segments(const hg_row_check *c, const char *planes, row_pairs sums, const tile_format format,
                                   const bool wants_second) {
    const int64_t word_bytes = format.precision == HG_PRECISION_INT8 ? format.lane_bytes : HG_WORD_BYTES;
    const char *rows[HG_TILE_ROWS];
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) rows[r] = c->row_starts[r < c->rows ? r : 0];
    for (const hg_segment *s = c->segments, *end = s + c->segment_count; s < end; s++) {
        word_run run = {s->offset_bytes, s->words, planes, false};
        for (; run.count >= VF_LANES; run.count -= VF_LANES) {
            add_run(c, rows, run, sums, format, wants_second);
            run.offset_bytes += VF_LANES * HG_WORD_BYTES, run.planes += VF_LANES * word_bytes;
        }
        run.is_ragged = true;
        if (run.count) add_run(c, rows, run, sums, format, wants_second);
        planes = run.planes + run.count * word_bytes;
    }
}

static HG_INLINE bool is_small(const hg_row_check *c, vf differences, vf sizes, int64_t count) {
    const vf spare = sizes * c->doubtful - vf_abs(differences);
    return vmask_all(vf_less_equal(vf_zero(), vf_select(vmask_first(hg_min(count, VF_LANES)), spare, vf_zero())));
}

/* Returns whether every row's difference is small. */
static HG_INLINE bool expect_sized(const hg_row_check *c, const tile_format format, const bool is_by_lanes) {
    row_pairs sums;
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) {
        sums[0][r] = vf_load(c->row_lanes + r * VF_LANES);
        sums[1][r] = is_by_lanes ? vf_abs(sums[0][r]) : vf_zero();
    }
    add_segments(c, c->planes, sums, format, !is_by_lanes);
    const folded_rows differences = fold_rows(sums[0], false), sizes = fold_rows(sums[1], false);
    store_rows(c->differences, differences, c->rows), store_rows(c->sizes, sizes, c->rows);
    return is_small(c, differences.first, sizes.first, c->rows) &&
           (c->rows <= VF_LANES || is_small(c, differences.second, sizes.second, c->rows - VF_LANES));
}

/* A row's size takes twice the work of x.s, which a narrow layer feels. But it is no less than the magnitudes of the
 * row's lanes together, and a difference that is small even beside those needs no more. */
static HG_INLINE void expect_reals(const hg_row_check *c, const tile_format format) {
    if (!c->has_whole_rows || !expect_sized(c, format, true)) expect_sized(c, format, false);
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) vf_store(c->row_lanes + r * VF_LANES, vf_zero());
}

/* Adds the rows' products with the digits of this plane and the next. */
static HG_INLINE void add_digits(const hg_row_check *c, vf totals[HG_TILE_ROWS], const tile_format format,
                                 const int plane) {
    row_pairs sums;
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) sums[0][r] = plane ? vf_zero() : totals[r], sums[1][r] = vf_zero();
    add_segments(c, c->planes + plane * c->plane_bytes, sums, format, true);
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) {
        const vbits both = (vbits)sums[0][r] + ((vbits)sums[1][r] << 8);
        totals[r] = (vf)(plane ? (vbits)totals[r] + (both << 8 * plane) : both);
    }
}

static HG_INLINE void expect_wholes(const hg_row_check *c, const tile_format format) {
    vf totals[HG_TILE_ROWS];
    take_lanes(c->row_lanes, totals);
    add_digits(c, totals, format, 0);
    if (__builtin_expect(c->whole_planes > 2, 0)) add_digits(c, totals, format, 2);
    uint32_t zeros[HG_TILE_ROWS], any = 0;
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) any |= zeros[r] = c->row_quanta[r < c->rows ? r : 0].zero;
    if (any) {
        const uint32_t total = ((const uint32_t *)c->planes)[-1];
        HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) totals[r] = (vf)((vbits)totals[r] - (vbits){total * zeros[r]});
    }
    store_rows(c->differences, fold_rows(totals, true), c->rows);
}

/* A block's products with -s and t, before its scale. */
typedef struct {
    vf sum, size;
} block_sums;

static HG_INLINE block_sums add_values(block_sums sums, vf x, vf s, vf t) {
    return (block_sums){vf_fma(x, s, sums.sum), vf_fma(vf_abs(x), t, sums.size)};
}

static HG_INLINE block_sums add_quantised_block(const char *block, int64_t words, const char *planes,
                                                int64_t plane_bytes, const int depth) {
    const vint zero = (vint)spread_word(block + words * HG_WORD_BYTES + offsetof(hg_quantum, zero)) & 128;
    block_sums sums = {vf_zero(), vf_zero()};
    for (int64_t at = 0; at < words; at += VF_LANES) {
        const int64_t count = hg_min(words - at, VF_LANES);
        const vbits bytes = (vbits)vf_load_first((const float *)block + at, count);
        HG_UNROLL for (int i = 0; i < depth; i++) {
            const vf x = vf_from_int((vint)(bytes >> i * 32 / depth & 0xff) - zero);
            const char *pair = planes + 2 * i * plane_bytes + at * HG_WORD_BYTES;
            sums = add_values(sums, vf_select(vmask_first(count), x, vf_zero()), load_words(pair),
                              load_words(pair + plane_bytes));
        }
    }
    return sums;
}

static HG_INLINE block_sums add_signed_block(const char *block, int64_t words, const char *planes,
                                             int64_t plane_bytes) {
    block_sums sums = {vf_zero(), vf_zero()};
    for (int64_t first = 0; first < words * HG_WORD_BYTES; first += HG_W4_BLOCK) {
        HG_UNROLL for (int i = 0; i < HG_W4_BLOCK; i += VF_LANES) {
            const char *pair = planes + (first + i) * sizeof(float);
            sums = add_values(sums, vf_load_bytes((const int8_t *)block + first + i), load_words(pair),
                              load_words(pair + plane_bytes));
        }
    }
    return sums;
}

/* For w8 and w4, a row at a time, since a decoder often has only one. `depth` is 0 for a blocked layer. */
static HG_INLINE void expect_scaled_rows(const hg_row_check *c, const int depth) {
    const int64_t scale_offset = depth ? offsetof(hg_quantum, scale) : offsetof(hg_block_tail, scale);
    vf found[HG_TILE_ROWS];
    if (depth) take_lanes(c->row_lanes, found);
    for (int r = 0; r < c->rows; r++) {
        vf difference = depth ? found[r] : vf_zero(), size = vf_zero();
        const char *planes = c->planes;
        for (const hg_segment *s = c->segments; s < c->segments + c->segment_count; s++) {
            const char *block = c->row_starts[r] + s->offset_bytes;
            const block_sums sums = depth ? add_quantised_block(block, s->words, planes, c->plane_bytes, depth)
                                          : add_signed_block(block, s->words, planes, c->plane_bytes);
            const vf scale = spread_word(block + s->words * HG_WORD_BYTES + scale_offset);
            difference = vf_fma(sums.sum, scale, difference), size = vf_fma(sums.size, scale, size);
            planes += s->words * (depth ? 1 : HG_WORD_BYTES) * sizeof(float);
        }
        c->differences[r] = vf_sum(difference), c->sizes[r] = vf_sum(size);
    }
}

static HG_INLINE void expect_scaled(const hg_row_check *c, const int depth) {
    c->row_lanes ? expect_scaled_rows(c, depth) : expect_scaled_rows(c, 0);
}
