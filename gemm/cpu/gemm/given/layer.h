/* A plain layer, or a table, that holds a file's own integers, scales and zero points, a block of channels at a time.
 *
 * It multiplies f32 activations by weights that it widens on the way, so nothing is rounded again. Or, if it was asked
 * for an integer precision, it rounds each block of a row to signed bytes and multiplies those. Either way an output
 * is summed in the order of its channels, so its bits do not depend on the rows beside it. */
#pragma once

#include "gemm/check/parity.h"
#include "gemm/check/threshold.h"
#include "gemm/cpu/executor.h"

typedef struct hg_given_kernel hg_given_kernel;

/* A panel has the kernel's columns. Each of its blocks is their scales, their zeros if it `has_zeros`, and then their
 * integers as [word][column], all unsigned. A word has four of 8 bits, or eight of 4: the first four in its bytes' low
 * halves. */
typedef struct {
    hg_packed base;
    const hg_given_kernel *kernel;
    int64_t outputs, channels, block, blocks, block_bytes, panels;
    bool has_nibbles, has_zeros, rounds_inputs;
    float zero; /* without zeros */
    char *data;
    float *bias;       /* as wide as the panels */
    double *checksums; /* NULL unless the CPU checks: s and t of gemm/check/threshold.h, and then a guard */
} hg_given_layer;

static inline bool hg_packed_is_given_layer(const hg_packed *packed) {
    return packed && packed->keeps_integers && !hg_packed_takes_grids(packed);
}

/* Uses the pool. */
HG_MUST_CHECK hg_status hg_given_pack(const hg_cpu *cpu, const hg_weights *weights, hg_precision precision,
                                      hg_memory_budget *budget, hg_packed **out, hg_error *err);
/* Safe from any thread. */
void hg_given_read_output(const hg_packed *packed, int64_t output, float *to);

extern const hg_cpu_executor hg_cpu_given_gemm;

/* For a layer that has checksums. Runs a step, with `is_spare` in scalar loops, and judges its sums. */
hg_row_verdict hg_given_attempt(const hg_cpu *cpu, const hg_step *step, bool is_spare);
hg_damage hg_given_mend(const hg_packed *packed);
