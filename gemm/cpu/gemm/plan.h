/* How a GEMM step is cut up for the threads and the caches. None of it changes an order of summation.
 *
 * An item is a block of rows against a band of columns. It takes k a chunk at a time, and the band a strip of panels at
 * a time. The block's chunk and the strip stay in L2 while the rows pass the strip, a tile at a time. */
#pragma once

#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/gemm/input.h"

enum { HG_MOST_BLOCK_ROWS = 252 };

/* Consecutive segments, and where their weights are in a column. */
typedef struct {
    const hg_segment *segments;
    int64_t segment_count, words, first_byte, bytes;
} hg_chunk;

typedef struct {
    const hg_step *step;
    const hg_packed_layer *layer;
    hg_packed_layer unpacked; /* the sizes of a b that comes at run time */
    hg_input input;
    int64_t chunk_words, chunk_count;
    hg_chunk *chunks;
    int64_t tiles, row_blocks, items;
    int64_t strip_columns, strips, bands;  /* of one group */
    int64_t fetched_bytes;                 /* the most of the next block's activations that are fetched ahead */
    bool uses_pool;                        /* where it can pause; not if that would wake other threads for too little */
    hg_sheet_place sheet;                  /* has a part for each strip, and the groups' rows one after another */
    bool widens;                           /* a strip at a time, for the kernel's `widened_tile` */
    int64_t widened_offset, widened_bytes; /* of each thread's strip, after the sheet */
    bool has_tall_tiles;                   /* unless a residual lies apart from the output */
    bool is_repeated, is_backwards;        /* see hg_gemm_expect_repeats */
    bool has_warm_weights;                 /* they are in L2 already */
    bool is_spare;
} hg_gemm_plan;

/* Fills in all but the chunks. */
HG_MUST_CHECK hg_status hg_gemm_plan_describe(const hg_cpu *cpu, const hg_step *step, hg_gemm_plan *plan,
                                              hg_error *err);
HG_MUST_CHECK hg_status hg_gemm_plan_list_chunks(hg_gemm_plan *plan, hg_arena *arena, hg_error *err);
void hg_gemm_plan_repeat(hg_gemm_plan *plan, const hg_cpu *cpu, bool is_backwards);

/* The first row of a block, which may be the one past the last. */
static inline int64_t hg_gemm_block_row(const hg_gemm_plan *plan, int64_t row_block) {
    return hg_min(plan->tiles * row_block / plan->row_blocks * HG_TILE_ROWS, plan->step->gemm.m);
}
