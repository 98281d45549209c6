/* Takes out the nodes that do nothing, which would hide patterns from the later rules. To know that a cast is one, it
 * follows types through the common operators. */
#include <string.h>

#include "models/graph/bodies.h"
#include "models/onnx/types.h"
#include "models/ops/runtime.h"
#include "models/passes/rules.h"

typedef struct {
    bool is_known;
    hg_type type;
} typing;

/* Of the values that were there before the sweep. Those that it adds are static. */
static typing *start_typings(hg_editor *editor) {
    const hg_graph *graph = editor->graph;
    typing *typings = hg_arena_array(&editor->scratch, graph->value_count, sizeof *typings, editor->err);
    if (!typings) editor->status = HG_NO_MEMORY;
    for (size_t i = 0; typings && i < graph->input_count; i++)
        typings[graph->input_values[i]] = (typing){true, graph->inputs[i].type};
    return typings;
}

static typing typing_of(const hg_editor *editor, hg_value_id id) {
    if (id == HG_NO_VALUE) return (typing){0};
    if (hg_edit_is_static(editor, id)) return (typing){true, hg_edit_value(editor, id)->type};
    return ((const typing *)editor->rule_state)[id];
}

static bool is_among(const hg_node *node, const char *const *ops, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (hg_node_is(node, ops[i])) return true;
    return false;
}

/* Of the node's first output. */
static typing infer(const hg_editor *editor, const hg_node *node) {
    static const char *const like_either[] = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Concat"};
    static const char *const like_first[] = {
        "Abs",       "Clip",        "Cos",       "Elu",        "Erf",       "Exp",       "Gelu",
        "HardSwish", "HardSigmoid", "LeakyRelu", "Log",        "Neg",       "Pow",       "Reciprocal",
        "Relu",      "Sigmoid",     "Sin",       "Softplus",   "Sqrt",      "Swish",     "Tanh",
        "Expand",    "Flatten",     "Gather",    "Identity",   "Pad",       "Reshape",   "Resize",
        "Slice",     "Split",       "Squeeze",   "Tile",       "Transpose", "Unsqueeze", "TransposeMatrices",
        "MatMul",    "Gemm",        "Softmax",   "ReduceMean", "ReduceSum", "MaxPool",   HG_OP_TOKENS_BY_HEADS,
    };
    const typing first = typing_of(editor, hg_node_input(node, 0)), second = typing_of(editor, hg_node_input(node, 1));
    if (node->op->flags & HG_OP_REAL || is_among(node, like_first, HG_COUNT(like_first))) return first;
    if (is_among(node, like_either, HG_COUNT(like_either))) return first.is_known ? first : second;
    if (hg_node_is(node, "Where")) return second.is_known ? second : typing_of(editor, node->inputs[2]);
    if (hg_node_is(node, "CastLike")) return second;
    typing asked = {0};
    hg_error ignored;
    asked.is_known =
        hg_node_is(node, "Cast") && hg_onnx_type(hg_node_int(node, "to", 0), &asked.type, &ignored) == HG_OK;
    return asked;
}

static void skip_identities(hg_editor *editor, hg_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const hg_node *identity = hg_edit_producer(editor, node->inputs[i], "Identity");
        if (identity) node->inputs[i] = identity->inputs[0];
    }
}

/* Each run would widen them anew. A layer's weights are packed instead. */
static void widen_parameters(hg_editor *editor, hg_node *node) {
    if ((node->op->flags & (HG_OP_REAL | HG_OP_LAYER)) != HG_OP_REAL) return;
    for (size_t i = 1; i < node->input_count; i++) {
        const hg_type type = typing_of(editor, node->inputs[i]).type;
        if (hg_edit_is_static(editor, node->inputs[i]) && (type == HG_F16 || type == HG_BF16))
            node->inputs[i] = hg_edit_apply(editor, "CastLike", node->inputs[i], hg_edit_real(editor, 0));
    }
}

/* For CastLike. With a constant for a model, the cast of a constant is one too. */
static hg_value_id model_of(hg_editor *editor, hg_type type) {
    return hg_edit_constant(editor, (hg_tensor){.type = type, .data = &(int64_t){0}});
}

/* These give the type of their scale, where they would otherwise give their input's. */
static void cast_norm_like_scale(hg_editor *editor, hg_node *node, typing *result) {
    if (!hg_node_is(node, "RMSNormalization") && !hg_node_is(node, "LayerNormalization")) return;
    const typing scale = typing_of(editor, node->inputs[1]);
    if (!result->is_known || !scale.is_known || scale.type == result->type) return;
    hg_value_id *outputs = hg_edit_array(editor, node->output_count, sizeof *outputs);
    if (!outputs) return;
    hg_node norm = *node;
    norm.outputs = memcpy(outputs, node->outputs, node->output_count * sizeof *outputs);
    outputs[0] = hg_edit_new_value(editor, node->name);
    widen_parameters(editor, &norm);
    const hg_value_id inputs[] = {hg_edit_add(editor, &norm), model_of(editor, scale.type)};
    hg_edit_become(editor, node, "CastLike", inputs, HG_COUNT(inputs));
    node->output_count = 1;
    *result = scale;
}

static bool only_passes_on(const hg_node *dropout) {
    return hg_node_input(dropout, 2) == HG_NO_VALUE && !hg_node_has_output(dropout, 1);
}

/* ONNX's version converter spells a Softmax from before opset 13 as one along the rows of a flattened copy. */
static void restore_softmax(hg_editor *editor, hg_node *node) {
    const hg_node *softmax =
        hg_node_is(node, "Reshape") ? hg_edit_sole_producer(editor, node->inputs[0], "Softmax") : NULL;
    const hg_node *flatten = softmax ? hg_edit_producer(editor, softmax->inputs[0], "Flatten") : NULL;
    const hg_node *shape = flatten ? hg_edit_producer(editor, hg_node_input(node, 1), "Shape") : NULL;
    const int64_t axis = softmax ? hg_node_int(softmax, "axis", 1) : 0;
    if (!shape || shape->inputs[0] != flatten->inputs[0] || shape->attribute_count > 0 || (axis != 1 && axis != -1))
        return;
    node->name = softmax->name, node->operation = softmax->operation, node->opset = 12;
    hg_edit_set_int(editor, node, "axis", hg_node_int(flatten, "axis", 1));
    hg_edit_become(editor, node, "Softmax", flatten->inputs, 1);
}

void hg_simplify(hg_editor *editor, hg_node *node) {
    if (!editor->rule_state) editor->rule_state = start_typings(editor);
    typing *typings = editor->rule_state;
    if (!typings || !hg_node_has_output(node, 0)) return;
    if (hg_node_is(node, HG_OP_CAPTURE)) typings[node->outputs[0]] = typing_of(editor, node->inputs[0]);
    if (node->op->flags & HG_OP_CONTROL) return;
    hg_edit_become(editor, node, node->op->name, node->inputs, node->input_count);
    if (editor->status != HG_OK) return;
    skip_identities(editor, node);
    restore_softmax(editor, node);
    const typing from = typing_of(editor, hg_node_input(node, 0)), to = infer(editor, node);
    const bool is_cast = to.is_known && (hg_node_is(node, "Cast") || hg_node_is(node, "CastLike"));
    if ((is_cast && from.is_known && from.type == to.type) || (hg_node_is(node, "Dropout") && only_passes_on(node))) {
        hg_edit_become(editor, node, "Identity", node->inputs, 1);
    } else if (is_cast && node->input_count == 2) {
        node->inputs[1] = model_of(editor, to.type);
    }
    for (size_t i = 0; i < (hg_node_is(node, "Split") ? node->output_count : 1); i++)
        if (hg_node_has_output(node, i)) typings[node->outputs[i]] = hg_node_is(node, "Identity") ? from : to;
    cast_norm_like_scale(editor, node, &typings[node->outputs[0]]);
    widen_parameters(editor, node);
}
