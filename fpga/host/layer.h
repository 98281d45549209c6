/* A layer's weights on the card. The CPU's own code rounds them, so they are the same numbers as on the CPU.
 *
 * A group's outputs are cut into bands, and each band is a run of the kernel. One run sums the whole depth, unless the
 * layer is in w8 but not blocked: the core cannot apply those scales, so each block is a pass, which the host scales.
 */
#pragma once

#include "fpga/host/card.h"
#include "gemm/cpu/gemm/layer.h"

enum { HG_BAND_COLUMNS = 512, HG_FPGA_DEEPEST = 1 << 18 };

typedef struct hg_fpga_layer {
    hg_packed base;
    hg_arena arena;
    hg_packed_layer cpu; /* for its sizes, routines and centring: it has no weights */
    hg_core_mode mode;
    int64_t bands, passes, depth; /* the depth is a pass's */
    int64_t segment_values;       /* of one tap's block, with its padding */

    hg_card_buffer *weights; /* [group][pass][band] */
    /* [group][pass][band * HG_BAND_COLUMNS + column] */
    float *scales;
    int32_t *negated_sums;
    float *bias;       /* [group][band * HG_BAND_COLUMNS + column] */
    double *checksums; /* NULL unless the layer is checked */

    struct hg_fpga_layer *values; /* as on the CPU */
} hg_fpga_layer;

static inline int64_t hg_fpga_band_index(const hg_fpga_layer *layer, int64_t group, int64_t pass, int64_t band) {
    return (group * layer->passes + pass) * layer->bands + band;
}

/* A band's s, and then its t. Integer modes count in steps. */
static inline double *hg_fpga_checksums(const hg_fpga_layer *layer, int64_t band_index) {
    return layer->checksums + 2 * band_index * layer->depth;
}

static inline int64_t hg_fpga_band_columns(const hg_fpga_layer *layer, int64_t band) {
    return hg_min(HG_BAND_COLUMNS, layer->cpu.outputs - band * HG_BAND_COLUMNS);
}

/* A bit for each precision that such a core can run. */
unsigned hg_fpga_precisions(hg_core_build build);

/* HG_UNSUPPORTED for a layer that the CPU would keep in floats that the card lacks, or that were not asked for. */
HG_MUST_CHECK hg_status hg_fpga_pack(hg_card *card, const hg_cpu *cpu, const hg_weights *weights,
                                     hg_precision precision, bool is_checked, hg_fpga_layer **out, hg_error *err);
void hg_fpga_release_layer(hg_card *card, hg_fpga_layer *layer);
