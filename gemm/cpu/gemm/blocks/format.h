/* The kernels of plain layers in w8 and w4, and the layouts that they read.
 *
 * Channels are cut into blocks, and each block of a row is rounded to signed bytes with a scale of its own. A weight is
 * a byte that stands for (byte - zero) * its block's scale * its column's; on Arm it is signed, with no zero. A block's
 * scale is a small whole number. In w4 a nibble picks the byte from a table. In w8 both operands are first rotated, a
 * span at a time, by a Hadamard matrix, which leaves their products as they were and spreads an outlier over its span.
 *
 * Without a dot product, each half of a block is summed in 16 bits. That is exact, since a dot product is at most the
 * product of two lengths, and the scales are chosen to keep that product below 2^15. Integer sums are scaled and added
 * in the order of the blocks, so an output's bits do not depend on the tile that makes it.
 *
 * Word i of a block holds values 2i and 2i + 1 of its first half, and then the same of its second.
 * A panel is two vectors wide: its columns' f32 scales, its blocks' scales as [block][column] bytes, and from the next
 * cache line its weights as [word][column]. In w4 the second vector lies in the high nibbles of the first. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

enum {
    HG_SPAN = 64, /* channels are filled out to a multiple of it */
    HG_W4_BLOCK = 32,
    HG_W8_ZERO = 128,
    HG_W4_ZERO = 48
};

/* A block's largest weight lies at or near the first of these. They are a cubic, rounded, that was fitted for the least
 * squared error on bell-shaped blocks: a fifth less than even steps have. */
static const uint8_t hg_w4_levels[16] = {0, 10, 18, 25, 31, 36, 40, 44, 48, 52, 56, 61, 66, 73, 80, 89};

typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

/* Follows each block of activations. The integer sums begin at `start`, which takes away the weights' zero. The scale
 * is NaN if the block has a value that is not finite. */
typedef struct {
    uint32_t start;
    float scale;
} hg_block_tail;

/* Rows of f32 on their way into blocks, which lie as [tile][block][row of the tile]. */
typedef struct {
    const float *from;
    int64_t from_stride, first, end, channels;
    char *to;
    int64_t tile_rows;
    float weight_length;  /* the greatest of any half block, in steps */
    const float *spreads; /* what each channel is multiplied by, filled out to whole spans; or NULL */
} hg_block_rows;

/* Up to HG_TILE_ROWS rows against one panel. */
typedef struct {
    int rows, columns;
    const char *activations;
    int64_t block_stride_bytes, blocks;
    const char *panel, *weights;
    bool is_unpacked;     /* `weights` is not the panel's nibbles, but bytes that `unpack` made of them */
    const char *upcoming; /* fetched into the cache on the way, moving on by `upcoming_step_bytes` for each block */
    int64_t upcoming_step_bytes;
    float *out;
    int64_t out_stride;
    float *row_lanes; /* as in an hg_tile; the sums have their columns' scales */

    /* out = max(least, ((sum + bias) + row_offset) * (is_gated ? out : 1) + residual). Each pointer may be NULL. */
    bool is_gated;
    float least;
    const float *bias, *row_offsets, *residual;
    int64_t residual_stride;
} hg_block_tile;

struct hg_block_kernel {
    hg_precision precision;
    int columns, block;
    int block_scales; /* two if each half of a block has its own, side by side */
    int zero;         /* the weight byte that stands for nothing */
    void (*tile)(const hg_block_tile *tile);
    void (*unpack)(const char *nibbles, int64_t bytes, char *to);
    void (*stage)(const hg_block_rows *rows);
    /* Makes a panel of f32 [channels][columns], which it changes. Returns the greatest length of a half block. The
     * compensation may be NULL. */
    float (*narrow)(float *from, int64_t channels, const hg_compensation *compensation, char *panel);
    int64_t (*spin)(int64_t rounds);
};

/* `channels` is a multiple of the span in these two. */
static inline int64_t hg_panel_head_bytes(hg_precision precision, int64_t columns, int64_t block, int64_t channels) {
    const int64_t scales = channels / (precision == HG_PRECISION_W4 ? HG_W4_BLOCK : block);
    return hg_round_up(columns * ((int64_t)sizeof(float) + scales), HG_LINE_BYTES);
}

static inline int64_t hg_panel_weight_bytes(hg_precision precision, int64_t columns, int64_t channels) {
    return columns * channels / (precision == HG_PRECISION_W4 ? 2 : 1);
}

/* Where in its block's words a value lies. */
static inline int hg_block_byte(int block, int at) {
    const int half = block / 2;
    return at % half / 2 * HG_WORD_BYTES + at / half * 2 + at % 2;
}

/* The rotation begins by negating some channels, or it would gather values of one sign into an outlier. */
static inline float hg_span_sign(int at) { return 0x9e3779b97f4a7c15u >> at & 1 ? -1.0f : 1.0f; }

/* The rest of the rotation, which makes a span eight times as long. */
static inline void hg_span_mix(float span[HG_SPAN]) {
    for (int gap = 1; gap < HG_SPAN; gap *= 2) {
        for (int i = 0; i < HG_SPAN; i++) {
            if (i & gap) continue;
            const float sum = span[i] + span[i + gap];
            span[i + gap] = span[i] - span[i + gap], span[i] = sum;
        }
    }
}
