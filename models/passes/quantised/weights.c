/* Keeps a layer's weights as the file's integers through whatever the other rules do to them. */
#include "models/ops/quantised/linear.h"
#include "models/passes/quantised/parts.h"
#include "models/passes/statics.h"

hg_value_id hg_spell_scaled(hg_editor *editor, const hg_scaled *scaled) {
    hg_node node = hg_edit_draft(editor, HG_OP_SCALED, scaled->inputs, HG_SCALED_INPUTS);
    hg_edit_set_int(editor, &node, "block", scaled->block);
    hg_edit_set_int(editor, &node, "bits", scaled->bits);
    hg_edit_set_int(editor, &node, "is_transposed", scaled->is_transposed);
    hg_edit_set_int(editor, &node, "is_coarse", scaled->is_coarse);
    return hg_edit_add(editor, &node);
}

static bool read_scaled(const hg_graph *graph, hg_value_id id, hg_scaled *out) {
    const hg_node *node = id == HG_NO_VALUE ? NULL : hg_scaled_source(graph, id);
    if (!node) return false;
    *out = (hg_scaled){{node->inputs[0], node->inputs[1], node->inputs[2]},
                       hg_node_int(node, "block", 0),
                       hg_node_int(node, "bits", 8),
                       hg_node_int(node, "is_transposed", 0),
                       hg_node_int(node, "is_coarse", 0)};
    return true;
}

/* Reads the zero points, unless there are as many as blocks of weights have. */
static bool are_all(hg_editor *editor, hg_value_id zeros, int64_t most, int wanted) {
    const hg_value *value = hg_edit_value(editor, zeros);
    const int64_t count = hg_shape_elements(&value->shape);
    if (count > most || editor->status != HG_OK) return false;
    hg_statics statics = {0};
    hg_tensor tensor = value->constant ? value->constant->tensor : (hg_tensor){0};
    if (!tensor.data) editor->status = hg_statics_init(&statics, editor->graph, editor->err);
    if (!tensor.data && editor->status == HG_OK)
        editor->status = hg_statics_tensor(&statics, zeros, value->type, &tensor, editor->err);
    bool agree = editor->status == HG_OK;
    for (int64_t i = 0; agree && i < count; i++) agree = hg_tensor_value(&tensor, i) == wanted;
    hg_statics_fini(&statics);
    return agree;
}

/* A scale or a zero point as f32 [outputs, blocks]. */
static hg_value_id by_blocks(hg_editor *editor, hg_value_id id, bool is_transposed, const int64_t dims[2]) {
    if (editor->status != HG_OK) return HG_NO_VALUE;
    const hg_shape shape = hg_edit_value(editor, id)->shape;
    id = hg_spell_f32(editor, id);
    if (shape.rank != 2 || hg_shape_elements(&shape) == 1)
        id = hg_spell_reshape(editor, id, (hg_shape){2, {-1, 1}});
    else if (is_transposed)
        id = hg_spell_unary(editor, "Transpose", id);
    return hg_edit_apply(editor, "Expand", id, hg_edit_ints(editor, dims, 2));
}

/* The channels that share a scale, or 0 if the parameters run another way. The node has been lowered, so their shapes
 * are sound. */
static int64_t block_of(const hg_editor *editor, const hg_node *dequantise, const hg_shape *shape, int output_axis) {
    const int64_t channels = shape->dims[!output_axis], block = hg_node_int(dequantise, "block_size", 0);
    int highest_rank = -1;
    for (size_t i = HG_QUANTISED_SCALE; i < dequantise->input_count; i++) {
        const hg_shape *each =
            hg_node_is_given(dequantise, i) ? &hg_edit_value(editor, dequantise->inputs[i])->shape : NULL;
        if (each && hg_shape_elements(each) != 1) highest_rank = (int)hg_max(highest_rank, each->rank);
    }
    if (highest_rank < 0) return channels;
    const int64_t axis = (hg_node_int(dequantise, "axis", 1) + shape->rank) % shape->rank;
    if (block == 0) return highest_rank == 1 && axis == output_axis ? channels : 0;
    if (shape->rank != 2 || axis == output_axis) return 0;
    return block >= channels ? channels : block % HG_GIVEN_BLOCK_UNIT == 0 ? block : 0;
}

bool hg_scaled_from(hg_editor *editor, const hg_node *dequantise, bool is_transposed, hg_scaled *out) {
    hg_value_id integers = dequantise->inputs[HG_QUANTISED_X], zeros = hg_node_input(dequantise, HG_QUANTISED_ZERO);
    const hg_value value = *hg_edit_value(editor, integers);
    int low, high;
    if (!hg_quantised_range(value.type, &low, &high) || high - low > UINT8_MAX || hg_shape_elements(&value.shape) == 0)
        return false;
    *out = (hg_scaled){.block = block_of(editor, dequantise, &value.shape, is_transposed),
                       .bits = hg_node_int(dequantise, "bits", 8)};
    if (out->block == 0) return false;
    const int64_t dims[] = {value.shape.dims[is_transposed],
                            hg_divide_up(value.shape.dims[!is_transposed], out->block)};
    const int middle = hg_integer_middle(value.type) >> (8 - out->bits);
    if (zeros == HG_NO_VALUE) zeros = hg_edit_real(editor, 0);
    if (editor->status != HG_OK) return false;
    out->inputs[HG_SCALED_INTEGERS] = is_transposed ? hg_spell_unary(editor, "Transpose", integers) : integers;
    out->inputs[HG_SCALED_SCALES] = by_blocks(editor, dequantise->inputs[HG_QUANTISED_SCALE], is_transposed, dims);
    out->inputs[HG_SCALED_ZEROS] =
        are_all(editor, zeros, dims[0], middle) ? HG_NO_VALUE : by_blocks(editor, zeros, is_transposed, dims);
    return editor->status == HG_OK;
}

/* Looks through the casts and transposes that stand between a layer and the DequantizeLinear of its weights. */
static bool find_scaled(hg_editor *editor, hg_value_id id, bool is_linear, hg_scaled *out) {
    enum { MOST_NODES = 8 };
    bool is_transposed = is_linear;
    for (int i = 0; i < MOST_NODES && hg_edit_is_static(editor, id); i++) {
        const hg_value *value = hg_edit_value(editor, id);
        if (value->constant || !hg_type_is_float(value->type) || value->type == HG_F64) return false;
        const hg_node node = editor->graph->nodes[value->producer];
        const hg_attribute *order = hg_node_attribute(&node, "perm");
        if (hg_node_is(&node, "DequantizeLinear")) return hg_scaled_from(editor, &node, is_transposed, out);
        if (is_linear && hg_node_is(&node, "Transpose"))
            is_transposed ^= !order || order->ints[0] % 2 != 0;
        else if (!hg_node_is(&node, "Identity") && !hg_node_is(&node, "Cast") && !hg_node_is(&node, "CastLike"))
            return false;
        id = node.inputs[0];
    }
    return false;
}

static hg_value_id with_rows_of(hg_editor *editor, hg_value_id x, hg_tensor filler, int64_t rows) {
    hg_shape shape = hg_edit_value(editor, x)->shape;
    shape.dims[0] = rows;
    const hg_value_id more =
        hg_edit_apply(editor, "Expand", hg_edit_constant(editor, filler), hg_edit_ints(editor, shape.dims, shape.rank));
    return hg_spell_with_int(editor, "Concat", x, more, "axis", 0);
}

/* The kernel that takes grids has no zero points. So it gets further outputs whose weights are all one, and their sum
 * of the inputs, times what each zero point lacks of the middle, is added afterwards. A vector's worth of them keeps
 * the rows aligned, at no more cost than one. */
static void move_zeros_out(hg_editor *editor, hg_node *node, hg_scaled s) {
    enum { ONES = 16 };
    const hg_value integers = *hg_edit_value(editor, s.inputs[HG_SCALED_INTEGERS]);
    const int middle = hg_integer_middle(integers.type);
    const int64_t outputs = integers.shape.dims[0], axis = s.is_transposed ? -1 : 1;
    const hg_shape along_outputs = {integers.shape.rank - 1, {outputs, 1, 1}};
    const hg_value_id lack =
        hg_edit_apply(editor, "Sub", hg_edit_real(editor, (float)middle), s.inputs[HG_SCALED_ZEROS]);
    const hg_value_id factors =
        hg_spell_reshape(editor, hg_edit_apply(editor, "Mul", lack, s.inputs[HG_SCALED_SCALES]), along_outputs);
    s.inputs[HG_SCALED_INTEGERS] = with_rows_of(
        editor, s.inputs[HG_SCALED_INTEGERS], (hg_tensor){.type = integers.type, .data = &(uint8_t){middle + 1}}, ONES);
    s.inputs[HG_SCALED_SCALES] =
        with_rows_of(editor, s.inputs[HG_SCALED_SCALES], (hg_tensor){.type = HG_F32, .data = &(float){1}}, ONES);
    s.inputs[HG_SCALED_ZEROS] = HG_NO_VALUE;

    hg_value_id bias = hg_node_input(node, 2);
    hg_node wider =
        hg_edit_draft(editor, node->op->name, (hg_value_id[]){node->inputs[0], hg_spell_scaled(editor, &s)}, 2);
    wider.operation = node->operation, wider.attributes = node->attributes,
    wider.attribute_count = node->attribute_count;
    const hg_value_id all = hg_edit_add(editor, &wider);
    hg_value_id terms[] = {
        hg_edit_apply(editor, "Mul", hg_spell_slice(editor, all, axis, outputs, outputs + 1), factors),
        hg_spell_slice(editor, all, axis, 0, outputs)};
    if (bias != HG_NO_VALUE) {
        terms[0] = hg_edit_apply(editor, "Add", terms[0], terms[1]);
        terms[1] = hg_spell_reshape(editor, bias, along_outputs);
    }
    hg_edit_become(editor, node, "Add", terms, 2);
}

void hg_keep_integers(hg_editor *editor, hg_node *node) {
    const bool is_linear = hg_node_is(node, "Linear");
    if (editor->status != HG_OK || !(is_linear || hg_node_is(node, "Conv"))) return;
    const hg_shape shape = hg_edit_value(editor, node->inputs[1])->shape;
    hg_value_id inputs[] = {node->inputs[0], node->inputs[1], hg_node_input(node, 2)}, source;
    hg_scaled s;
    if (shape.rank > 4 || !node->op->can_pack(node, &shape) ||
        (inputs[2] != HG_NO_VALUE && !hg_edit_is_static(editor, inputs[2])) ||
        !find_scaled(editor, inputs[1], is_linear, &s))
        return;
    s.is_transposed = is_linear;
    const hg_grid grid = hg_find_grid(editor, inputs[0], &source);
    const bool has_zeros = s.inputs[HG_SCALED_ZEROS] != HG_NO_VALUE;
    const bool takes_grid = hg_grid_rounds(grid) && s.block == shape.dims[!is_linear] &&
                            s.block * hg_shape_product(&shape, 2, shape.rank) <= HG_GIVEN_DEEPEST &&
                            !(has_zeros && hg_node_int(node, "group", 1) != 1);
    if (takes_grid) {
        inputs[0] = source;
        hg_set_grid(editor, node, grid);
    }
    inputs[1] = hg_spell_scaled(editor, &s);
    hg_edit_become(editor, node, node->op->name, inputs, HG_COUNT(inputs));
    if (takes_grid && has_zeros && editor->status == HG_OK) move_zeros_out(editor, node, s);
}

hg_value_id hg_scaled_apply(hg_editor *editor, const char *op, hg_value_id weights, hg_value_id factors) {
    hg_scaled s;
    if (!read_scaled(editor->graph, weights, &s)) return HG_NO_VALUE;
    const hg_value_id column = hg_spell_reshape(editor, factors, (hg_shape){2, {-1, 1}});
    s.inputs[HG_SCALED_SCALES] = hg_edit_apply(editor, op, s.inputs[HG_SCALED_SCALES], column);
    return hg_spell_scaled(editor, &s);
}

bool hg_scaled_alike(const hg_graph *graph, const hg_node *a, const hg_node *b) {
    hg_scaled x, y;
    const bool is_scaled = read_scaled(graph, a->inputs[1], &x);
    if (is_scaled != read_scaled(graph, b->inputs[1], &y) || !hg_grid_equal(hg_node_grid(a), hg_node_grid(b)))
        return false;
    return !is_scaled ||
           (x.block == y.block && x.bits == y.bits && x.is_coarse == y.is_coarse &&
            graph->values[x.inputs[HG_SCALED_INTEGERS]].type == graph->values[y.inputs[HG_SCALED_INTEGERS]].type &&
            (x.inputs[HG_SCALED_ZEROS] == HG_NO_VALUE) == (y.inputs[HG_SCALED_ZEROS] == HG_NO_VALUE));
}

hg_value_id hg_scaled_join(hg_editor *editor, const hg_value_id *weights, size_t count) {
    hg_scaled whole, part;
    if (!read_scaled(editor->graph, weights[0], &whole)) return HG_NO_VALUE;
    hg_value_id *parts = hg_edit_array(editor, count, sizeof *parts);
    for (int input = 0; parts && input < HG_SCALED_INPUTS && whole.inputs[input] != HG_NO_VALUE; input++) {
        for (size_t i = 0; i < count && read_scaled(editor->graph, weights[i], &part); i++)
            parts[i] = part.inputs[input];
        hg_node concat = hg_edit_draft(editor, "Concat", parts, count);
        hg_edit_set_int(editor, &concat, "axis", 0);
        whole.inputs[input] = hg_edit_add(editor, &concat);
    }
    return hg_spell_scaled(editor, &whole);
}
