/* All of a scope's names are defined before its first node is read, since a file's nodes may come in any order. */
#include <stdio.h>

#include "models/onnx/attributes.h"
#include "models/onnx/importer.h"

static hg_status define_value(hg_importer *in, hg_onnx_scope *scope, const char *name, hg_value_id *out) {
    if (!*name) return hg_fail(in->err, HG_INVALID, "it has no name");
    HG_TRY(hg_onnx_keep_text(in, name, &name));
    HG_TRY(hg_onnx_new_value(in, name, out));
    scope->values.entries[scope->values.count++] = (hg_name_entry){name, *out};
    return HG_OK;
}

static hg_status keep_constant(hg_importer *in, hg_value_id id, const hg_constant *constant) {
    hg_constant *kept = hg_onnx_items(in, 1, sizeof *kept);
    if (!kept) return HG_NO_MEMORY;
    *kept = *constant;
    in->graph->values[id].constant = kept;
    return HG_OK;
}

static hg_status index_values(hg_importer *in, hg_onnx_scope *scope) {
    const char *repeated = hg_name_table_sort(&scope->values);
    return repeated ? hg_fail(in->err, HG_INVALID, "value %.300s is defined twice", repeated) : HG_OK;
}

static hg_status read_initializers(hg_importer *in, hg_onnx_scope *scope, const Onnx__GraphProto *proto) {
    for (size_t i = 0; i < proto->n_initializer + proto->n_sparse_initializer; i++) {
        const Onnx__SparseTensorProto *sparse =
            i < proto->n_initializer ? NULL : proto->sparse_initializer[i - proto->n_initializer];
        const Onnx__TensorProto *tensor = sparse ? sparse->values : proto->initializer[i];
        if (!tensor) return hg_fail(in->err, HG_INVALID, "a sparse initializer has no values");
        hg_constant constant;
        hg_value_id id;
        hg_status status = sparse ? hg_onnx_sparse_tensor(&in->source, sparse, &constant, in->err)
                                  : hg_onnx_tensor(&in->source, tensor, &constant, in->err);
        if (status == HG_OK) status = define_value(in, scope, hg_or_empty(tensor->name), &id);
        if (status == HG_OK) status = keep_constant(in, id, &constant);
        if (status != HG_OK) return hg_context(in->err, status, "initializer %s", hg_or_empty(tensor->name));
        HG_TRY(hg_onnx_spend(in, scope, 0));
    }
    return index_values(in, scope);
}

hg_status hg_onnx_define_outputs(hg_importer *in, hg_onnx_scope *scope, Onnx__NodeProto *const *nodes, size_t count) {
    hg_value_id id;
    for (size_t n = 0; n < count; n++)
        for (size_t i = 0; i < nodes[n]->n_output; i++)
            if (*nodes[n]->output[i]) HG_TRY(define_value(in, scope, nodes[n]->output[i], &id));
    return index_values(in, scope);
}

hg_status hg_onnx_define_graph(hg_importer *in, hg_onnx_scope *scope, const Onnx__GraphProto *graph,
                               hg_value_id *inputs, size_t *input_count, bool is_bound) {
    size_t name_count = graph->n_initializer + graph->n_sparse_initializer + graph->n_input, count = 0;
    for (size_t n = 0; n < graph->n_node; n++) name_count += graph->node[n]->n_output;
    HG_TRY(hg_onnx_spend(in, scope, 1 + name_count + graph->n_output));
    HG_TRY(hg_onnx_reserve(in, name_count, graph->n_node));
    HG_TRY(hg_name_table_init(&scope->values, name_count, &in->scratch, in->err));
    HG_TRY(read_initializers(in, scope, graph));
    const hg_name_table initializers = scope->values;
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = hg_or_empty(graph->input[i]->name);
        if (hg_name_table_find(&initializers, name)) continue;
        const hg_status status = is_bound ? HG_OK : define_value(in, scope, name, &inputs[count]);
        if (status != HG_OK) return hg_context(in->err, status, "input %s", name);
        if (is_bound && count < *input_count)
            scope->values.entries[scope->values.count++] = (hg_name_entry){name, inputs[count]};
        count++;
    }
    if (is_bound && count != *input_count)
        return hg_fail(in->err, HG_INVALID, "it has %zu inputs; expected %zu", count, *input_count);
    *input_count = count;
    return hg_onnx_define_outputs(in, scope, graph->node, graph->n_node);
}

static hg_status capture(hg_importer *in, hg_onnx_body *body, hg_value_id *id) {
    if (!in->captures) in->captures = hg_arena_array(&in->scratch, in->value_capacity, sizeof(void *), in->err);
    if (!in->captures) return HG_NO_MEMORY;
    if (!in->captures[*id] || in->captures[*id]->token != body->token) {
        hg_onnx_capture *added = hg_arena_array(&in->scratch, 1, sizeof *added, in->err);
        if (!added) return HG_NO_MEMORY;
        *added = (hg_onnx_capture){.outer = *id, .token = body->token, .next = body->captures};
        HG_TRY(hg_onnx_new_value(in, in->graph->values[*id].name, &added->inner));
        in->captures[*id] = body->captures = added;
    }
    *id = in->captures[*id]->inner;
    return HG_OK;
}

hg_status hg_onnx_look_up(hg_importer *in, const hg_onnx_scope *scope, const char *what, const char *name,
                          hg_value_id *out) {
    const hg_name_entry *entry = NULL;
    while (scope && !(entry = hg_name_table_find(&scope->values, name))) scope = scope->outer;
    if (!entry) return hg_fail(in->err, HG_INVALID, "%s %.150s is never defined", what, name);
    *out = entry->number;
    if (*out == HG_NO_VALUE || in->graph->values[*out].constant) return HG_OK;
    for (int depth = scope->depth; depth < in->depth; depth++) HG_TRY(capture(in, &in->bodies[depth], out));
    return HG_OK;
}

static const char *own_name(const Onnx__NodeProto *proto) {
    if (*hg_or_empty(proto->name)) return proto->name;
    for (size_t i = 0; i < proto->n_output; i++)
        if (*proto->output[i]) return proto->output[i];
    return *hg_or_empty(proto->op_type) ? proto->op_type : "<unnamed>";
}

static hg_status join_texts(hg_importer *in, const char *first, char between, const char *second, const char **out) {
    if (!*first) return hg_onnx_keep_text(in, second, out);
    const size_t bytes = strlen(first) + strlen(second) + 2;
    char *text = hg_onnx_items(in, bytes, 1);
    if (!text) return HG_NO_MEMORY;
    snprintf(text, bytes, "%s%c%s", first, between, second + (*second == '/' && between == '/'));
    *out = text;
    return HG_OK;
}

static hg_status read_operation(hg_importer *in, hg_onnx_node *node) {
    if (!*hg_or_empty(node->proto.op_type)) return hg_fail(in->err, HG_INVALID, "it has no op_type");
    return join_texts(in, hg_onnx_plain_domain(node->proto.domain), '.', node->proto.op_type, &node->node.operation);
}

static hg_status read_opset(hg_importer *in, hg_onnx_node *node) {
    const char *domain = hg_onnx_plain_domain(node->proto.domain);
    const hg_name_entry *opset = hg_name_table_find(node->scope->opsets, domain);
    if (!opset) opset = hg_name_table_find(&in->opsets, domain);
    if (!opset) return hg_fail(in->err, HG_INVALID, "opset_import lacks its domain, %s", *domain ? domain : "ai.onnx");
    node->node.opset = opset->number;
    return HG_OK;
}

static hg_status link_node(hg_importer *in, hg_onnx_node *node) {
    const Onnx__NodeProto *proto = &node->proto;
    hg_value_id *ids = hg_onnx_items(in, proto->n_input + proto->n_output, sizeof *ids);
    if (!ids) return HG_NO_MEMORY;
    node->node = (hg_node){
        .input_count = proto->n_input, .output_count = proto->n_output, .inputs = ids, .outputs = ids + proto->n_input};
    for (size_t i = 0; i < proto->n_input + proto->n_output; i++) {
        const char *name = i < proto->n_input ? proto->input[i] : proto->output[i - proto->n_input];
        ids[i] = HG_NO_VALUE;
        if (*name) HG_TRY(hg_onnx_look_up(in, node->scope, "input", name, &ids[i]));
    }
    /* A function's layers are told apart by the names of its calls. */
    return join_texts(in, node->scope->call ? node->scope->call->node.name : "", '/', own_name(proto),
                      &node->node.name);
}

static hg_status read_attributes(hg_importer *in, hg_onnx_node *node) {
    const Onnx__NodeProto *proto = &node->proto;
    hg_name_table names;
    HG_TRY(hg_name_table_init(&names, proto->n_attribute, &in->scratch, in->err));
    hg_attribute *attributes = node->node.attributes = hg_onnx_items(in, proto->n_attribute, sizeof *attributes);
    if (!attributes) return HG_NO_MEMORY;
    for (size_t i = 0; i < proto->n_attribute; i++) {
        HG_TRY(hg_onnx_attribute(&in->source, proto->attribute[i], &attributes[i], in->err));
        names.entries[names.count++].name = attributes[i].name;
    }
    node->node.attribute_count = proto->n_attribute;
    const char *repeated = hg_name_table_sort(&names);
    return repeated ? hg_fail(in->err, HG_INVALID, "attribute %.200s is given twice", repeated) : HG_OK;
}

static hg_status import_constant(hg_importer *in, const hg_onnx_node *node) {
    hg_constant constant;
    HG_TRY(hg_onnx_constant_node(&in->source, &node->proto, &constant, in->err));
    return keep_constant(in, hg_name_table_find(&node->scope->values, node->proto.output[0])->number, &constant);
}

static hg_status import_node(hg_importer *in, hg_onnx_node *node) {
    const Onnx__NodeProto *proto = &node->proto;
    HG_TRY(hg_onnx_spend(in, node->scope, 1 + proto->n_input + proto->n_output + proto->n_attribute));
    HG_TRY(hg_onnx_fill_references(in, node));
    if (!*hg_onnx_plain_domain(proto->domain) && strcmp(hg_or_empty(proto->op_type), "Constant") == 0)
        return import_constant(in, node);
    HG_TRY(link_node(in, node));
    const Onnx__FunctionProto *function = hg_onnx_find_function(&in->functions, proto);
    if (function) return hg_onnx_import_call(in, node, function);
    HG_TRY(read_operation(in, node));
    HG_TRY(read_opset(in, node));
    HG_TRY(read_attributes(in, node));
    return hg_onnx_import_operator(in, node);
}

hg_status hg_onnx_import_nodes(hg_importer *in, const hg_onnx_scope *scope, Onnx__NodeProto *const *nodes,
                               size_t count) {
    enum { NAMED_LEVELS = 3 }; /* or the path would crowd the cause out of the message */
    const bool is_named = in->nesting < NAMED_LEVELS;
    for (size_t n = 0; n < count; n++) {
        const hg_status status = import_node(in, &(hg_onnx_node){*nodes[n], .scope = scope});
        if (status != HG_OK) return is_named ? hg_context(in->err, status, "node %.100s", own_name(nodes[n])) : status;
    }
    return HG_OK;
}
