/* What the rules of this folder share. */
#pragma once

#include "gemm/given.h"
#include "models/ops/quantised/grid.h"
#include "models/ops/quantised/scaled.h"
#include "models/passes/quantised/quantised.h"

/* The inputs of QuantizeLinear and DequantizeLinear. */
enum { HG_QUANTISED_X, HG_QUANTISED_SCALE, HG_QUANTISED_ZERO };

hg_rule hg_spell_packed_matmul, hg_spell_packed_gather, hg_spell_levelled_matmul;

hg_value_id hg_spell_f32(hg_editor *editor, hg_value_id x);

/* The inputs and attributes of a Scaled. */
typedef struct {
    hg_value_id inputs[HG_SCALED_INPUTS];
    int64_t block, bits;
    bool is_transposed, is_coarse;
} hg_scaled;

hg_value_id hg_spell_scaled(hg_editor *editor, const hg_scaled *scaled);
/* Whether a DequantizeLinear of static values can be a Scaled. With `is_transposed` its outputs are its last axis. */
bool hg_scaled_from(hg_editor *editor, const hg_node *dequantise, bool is_transposed, hg_scaled *out);

/* The grid that a value is known to lie on, if any. `source` is the value before it was rounded, if a layer had better
 * round that itself, and otherwise one with the same elements as the value. */
hg_grid hg_find_grid(const hg_editor *editor, hg_value_id id, hg_value_id *source);
void hg_set_grid(hg_editor *editor, hg_node *node, hg_grid grid);
