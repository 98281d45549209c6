/* A calibration's bytes, which are what is stored with a plan. The same bytes give the same packed weights. */
#pragma once

#include "models/model.h"
#include "models/plan.h"

/* The result is in `arena`, and keeps no pointer to the bytes. Damaged bytes, or another model's, are HG_INVALID, and
 * another version's HG_UNSUPPORTED. */
HG_MUST_CHECK hg_status hg_calibration_read(const void *bytes, size_t size, const hg_layer *layers, size_t layer_count,
                                            hg_arena *arena, const hg_calibration **out, hg_error *err);

/* From one hg_moments for each layer. The bytes are in `arena`. */
HG_MUST_CHECK hg_status hg_calibration_write(const hg_moments *moments, const hg_layer *layers, size_t layer_count,
                                             hg_arena *arena, const void **bytes, size_t *size, hg_error *err);
