/* A layer's weights on a card. */
#pragma once

#include "gemm/cuda/card.h"
#include "gemm/cuda/products/kernels.h"

/* Unless they are scaled in blocks, the weights are one row to an output, and a row is one cell to a tap. Cells are
 * padded with zeros to whole chunks, rows to whole slabs, and the count of rows to whole units.
 *
 * A strided convolution over few channels would be mostly padding. It is folded: `fold` neighbouring pixels, one
 * stride's worth, count as one pixel with that many times the channels, and so do their taps. */
typedef struct {
    hg_packed base;
    int64_t groups, outputs, channels;
    int64_t fold, taps_across, cell_pitch, row_pitch, padded_outputs;
    void *values;        /* the start of the allocation */
    const float *scales; /* one to an output, for int8 and fp8 */
    const float *bias;
    const void *half_bias; /* for cuBLASLt: f16 in that precision, and otherwise bf16 */
    hg_cuda_blocks blocks;
    double *checksums; /* [group][s, t][row_pitch], on a device that has `checks`; quantised weights count in steps */
} hg_cuda_weights;

/* The device's operations. */
hg_status hg_cuda_pack(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                       hg_error *err);
void hg_cuda_release_packed(hg_device *device, hg_packed *packed);

/* Fills the allocation from the host, and waits for that. */
HG_MUST_CHECK hg_status hg_cuda_copy_weights(const hg_cuda_weights *packed, const void *image, hg_error *err);

static inline bool hg_cuda_is_blocked(hg_precision precision) {
    return precision == HG_PRECISION_W8 || precision == HG_PRECISION_W4;
}

/* What stands in for a narrower precision where that cannot be had, and what blocks are multiplied in. */
static inline hg_precision hg_cuda_half_precision(const hg_device *device) {
    return hg_device_has(device, HG_PRECISION_BF16) ? HG_PRECISION_BF16 : HG_PRECISION_F16;
}

/* The operands' type in f32, tf32, f16 or bf16. */
static inline hg_type hg_cuda_real_type(hg_precision precision) {
    return precision == HG_PRECISION_F16 ? HG_F16 : precision == HG_PRECISION_BF16 ? HG_BF16 : HG_F32;
}

/* The least count of elements from `count` on that makes whole chunks. */
static inline int64_t hg_cuda_whole_chunks(int64_t count, hg_precision precision) {
    return hg_round_up(count, HG_CUDA_CHUNK_BYTES / hg_cuda_element_bytes(precision));
}
