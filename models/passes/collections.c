/* Exporters write a split, an unbind or a stack through a sequence. As operators on tensors these need no walk, so the
 * graph can still be batched. */
#include "models/passes/rules.h"
#include "models/passes/spell.h"

enum { MOST_APPENDS = 1024 };

/* Of a small constant of integers. */
static bool read_integers(const hg_editor *editor, hg_value_id id, const hg_tensor **out) {
    if (!hg_edit_is_static(editor, id) || !hg_static_is_known(hg_edit_value(editor, id))) return false;
    *out = &hg_edit_value(editor, id)->constant->tensor;
    return (*out)->type == HG_I64 || (*out)->type == HG_I32;
}

/* False for one that no axis could have. */
static bool read_size(const hg_tensor *sizes, int64_t index, int64_t *out) {
    const double size = hg_tensor_value(sizes, index);
    *out = size >= 0 && size <= INT32_MAX ? (int64_t)size : -1;
    return *out >= 0;
}

/* A slice would only be cut short where the split fails, so it is told which sizes the axis may have. */
static hg_value_id slice_within(hg_editor *editor, const hg_node *split, int64_t first, int64_t size,
                                const int64_t axis_sizes[2]) {
    hg_node slice = hg_edit_draft(editor, "Slice", split->inputs, 1);
    hg_edit_set_ints(editor, &slice, "starts", &first, 1);
    hg_edit_set_ints(editor, &slice, "ends", &(int64_t){first + size}, 1);
    hg_edit_set_ints(editor, &slice, "axes", &(int64_t){hg_node_int(split, "axis", 0)}, 1);
    hg_edit_set_int(editor, &slice, "least_size", axis_sizes[0]);
    hg_edit_set_int(editor, &slice, "most_size", axis_sizes[1]);
    return hg_edit_add(editor, &slice);
}

static hg_value_id part_of(hg_editor *editor, const hg_node *split, int64_t position) {
    if (!hg_node_is_given(split, 1)) {
        const hg_value_id index =
            hg_node_int(split, "keepdims", 1) ? hg_edit_ints(editor, &position, 1) : hg_spell_integer(editor, position);
        return hg_spell_with_int(editor, "Gather", split->inputs[0], index, "axis", hg_node_int(split, "axis", 0));
    }
    const hg_tensor *sizes;
    int64_t first = 0, total = 0, size;
    if (!read_integers(editor, split->inputs[1], &sizes)) return HG_NO_VALUE;
    if (sizes->shape.rank == 0) {
        if (!read_size(sizes, 0, &size) || size == 0) return HG_NO_VALUE;
        return slice_within(editor, split, position * size, size, (int64_t[]){position * size + 1, INT64_MAX});
    }
    for (int64_t i = 0; i < hg_shape_elements(&sizes->shape); i++) {
        if (!read_size(sizes, i, &size)) return HG_NO_VALUE;
        first += i < position ? size : 0;
        total += size;
    }
    if (position >= hg_shape_elements(&sizes->shape) || !read_size(sizes, position, &size)) return HG_NO_VALUE;
    return slice_within(editor, split, first, size, (int64_t[]){total, total});
}

/* The tensors of a sequence that is only constructed and appended to. NULL for any other. */
static hg_value_id *list_items(hg_editor *editor, hg_value_id sequence, size_t *count) {
    hg_value_id appended[MOST_APPENDS];
    size_t append_count = 0;
    const hg_node *node;
    while ((node = hg_edit_producer(editor, sequence, "SequenceInsert"))) {
        if (hg_node_is_given(node, 2) || append_count == MOST_APPENDS) return NULL;
        appended[append_count++] = node->inputs[1];
        sequence = node->inputs[0];
    }
    node = hg_edit_producer(editor, sequence, "SequenceConstruct");
    if (!node && !hg_edit_producer(editor, sequence, "SequenceEmpty")) return NULL;
    *count = node ? node->input_count : 0;
    hg_value_id *items = *count <= MOST_APPENDS ? hg_edit_array(editor, *count + append_count, sizeof *items) : NULL;
    if (!items) return NULL;
    for (size_t i = 0; i < *count; i++) items[i] = node->inputs[i];
    while (append_count > 0) items[(*count)++] = appended[--append_count];
    return items;
}

static void pick_directly(hg_editor *editor, hg_node *node) {
    const hg_tensor *given;
    int64_t position;
    if (!read_integers(editor, node->inputs[1], &given) || hg_shape_elements(&given->shape) != 1 ||
        !read_size(given, 0, &position))
        return;
    const hg_node *split = hg_edit_producer(editor, node->inputs[0], "SplitToSequence");
    const hg_node *list = hg_edit_producer(editor, node->inputs[0], "SequenceConstruct");
    const hg_value_id item = split  ? part_of(editor, split, position)
                             : list ? hg_node_input(list, position)
                                    : HG_NO_VALUE;
    if (item != HG_NO_VALUE) hg_edit_become(editor, node, "Identity", &item, 1);
}

static void concat_directly(hg_editor *editor, hg_node *node) {
    size_t count;
    hg_value_id *items = list_items(editor, node->inputs[0], &count);
    if (!items || count == 0) return;
    const int64_t axis = hg_node_int(node, "axis", 0);
    for (size_t i = 0; i < count && hg_node_int(node, "new_axis", 0); i++)
        items[i] = hg_edit_apply(editor, "Unsqueeze", items[i], hg_edit_ints(editor, &axis, 1));
    hg_edit_become(editor, node, "Concat", items, count);
}

void hg_bypass_sequence(hg_editor *editor, hg_node *node) {
    if (hg_node_is(node, "SequenceAt")) pick_directly(editor, node);
    if (hg_node_is(node, "ConcatFromSequence")) concat_directly(editor, node);
}
