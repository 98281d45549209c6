/* A layer's weights, packed for one kernel. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

typedef struct hg_packed_layer {
    hg_packed base;
    const hg_kernel *kernel;
    int64_t groups, outputs, channels, taps; /* outputs and channels are one group's */
    int64_t blocks, block_words;             /* how one tap's channels are cut; only w8 has several blocks */
    int64_t padded_outputs;                  /* a multiple of the kernel's lanes */
    int64_t column_bytes;
    bool is_winograd;    /* the panels hold 36 transformed points in place of 9 taps */
    bool is_blocked;     /* the panels are the kernel's `blocks`', and there is no bias unless the weights have one */
    float weight_length; /* of a blocked layer's longest half block, in steps */

    /* Each is indexed by group * padded_outputs + output. A panel starts at that index times `column_bytes`, so the
     * panels are read in one sweep. */
    char *panels;
    float *bias, *column_scales;
    int32_t *negated_sums;

    float *means, *spreads; /* one to a channel; NULL unless the weights are centred */
    bool has_means;         /* otherwise they are all zero, and a blocked layer applies its spreads as it stages */
    /* In w4, the outputs after these that are an attention's values, in w8. `base.bytes` counts them too. */
    struct hg_packed_layer *values;
} hg_packed_layer;

/* The sizes of a layer, with no memory. */
hg_packed_layer hg_layer_describe(const hg_kernel *kernel, int64_t groups, int64_t outputs, int64_t channels,
                                  int64_t taps);

/* `wanted`, or a wider precision if this layer cannot take it. */
hg_precision hg_layer_precision(const hg_weights *weights, hg_precision wanted);

/* The kernel of that precision, or of a finer one that is also faster on this CPU. */
HG_MUST_CHECK hg_status hg_layer_choose_kernel(const hg_cpu *cpu, const hg_weights *weights, hg_precision wanted,
                                               const hg_kernel **out, hg_error *err);

/* Uses the pool. */
HG_MUST_CHECK hg_status hg_layer_pack(const hg_cpu *cpu, const hg_kernel *kernel, const hg_weights *weights,
                                      hg_memory_budget *budget, hg_packed **out, hg_error *err);
void hg_layer_release(hg_packed *packed, hg_memory_budget *budget);

/* One output's weights, as they were rounded, from a layer that is not windowed. Safe from any thread. */
void hg_layer_read_output(const hg_packed *packed, int64_t output, float *to);

/* It stands for steps * scale, before any centring is undone. A float is one step. A blocked layer's is still rotated,
 * and its scale is a whole number that counts in the column's. */
typedef struct {
    int steps;
    float scale;
} hg_rounded_weight;

/* `column` is group * padded_outputs + output. Not for Winograd's layers. */
hg_rounded_weight hg_layer_weight(const hg_packed_layer *layer, int64_t column, int64_t tap, int64_t channel);

/* The bytes of one column's weights for a segment. */
static inline int64_t hg_segment_bytes(const hg_kernel *kernel, int64_t words) {
    return words * kernel->lane_bytes + (kernel->precision == HG_PRECISION_W8 ? HG_WORD_BYTES : 0);
}
