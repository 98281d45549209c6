/* One layer with seeded operands on a card, to be checked and timed. Any failure ends the program. */
#pragma once

#include "gemm/device.h"

typedef struct {
    const char *name;
    int64_t images, side, channels, outputs; /* with no side it is a plain GEMM, and `images` counts rows */
    int64_t kernel, stride;
    hg_function activation;
    bool has_residual;
} bench_shape;

enum { BENCH_REPEATS = 10 };

typedef struct {
    hg_queue *queue;
    hg_weights weights;
    hg_packed *packed;
    hg_step steps[BENCH_REPEATS];
    size_t in_bytes, out_bytes, scratch_bytes;
    hg_program *program;
} bench_layer;

/* Elements from -1 to 1 on the card. HG_I8 spans its range, and HG_U8 stands for fp8 and spans that. */
void *bench_fill(hg_queue *queue, hg_type type, size_t bytes);

void bench_layer_init(bench_layer *layer, hg_queue *queue, const bench_shape *shape, hg_precision precision);
void bench_layer_fini(bench_layer *layer);
double bench_layer_operations(const bench_layer *layer);
/* Runs it BENCH_REPEATS times as one program, and gives the mean. */
double bench_layer_ns(bench_layer *layer);
/* The relative L2 distance of some of the last run's last rows from the reference. */
double bench_layer_error(const bench_layer *layer);
