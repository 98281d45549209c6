/* Shorthand for rules that spell one operator out in others. Each call adds its nodes, and gives the result. */
#pragma once

#include "models/passes/editor.h"

static inline bool hg_node_is_given(const hg_node *node, size_t index) {
    return hg_node_input(node, index) != HG_NO_VALUE;
}

/* Whether anything reads that output. */
bool hg_spell_is_used(const hg_editor *editor, const hg_node *node, size_t index);
/* Fails the sweep, naming the node. */
void hg_spell_refuse(hg_editor *editor, const hg_node *node, hg_status status, const char *fault);
/* "NAME/part", for one of the several layers that a node becomes. */
const char *hg_spell_name(hg_editor *editor, const hg_node *node, const char *part);

/* An INT64 of rank 0. */
hg_value_id hg_spell_integer(hg_editor *editor, int64_t value);
/* A scalar of the same type as `model`. */
hg_value_id hg_spell_real_like(hg_editor *editor, float value, hg_value_id model);

hg_value_id hg_spell_unary(hg_editor *editor, const char *op, hg_value_id x);
hg_value_id hg_spell_ternary(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b, hg_value_id c);
/* Either may be HG_NO_VALUE, which counts as zero. */
hg_value_id hg_spell_sum(hg_editor *editor, hg_value_id a, hg_value_id b);
/* An operator of one or two inputs, with one integer attribute. */
hg_value_id hg_spell_with_int(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b, const char *name,
                              int64_t value);

/* 0 keeps a size, and -1 takes what is left. */
hg_value_id hg_spell_reshape(hg_editor *editor, hg_value_id x, hg_shape shape);
hg_value_id hg_spell_permute(hg_editor *editor, hg_value_id x, const int64_t *order, size_t rank);
hg_value_id hg_spell_slice(hg_editor *editor, hg_value_id x, int64_t axis, int64_t first, int64_t end);
/* One entry of the axis, which is dropped. */
hg_value_id hg_spell_pick(hg_editor *editor, hg_value_id x, int64_t axis, int64_t index);
/* Into `count` parts, which are equal if `sizes` is NULL. */
void hg_spell_split(hg_editor *editor, hg_value_id x, int64_t axis, const hg_attribute *sizes, hg_value_id *parts,
                    size_t count);
/* An INT64 of rank 0. */
hg_value_id hg_spell_size(hg_editor *editor, hg_value_id x, int64_t axis);
/* 0, 1, ... up to `end`. */
hg_value_id hg_spell_count(hg_editor *editor, hg_value_id end);

/* Makes `value` the node's output number `index`. */
void hg_spell_output(hg_editor *editor, const hg_node *node, size_t index, hg_value_id value);
/* The rule's last call: the node in hand becomes the draft, which then writes the node's first output. */
void hg_spell_finish(hg_node *node, hg_node draft);
