/* Integers that a file makes only to turn them back into reals never come to be. */
#include "models/onnx/types.h"
#include "models/ops/quantised/linear.h"
#include "models/passes/quantised/parts.h"

enum { MOST_MOVES = 16, FIRST_MIXED_OPSET = 23 };

void hg_set_grid(hg_editor *editor, hg_node *node, hg_grid grid) {
    hg_edit_set_float(editor, node, "grid_scale", grid.scale);
    hg_edit_set_int(editor, node, "grid_low", grid.low);
    hg_edit_set_int(editor, node, "grid_high", grid.high);
    hg_edit_set_int(editor, node, "grid_is_dynamic", grid.is_dynamic);
}

/* Each element of such a node's result is one of its first input's, the same one for integers as for their reals. */
static bool only_moves(const hg_node *node) {
    static const char *const ops[] = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze",   "Transpose",
                                      "Slice",    "Gather",  "Expand",  "MaxPool", "DepthToSpace"};
    for (size_t i = 0; i < HG_COUNT(ops); i++)
        if (hg_node_is(node, ops[i])) return node->output_count == 1;
    return false;
}

/* The node that first made the value's elements, or that picked them from a static value. NULL if there is none. */
static const hg_node *origin_of(const hg_editor *editor, hg_value_id id) {
    const hg_node *node = hg_edit_producer(editor, id, NULL);
    for (int i = 0; node && i < MOST_MOVES && only_moves(node) && !hg_edit_is_static(editor, node->inputs[0]); i++)
        node = hg_edit_producer(editor, node->inputs[0], NULL);
    return node;
}

static const hg_tensor *single_number(const hg_editor *editor, hg_value_id id) {
    const hg_value *value = hg_edit_is_static(editor, id) ? hg_edit_value(editor, id) : NULL;
    return value && hg_static_is_known(value) && hg_shape_elements(&value->shape) == 1 ? &value->constant->tensor
                                                                                       : NULL;
}

/* That of a QuantizeLinear or DequantizeLinear whose integers are of `type`, unless a zero point says otherwise. */
static hg_grid grid_of(const hg_editor *editor, const hg_node *node, hg_type type) {
    const hg_tensor *scale = single_number(editor, node->inputs[HG_QUANTISED_SCALE]);
    const hg_tensor *zero = single_number(editor, hg_node_input(node, HG_QUANTISED_ZERO));
    int low, high;
    if (!scale || scale->type != HG_F32 || !hg_grid_can_scale(hg_tensor_value(scale, 0)) ||
        (!zero && hg_node_is_given(node, HG_QUANTISED_ZERO)) ||
        !hg_quantised_range(zero ? zero->type : type, &low, &high) || high - low > UINT8_MAX)
        return (hg_grid){0};
    const int shift = zero ? (int)hg_tensor_value(zero, 0) : 0;
    return (hg_grid){(float)hg_tensor_value(scale, 0), (int16_t)(low - shift), (int16_t)(high - shift), false};
}

static bool is_unset_or_f32(const hg_node *node, const char *attribute) {
    hg_type type = HG_F32;
    const int64_t number = hg_node_int(node, attribute, 0);
    return (!number || hg_onnx_type(number, &type, &(hg_error){0}) == HG_OK) && type == HG_F32;
}

/* The grid that the quantiser rounds to, if the DequantizeLinear undoes it. */
static hg_grid undone_grid(const hg_editor *editor, const hg_node *quantiser, const hg_node *dequantise) {
    if (hg_node_is(quantiser, "DynamicQuantizeLinear")) {
        const bool undoes = quantiser->output_count == 3 && hg_node_is_given(dequantise, HG_QUANTISED_ZERO) &&
                            quantiser->outputs[1] == dequantise->inputs[HG_QUANTISED_SCALE] &&
                            quantiser->outputs[2] == dequantise->inputs[HG_QUANTISED_ZERO];
        return (hg_grid){.is_dynamic = undoes};
    }
    hg_type type = HG_U8;
    const int64_t number = hg_node_int(quantiser, "output_dtype", 0);
    if (!hg_node_is(quantiser, "QuantizeLinear") || !is_unset_or_f32(quantiser, "precision") ||
        (number && hg_onnx_type(number, &type, &(hg_error){0}) != HG_OK))
        return (hg_grid){0};
    const hg_tensor *zero = single_number(editor, hg_node_input(quantiser, HG_QUANTISED_ZERO));
    if (zero) type = zero->type;
    const hg_grid grid = grid_of(editor, quantiser, type);
    return hg_grid_equal(grid, grid_of(editor, dequantise, type)) ? grid : (hg_grid){0};
}

hg_grid hg_find_grid(const hg_editor *editor, hg_value_id id, hg_value_id *source) {
    bool is_shared = hg_edit_value(editor, id)->use_count > 1;
    const hg_node *maker = hg_edit_producer(editor, id, NULL);
    for (int i = 0; i < MOST_MOVES && maker && hg_node_is(maker, "Identity"); i++) {
        maker = hg_edit_producer(editor, id = maker->inputs[0], NULL);
        is_shared |= hg_edit_value(editor, id)->use_count > 1;
    }
    *source = id;
    const hg_node *origin = origin_of(editor, id);
    if (origin && hg_node_is(origin, "DequantizeLinear") && is_unset_or_f32(origin, "output_dtype"))
        return grid_of(editor, origin, HG_F32);
    if (origin && hg_node_is(origin, "Gather")) return hg_node_grid(origin);
    if (!origin || !hg_node_is(origin, HG_OP_REGRID)) return (hg_grid){0};
    /* A dynamic grid can be found only from what it rounds. A static one that others need is best rounded to once. */
    const hg_grid grid = hg_node_grid(origin);
    if (origin == maker && (grid.is_dynamic || (!is_shared && origin->opset < FIRST_MIXED_OPSET)))
        *source = origin->inputs[0];
    return grid.is_dynamic && origin != maker ? (hg_grid){0} : grid;
}

static hg_value_id add_regrid(hg_editor *editor, const hg_node *quantiser, hg_grid grid) {
    hg_value_id source;
    if (!grid.is_dynamic && hg_edit_producer(editor, quantiser->inputs[0], NULL) &&
        hg_grid_equal(grid, hg_find_grid(editor, quantiser->inputs[0], &source)))
        return quantiser->inputs[0];
    hg_node regrid = hg_edit_draft(editor, HG_OP_REGRID, quantiser->inputs, 1);
    regrid.name = quantiser->name, regrid.operation = quantiser->operation, regrid.opset = quantiser->opset;
    hg_set_grid(editor, &regrid, grid);
    return hg_edit_add(editor, &regrid);
}

/* The same node, on another first input. */
static hg_value_id add_copy(hg_editor *editor, const hg_node *node, hg_value_id input) {
    hg_node copy = *node;
    const hg_node draft = hg_edit_draft(editor, node->op->name, node->inputs, node->input_count);
    if (editor->status != HG_OK) return HG_NO_VALUE;
    copy.inputs = draft.inputs, copy.outputs = draft.outputs, copy.output_count = 1;
    copy.inputs[0] = input;
    return hg_edit_add(editor, &copy);
}

/* The reals of integers whose origin is a quantiser with that grid. Each value's are made once. */
static hg_value_id reals_of(hg_editor *editor, hg_value_id integers, hg_grid grid) {
    hg_value_id *made = editor->rule_state;
    const hg_node node = *hg_edit_producer(editor, integers, NULL);
    if (!made[integers])
        made[integers] = only_moves(&node) ? add_copy(editor, &node, reals_of(editor, node.inputs[0], grid))
                                           : add_regrid(editor, &node, grid);
    return made[integers];
}

/* The rows that a Gather picks from what `dequantise` makes of a table, or HG_NO_VALUE. */
static hg_value_id look_up_scaled(hg_editor *editor, hg_node gather, const hg_node *dequantise) {
    hg_scaled table;
    if (hg_edit_value(editor, dequantise->inputs[HG_QUANTISED_X])->shape.rank != 2 ||
        hg_node_int(&gather, "axis", 0) != 0 || !hg_scaled_from(editor, dequantise, false, &table))
        return HG_NO_VALUE;
    return add_copy(editor, &gather, hg_spell_scaled(editor, &table));
}

static hg_value_id fuse_gather(hg_editor *editor, const hg_node *node) {
    const hg_value table = *hg_edit_value(editor, node->inputs[0]);
    if (!table.is_static || table.constant || !hg_node_is(&editor->graph->nodes[table.producer], "DequantizeLinear"))
        return HG_NO_VALUE;
    const hg_node dequantise = editor->graph->nodes[table.producer];
    const hg_value_id rows = look_up_scaled(editor, *node, &dequantise);
    if (rows == HG_NO_VALUE || table.type == HG_F32) return rows;
    return hg_edit_apply(editor, "CastLike", rows, hg_spell_real_like(editor, 0, node->inputs[0]));
}

static hg_value_id fuse_dequantise(hg_editor *editor, const hg_node *node) {
    const hg_value_id integers = node->inputs[HG_QUANTISED_X], zero = hg_node_input(node, HG_QUANTISED_ZERO);
    const hg_node *origin = origin_of(editor, integers);
    if (!origin || !is_unset_or_f32(node, "output_dtype")) return HG_NO_VALUE;
    const hg_grid grid = undone_grid(editor, origin, node);
    if (hg_grid_rounds(grid)) {
        if (!editor->rule_state)
            editor->rule_state = hg_edit_array(editor, editor->graph->value_count, sizeof integers);
        return editor->rule_state ? reals_of(editor, integers, grid) : HG_NO_VALUE;
    }
    const hg_tensor *scale = single_number(editor, node->inputs[HG_QUANTISED_SCALE]);
    if (origin->outputs[0] != integers || !hg_node_is(origin, "Gather") ||
        !hg_edit_is_static(editor, origin->inputs[0]) || !scale || scale->type != HG_F32 ||
        (zero != HG_NO_VALUE && !single_number(editor, zero)))
        return HG_NO_VALUE;
    hg_node on_table = *node;
    on_table.inputs = (hg_value_id[]){origin->inputs[0], node->inputs[HG_QUANTISED_SCALE], zero};
    hg_node gather = *origin;
    hg_set_grid(editor, &gather, grid_of(editor, node, hg_edit_value(editor, gather.inputs[0])->type));
    return look_up_scaled(editor, gather, &on_table);
}

void hg_fuse_quantisers(hg_editor *editor, hg_node *node) {
    const hg_value_id result = hg_node_is(node, "DequantizeLinear") ? fuse_dequantise(editor, node)
                               : hg_node_is(node, "Gather")         ? fuse_gather(editor, node)
                                                                    : HG_NO_VALUE;
    if (result != HG_NO_VALUE) hg_edit_become(editor, node, "Identity", &result, 1);
}
