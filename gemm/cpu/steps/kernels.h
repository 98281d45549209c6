/* The vector kernels of every step kind but GEMM. Each is written once, in a *_kernel.h file, and compiled for each
 * instruction set. A kernel works on one thread, and sums in an order that the sizes along the sum alone decide. */
#pragma once

#include "gemm/cpu/executor.h"

/* Rows of elements in a map's domain. `step` is 1, or 0 where one element stands for its whole row. */
typedef struct {
    void *data;
    int64_t row_stride, step;
} hg_tile_view;

/* out = function(x, y), or x ? y : z. Only y and z may have a step of 0, or x if y has not. `out` may be x or y. */
typedef struct {
    hg_function function;
    int64_t rows, columns;
    hg_tile_view out, x, y, z;
} hg_link_tile;

/* Some columns of some rows of a dense [length][inner] slab. */
typedef struct {
    const float *x;
    float *out;
    int64_t rows, columns, stride;
} hg_strip;

enum { HG_WIDEST_VECTOR = 16 };

typedef struct hg_attention_task hg_attention_task;

typedef struct {
    void (*link)(const hg_link_tile *tile);
    /* to[row][column] = from[column][row], bit for bit. */
    void (*transpose)(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                      int64_t columns);

    /* Whole lanes of a step whose `inner` is 1. */
    void (*norm_rows)(const hg_step *step, int64_t first, int64_t end);
    void (*softmax_rows)(const hg_step *step, int64_t first, int64_t end);
    /* For each column, the sums of its distances from its first element and of their squares. */
    void (*column_moments)(const hg_strip *strip, float *sums, float *squares);
    /* `scale` and `shift` go by row and may be NULL. */
    void (*norm_columns)(const hg_strip *strip, const float *means, const float *factors, const float *scale,
                         const float *shift);
    void (*softmax_columns)(const hg_strip *strip, bool is_log);
    /* `fold` is HG_FN_ADD, HG_FN_MAX or HG_FN_MIN. */
    double (*fold_row)(hg_function fold, const float *x, int64_t count);
    void (*fold_columns)(hg_function fold, const hg_strip *strip);

    /* Output pixels of a depthwise or pool step, counted through all its images. */
    void (*slide)(const hg_step *step, int64_t first, int64_t end);
    void (*attend)(const hg_attention_task *task);
} hg_step_kernels;

extern const hg_step_kernels hg_step_kernels_portable, hg_step_kernels_avx2, hg_step_kernels_avx512,
    hg_step_kernels_neon;

static inline const hg_step_kernels *hg_step_kernels_for(const hg_cpu *cpu) {
#ifdef __x86_64__
    if (cpu->features & HG_CPU_AVX512) return &hg_step_kernels_avx512;
    if (cpu->features & HG_CPU_AVX2) return &hg_step_kernels_avx2;
#else
    if (cpu->features & HG_CPU_NEON) return &hg_step_kernels_neon;
#endif
    return &hg_step_kernels_portable;
}

/* The context of work that needs nothing but its step. */
typedef struct {
    const hg_step *step;
    const hg_step_kernels *kernels;
} hg_step_job;
