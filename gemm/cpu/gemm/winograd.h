/* 3x3 convolutions in f32 by Winograd's F(4x4, 3x3), which does a quarter of the multiplications.
 *
 * Each 6x6 patch of the input is transformed into 36 points. Each point is a GEMM of its own, with a row for each
 * patch, and a patch's 36 sums are transformed back into 4x4 outputs. A patch never spans two images. */
#pragma once

#include "gemm/cpu/gemm/layer.h"

/* Only for a step whose layer has a `patch_side`. */
size_t hg_winograd_scratch_bytes(const hg_cpu *cpu, const hg_step *step);
/* As hg_gemm_attempt. A checked row is all 36 points of a patch. */
hg_row_verdict hg_winograd_run(const hg_cpu *cpu, const hg_step *step, bool is_spare);
