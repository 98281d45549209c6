/* Rules that spell out an operator with a GEMM inside, so that each GEMM is a layer of its own. */
#pragma once

#include "models/passes/spell.h"

hg_rule hg_spell_attention, hg_spell_flex_attention, hg_spell_rotary, hg_spell_transposed_conv, hg_spell_deformed_conv,
    hg_spell_einsum, hg_spell_recurrent, hg_spell_grouped, hg_spell_dft, hg_spell_stft;

/* A draft with the node's attributes, which speaks as the node in errors and reports. */
hg_node hg_spell_part(hg_editor *editor, const hg_node *node, const char *op, const hg_value_id *inputs, size_t count);
/* The same without the attributes. */
hg_node hg_spell_layer(hg_editor *editor, const hg_node *node, const char *op, const hg_value_id *inputs, size_t count);
