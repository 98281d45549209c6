/* Files that are already quantised come in many spellings. These rules, in this order, bring them all to one: a graph
 * of reals, in which a Regrid stands wherever the file rounds an activation, and whose weights are Scaled. */
#pragma once

#include "models/passes/spell.h"

/* Spells out operators on integers as DequantizeLinear, the operator on reals, and QuantizeLinear. */
hg_rule hg_spell_quantised_op;
/* Makes a Regrid of a QuantizeLinear and the DequantizeLinear that undoes it, and a Scaled of a table of integers. */
hg_rule hg_fuse_quantisers;
/* Makes a Scaled of a Linear's or a Conv's dequantised weights, and gives the layer the grid that its input lies on. */
hg_rule hg_keep_integers;

/* Weights times or over a vector with a factor for each output, if they are Scaled. Otherwise HG_NO_VALUE. */
hg_value_id hg_scaled_apply(hg_editor *editor, const char *op, hg_value_id weights, hg_value_id factors);
/* Whether two Linears round their input alike, and their weights are both plain or else Scaled alike. */
bool hg_scaled_alike(const hg_graph *graph, const hg_node *a, const hg_node *b);
/* The Scaled that has the outputs of all these, which are alike. HG_NO_VALUE if they are plain. */
hg_value_id hg_scaled_join(hg_editor *editor, const hg_value_id *weights, size_t count);
