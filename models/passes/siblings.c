/* One wide GEMM reads and quantises its input once. Each sibling becomes a view of its own columns. */
#include <string.h>

#include "models/passes/quantised/quantised.h"
#include "models/passes/rules.h"

/* More would keep too many outputs alive at once. */
enum { MOST_SIBLINGS = 4 };

/* The Linears that read one value, by their index among the old nodes. */
typedef struct {
    size_t count, members[MOST_SIBLINGS];
    hg_value_id merged;
} family;

static const hg_node *member(const hg_editor *editor, const family *f, size_t index) {
    return &editor->old_nodes[f->members[index]];
}

static const hg_value *weights_of(const hg_editor *editor, const hg_node *linear) {
    return hg_edit_value(editor, linear->inputs[1]);
}

static family *find_families(hg_editor *editor) {
    family *families = hg_arena_array(&editor->scratch, editor->graph->value_count, sizeof *families, editor->err);
    if (!families) editor->status = HG_NO_MEMORY;
    for (size_t n = 0; families && n < editor->old_count; n++) {
        if (!hg_node_is(&editor->old_nodes[n], "Linear") || editor->old_nodes[n].is_static) continue;
        family *f = &families[editor->old_nodes[n].inputs[0]];
        if (f->count < MOST_SIBLINGS) f->members[f->count] = n;
        f->count++;
    }
    return families;
}

static bool can_merge(const hg_editor *editor, const family *f) {
    if (f->count < 2 || f->count > MOST_SIBLINGS) return false;
    const hg_value *first = weights_of(editor, member(editor, f, 0));
    for (size_t i = 1; i < f->count; i++)
        if (weights_of(editor, member(editor, f, i))->shape.dims[0] != first->shape.dims[0] ||
            !hg_scaled_alike(editor->graph, member(editor, f, 0), member(editor, f, i)))
            return false;
    return true;
}

/* "/block/{query,key,value}/MatMul" */
static const char *merged_name(hg_editor *editor, const family *f) {
    const char *first = member(editor, f, 0)->name;
    size_t length = strlen(first), head = length, tail = length, total = 3;
    for (size_t i = 0; i < f->count; i++) {
        const char *name = member(editor, f, i)->name;
        size_t each = strlen(name), same = 0;
        while (same < head && name[same] == first[same]) same++;
        head = same;
        for (same = 0; same < tail && same < each && name[each - 1 - same] == first[length - 1 - same];) same++;
        tail = same;
        total += each + 1;
    }
    while (head > 0 && !strchr("/.", first[head - 1])) head--;
    while (tail > 0 && !strchr("/.", first[length - tail])) tail--;
    for (size_t i = 0; i < f->count; i++) tail = hg_min(tail, strlen(member(editor, f, i)->name) - head);
    char *text = hg_edit_array(editor, total, 1), *end = text;
    if (!text) return first;
    end = mempcpy(end, first, head);
    for (size_t i = 0; i < f->count; i++) {
        const char *name = member(editor, f, i)->name;
        *end++ = i ? ',' : '{';
        end = mempcpy(end, name + head, strlen(name) - head - tail);
    }
    *end++ = '}';
    memcpy(end, first + length - tail, tail + 1);
    return text;
}

/* The members' weights or biases side by side: in f32, unless they are weights of one type. */
static hg_value_id join(hg_editor *editor, const family *f, size_t input) {
    hg_value_id parts[MOST_SIBLINGS], zero = hg_edit_real(editor, 0);
    bool keeps_type = input == 1;
    for (size_t i = 1; i < f->count; i++)
        keeps_type &= weights_of(editor, member(editor, f, i))->type == weights_of(editor, member(editor, f, 0))->type;
    for (size_t i = 0; i < f->count; i++) {
        int64_t width = weights_of(editor, member(editor, f, i))->shape.dims[1];
        hg_value_id part = hg_node_input(member(editor, f, i), input);
        parts[i] = part == HG_NO_VALUE ? hg_edit_apply(editor, "Expand", zero, hg_edit_ints(editor, &width, 1))
                   : keeps_type        ? part
                                       : hg_edit_apply(editor, "CastLike", part, zero);
    }
    const hg_value_id scaled = keeps_type ? hg_scaled_join(editor, parts, f->count) : HG_NO_VALUE;
    if (scaled != HG_NO_VALUE) return scaled;
    hg_node concat = hg_edit_draft(editor, "Concat", parts, f->count);
    hg_edit_set_int(editor, &concat, "axis", -1);
    return hg_edit_add(editor, &concat);
}

void hg_merge_siblings(hg_editor *editor, hg_node *node) {
    if (!hg_node_is(node, "Linear")) return;
    if (!editor->rule_state) editor->rule_state = find_families(editor);
    family *f = editor->rule_state ? (family *)editor->rule_state + node->inputs[0] : NULL;
    if (!f || !can_merge(editor, f)) return;
    if (editor->old_index == f->members[0]) {
        hg_value_id weights = join(editor, f, 1), bias = join(editor, f, 2);
        hg_node wide = hg_edit_draft(editor, "Linear", (hg_value_id[]){node->inputs[0], weights, bias}, 3);
        wide.name = merged_name(editor, f);
        wide.operation = node->operation;
        wide.attributes = node->attributes, wide.attribute_count = node->attribute_count;
        f->merged = hg_edit_add(editor, &wide);
    }
    int64_t first = 0, last_axis = -1;
    for (size_t i = 0; f->members[i] != editor->old_index; i++)
        first += weights_of(editor, member(editor, f, i))->shape.dims[1];
    int64_t end = first + weights_of(editor, node)->shape.dims[1];
    hg_edit_become(editor, node, "Slice", &f->merged, 1);
    hg_edit_set_ints(editor, node, "starts", &first, 1);
    hg_edit_set_ints(editor, node, "ends", &end, 1);
    hg_edit_set_ints(editor, node, "axes", &last_axis, 1);
}
