#include "models/passes/spell.h"

#include <stdio.h>
#include <string.h>

bool hg_spell_is_used(const hg_editor *editor, const hg_node *node, size_t index) {
    return hg_node_has_output(node, index) && hg_edit_value(editor, node->outputs[index])->use_count > 0;
}

void hg_spell_refuse(hg_editor *editor, const hg_node *node, hg_status status, const char *fault) {
    if (editor->status != HG_OK) return;
    editor->status = hg_fail(editor->err, status, "node %s (%s): %s", node->name, node->operation, fault);
}

const char *hg_spell_name(hg_editor *editor, const hg_node *node, const char *part) {
    const size_t bytes = strlen(node->name) + strlen(part) + 2;
    char *name = hg_edit_array(editor, bytes, 1);
    if (!name) return node->name;
    snprintf(name, bytes, "%s/%s", node->name, part);
    return name;
}

hg_value_id hg_spell_integer(hg_editor *editor, int64_t value) {
    return hg_edit_constant(editor, (hg_tensor){.type = HG_I64, .data = &value});
}

hg_value_id hg_spell_real_like(hg_editor *editor, float value, hg_value_id model) {
    return hg_edit_apply(editor, "CastLike", hg_edit_real(editor, value), model);
}

hg_value_id hg_spell_unary(hg_editor *editor, const char *op, hg_value_id x) {
    return hg_edit_apply(editor, op, x, HG_NO_VALUE);
}

hg_value_id hg_spell_ternary(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b, hg_value_id c) {
    hg_node node = hg_edit_draft(editor, op, (hg_value_id[]){a, b, c}, 3);
    return hg_edit_add(editor, &node);
}

hg_value_id hg_spell_sum(hg_editor *editor, hg_value_id a, hg_value_id b) {
    return a == HG_NO_VALUE ? b : b == HG_NO_VALUE ? a : hg_edit_apply(editor, "Add", a, b);
}

hg_value_id hg_spell_with_int(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b, const char *name,
                              int64_t value) {
    hg_node node = hg_edit_draft(editor, op, (hg_value_id[]){a, b}, b == HG_NO_VALUE ? 1 : 2);
    hg_edit_set_int(editor, &node, name, value);
    return hg_edit_add(editor, &node);
}

hg_value_id hg_spell_reshape(hg_editor *editor, hg_value_id x, hg_shape shape) {
    return hg_edit_apply(editor, "Reshape", x, hg_edit_ints(editor, shape.dims, shape.rank));
}

hg_value_id hg_spell_permute(hg_editor *editor, hg_value_id x, const int64_t *order, size_t rank) {
    hg_node node = hg_edit_draft(editor, "Transpose", &x, 1);
    hg_edit_set_ints(editor, &node, "perm", order, rank);
    return hg_edit_add(editor, &node);
}

hg_value_id hg_spell_slice(hg_editor *editor, hg_value_id x, int64_t axis, int64_t first, int64_t end) {
    hg_node node = hg_edit_draft(editor, "Slice", &x, 1);
    hg_edit_set_ints(editor, &node, "starts", &first, 1);
    hg_edit_set_ints(editor, &node, "ends", &end, 1);
    hg_edit_set_ints(editor, &node, "axes", &axis, 1);
    return hg_edit_add(editor, &node);
}

hg_value_id hg_spell_pick(hg_editor *editor, hg_value_id x, int64_t axis, int64_t index) {
    return hg_spell_with_int(editor, "Gather", x, hg_spell_integer(editor, index), "axis", axis);
}

void hg_spell_split(hg_editor *editor, hg_value_id x, int64_t axis, const hg_attribute *sizes, hg_value_id *parts,
                    size_t count) {
    hg_node split = hg_edit_draft(editor, "Split", &x, 1);
    hg_edit_set_int(editor, &split, "axis", axis);
    if (sizes) hg_edit_set_ints(editor, &split, "split", sizes->ints, sizes->count);
    split.output_count = count;
    split.outputs = hg_edit_array(editor, count, sizeof *split.outputs);
    for (size_t i = 0; i < count; i++) {
        parts[i] = hg_edit_new_value(editor, split.name);
        if (split.outputs) split.outputs[i] = parts[i];
    }
    hg_edit_add(editor, &split);
}

hg_value_id hg_spell_size(hg_editor *editor, hg_value_id x, int64_t axis) {
    return hg_spell_pick(editor, hg_spell_unary(editor, "Shape", x), 0, axis);
}

hg_value_id hg_spell_count(hg_editor *editor, hg_value_id end) {
    return hg_spell_ternary(editor, "Range", hg_spell_integer(editor, 0), end, hg_spell_integer(editor, 1));
}

void hg_spell_output(hg_editor *editor, const hg_node *node, size_t index, hg_value_id value) {
    hg_node copy = hg_edit_draft(editor, "Identity", &value, 1);
    copy.outputs = node->outputs + index;
    hg_edit_add(editor, &copy);
}

void hg_spell_finish(hg_node *node, hg_node draft) {
    draft.outputs = node->outputs;
    if (draft.op) *node = draft;
}
