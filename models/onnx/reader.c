/* Names are looked up in sorted tables: unlike a hash table's, their cost does not depend on the names chosen. */
#include "models/onnx/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/onnx/attributes.h"
#include "models/onnx/branch.h"
#include "models/onnx/external.h"
#include "models/onnx/foreign.h"
#include "models/onnx/order.h"

enum { OLDEST_OPSET = 7 };

typedef struct {
    const char *name;
    int32_t number;
} name_entry;

typedef struct {
    size_t count;
    name_entry *entries;
} name_table;

typedef struct {
    hg_onnx_source source;
    hg_graph *graph;
    hg_arena scratch;
    name_table opsets, values;
    hg_error *err;
} importer;

static const char *or_empty(const char *text) { return text ? text : ""; }

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const name_entry *)a)->name, ((const name_entry *)b)->name);
}

static hg_status table_init(importer *in, name_table *table, size_t capacity) {
    *table = (name_table){.entries = hg_arena_array(&in->scratch, capacity, sizeof *table->entries, in->err)};
    return table->entries ? HG_OK : HG_NO_MEMORY;
}

/* Gives a name that is there twice, or NULL. */
static const char *table_sort(name_table *table) {
    qsort(table->entries, table->count, sizeof *table->entries, compare_entries);
    for (size_t i = 1; i < table->count; i++)
        if (compare_entries(&table->entries[i - 1], &table->entries[i]) == 0) return table->entries[i].name;
    return NULL;
}

static const name_entry *table_find(const name_table *table, const char *name) {
    return bsearch(&(name_entry){.name = name}, table->entries, table->count, sizeof *table->entries, compare_entries);
}

static void *new_items(importer *in, size_t count, size_t item_bytes) {
    return hg_arena_array(&in->graph->arena, count, item_bytes, in->err);
}

static hg_status keep_text(importer *in, const char *text, const char **out) {
    *out = hg_arena_text(&in->graph->arena, text, strlen(text), in->err);
    return *out ? HG_OK : HG_NO_MEMORY;
}

/* ONNX's own domain has two spellings; this gives the empty one. */
static const char *plain_domain(const char *domain) { return domain && strcmp(domain, "ai.onnx") != 0 ? domain : ""; }

static hg_status read_opsets(importer *in, const Onnx__ModelProto *model) {
    if (model->n_opset_import == 0)
        return hg_fail(in->err, HG_INVALID, "the model has no opset_import; the file may be truncated");
    HG_TRY(table_init(in, &in->opsets, model->n_opset_import));
    name_entry *entries = in->opsets.entries;
    for (size_t i = 0; i < model->n_opset_import; i++) {
        const char *domain = plain_domain(model->opset_import[i]->domain);
        int64_t version = model->opset_import[i]->version;
        if (version < 0 || version > INT32_MAX)
            return hg_fail(in->err, HG_INVALID, "opset_import has the version %" PRId64, version);
        if (!*domain && version < OLDEST_OPSET)
            return hg_fail(in->err, HG_UNSUPPORTED,
                           "opset %" PRId64 " is older than %d; upgrade the model with onnx.version_converter", version,
                           OLDEST_OPSET);
        entries[in->opsets.count++] = (name_entry){domain, (int32_t)version};
    }
    /* Some tools repeat an import, which is harmless while the versions agree. */
    table_sort(&in->opsets);
    for (size_t i = 1; i < in->opsets.count; i++)
        if (compare_entries(&entries[i - 1], &entries[i]) == 0 && entries[i - 1].number != entries[i].number)
            return hg_fail(in->err, HG_INVALID, "opset_import has two versions of domain \"%s\"", entries[i].name);
    return HG_OK;
}

static hg_status define_value(importer *in, const char *name, const hg_constant *constant, hg_value_id *out) {
    if (!*name) return hg_fail(in->err, HG_INVALID, "it has no name");
    *out = (hg_value_id)in->graph->value_count++;
    hg_value *value = &in->graph->values[*out];
    HG_TRY(keep_text(in, name, &value->name));
    in->values.entries[in->values.count++] = (name_entry){value->name, *out};
    if (!constant) return HG_OK;
    hg_constant *kept = new_items(in, 1, sizeof *kept);
    if (!kept) return HG_NO_MEMORY;
    *kept = *constant;
    value->constant = kept;
    return HG_OK;
}

static hg_status index_values(importer *in) {
    const char *repeated = table_sort(&in->values);
    return repeated ? hg_fail(in->err, HG_INVALID, "value %.300s is defined twice", repeated) : HG_OK;
}

static hg_status read_initializers(importer *in, const Onnx__GraphProto *proto) {
    for (size_t i = 0; i < proto->n_initializer + proto->n_sparse_initializer; i++) {
        const Onnx__SparseTensorProto *sparse =
            i < proto->n_initializer ? NULL : proto->sparse_initializer[i - proto->n_initializer];
        const Onnx__TensorProto *tensor = sparse ? sparse->values : proto->initializer[i];
        if (!tensor) return hg_fail(in->err, HG_INVALID, "a sparse initializer has no values");
        hg_constant constant;
        hg_value_id id;
        hg_status status = sparse ? hg_onnx_sparse_tensor(&in->source, sparse, &constant, in->err)
                                  : hg_onnx_tensor(&in->source, tensor, &constant, in->err);
        if (status == HG_OK) status = define_value(in, or_empty(tensor->name), &constant, &id);
        if (status != HG_OK) return hg_context(in->err, status, "initializer %s", or_empty(tensor->name));
    }
    return index_values(in);
}

static hg_status read_port_type(importer *in, const Onnx__TypeProto *type, hg_port *port) {
    if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET)
        return hg_fail(in->err, HG_INVALID, "it has no type");
    if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return hg_fail(in->err, HG_UNSUPPORTED, "it has a %s, and only dense tensors are supported",
                       protobuf_c_message_descriptor_get_field(type->base.descriptor, type->value_case)->name);
    HG_TRY(hg_onnx_type(type->tensor_type->elem_type, &port->type, in->err));
    const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
    if (!shape) return HG_OK;
    if (shape->n_dim > HG_MAX_RANK)
        return hg_fail(in->err, HG_UNSUPPORTED, "rank %zu is above the limit of %d", shape->n_dim, HG_MAX_RANK);
    port->has_shape = true;
    port->shape.rank = (int)shape->n_dim;
    for (size_t axis = 0; axis < shape->n_dim; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[axis];
        bool is_number = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        port->shape.dims[axis] = is_number ? hg_max(dim->dim_value, -1) : -1;
        /* Exporters write "?" for a dimension that they know nothing of, not for one that others share. */
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *dim->dim_param &&
            strcmp(dim->dim_param, "?") != 0)
            HG_TRY(keep_text(in, dim->dim_param, &port->dim_names[axis]));
    }
    return HG_OK;
}

static hg_status read_inputs(importer *in, const Onnx__GraphProto *proto) {
    hg_graph *graph = in->graph;
    const name_table initializers = in->values;
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = or_empty(proto->input[i]->name);
        if (table_find(&initializers, name)) continue;
        hg_port *port = &graph->inputs[graph->input_count];
        hg_value_id *id = &graph->input_values[graph->input_count++];
        hg_status status = define_value(in, name, NULL, id);
        if (status == HG_OK) status = read_port_type(in, proto->input[i]->type, port);
        if (status != HG_OK) return hg_context(in->err, status, "input %s", name);
        port->name = graph->values[*id].name;
    }
    return HG_OK;
}

static hg_status read_outputs(importer *in, const Onnx__GraphProto *proto) {
    hg_graph *graph = in->graph;
    bool *is_output = hg_arena_array(&in->scratch, graph->value_count, sizeof *is_output, in->err);
    if (!is_output) return HG_NO_MEMORY;
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = or_empty(proto->output[i]->name);
        const name_entry *value = table_find(&in->values, name);
        if (!value) return hg_fail(in->err, HG_INVALID, "output %.300s is never defined", name);
        if (is_output[value->number]) return hg_fail(in->err, HG_INVALID, "output %.300s is listed twice", name);
        is_output[value->number] = true;
        graph->output_values[i] = value->number;
        graph->outputs[i].name = value->name;
        hg_status status = read_port_type(in, proto->output[i]->type, &graph->outputs[i]);
        if (status != HG_OK) return hg_context(in->err, status, "output %s", name);
    }
    graph->output_count = proto->n_output;
    return HG_OK;
}

static const char *node_name(const Onnx__NodeProto *proto) {
    if (*or_empty(proto->name)) return proto->name;
    for (size_t i = 0; i < proto->n_output; i++)
        if (*proto->output[i]) return proto->output[i];
    return *or_empty(proto->op_type) ? proto->op_type : "<unnamed>";
}

static bool is_constant_node(const Onnx__NodeProto *proto) {
    return !*plain_domain(proto->domain) && strcmp(or_empty(proto->op_type), "Constant") == 0;
}

static hg_status read_operation(importer *in, const Onnx__NodeProto *proto, hg_node *node) {
    if (!*or_empty(proto->op_type)) return hg_fail(in->err, HG_INVALID, "it has no op_type");
    const char *domain = plain_domain(proto->domain);
    const name_entry *opset = table_find(&in->opsets, domain);
    if (!opset) return hg_fail(in->err, HG_INVALID, "opset_import lacks its domain, %s", *domain ? domain : "ai.onnx");
    node->opset = opset->number;
    size_t bytes = strlen(domain) + strlen(proto->op_type) + 2;
    char *operation = new_items(in, bytes, 1);
    if (!operation) return HG_NO_MEMORY;
    snprintf(operation, bytes, "%s%s%s", domain, *domain ? "." : "", proto->op_type);
    node->operation = operation;
    return HG_OK;
}

static hg_status read_attributes(importer *in, const Onnx__NodeProto *proto, hg_node *node) {
    name_table names;
    HG_TRY(table_init(in, &names, proto->n_attribute));
    for (size_t i = 0; i < proto->n_attribute; i++) {
        HG_TRY(hg_onnx_attribute(&in->source, proto->attribute[i], &node->attributes[i], in->err));
        names.entries[names.count++].name = node->attributes[i].name;
    }
    const char *repeated = table_sort(&names);
    return repeated ? hg_fail(in->err, HG_INVALID, "attribute %.200s is given twice", repeated) : HG_OK;
}

/* All but its inputs, which later nodes may define. */
static hg_status read_node(importer *in, const Onnx__NodeProto *proto) {
    if (is_constant_node(proto)) {
        hg_constant constant;
        hg_value_id id;
        HG_TRY(hg_onnx_constant_node(&in->source, proto, &constant, in->err));
        return define_value(in, proto->output[0], &constant, &id);
    }
    hg_node *node = &in->graph->nodes[in->graph->node_count++];
    *node = (hg_node){.input_count = proto->n_input,
                      .output_count = proto->n_output,
                      .attribute_count = proto->n_attribute,
                      .inputs = new_items(in, proto->n_input, sizeof *node->inputs),
                      .outputs = new_items(in, proto->n_output, sizeof *node->outputs),
                      .attributes = new_items(in, proto->n_attribute, sizeof *node->attributes)};
    if (!node->inputs || !node->outputs || !node->attributes) return HG_NO_MEMORY;
    HG_TRY(keep_text(in, node_name(proto), &node->name));
    HG_TRY(read_operation(in, proto, node));
    for (size_t i = 0; i < proto->n_output; i++) {
        node->outputs[i] = HG_NO_VALUE;
        if (*proto->output[i]) HG_TRY(define_value(in, proto->output[i], NULL, &node->outputs[i]));
    }
    return read_attributes(in, proto, node);
}

static hg_status link_nodes(importer *in, const Onnx__GraphProto *graph) {
    hg_node *node = in->graph->nodes;
    for (size_t n = 0; n < graph->n_node; n++) {
        const Onnx__NodeProto *proto = graph->node[n];
        if (is_constant_node(proto)) continue;
        for (size_t i = 0; i < proto->n_input; i++) {
            const name_entry *value = table_find(&in->values, proto->input[i]);
            if (!value && *proto->input[i])
                return hg_fail(in->err, HG_INVALID, "node %.150s: input %.150s is never defined", node->name,
                               proto->input[i]);
            node->inputs[i] = value ? value->number : HG_NO_VALUE;
        }
        node++;
    }
    return HG_OK;
}

/* The outline's size keeps the count of values within hg_value_id. */
static hg_status allocate_graph(importer *in, const Onnx__GraphProto *proto) {
    size_t values = proto->n_initializer + proto->n_sparse_initializer + proto->n_input;
    for (size_t n = 0; n < proto->n_node; n++) values += proto->node[n]->n_output;
    hg_graph *graph = in->graph;
    graph->values = new_items(in, values, sizeof *graph->values);
    graph->nodes = new_items(in, proto->n_node, sizeof *graph->nodes);
    graph->inputs = new_items(in, proto->n_input, sizeof *graph->inputs);
    graph->outputs = new_items(in, proto->n_output, sizeof *graph->outputs);
    graph->input_values = new_items(in, proto->n_input, sizeof *graph->input_values);
    graph->output_values = new_items(in, proto->n_output, sizeof *graph->output_values);
    if (!graph->values || !graph->nodes || !graph->inputs || !graph->outputs || !graph->input_values ||
        !graph->output_values)
        return HG_NO_MEMORY;
    return table_init(in, &in->values, values);
}

static hg_status read_graph(importer *in, const Onnx__GraphProto *proto) {
    if (proto->n_output == 0) return hg_fail(in->err, HG_INVALID, "the graph has no outputs");
    HG_TRY(allocate_graph(in, proto));
    HG_TRY(read_initializers(in, proto));
    HG_TRY(read_inputs(in, proto));
    for (size_t n = 0; n < proto->n_node; n++) {
        hg_status status = read_node(in, proto->node[n]);
        if (status != HG_OK) return hg_context(in->err, status, "node %s", node_name(proto->node[n]));
    }
    HG_TRY(index_values(in));
    HG_TRY(link_nodes(in, proto));
    HG_TRY(read_outputs(in, proto));
    return hg_onnx_sort_nodes(in->graph, &in->scratch, in->err);
}

static hg_status parse_model(const hg_weight_file *file, hg_arena *arena, const Onnx__ModelProto **out, hg_error *err) {
    ProtobufCMessage *message = NULL;
    hg_status status = hg_onnx_parse(file, &onnx__model_proto__descriptor, arena, &message, err);
    *out = (const Onnx__ModelProto *)message;
    if (status == HG_OK && (*out)->graph) return HG_OK;
    const char *format = hg_onnx_foreign_format(file);
    if (format) return hg_fail(err, HG_INVALID, "not an ONNX model: the file is %s", format);
    if (status != HG_OK) return status;
    return hg_fail(err, HG_INVALID, "the file has no graph: it is truncated, or not an ONNX model");
}

static hg_status read_model(importer *in) {
    const Onnx__ModelProto *model;
    HG_TRY(parse_model(in->source.file, &in->scratch, &model, in->err));
    HG_TRY(read_opsets(in, model));
    HG_TRY(hg_onnx_keep_branch(model->graph, !in->graph->omits_past, &in->scratch, &in->graph->was_merged, in->err));
    return read_graph(in, model->graph);
}

hg_status hg_onnx_read(const char *path, hg_graph *graph, hg_error *err) {
    hg_weight_file *file;
    HG_TRY(hg_weight_file_open(&graph->files, path, &file, err));
    importer in = {.source = {.graph = graph, .path = path, .file = file},
                   .graph = graph,
                   .scratch = {.budget = graph->arena.budget},
                   .err = err};
    hg_status status = read_model(&in);
    hg_arena_fini(&in.scratch);
    return status;
}

hg_status hg_onnx_external_files(const char *path, hg_arena *arena, const char ***names, size_t *count, hg_error *err) {
    hg_weight_file *files = NULL, *file;
    HG_TRY(hg_weight_file_open(&files, path, &file, err));
    const Onnx__ModelProto *model;
    hg_status status = parse_model(file, arena, &model, err);
    hg_weight_files_close(files);
    return status == HG_OK ? hg_onnx_list_external(model->graph, arena, names, count, err) : status;
}

static hg_status read_constant(const char *path, hg_graph *owner, hg_constant *out, hg_error *err) {
    hg_weight_file *file;
    ProtobufCMessage *message;
    HG_TRY(hg_weight_file_open(&owner->files, path, &file, err));
    HG_TRY(hg_onnx_parse(file, &onnx__tensor_proto__descriptor, &owner->arena, &message, err));
    hg_onnx_source source = {.graph = owner, .path = path, .file = file};
    return hg_onnx_tensor_in_memory(&source, (const Onnx__TensorProto *)message, out, err);
}

hg_status hg_onnx_read_tensor(const char *path, hg_arena *arena, hg_tensor *out, hg_error *err) {
    hg_graph owner = {.arena = *arena};
    hg_constant constant = {0};
    hg_status status = read_constant(path, &owner, &constant, err);
    hg_weight_files_close(owner.files);
    *arena = owner.arena;
    *out = constant.tensor;
    return status;
}
