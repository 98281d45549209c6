/* The GEMM micro-kernels, and the vector routines that feed them.
 *
 * Every kernel does the same thing: it spreads one 32-bit word of an activation row over a vector, multiplies it by one
 * lane of weights for each output column, and adds. A word holds `depth` consecutive values: one f32, two bf16, four
 * bytes, or two bytes widened to 16 bits. Each output is summed in the order of k alone, so its bits do not depend on
 * how the work is cut up.
 *
 * Weights lie in panels of up to `columns` columns, a multiple of `lanes` wide, as [word][column]. In w8, each block
 * of words follows a header word for each column: the block's scale as bf16, above the negated sum of its weights. */
#pragma once

#include <math.h>

#include "base/half.h"
#include "gemm/check/threshold.h"
#include "gemm/cpu/executor.h"
#include "gemm/cpu/gemm/compensation.h"

enum { HG_TILE_ROWS = 6, HG_WORD_BYTES = 4, HG_LINE_BYTES = 64 };

/* A quantised activation q, from 0 to 255, stands for (q - zero) * scale. In w8 one follows each block of a row, and
 * its `zero` is a mask: 0 for 0, and -1 for 128. The scale is NaN if it covers a value that is not finite. */
typedef struct {
    float scale;
    int32_t zero;
} hg_quantum;

/* Words that lie together in every row. In w8 a segment is a block. */
typedef struct {
    int64_t offset_bytes, words;
} hg_segment;

/* Memory that a tile fetches into the cache on its way, a step for each word. */
typedef struct {
    const char *from;
    int64_t step_bytes;
} hg_stream;

/* These are in check/rows.h. */
typedef struct hg_row_check hg_row_check;
typedef struct hg_sheet hg_sheet;
typedef struct hg_wide_sums hg_wide_sums;

/* Up to HG_TILE_ROWS rows against one panel. */
typedef struct {
    int rows, columns;
    const char *const *row_starts;
    const hg_segment *segments;
    int64_t segment_count;
    const char *weights;
    hg_stream upcoming[2]; /* a kernel that reads no more than a line of weights for a word has only the first */
    bool is_alone;         /* no other tile shares its weights, so it fetches them itself */
    const float *next_out, *next_residual; /* fetched too, with the strides below; either may be NULL */
    int64_t words;                         /* of all the segments, if there is a `next_out` */
    float *out;
    int64_t out_stride;
    bool resumes, pauses;      /* the raw sums come from `out`, or go to it */
    float *row_lanes;          /* a vector to each row, to which its raw sums are added for a check; or NULL */
    bool starts_lanes;         /* a tall tile takes them to be zeros, whatever they hold */
    const hg_row_check *check; /* for a tall tile to finish that check with, as for its top rows; or NULL */

    /* These serve int8 alone. */
    const hg_quantum *row_quanta;
    const float *column_scales;
    const int32_t *negated_sums;

    /* out = max(least, (sum * alpha + bias) + row_offset + residual). The bias is as wide as the panel. Each pointer
     * may be NULL. */
    float alpha, least;
    const float *bias, *row_offsets, *residual;
    int64_t residual_stride;
} hg_tile;

/* The least and the greatest of some values and zero. `high` is NaN if any value is not finite. */
typedef struct {
    float low, high;
} hg_range;

/* Pixels of f32 channels, on their way into a kernel's words. A pixel is `blocks` runs of `block_words`. */
typedef struct {
    const float *from;
    int64_t from_stride, count, channels;
    char *to;
    int64_t depth, blocks, block_words;
    hg_quantum *quanta;    /* where int8 puts each pixel's, or with a `range` the one that they share */
    const hg_range *range; /* what int8's must cover; NULL: the pixel alone */
    const float *upcoming; /* as many floats again, for 8 bits to fetch on the way; NULL for what follows `from` */
    const float *spreads;  /* or NULL. Only int8 with four values to a word and no `range` multiplies by them first */
} hg_pixels;

/* A panel as f32 [taps][blocks][block_words * depth][width], on its way into a kernel's layout. */
typedef struct {
    float *from;
    int64_t width, taps, blocks, block_words;
    char *to;
    int64_t depth, lane_bytes;
    float *column_scales;
    int32_t *negated_sums;
    const hg_compensation *compensation; /* for 8 bits; or NULL */
    bool is_whole; /* for int8: the weights are bytes already, and their scale is left to the caller */
} hg_panel;

/* A matrix in memory. Strides count elements. */
typedef struct {
    const void *data;
    int64_t rows, columns, row_stride, column_stride;
    hg_type type; /* HG_F32, HG_F16 or HG_BF16 */
} hg_matrix;

static inline float hg_real_at(const void *data, hg_type type, int64_t at) {
    if (type == HG_F32) return ((const float *)data)[at];
    return type == HG_F16 ? hg_f16_widen(((const uint16_t *)data)[at]) : hg_bf16_widen(((const uint16_t *)data)[at]);
}

/* A Winograd patch has `side` x `side` points, and two outputs fewer each way. */
enum { HG_SMALL_PATCH_SIDE = 4, HG_PATCH_SIDE = 6, HG_PATCH_POINTS = 36 };

/* A Winograd patch's sums, on their way to `size` output pixels. The rest is as in a tile; strides are a pixel's. */
typedef struct {
    const float *sums;
    int64_t side, sums_stride, channels, size[2], image_width;
    float least;
    const float *bias, *residual;
    int64_t residual_stride;
    float *out;
    int64_t out_stride;
} hg_patch;

/* What depends on the vector width but not on the multiplying instruction. */
typedef struct {
    /* Copies to rows of `width` floats, a multiple of the lanes, filled out with zeros. */
    void (*gather)(const hg_matrix *from, float *to, int64_t width);
    void (*widen)(const uint16_t *bf16, float *to, int64_t count); /* whole vectors */
    void (*activate)(hg_function function, float *data, int64_t stride, int64_t rows, int64_t columns);
    hg_range (*measure)(const float *from, int64_t count);
    /* Multiplies a row by `spreads`, and returns its dot product with `means`. */
    float (*centre)(const float *from, const float *means, const float *spreads, float *to, int64_t count);
    void (*stage[HG_PRECISION_COUNT])(const hg_pixels *pixels);
    void (*stage_on_grid)(const hg_pixels *pixels, hg_grid grid); /* in int8 */
    /* Rounds a tile's outputs, adds its residual, raises them to its `least`, and rounds again. */
    void (*regrid)(const hg_tile *tile, hg_grid before, hg_grid after);
    void (*narrow[HG_PRECISION_COUNT])(const hg_panel *panel); /* none for f32 */
    /* From 9 taps to the points, of `tap_floats` each. */
    void (*winograd_weights)(int side, const float *from, float *to, int64_t tap_floats);
    /* From a patch's pixels to its points, which lie `stride` apart and are filled out to whole vectors. */
    void (*winograd_input)(int side, const float *const *pixels, int64_t channels, float *to, int64_t stride);
    void (*winograd_output)(const hg_patch *patch);

    /* Stores the sum of each of the first `count` rows' lanes, and clears those of a whole tile. */
    void (*fold)(float *row_lanes, int count, bool is_whole, float *to);
    hg_row_verdict (*judge_wholes)(const hg_sheet *sheet);
    hg_row_verdict (*judge_reals)(const hg_sheet *sheet, const hg_threshold *threshold);
    uint32_t (*add_words)(const float *from, int64_t count);
    /* x.s and |x|.t for an x of HG_F32 or HG_F64. NULL stands for ones. */
    hg_wide_sums (*weigh)(const void *x, hg_type type, int64_t count, const double *s, const double *t);
    /* Adds x to s, and |x| to t. */
    void (*add_column)(const void *x, hg_type type, int64_t count, double *s, double *t);
} hg_gemm_routines;

typedef struct hg_block_kernel hg_block_kernel;

typedef struct {
    const char *name;
    hg_precision precision;
    unsigned needs;
    int lanes, columns;
    int depth, lane_bytes; /* a word's values, and the bytes of a column's weights for them */
    void (*tile)(const hg_tile *tile);
    /* Does the kernel's arithmetic on registers alone for `rounds`, and returns the number of multiply-adds. */
    int64_t (*spin)(int64_t rounds);
    const hg_gemm_routines *routines;
    /* Runs the plain layers that suit it in place of `tile`, and has the `spin`. In w4 there is no other kind. */
    const hg_block_kernel *blocks;
    void (*expect)(const hg_row_check *check);
    /* Of a bf16 kernel that widens its weights: `tile`, with the same bits, on weights that are f32 already. */
    void (*widened_tile)(const hg_tile *tile);
    /* `widened_tile`, or else `tile`, on any multiple of HG_TILE_ROWS rows and a whole panel; or NULL. It takes all of
     * k, needs a bias and a `next_out`, and has no offsets, and no residual but one that is `out`. Only the second has
     * lanes, which are an hg_row_lanes to each HG_TILE_ROWS. */
    void (*tall_tiles[2])(const hg_tile *tile);
} hg_kernel;

static inline void hg_kernel_run_tall(const hg_kernel *kernel, const hg_tile *tile) {
    kernel->tall_tiles[tile->row_lanes != NULL](tile);
}

/* Zen 4: rescaling a block of 64 adds an eighth to its multiplications, and one of 32 a quarter. */
enum { HG_W8_BLOCK = 64 };

extern const hg_gemm_routines hg_gemm_routines_avx512, hg_gemm_routines_avx2, hg_gemm_routines_neon,
    hg_gemm_routines_portable;
extern const hg_kernel hg_bf16_avx512bf16, hg_int8_avx512vnni, hg_w8_avx512vnni, hg_w4_avx512vnni;
extern const hg_kernel hg_f32_avx512, hg_bf16_avx512, hg_int8_avx512, hg_w8_avx512, hg_w4_avx512;
extern const hg_kernel hg_f32_avx2, hg_bf16_avx2, hg_int8_avx2, hg_w8_avx2, hg_w4_avx2;
extern const hg_kernel hg_int8_avxvnni, hg_w8_avxvnni, hg_w4_avxvnni, hg_int8_neondot, hg_w8_neondot, hg_w4_neondot;
extern const hg_kernel hg_f32_neon, hg_bf16_neon, hg_int8_neon, hg_w8_neon, hg_w4_neon;
extern const hg_kernel hg_f32_portable, hg_bf16_portable, hg_int8_portable, hg_w8_portable, hg_w4_portable;
extern const hg_block_kernel hg_w8_blocks_avx512vnni, hg_w8_blocks_avx512, hg_w8_blocks_avx2, hg_w8_blocks_portable;
extern const hg_block_kernel hg_w4_blocks_avx512vnni, hg_w4_blocks_avx512, hg_w4_blocks_avx2, hg_w4_blocks_portable;
extern const hg_block_kernel hg_w8_blocks_avxvnni, hg_w8_blocks_neondot, hg_w8_blocks_neon;
extern const hg_block_kernel hg_w4_blocks_avxvnni, hg_w4_blocks_neondot, hg_w4_blocks_neon;

/* Best first, and ended by NULL. */
extern const hg_kernel *const hg_kernels[];

static inline bool hg_kernel_fits(const hg_kernel *kernel, const hg_cpu *cpu) {
    return (kernel->needs & ~cpu->features) == 0;
}

HG_MUST_CHECK hg_status hg_kernel_find(const hg_cpu *cpu, hg_precision precision, const hg_kernel **out, hg_error *err);

/* The bf16 kernel that does an f32 kernel's own arithmetic, on weights that it widens. */
const hg_kernel *hg_kernel_widening(const hg_kernel *f32);

/* A tile does ReLU itself, through `least`. Other activations take a pass over it while it is in L1. */
static inline float hg_activation_least(hg_function function) { return function == HG_FN_RELU ? 0 : -INFINITY; }
static inline bool hg_activation_needs_pass(hg_function function) { return function > HG_FN_RELU; }

/* Called for each HG_STREAM_STEP_BYTES of a stream in turn, this fetches all that lies ahead of `at`, up to three pages
 * on. It takes a line from each of four pages at a time, since the hardware follows every page apart and so has more
 * requests under way. An Ice Lake core then reads a quarter faster than when it fetches in order. */
enum { HG_STREAM_STEP_BYTES = 4 * HG_LINE_BYTES, HG_STREAM_LEAD_BYTES = 512 };
static HG_INLINE void hg_fetch_stream(const char *at) {
    enum { PAGE_BYTES = 4096 };
    const uintptr_t in_page = (uintptr_t)at % PAGE_BYTES;
    HG_UNROLL for (int i = 1; i <= 4; i++) __builtin_prefetch(at - in_page + in_page / 4 + i * (PAGE_BYTES / 4 * 3));
}

/* The step with which `tiles` that share weights, `word_bytes` to a word, fetch as many again. A
 * tile fetches up to two lines a word, and one on its own does best to leave a wider stream to the hardware. */
static inline int64_t hg_fetch_step_bytes(int64_t word_bytes, int64_t tiles) {
    if (tiles == 1 && word_bytes > 2 * HG_LINE_BYTES) return 0;
    return hg_min(hg_divide_up(word_bytes, tiles), 2 * HG_LINE_BYTES);
}

/* Aims the first stream at `bytes` of weights so. If the kernel has a second that is idle or needed, each takes a half:
 * the hardware then follows two pages, and has more requests under way. */
static inline void hg_streams_aim(hg_stream streams[2], const char *weights, int64_t bytes, int64_t word_bytes,
                                  int64_t tiles) {
    streams[0] = (hg_stream){weights, hg_fetch_step_bytes(word_bytes, tiles)};
    if (word_bytes <= HG_LINE_BYTES || (streams[1].step_bytes && streams[0].step_bytes <= HG_LINE_BYTES / 2)) return;
    if (tiles > 1) streams[0].step_bytes = hg_divide_up(streams[0].step_bytes, 2);
    streams[1] = (hg_stream){weights + (tiles > 1 ? bytes / 2 : HG_LINE_BYTES), streams[0].step_bytes};
}

static inline void hg_streams_advance(hg_stream streams[2], int64_t words) {
    for (int i = 0; i < 2; i++) streams[i].from += words * streams[i].step_bytes;
}
