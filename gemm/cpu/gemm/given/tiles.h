/* The kernel, as a template over the vector width. Include a vec header first, and define
 *   vf add_products(vf unsigned_bytes, vf signed_bytes, vf sums, bool are_nibbles)
 * which adds each lane's four products to its integer sum. */
#pragma once

#include <math.h>

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/given/kernel.h"
#include "gemm/cpu/gemm/kernel.h"
#include "gemm/cpu/gemm/words.h"

enum {
    VECTORS = VF_REGISTERS / 8,
    COLUMNS = VECTORS * VF_LANES,
    ROW_BYTES = VECTORS * sizeof(vf), /* of a panel: its scales, or a word for each column */
    BYTE_ROWS = VF_REGISTERS > 16 ? 6 : 3,
};

typedef vf tile_sums[HG_GIVEN_ROWS][VECTORS];

/* All of it is constant wherever it is used. */
typedef struct {
    int rows, vectors;
    bool has_nibbles;
} tile_shape;

/* `first` is a column. */
static HG_INLINE void begin_sums(const hg_given_tile *t, int first, tile_sums sums, const tile_shape shape) {
    HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
        const int column = first + v * VF_LANES, left = t->resumes ? t->columns - column : 0;
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            sums[r][v] = left > 0 ? vf_load_upto(t->out + r * t->out_stride + column, left) : vf_zero();
        }
    }
}

static HG_INLINE void store_sums(const hg_given_tile *t, int first, tile_sums sums, const tile_shape shape) {
    HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
        const int column = first + v * VF_LANES, left = t->columns - column;
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            if (left > 0) vf_store_upto(t->out + r * t->out_stride + column, sums[r][v], left);
        }
    }
}

/* For each row of a panel in turn. */
static HG_INLINE void fetch_ahead(const char *row) {
    if ((uintptr_t)row % HG_STREAM_STEP_BYTES < ROW_BYTES) hg_fetch_stream(row);
}

static HG_INLINE const char *first_words(const hg_given_layer *layer, const char *block, const bool fetches) {
    if (fetches) fetch_ahead(block);
    if (fetches && layer->has_zeros) fetch_ahead(block + ROW_BYTES);
    return block + (1 + layer->has_zeros) * ROW_BYTES;
}

static HG_INLINE vf zeros_of(const hg_given_layer *layer, const char *block, int v) {
    return layer->has_zeros ? load_words(block + ROW_BYTES + v * sizeof(vf)) : vf_splat(layer->zero);
}

/* A weight is its integer * scale + offset. */
typedef struct {
    vf scales[VECTORS], offsets[VECTORS];
} block_scales;

static HG_INLINE block_scales scales_of(const hg_given_layer *layer, const char *block) {
    block_scales s;
    HG_UNROLL for (int v = 0; v < VECTORS; v++) {
        s.scales[v] = load_words(block + v * sizeof(vf));
        s.offsets[v] = -zeros_of(layer, block, v) * s.scales[v];
    }
    return s;
}

static HG_INLINE vf weights_of(const char *words, const int channel, const int v, const block_scales *s,
                               const bool has_nibbles) {
    const vbits fields = (vbits)load_words(words + v * sizeof(vf)) >> hg_given_shift(channel, has_nibbles);
    return vf_fma(vf_from_int((vint)(fields & (has_nibbles ? 0xfu : 0xffu))), s->scales[v], s->offsets[v]);
}

static HG_INLINE void multiply_integers(const hg_given_tile *t, const tile_shape shape) {
    const hg_given_layer *layer = t->layer;
    const int depth = shape.has_nibbles ? 8 : 4;
    tile_sums sums;
    begin_sums(t, 0, sums, shape);
    const char *a = t->activations, *words = t->weights;
    for (int64_t block = 0; block < t->blocks; block++) {
        const block_scales s = scales_of(layer, words);
        words = first_words(layer, words, true);
        for (int64_t left = layer->block; left > 0; left -= depth, words += ROW_BYTES) {
            fetch_ahead(words);
            HG_UNROLL for (int i = 0; i < depth; i++, a += sizeof(float)) {
                HG_UNROLL for (int v = 0; v < VECTORS; v++) {
                    const vf weights = weights_of(words, i, v, &s, shape.has_nibbles);
                    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
                        sums[r][v] = opaque(vf_fma(spread_word(a + r * t->row_bytes), weights, sums[r][v]));
                    }
                }
            }
        }
    }
    store_sums(t, 0, sums, shape);
}

static HG_INLINE void multiply_few_of(const hg_given_tile *t, const bool has_nibbles) {
    switch (t->rows) {
    case 1: multiply_integers(t, (tile_shape){1, VECTORS, has_nibbles}); break;
    case 2: multiply_integers(t, (tile_shape){2, VECTORS, has_nibbles}); break;
    case 3: multiply_integers(t, (tile_shape){3, VECTORS, has_nibbles}); break;
    default: multiply_integers(t, (tile_shape){HG_GIVEN_FEW_ROWS, VECTORS, has_nibbles}); break;
    }
}

static void multiply_few(const hg_given_tile *t) {
    t->layer->has_nibbles ? multiply_few_of(t, true) : multiply_few_of(t, false);
}

static HG_INLINE void widen_blocks(const hg_given_layer *layer, const char *words, int64_t blocks, float *to,
                                   const bool has_nibbles) {
    const int depth = has_nibbles ? 8 : 4;
    for (int64_t block = 0; block < blocks; block++) {
        const block_scales s = scales_of(layer, words);
        words = first_words(layer, words, true);
        for (int64_t left = layer->block; left > 0; left -= depth, words += ROW_BYTES) {
            fetch_ahead(words);
            HG_UNROLL for (int i = 0; i < depth; i++) {
                HG_UNROLL for (int v = 0; v < VECTORS; v++, to += VF_LANES) {
                    vf_store(to, weights_of(words, i, v, &s, has_nibbles));
                }
            }
        }
    }
}

static void widen(const hg_given_layer *layer, const char *weights, int64_t blocks, float *to) {
    if (layer->has_nibbles)
        widen_blocks(layer, weights, blocks, to, true);
    else
        widen_blocks(layer, weights, blocks, to, false);
}

static HG_INLINE void multiply_floats(const hg_given_tile *t, const int rows) {
    const tile_shape shape = {rows, VECTORS, false};
    tile_sums sums;
    begin_sums(t, 0, sums, shape);
    const char *a[HG_GIVEN_ROWS], *weights = t->weights;
    HG_UNROLL for (int r = 0; r < rows; r++) a[r] = t->activations + r * t->row_bytes;
    const int64_t end = t->blocks * t->layer->block * (int64_t)sizeof(float);
    for (int64_t at = 0; at < end; at += sizeof(float), weights += ROW_BYTES) {
        vf row[VECTORS];
        HG_UNROLL for (int v = 0; v < VECTORS; v++) row[v] = opaque(load_words(weights + v * sizeof(vf)));
        HG_UNROLL for (int r = 0; r < rows; r++) {
            const vf activation = spread_word(a[r] + at);
            HG_UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = vf_fma(activation, row[v], sums[r][v]);
        }
    }
    store_sums(t, 0, sums, shape);
}

static void multiply_wide(const hg_given_tile *t) {
    switch (t->rows) {
    case 1: multiply_floats(t, 1); break;
    case 2: multiply_floats(t, 2); break;
    case 3: multiply_floats(t, 3); break;
    case 4: multiply_floats(t, 4); break;
    case 5: multiply_floats(t, 5); break;
    default: multiply_floats(t, HG_GIVEN_ROWS); break;
    }
}

static HG_INLINE vf load_or_zero(const float *from, int64_t at, int64_t count) {
    return at < count ? vf_load_upto(from + at, count - at) : vf_zero();
}

/* A block's largest value goes to 127. */
static void round_row(const hg_given_layer *layer, const float *from, char *to) {
    const int64_t block = layer->block;
    for (int64_t first = 0; first < layer->channels; first += block, to += block + sizeof(hg_given_tail)) {
        const int64_t count = hg_min(block, layer->channels - first);
        vf sizes = vf_zero(), poison = vf_zero(), sums = vf_zero();
        for (int64_t i = 0; i < count; i += VF_LANES) {
            const vf x = load_or_zero(from + first, i, count);
            sizes = vf_max(sizes, vf_abs(x)), poison += x * 0.0f;
        }
        const float largest = vf_largest(sizes), inverse = largest > 0x1p-120f ? 127 / largest : 0;
        for (int64_t i = 0; i < block; i += VF_LANES) {
            const vf shifted = load_or_zero(from + first, i, count) * inverse + HG_ROUNDER;
            sums += shifted - HG_ROUNDER;
            if (block - i >= VF_LANES)
                store_narrowed(to + i, (vbits)shifted, 1, VF_LANES);
            else
                store_narrowed(to + i, (vbits)shifted, 1, block - i);
        }
        const float sum = vf_sum(sums + poison);
        memcpy(to + block, &(hg_given_tail){isnan(sum) ? NAN : largest / 127, sum}, sizeof(hg_given_tail));
    }
}

static HG_INLINE void add_words(const char *const a[], int64_t at, const vf weights[VECTORS], tile_sums sums,
                                const tile_shape shape) {
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        const vf activation = spread_word(a[r] + at);
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            sums[r][v] = add_products(weights[v], activation, sums[r][v], shape.has_nibbles);
        }
    }
}

/* `block` is moved on to the first of the tile's columns, and `at` is where the rows' block starts. */
static HG_INLINE void add_block(const hg_given_layer *layer, const char *const a[], int64_t at, const char *block,
                                tile_sums totals, const tile_shape shape) {
    tile_sums sums;
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] = opaque(vf_zero());
    }
    const int64_t end = at + layer->block;
    const char *words = first_words(layer, block, shape.vectors == VECTORS);
    do {
        if (shape.vectors == VECTORS) fetch_ahead(words);
        HG_UNROLL for (int half = 0; half <= shape.has_nibbles; half++, at += 4) {
            vf weights[VECTORS];
            HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
                const vbits bytes = (vbits)load_words(words + v * sizeof(vf)) >> 4 * half;
                weights[v] = opaque((vf)(shape.has_nibbles ? bytes & 0x0f0f0f0f : bytes));
            }
            add_words(a, at, weights, sums, shape);
        }
        words += ROW_BYTES;
    } while (at != end);
    HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
        const vf scales = load_words(block + v * sizeof(vf)), zeros = -zeros_of(layer, block, v);
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            const vf sum = spread_word(a[r] + end + offsetof(hg_given_tail, sum));
            const vf steps = vf_fma(zeros, sum, vf_from_int((vint)sums[r][v]));
            totals[r][v] = opaque(vf_fma(steps, scales * spread_word(a[r] + end), totals[r][v]));
        }
    }
}

/* A block's sums and the totals share the registers, so more than two rows take a panel two vectors at a time. */
static HG_INLINE void multiply_byte_rows(const hg_given_tile *t, const int rows, const bool has_nibbles) {
    const tile_shape shape = {rows, rows > 2 ? 2 : VECTORS, has_nibbles};
    const hg_given_layer layer = *t->layer;
    const char *a[HG_GIVEN_ROWS];
    HG_UNROLL for (int r = 0; r < rows; r++) a[r] = t->activations + r * t->row_bytes;
    for (int first = 0; first < t->columns; first += shape.vectors * VF_LANES) {
        tile_sums totals;
        begin_sums(t, first, totals, shape);
        const char *weights = t->weights + first * sizeof(float);
        for (int64_t at = 0; at < t->row_bytes; at += layer.block + (int64_t)sizeof(hg_given_tail)) {
            add_block(&layer, a, at, weights, totals, shape);
            weights += layer.block_bytes;
        }
        store_sums(t, first, totals, shape);
    }
}

static HG_INLINE void multiply_bytes_of(const hg_given_tile *t, const bool has_nibbles) {
    if (t->rows == 1)
        multiply_byte_rows(t, 1, has_nibbles);
    else if (t->rows == 2)
        multiply_byte_rows(t, 2, has_nibbles);
    else if (BYTE_ROWS > 3 && t->rows == 3)
        multiply_byte_rows(t, 3, has_nibbles);
    else if (BYTE_ROWS > 4 && t->rows == 4)
        multiply_byte_rows(t, 4, has_nibbles);
    else if (BYTE_ROWS > 5 && t->rows == 5)
        multiply_byte_rows(t, 5, has_nibbles);
    else
        multiply_byte_rows(t, BYTE_ROWS, has_nibbles);
}

static void multiply_bytes(const hg_given_tile *t) {
    t->layer->has_nibbles ? multiply_bytes_of(t, true) : multiply_bytes_of(t, false);
}

static void finish(float *sums, const float *bias, const float *residual, int64_t count) {
    for (int64_t c = 0; c < count; c += VF_LANES) {
        const vf x = vf_load_upto(sums + c, count - c) + vf_load(bias + c);
        vf_store_upto(sums + c, residual ? x + vf_load_upto(residual + c, count - c) : x, count - c);
    }
}

#define GIVEN_KERNEL(features)                                                                                         \
    { features, COLUMNS, BYTE_ROWS, multiply_few, widen, multiply_wide, round_row, multiply_bytes, finish }
