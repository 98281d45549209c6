/* The kernels of gemm/cpu/gemm/given/layer.h. */
#pragma once

#include "gemm/cpu/gemm/given/layer.h"

enum { HG_GIVEN_FEW_ROWS = 4, HG_GIVEN_ROWS = 6 };

/* Follows each block of a row that is rounded to bytes. The scale is NaN if the block has a value that is not finite.
 */
typedef struct {
    float scale, sum;
} hg_given_tail;

/* Some rows against some blocks of one panel. It stores the bare sums. */
typedef struct {
    const hg_given_layer *layer;
    int rows, columns;
    const char *activations, *weights;
    int64_t row_bytes, blocks;
    float *out;
    int64_t out_stride;
    bool resumes; /* the sums so far are in `out` */
} hg_given_tile;

struct hg_given_kernel {
    unsigned needs;
    int columns, byte_rows;
    /* Up to HG_GIVEN_FEW_ROWS of floats by the integers. */
    void (*multiply_few)(const hg_given_tile *tile);
    /* Up to HG_GIVEN_ROWS by what `widen` made of them, [channel][column]. It gives the same bits. */
    void (*widen)(const hg_given_layer *layer, const char *weights, int64_t blocks, float *to);
    void (*multiply_wide)(const hg_given_tile *tile);
    /* Up to `byte_rows` of what `round_row` made. */
    void (*round_row)(const hg_given_layer *layer, const float *from, char *to);
    void (*multiply_bytes)(const hg_given_tile *tile);
    /* Adds the bias to a row of sums, and then the residual, which may be NULL. */
    void (*finish)(float *sums, const float *bias, const float *residual, int64_t count);
};

extern const hg_given_kernel hg_given_avx512vnni, hg_given_avx512, hg_given_avxvnni, hg_given_avx2, hg_given_neondot,
    hg_given_neon, hg_given_portable;

/* Where in its word the integer of a block's channel lies. */
static inline int hg_given_shift(int64_t channel, bool has_nibbles) {
    return (int)(channel % 4 * 8 + (has_nibbles ? channel / 4 % 2 * 4 : 0));
}
