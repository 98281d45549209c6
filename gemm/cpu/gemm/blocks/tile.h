/* The block kernel, as a template over the vector width and the multiplying instruction. Include a vec header first,
 * and define these:
 *   SUMS_PAIRS                                  whether a lane holds two sums of 16 bits, and not one of 32
 *   HAS_SIGNED_WEIGHTS                          whether the instruction takes signed bytes on both sides
 *   LOADED_WORDS                                of a row at once: 1, spread over the lanes, or one to each lane
 *   vf multiply_add(vf weights, vf activations, int lane, vf sums)
 *   vf look_up(sixteen_bytes table, vf nibbles)            for each byte
 *   vf load_scales(const char *from, bool is_w4)           a vector of columns' block scales, for `scale_sums`
 *   vf scale_sums(vf sums, vf scales)           as floats */
#pragma once

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_COLUMNS = PANEL_VECTORS * VF_LANES,
    /* Sums of 16 bits hold as much as accuracy allows, and can have a scale each. One of 32 has a single scale. */
    W8_BLOCK = SUMS_PAIRS ? HG_SPAN / 2 : HG_SPAN,
    W4_BLOCK = SUMS_PAIRS ? 2 * HG_W4_BLOCK : HG_W4_BLOCK,
    W8_ZERO = HAS_SIGNED_WEIGHTS ? 0 : HG_W8_ZERO,
    W4_ZERO = HAS_SIGNED_WEIGHTS ? 0 : HG_W4_ZERO,
};

/* All of it is constant wherever it is used. */
typedef struct {
    bool is_w4, reads_nibbles;
    int rows;
} tile_shape;

typedef uint8_t vf_bytes __attribute__((vector_size(sizeof(vf))));
typedef vf tile_sums[HG_TILE_ROWS][PANEL_VECTORS];

static HG_INLINE int block_of(const bool is_w4) { return is_w4 ? W4_BLOCK : W8_BLOCK; }
static HG_INLINE int scales_of(const bool is_w4) { return is_w4 ? W4_BLOCK / HG_W4_BLOCK : 1; }
static HG_INLINE int staged_bytes_of(const bool is_w4) { return block_of(is_w4) + (int)sizeof(hg_block_tail); }

static HG_INLINE int zero_of(const bool is_w4) { return is_w4 ? W4_ZERO : W8_ZERO; }

static HG_INLINE vf look_up_levels(vf_bytes nibbles) {
    sixteen_bytes levels;
    memcpy(&levels, hg_w4_levels, sizeof levels);
    return look_up(levels - (uint8_t)(HG_W4_ZERO - zero_of(true)), (vf)nibbles);
}

static HG_INLINE void load_weights(const char *from, vf weights[PANEL_VECTORS], const bool reads_nibbles) {
    const vf first = opaque(load_words(from));
    if (reads_nibbles) {
        weights[0] = look_up_levels((vf_bytes)first & 0xf);
        weights[1] = look_up_levels((vf_bytes)first >> 4);
    } else {
        weights[0] = first, weights[1] = opaque(load_words(from + sizeof(vf)));
    }
}

static void unpack(const char *nibbles, int64_t bytes, char *to) {
    for (int64_t at = 0; at < bytes; at += sizeof(vf)) {
        vf weights[PANEL_VECTORS];
        load_weights(nibbles + at, weights, true);
        HG_UNROLL for (int v = 0; v < PANEL_VECTORS; v++) vf_store((float *)(to + 2 * at) + v * VF_LANES, weights[v]);
    }
}

static HG_INLINE int word_bytes_of(const tile_shape shape) {
    return (shape.reads_nibbles ? 1 : PANEL_VECTORS) * (int)sizeof(vf);
}

static HG_INLINE void add_block(const char *activations, const char *weights, const char *scales, tile_sums totals,
                                const tile_shape shape) {
    const int block = block_of(shape.is_w4), row_bytes = staged_bytes_of(shape.is_w4);
    tile_sums sums;
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        sums[r][0] = sums[r][1] =
            HAS_SIGNED_WEIGHTS ? vf_zero() : opaque(spread_word(activations + r * row_bytes + block));
    }
    vf row_words[HG_TILE_ROWS];
    HG_UNROLL for (int word = 0; word < block / HG_WORD_BYTES; word++) {
        vf column_words[PANEL_VECTORS];
        load_weights(weights + word * word_bytes_of(shape), column_words, shape.reads_nibbles);
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            const char *from = activations + r * row_bytes + word * HG_WORD_BYTES;
            if (word % LOADED_WORDS == 0) row_words[r] = LOADED_WORDS == 1 ? spread_word(from) : load_words(from);
            HG_UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                sums[r][v] = multiply_add(column_words[v], row_words[r], word % LOADED_WORDS, sums[r][v]);
            }
        }
    }
    vf block_scales[PANEL_VECTORS];
    HG_UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        block_scales[v] = load_scales(scales + v * VF_LANES * scales_of(shape.is_w4), shape.is_w4);
    }
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        vf scale = spread_word(activations + r * row_bytes + block + offsetof(hg_block_tail, scale));
        HG_UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            totals[r][v] = vf_fma(scale_sums(sums[r][v], block_scales[v]), scale, totals[r][v]);
        }
    }
}

/* A tile with few fellows has long steps, and waits for memory. */
static HG_INLINE void fetch_upcoming(const char *from, int64_t bytes) {
    if (bytes >= HG_STREAM_STEP_BYTES)
        for (int64_t at = 0; at < bytes; at += HG_STREAM_STEP_BYTES) hg_fetch_stream(from + at);
    else
        for (int64_t at = 0; at < bytes; at += HG_LINE_BYTES) __builtin_prefetch(from + at, 0, 2);
}

static HG_INLINE void add_blocks(const hg_block_tile *t, tile_sums out, const tile_shape shape) {
    tile_sums totals;
    HG_UNROLL for (int r = 0; r < shape.rows; r++) totals[r][0] = totals[r][1] = vf_zero();
    const char *activations = t->activations, *weights = t->weights, *upcoming = t->upcoming;
    const char *scales = t->panel + PANEL_COLUMNS * sizeof(float);
    const int64_t step_bytes = t->upcoming_step_bytes, stride_bytes = t->block_stride_bytes;
    for (int64_t left = t->blocks; left > 0; left--) {
        fetch_upcoming(upcoming, step_bytes);
        add_block(activations, weights, scales, totals, shape);
        activations += stride_bytes, upcoming += step_bytes;
        weights += block_of(shape.is_w4) / HG_WORD_BYTES * word_bytes_of(shape);
        scales += PANEL_COLUMNS * scales_of(shape.is_w4);
    }
    HG_UNROLL for (int r = 0; r < shape.rows; r++) out[r][0] = totals[r][0], out[r][1] = totals[r][1];
}

static HG_INLINE void add_rows(const hg_block_tile *t, tile_sums totals, const bool is_w4, const bool reads_nibbles) {
    switch (t->rows) {
    case 1: add_blocks(t, totals, (tile_shape){is_w4, reads_nibbles, 1}); break;
    case 2: add_blocks(t, totals, (tile_shape){is_w4, reads_nibbles, 2}); break;
    case 3: add_blocks(t, totals, (tile_shape){is_w4, reads_nibbles, 3}); break;
    case 4: add_blocks(t, totals, (tile_shape){is_w4, reads_nibbles, 4}); break;
    case 5: add_blocks(t, totals, (tile_shape){is_w4, reads_nibbles, 5}); break;
    default: add_blocks(t, totals, (tile_shape){is_w4, reads_nibbles, HG_TILE_ROWS}); break;
    }
}

static HG_INLINE void fetch_rows(const float *data, int64_t stride, int rows) {
    for (int r = 0; r < rows; r++, data += stride) {
        HG_UNROLL for (size_t at = 0; at < PANEL_COLUMNS * sizeof *data; at += HG_LINE_BYTES) {
            __builtin_prefetch((const char *)data + at);
        }
    }
}

/* `count` lanes each of some vectors, from vector `from` on. */
static HG_INLINE void finish_vectors(const hg_block_tile *tile, tile_sums totals, int from, const int vectors,
                                     const int64_t count) {
    const hg_block_tile t = *tile;
    const int first = from * VF_LANES;
    vf scales[PANEL_VECTORS], biases[PANEL_VECTORS], x[PANEL_VECTORS];
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        scales[v] = vf_load((const float *)t.panel + first + v * VF_LANES);
        biases[v] = t.bias ? vf_load(t.bias + first + v * VF_LANES) : vf_zero();
    }
    for (int r = 0; r < t.rows; r++) {
        float *out = t.out + r * t.out_stride + first;
        HG_UNROLL for (int v = 0; v < vectors; v++) x[v] = vf_fma(totals[r][from + v], scales[v], biases[v]);
        if (t.row_offsets) {
            HG_UNROLL for (int v = 0; v < vectors; v++) x[v] += t.row_offsets[r];
        }
        if (t.is_gated) {
            HG_UNROLL for (int v = 0; v < vectors; v++) x[v] *= vf_load_upto(out + v * VF_LANES, count);
        }
        if (t.residual) {
            const float *residual = t.residual + r * t.residual_stride + first;
            HG_UNROLL for (int v = 0; v < vectors; v++) x[v] += vf_load_upto(residual + v * VF_LANES, count);
        }
        HG_UNROLL for (int v = 0; v < vectors; v++)
            vf_store_upto(out + v * VF_LANES, vf_max(vf_splat(t.least), x[v]), count);
    }
}

static HG_INLINE void add_to_row_lanes(const hg_block_tile *t, tile_sums totals) {
    const vf first = load_words(t->panel), second = load_words(t->panel + sizeof(vf));
    float *lanes = t->row_lanes;
    for (int r = 0, rows = t->rows; r < rows; r++, lanes += VF_LANES)
        vf_store(lanes, vf_fma(totals[r][0], first, totals[r][1] * second) + vf_load(lanes));
}

static HG_INLINE void run_tile(const hg_block_tile *t, const bool is_w4) {
    fetch_rows(t->out, t->out_stride, t->rows);
    if (t->residual) fetch_rows(t->residual, t->residual_stride, t->rows);
    tile_sums totals;
    if (is_w4 && !t->is_unpacked)
        add_rows(t, totals, true, true);
    else
        add_rows(t, totals, is_w4, false);
    if (t->row_lanes) add_to_row_lanes(t, totals);
    if (t->columns == PANEL_COLUMNS)
        finish_vectors(t, totals, 0, PANEL_VECTORS, VF_LANES);
    else
        for (int v = 0; v * VF_LANES < t->columns; v++) finish_vectors(t, totals, v, 1, t->columns - v * VF_LANES);
}

/* A round is one block. */
static HG_INLINE int64_t spin_tile(int64_t rounds, const bool is_w4) {
    enum { CHAINS = HG_TILE_ROWS * PANEL_VECTORS };
    vf sums[CHAINS], factor = vf_zero();
    for (int64_t round = 0; round < rounds; round++) {
        HG_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = factor = opaque(factor);
        HG_UNROLL for (int word = 0; word < block_of(is_w4) / HG_WORD_BYTES; word++) {
            HG_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = multiply_add(factor, factor, 0, sums[i]);
        }
        HG_UNROLL for (int i = 0; i < CHAINS; i++) use_vector(vf_fma(scale_sums(sums[i], factor), factor, factor));
    }
    return rounds * block_of(is_w4) * CHAINS * VF_LANES;
}
