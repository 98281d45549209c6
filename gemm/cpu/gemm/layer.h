/* A layer's weights, packed for one kernel. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

/* They follow a layer's parameters, as check/rows.h describes, and then comes the guard of all from the panels on. */
typedef struct {
    char *planes; /* the first group's; NULL unless the CPU that packed the layer has `checks` */
    int64_t plane_bytes, group_bytes, guarded_bytes;
    int whole_planes;
    uint32_t parameter_sum; /* of the words of the bias, scales and centring, which act after the sums are taken */
    uint32_t panel_sum;     /* of the panels' words. Only w8 and w4 use it */
    hg_threshold threshold;
} hg_checksums;

typedef struct hg_packed_layer {
    hg_packed base;
    const hg_kernel *kernel;
    int64_t groups, outputs, channels, taps; /* outputs and channels are one group's */
    int64_t blocks, block_words;             /* how one tap's channels are cut; only w8 has several blocks */
    int64_t padded_outputs;                  /* a multiple of the kernel's lanes */
    int64_t column_bytes;
    int patch_side;      /* if above zero, the panels hold a Winograd patch's points in place of 9 taps */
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
    hg_checksums checksums;
} hg_packed_layer;

/* The sizes of a layer, with no memory. */
hg_packed_layer hg_layer_describe(const hg_kernel *kernel, int64_t groups, int64_t outputs, int64_t channels,
                                  int64_t taps);

/* In int8, a convolution along a signal rounds each window apart, unless that has more taps than this. */
enum { HG_LONGEST_STAGED_WINDOW = 31 };
static inline bool hg_slides_along_signal(const int64_t kernel[2]) { return (kernel[0] > 1) != (kernel[1] > 1); }

/* `wanted`, or a wider precision if this layer cannot take it. */
hg_precision hg_layer_precision(const hg_weights *weights, hg_precision wanted);

/* The kernel of that precision, or of a finer one that is also faster on this CPU. */
HG_MUST_CHECK hg_status hg_layer_choose_kernel(const hg_cpu *cpu, const hg_weights *weights, hg_precision wanted,
                                               const hg_kernel **out, hg_error *err);

/* Uses the pool. */
HG_MUST_CHECK hg_status hg_layer_pack(const hg_cpu *cpu, const hg_kernel *kernel, const hg_weights *weights,
                                      hg_memory_budget *budget, hg_packed **out, hg_error *err);
void hg_layer_release(hg_packed *packed, hg_memory_budget *budget);

/* Two plain layers over the same memory, with the outputs before `first` and those from it on. False if the panels do
 * not part there, or something spans all outputs. */
bool hg_layer_cut(const hg_packed *packed, int64_t first, hg_packed_layer parts[2]);

/* One output's weights, as they were rounded, from a layer that is not windowed. Safe from any thread. */
void hg_layer_read_output(const hg_packed *packed, int64_t output, float *to);

/* It stands for steps * scale, before any centring is undone. A float is one step. A blocked layer's is still rotated,
 * and its scale is a whole number that counts in the column's. */
typedef struct {
    int steps;
    float scale;
} hg_rounded_weight;

/* `column` is group * padded_outputs + output. The `count` columns from it lie in one panel. A Winograd layer's taps
 * are its points. */
void hg_layer_weights(const hg_packed_layer *layer, int64_t column, int count, int64_t tap, int64_t channel,
                      hg_rounded_weight *out);

static inline hg_rounded_weight hg_layer_weight(const hg_packed_layer *layer, int64_t column, int64_t tap,
                                                int64_t channel) {
    hg_rounded_weight weight;
    hg_layer_weights(layer, column, 1, tap, channel, &weight);
    return weight;
}

/* The products that a Winograd layer sums apart; 1 for any other. */
static inline int64_t hg_layer_points(const hg_packed_layer *layer) {
    return layer->patch_side ? layer->patch_side * layer->patch_side : 1;
}

/* Of one tap. */
static inline int64_t hg_layer_padded_channels(const hg_packed_layer *layer) {
    return layer->blocks * layer->block_words * (layer->is_blocked ? HG_WORD_BYTES : layer->kernel->depth);
}

/* The bytes of one column's weights for a segment. */
static inline int64_t hg_segment_bytes(const hg_kernel *kernel, int64_t words) {
    return words * kernel->lane_bytes + (kernel->precision == HG_PRECISION_W8 ? HG_WORD_BYTES : 0);
}
