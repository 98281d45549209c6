/* The kernels around and in place of cuBLASLt, as the device's host code sees them. Each only puts work on a stream. */
#pragma once

#include "gemm/cuda/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HG_CUDA_CHUNK_BYTES = 16, /* what a thread moves at once, and what tensor cores need rows aligned to */
    HG_CUDA_SLAB_BYTES = 128, /* how much of k the tile kernel takes in one turn */
    HG_CUDA_MAX_SCALE_PARTS = 64,
    HG_CUDA_INT8_RANGE = 127,
    HG_CUDA_FP8_RANGE = 448,
};

/* Of a precision that is not scaled in blocks. */
static inline int64_t hg_cuda_element_bytes(hg_precision precision) {
    if (precision == HG_PRECISION_F32 || precision == HG_PRECISION_TF32) return 4;
    return precision == HG_PRECISION_F16 || precision == HG_PRECISION_BF16 ? 2 : 1;
}

static inline bool hg_cuda_is_quantised(hg_precision precision) {
    return precision == HG_PRECISION_INT8 || precision == HG_PRECISION_FP8;
}

/* Copies real rows into dense, aligned cells of another format. Cell c of a row takes `run` elements from
 * c * cell_step - shift, and has zeros for those outside the row and up to `cell_pitch`. */
typedef struct {
    hg_operand from; /* strides are {batch 0, batch 1, row} */
    int64_t batch[2], rows, row_length;
    int64_t cells, cell_step, shift, run, cell_pitch;
    hg_precision precision;
    void *to;
    /* For a quantised precision: each `rows_per_scale` rows get the one scale that fits their largest element. */
    int64_t rows_per_scale;
    float *scales;
    float *part_scales; /* room for `scale_parts` to a scale */
    int64_t scale_parts;
} hg_cuda_staging;

cudaError_t hg_cuda_stage(const hg_cuda_target *target, const hg_cuda_staging *staging);

/* out = activation(sum * (row scale * column scale) + bias + residual). All but `out` are optional. */
typedef struct {
    hg_operand out, residual;
    const float *bias, *column_scales, *row_scales;
    int64_t rows_per_scale;
    hg_function activation;
} hg_cuda_epilogue;

/* Sums in memory: `splits` partial ones, `split_stride` apart, of HG_I32 or any real type. They may be `out` itself. */
typedef struct {
    hg_operand sums;
    int64_t batch[2], rows, columns, splits, split_stride;
    hg_cuda_epilogue epilogue;
} hg_cuda_finishing;

cudaError_t hg_cuda_finish(const hg_cuda_target *target, const hg_cuda_finishing *finishing);

enum { HG_CUDA_SMALL_TILE = 64, HG_CUDA_LARGE_TILE = 128 }; /* the side of a square */

/* A convolution that gathers its rows on the way to shared memory; a plain GEMM is m images of one pixel. A pixel has
 * one cell to a group, and a row of weights has a cell for each tap. Every address and size is whole chunks, but
 * `last_cell_bytes`: no more than that is read for the last tap in a kernel's row. */
typedef struct {
    hg_precision precision; /* f32, tf32, f16, bf16 or int8 */
    hg_window window;
    const void *pixels, *weights;
    int64_t pixel_bytes, cell_bytes, last_cell_bytes;
    int64_t groups, outputs, depth_bytes; /* the last is whole slabs */
    bool is_large;                        /* of the tile; never in f32 */
    int64_t splits;                       /* of k. Split s writes to the output's batch 1 index s. */
    hg_cuda_epilogue epilogue;
} hg_cuda_convolution;

cudaError_t hg_cuda_convolve(const hg_cuda_target *target, const hg_cuda_convolution *convolution);

/* Weights scaled in blocks, laid out as tensor cores take them. A unit is 16 outputs by two blocks, and units run along
 * k first. Its values are [block][lane][output half][8 of k], where lane 4g + t has outputs g and g + 8 and starts at
 * 8t; each is offset by half its range, and with 4 bits both blocks share one plane, the first in the low nibbles.
 * Its scales are bf16 [g][block][output half]. */
enum { HG_CUDA_BLOCK = 32, HG_CUDA_UNIT_OUTPUTS = 16, HG_CUDA_UNIT_DEPTH = 64, HG_CUDA_BLOCK_MAX_ROWS = 32 };
typedef struct {
    const void *values, *scales;
    int bits;
    hg_precision precision; /* of the products: f16 or bf16 */
    int64_t outputs, units; /* `units` along k */
} hg_cuda_blocks;

/* Where one weight is: its bits start at `shift` in a byte of the values, and `scale` indexes the scales. */
typedef struct {
    int64_t byte, scale;
    int shift;
} hg_cuda_block_place;

static inline __host__ __device__ hg_cuda_block_place hg_cuda_place_in_blocks(const hg_cuda_blocks *blocks,
                                                                              int64_t output, int64_t channel) {
    const int64_t unit = output / HG_CUDA_UNIT_OUTPUTS * blocks->units + channel / HG_CUDA_UNIT_DEPTH;
    const int64_t block = channel / HG_CUDA_BLOCK % 2, k = channel % HG_CUDA_BLOCK, g = output % 8,
                  side = output / 8 % 2;
    const int64_t plane = blocks->bits == 8 ? 2 * unit + block : unit;
    hg_cuda_block_place at;
    at.byte = plane * HG_CUDA_UNIT_OUTPUTS * HG_CUDA_BLOCK + ((4 * g + k / 8) * 2 + side) * 8 + k % 8;
    at.scale = unit * HG_CUDA_UNIT_OUTPUTS * 2 + (g * 2 + block) * 2 + side;
    at.shift = blocks->bits == 4 ? 4 * (int)block : 0;
    return at;
}

/* A plain layer's weights, as rows to look up. They are in `blocks` if that has bits, else bytes if there are scales,
 * and otherwise of `type`. */
typedef struct {
    hg_precision precision;
    hg_type type;
    const void *values;
    const float *scales;
    int64_t row_pitch;
    hg_cuda_blocks blocks;
} hg_cuda_table;

hg_cuda_table hg_cuda_table_of(const hg_packed *packed);

/* `a` has at most HG_CUDA_BLOCK_MAX_ROWS aligned rows, in f32 or as the products are, and `depth` is a multiple of 8.
 */
cudaError_t hg_cuda_multiply_blocks(const hg_cuda_target *target, const hg_cuda_blocks *blocks, const hg_operand *a,
                                    int64_t rows, int64_t depth, const hg_cuda_epilogue *epilogue);
/* Writes whole units of weights, as dense rows in the products' precision. */
cudaError_t hg_cuda_widen_blocks(const hg_cuda_target *target, const hg_cuda_blocks *blocks, void *to);

#ifdef __cplusplus
}
#endif
