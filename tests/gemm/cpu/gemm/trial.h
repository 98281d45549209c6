/* One GEMM step with its operands, to be run by a chosen kernel and by the reference. Every buffer that the kernel sees
 * ends at a page that may not be touched. */
#pragma once

#include "gemm/cpu/gemm/layer.h"

typedef struct {
    int64_t rows;     /* of a plain GEMM; 0 for a convolution */
    hg_window window; /* its `output` is worked out, with as much padding after as before */
    int64_t groups, outputs, channels;
    int64_t row_gap; /* unused floats after each row of out, of the residual and of a plain GEMM's input */
    bool has_bias, has_residual;
    bool overwrites_residual; /* it is copied to `out` first, and read from there */
    bool columns_are_dense;   /* the weights are [tap][channel][output], and not [output][channel][tap] */
    hg_function activation;
} trial_shape;

typedef struct {
    float *data;
    int64_t count;
} floats;

typedef struct {
    trial_shape shape;
    hg_weights weights;
    hg_step step;
    int64_t pixel_stride, pixels;
    floats input, weight_values, bias, residual, out, expected;
} trial;

floats floats_create(int64_t count);
void floats_destroy(floats buffer);
/* Evenly from `low` up to `high`. */
void floats_fill(floats buffer, float low, float high, unsigned short seed[3]);
void floats_fill_whole(floats buffer, int low, int high, unsigned short seed[3]);

/* The operands start as zeros. */
void trial_init(trial *t, trial_shape shape);
void trial_fini(trial *t);
float *trial_weight(const trial *t, int64_t column, int64_t channel, int64_t tap);

/* Runs a GEMM step with scratch that is full of NaN. */
hg_status try_gemm_step(const hg_cpu_executor *executor, const hg_cpu *cpu, hg_step step, hg_error *err);
void run_gemm_step(const hg_cpu *cpu, hg_step step);
/* Fills `out`. */
void trial_run(trial *t, const hg_cpu *cpu, const hg_kernel *kernel);
/* Fills `expected`, and gives the relative L2 distance of `out` from it. The gaps between rows must be untouched. */
double trial_error(trial *t);
