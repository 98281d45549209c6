/* Plain layers in w8 and w4: what differs from other layers in packing and running them. */
#pragma once

#include "gemm/cpu/gemm/layer.h"

/* Whether a layer is plain, and wastes little by being filled out to whole spans. */
bool hg_blocks_suit(const hg_weights *weights);

/* The sizes of such a layer, with no memory. */
hg_packed_layer hg_blocks_describe(const hg_kernel *kernel, int64_t outputs, int64_t channels);

/* As hg_layer_weights. Channels run on to the end of the last span. */
void hg_blocks_weights(const hg_packed_layer *layer, int64_t output, int count, int64_t channel,
                       hg_rounded_weight *out);
float hg_blocks_column_scale(const hg_packed_layer *layer, int64_t output);

/* One output's weights as they were rounded, before any centring is undone. */
void hg_blocks_read_output(const hg_packed_layer *layer, int64_t output, float *to);

/* Whether a gated step's two halves each have whole panels. */
bool hg_blocks_can_gate(const hg_packed_layer *layer);

size_t hg_blocks_scratch_bytes(const hg_cpu *cpu, const hg_step *step);
HG_MUST_CHECK hg_status hg_blocks_prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state,
                                          hg_error *err);
/* As hg_gemm_attempt. */
hg_row_verdict hg_blocks_run(const hg_cpu *cpu, void *state, bool is_spare);
