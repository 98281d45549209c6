/* Lays the graphs that a node holds in line, as models/graph/bodies.h says. */
#include "models/onnx/importer.h"
#include "models/onnx/order.h"

/* One of a node's attributes. */
typedef struct {
    const char *name;
    const Onnx__GraphProto *proto; /* NULL if the node lacks it */
    const hg_onnx_scope *owner;
} subgraph;

/* Takes it out of the node's attributes. */
static subgraph take_subgraph(hg_onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->proto.n_attribute; i++) {
        if (!node->proto.attribute[i]->g || strcmp(node->proto.attribute[i]->name, name) != 0) continue;
        hg_attribute *taken = node->node.attributes;
        while (strcmp(taken->name, name) != 0) taken++;
        *taken = node->node.attributes[--node->node.attribute_count];
        return (subgraph){name, node->proto.attribute[i]->g, hg_onnx_owner(node, i)};
    }
    return (subgraph){.name = name};
}

/* Adds its nodes where the list now ends. */
static hg_status import_subgraph(hg_importer *in, subgraph graph, hg_value_id *inputs, size_t input_count,
                                 hg_value_id *results, size_t result_count) {
    hg_onnx_scope scope = *graph.owner;
    scope.outer = graph.owner;
    scope.depth = in->depth;
    HG_TRY(hg_onnx_spend(in, &scope, protobuf_c_message_get_packed_size(&graph.proto->base) / HG_ONNX_ITEM_BYTES));
    const hg_status status = hg_onnx_define_graph(in, &scope, graph.proto, inputs, &input_count, true);
    if (status != HG_OK) return hg_context(in->err, status, "%s", graph.name);
    if (graph.proto->n_output != result_count)
        return hg_fail(in->err, HG_INVALID, "%s has %zu outputs; expected %zu", graph.name, graph.proto->n_output,
                       result_count);
    HG_TRY(hg_onnx_nest(in));
    HG_TRY(hg_onnx_import_nodes(in, &scope, graph.proto->node, graph.proto->n_node));
    in->nesting--;
    for (size_t i = 0; i < result_count; i++) {
        HG_TRY(hg_onnx_look_up(in, &scope, "output", hg_or_empty(graph.proto->output[i]->name), &results[i]));
        if (results[i] == HG_NO_VALUE)
            return hg_fail(in->err, HG_INVALID, "output %zu of %s is missing", i, graph.name);
    }
    return HG_OK;
}

static void read_declared(const Onnx__TypeProto *type, int64_t out[HG_DECLARED_INTS]) {
    const Onnx__TypeProto__Tensor *tensor =
        type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ? type->tensor_type : NULL;
    hg_type element;
    out[0] = tensor && hg_onnx_type(tensor->elem_type, &element, &(hg_error){""}) == HG_OK ? (int64_t)element : -1;
    out[1] = tensor && tensor->shape && tensor->shape->n_dim <= HG_MAX_RANK ? (int64_t)tensor->shape->n_dim : 0;
    for (int64_t axis = 0; axis < out[1]; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = tensor->shape->dim[axis];
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            out[2 + axis] = hg_max(dim->dim_value, 0);
    }
}

static hg_status declare_results(hg_importer *in, const Onnx__GraphProto *graph, hg_node *end) {
    int64_t *ints = hg_onnx_items(in, graph->n_output, HG_DECLARED_INTS * sizeof *ints);
    end->attributes = hg_onnx_items(in, 1, sizeof *end->attributes);
    if (!ints || !end->attributes) return HG_NO_MEMORY;
    for (size_t i = 0; i < graph->n_output; i++) read_declared(graph->output[i]->type, ints + i * HG_DECLARED_INTS);
    end->attributes[end->attribute_count++] =
        (hg_attribute){"declared", HG_ATTRIBUTE_INTS, graph->n_output * HG_DECLARED_INTS, .ints = ints};
    return HG_OK;
}

/* The last node so far opens the body. `end` has its outputs, and as many inputs as it is to have. */
static hg_status import_body(hg_importer *in, subgraph graph, hg_node end) {
    if (!graph.proto) return hg_fail(in->err, HG_INVALID, "it lacks the graph %s", graph.name);
    if (in->depth == HG_MAX_BODY_DEPTH)
        return hg_fail(in->err, HG_UNSUPPORTED, "subgraphs are nested more than %d deep", HG_MAX_BODY_DEPTH);
    const size_t opening = in->graph->node_count - 1, first_value = in->graph->value_count;
    const hg_node opener = in->graph->nodes[opening];
    end.name = opener.name;
    end.operation = HG_OP_END_BODY;
    end.inputs = hg_onnx_items(in, end.input_count, sizeof *end.inputs);
    if (!end.inputs) return HG_NO_MEMORY;
    hg_onnx_body *body = &in->bodies[in->depth++];
    *body = (hg_onnx_body){.token = end.inputs[0] = opener.outputs[0]};
    HG_TRY(
        import_subgraph(in, graph, opener.outputs + 1, opener.output_count - 1, end.inputs + 1, end.input_count - 1));
    in->depth--;
    for (const hg_onnx_capture *each = body->captures; each; each = each->next)
        HG_TRY(hg_onnx_add_simple(in, HG_OP_CAPTURE, (hg_value_id[]){each->outer, each->token}, 2, each->inner));
    HG_TRY(hg_onnx_sort_nodes(in->graph, opening + 1, first_value, in->err));
    HG_TRY(declare_results(in, graph.proto, &end));
    in->graph->nodes[opening].jump = (int32_t)(in->graph->node_count - opening);
    return hg_onnx_add_node(in, &end);
}

static hg_status give_new_outputs(hg_importer *in, hg_node *node, size_t count) {
    node->output_count = count;
    node->outputs = hg_onnx_items(in, count, sizeof *node->outputs);
    if (!node->outputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) HG_TRY(hg_onnx_new_value(in, node->name, &node->outputs[i]));
    return HG_OK;
}

/* Adds the node with a token and its body's parameters as outputs. `end` gets the outputs that it had. */
static hg_status add_opener(hg_importer *in, hg_node opener, size_t parameters, size_t results, hg_node *end) {
    *end = (hg_node){.input_count = 1 + results, .output_count = opener.output_count, .outputs = opener.outputs};
    HG_TRY(give_new_outputs(in, &opener, 1 + parameters));
    return hg_onnx_add_node(in, &opener);
}

static hg_status import_if(hg_importer *in, hg_onnx_node *node) {
    const subgraph first = take_subgraph(node, "then_branch"), second = take_subgraph(node, "else_branch");
    hg_node end;
    HG_TRY(add_opener(in, node->node, 0, node->node.output_count, &end));
    hg_node between = {.name = node->node.name, .input_count = end.input_count};
    HG_TRY(give_new_outputs(in, &between, 1));
    HG_TRY(import_body(in, first, between));
    return import_body(in, second, end);
}

/* The node's first `optional` inputs may be left out. Its body has `own_results` before those that the node gives. */
static hg_status import_loop(hg_importer *in, hg_onnx_node *node, size_t optional, size_t parameters,
                             size_t own_results) {
    const subgraph body = take_subgraph(node, "body");
    for (size_t i = optional; i < node->node.input_count; i++)
        if (node->node.inputs[i] == HG_NO_VALUE) return hg_fail(in->err, HG_INVALID, "input %zu is missing", i);
    const size_t least = own_results + node->node.output_count;
    hg_node end;
    HG_TRY(add_opener(in, node->node, parameters, hg_max(least, body.proto ? body.proto->n_output : 0), &end));
    return import_body(in, body, end);
}

static hg_status add_with_int(hg_importer *in, hg_node node, const char *name, const int64_t *value) {
    hg_attribute *all = hg_onnx_items(in, node.attribute_count + 1, sizeof *all);
    if (!all) return HG_NO_MEMORY;
    memcpy(all, node.attributes, node.attribute_count * sizeof *all);
    all[node.attribute_count++] = (hg_attribute){name, HG_ATTRIBUTE_INT, 1, .ints = value};
    node.attributes = all;
    return hg_onnx_add_node(in, &node);
}

static hg_status apply_modifier(hg_importer *in, subgraph modifier, hg_value_id *id) {
    return modifier.proto ? import_subgraph(in, modifier, &(hg_value_id){*id}, 1, id, 1) : HG_OK;
}

/* Its graphs change the scores and the probabilities, so they run between its two parts. */
static hg_status import_flex_attention(hg_importer *in, hg_onnx_node *node) {
    static const int64_t parts[] = {1, 2};
    const subgraph of_scores = take_subgraph(node, "score_mod"), of_weights = take_subgraph(node, "prob_mod");
    hg_node scoring = node->node, mixing = node->node;
    if ((!of_scores.proto && !of_weights.proto) || mixing.input_count == 0) return hg_onnx_add_node(in, &mixing);
    HG_TRY(give_new_outputs(in, &scoring, 1));
    HG_TRY(add_with_int(in, scoring, "part", &parts[0]));
    hg_value_id scores = scoring.outputs[0];
    HG_TRY(apply_modifier(in, of_scores, &scores));
    mixing.inputs = hg_onnx_items(in, mixing.input_count, sizeof *mixing.inputs);
    if (!mixing.inputs) return HG_NO_MEMORY;
    memcpy(mixing.inputs, scoring.inputs, mixing.input_count * sizeof *mixing.inputs);
    HG_TRY(hg_onnx_new_value(in, mixing.name, &mixing.inputs[0]));
    HG_TRY(hg_onnx_add_simple(in, "Softmax", &scores, 1, mixing.inputs[0]));
    HG_TRY(apply_modifier(in, of_weights, &mixing.inputs[0]));
    return add_with_int(in, mixing, "part", &parts[1]);
}

hg_status hg_onnx_import_operator(hg_importer *in, hg_onnx_node *node) {
    const char *operation = node->node.operation;
    const size_t inputs = node->node.input_count, has_lengths = node->node.opset < 9 && inputs > 0;
    if (strcmp(operation, "If") == 0) return import_if(in, node);
    if (strcmp(operation, "Loop") == 0) return import_loop(in, node, 2, hg_max(inputs, 2), 1);
    if (strcmp(operation, "Scan") == 0) return import_loop(in, node, has_lengths, inputs - has_lengths, 0);
    if (strcmp(operation, "SequenceMap") == 0) return import_loop(in, node, 0, inputs, 0);
    if (strcmp(operation, "ai.onnx.preview.FlexAttention") == 0) return import_flex_attention(in, node);
    if (hg_node_ends_body(&node->node) || strcmp(operation, HG_OP_CAPTURE) == 0)
        return hg_fail(in->err, HG_UNSUPPORTED, "operator %s is not supported", operation);
    return hg_onnx_add_node(in, &node->node);
}
