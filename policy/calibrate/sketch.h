/* A running summary of the rows that one layer multiplies: each input's sum of squares, and a few made-up rows whose
 * products come as near to those of all the real ones as so few can. It never overstates a correlation. */
#pragma once

#include "base/arena.h"
#include "gemm/device.h"

/* Ready when zeroed. */
typedef struct {
    int64_t channels, taps, directions;
    int64_t rows;       /* that it has taken in */
    double log_lengths; /* summed over those */
    double *squares;    /* [input] */
    float *summary;     /* [direction][input] */
} hg_sketch;

/* Takes in the rows of a packed GEMM that is about to run on the CPU, or an even choice of them if there are many. It
 * leaves out rows that are not finite, and grouped convolutions. The sketch lives in `arena`, and `cpu` multiplies. */
HG_MUST_CHECK hg_status hg_sketch_add(hg_sketch *sketch, const hg_step *step, hg_queue *cpu, hg_arena *arena,
                                      hg_error *err);

/* The result is in `arena`. */
HG_MUST_CHECK hg_status hg_sketch_moments(const hg_sketch *sketch, hg_arena *arena, hg_moments *out, hg_error *err);
