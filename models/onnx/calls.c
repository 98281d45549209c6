/* A call of a model's own function is replaced by the function's nodes. */
#include "models/onnx/importer.h"

enum { MAX_EXPANDED_ITEMS = 2000000, MAX_EXPANDED_BYTES = 512 << 20 };

hg_status hg_onnx_spend(hg_importer *in, const hg_onnx_scope *scope, size_t items) {
    if (!scope->function && in->call_depth == 0) return HG_OK;
    in->expanded_items += items;
    if (in->expanded_items > MAX_EXPANDED_ITEMS)
        return hg_fail(in->err, HG_UNSUPPORTED, "its functions expand to more than %d nodes, names and attributes",
                       MAX_EXPANDED_ITEMS);
    if (in->graph->arena.held_bytes > MAX_EXPANDED_BYTES)
        return hg_fail(in->err, HG_UNSUPPORTED, "its functions expand to more than %d MiB", MAX_EXPANDED_BYTES >> 20);
    return HG_OK;
}

static size_t index_of(Onnx__AttributeProto *const *attributes, size_t count, const char *name) {
    size_t index = 0;
    while (index < count && strcmp(hg_or_empty(attributes[index]->name), name) != 0) index++;
    return index;
}

/* The caller's, or else the function's default, or else NULL. */
static const Onnx__AttributeProto *find_argument(const hg_onnx_scope *scope, const char *name,
                                                 const hg_onnx_scope **owner) {
    const Onnx__NodeProto *call = &scope->call->proto;
    size_t index = index_of(call->attribute, call->n_attribute, name);
    *owner = index < call->n_attribute ? hg_onnx_owner(scope->call, index) : scope;
    if (index < call->n_attribute) return call->attribute[index];
    index = index_of(scope->function->attribute_proto, scope->function->n_attribute_proto, name);
    return index < scope->function->n_attribute_proto ? scope->function->attribute_proto[index] : NULL;
}

hg_status hg_onnx_fill_references(hg_importer *in, hg_onnx_node *node) {
    const hg_onnx_scope *scope = node->scope;
    Onnx__AttributeProto *const *written = node->proto.attribute;
    const size_t count = node->proto.n_attribute;
    size_t references = 0;
    for (size_t i = 0; i < count; i++) references += *hg_or_empty(written[i]->ref_attr_name) != 0;
    if (references == 0) return HG_OK;
    if (!scope->function) return hg_fail(in->err, HG_INVALID, "an attribute refers to another outside any function");
    HG_TRY(
        hg_onnx_spend(in, scope, references * (scope->call->proto.n_attribute + scope->function->n_attribute_proto)));
    node->proto.attribute = hg_arena_array(&in->scratch, count, sizeof *written, in->err);
    node->owners = hg_arena_array(&in->scratch, count, sizeof *node->owners, in->err);
    Onnx__AttributeProto *copies = hg_arena_array(&in->scratch, references, sizeof *copies, in->err);
    if (!node->proto.attribute || !node->owners || !copies) return HG_NO_MEMORY;
    node->proto.n_attribute = 0;
    for (size_t i = 0; i < count; i++) {
        const hg_onnx_scope *owner = scope;
        Onnx__AttributeProto *attribute = written[i];
        if (*hg_or_empty(attribute->ref_attr_name)) {
            const Onnx__AttributeProto *argument = find_argument(scope, attribute->ref_attr_name, &owner);
            if (!argument) continue;
            attribute = copies++;
            *attribute = *argument;
            attribute->name = written[i]->name;
        }
        node->owners[node->proto.n_attribute] = owner;
        node->proto.attribute[node->proto.n_attribute++] = attribute;
    }
    return HG_OK;
}

static hg_status check_call(hg_importer *in, const hg_onnx_node *call, const Onnx__FunctionProto *function) {
    for (const hg_onnx_scope *scope = call->scope; scope->function; scope = scope->call->scope)
        if (scope->function == function)
            return hg_fail(in->err, HG_INVALID, "function %.200s calls itself", function->name);
    if (call->node.input_count <= function->n_input && call->node.output_count <= function->n_output) return HG_OK;
    return hg_fail(in->err, HG_INVALID, "it has %zu inputs and %zu outputs, and function %.200s only %zu and %zu",
                   call->node.input_count, call->node.output_count, function->name, function->n_input,
                   function->n_output);
}

/* The function's nodes write the caller's values themselves, so that fusions reach across the call. */
static hg_status bind_outputs(hg_importer *in, hg_onnx_scope *scope, hg_value_id first_own) {
    const hg_node *call = &scope->call->node;
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i] == HG_NO_VALUE) continue;
        hg_name_entry *result = hg_name_table_find(&scope->values, scope->function->output[i]);
        if (!result || result->number == HG_NO_VALUE)
            return hg_fail(in->err, HG_INVALID, "output %.200s of function %.200s is never defined",
                           scope->function->output[i], scope->function->name);
        if (result->number >= first_own)
            result->number = call->outputs[i];
        else
            HG_TRY(hg_onnx_add_simple(in, "Identity", &result->number, 1, call->outputs[i]));
    }
    return HG_OK;
}

hg_status hg_onnx_import_call(hg_importer *in, const hg_onnx_node *call, const Onnx__FunctionProto *function) {
    HG_TRY(check_call(in, call, function));
    hg_name_table opsets;
    hg_onnx_scope scope = {.opsets = &opsets, .depth = in->depth, .function = function, .call = call};
    size_t name_count = function->n_input;
    for (size_t n = 0; n < function->n_node; n++) name_count += function->node[n]->n_output;
    /* Its names are compared anew at each call, however long they are. */
    const size_t text_items = protobuf_c_message_get_packed_size(&function->base) / HG_ONNX_ITEM_BYTES;
    HG_TRY(hg_onnx_spend(in, &scope, 1 + name_count + function->n_opset_import + text_items));
    HG_TRY(hg_onnx_read_opsets(in, function->opset_import, function->n_opset_import, &opsets));
    HG_TRY(hg_name_table_init(&scope.values, name_count, &in->scratch, in->err));
    for (size_t i = 0; i < function->n_input; i++)
        scope.values.entries[scope.values.count++] =
            (hg_name_entry){function->input[i], i < call->node.input_count ? call->node.inputs[i] : HG_NO_VALUE};
    const hg_value_id first_own = (hg_value_id)in->graph->value_count;
    HG_TRY(hg_onnx_define_outputs(in, &scope, function->node, function->n_node));
    HG_TRY(bind_outputs(in, &scope, first_own));
    HG_TRY(hg_onnx_nest(in));
    in->call_depth++;
    HG_TRY(hg_onnx_import_nodes(in, &scope, function->node, function->n_node));
    in->call_depth--;
    in->nesting--;
    return HG_OK;
}
