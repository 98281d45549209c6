#include "models/onnx/reader.h"

#include "models/onnx/branch.h"
#include "models/onnx/external.h"
#include "models/onnx/foreign.h"
#include "models/onnx/importer.h"
#include "models/onnx/order.h"

static hg_status read_port_type(hg_importer *in, const Onnx__TypeProto *type, hg_port *port) {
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
            HG_TRY(hg_onnx_keep_text(in, dim->dim_param, &port->dim_names[axis]));
    }
    return HG_OK;
}

static hg_status read_inputs(hg_importer *in, const hg_onnx_scope *scope, const Onnx__GraphProto *proto) {
    hg_port *port = in->graph->inputs;
    for (size_t i = 0; i < proto->n_input; i++) {
        const hg_name_entry *value = hg_name_table_find(&scope->values, proto->input[i]->name);
        if (in->graph->values[value->number].constant) continue;
        port->name = value->name;
        const hg_status status = read_port_type(in, proto->input[i]->type, port++);
        if (status != HG_OK) return hg_context(in->err, status, "input %s", value->name);
    }
    return HG_OK;
}

static hg_status read_outputs(hg_importer *in, const hg_onnx_scope *scope, const Onnx__GraphProto *proto) {
    hg_graph *graph = in->graph;
    bool *is_output = hg_arena_array(&in->scratch, graph->value_count, sizeof *is_output, in->err);
    if (!is_output) return HG_NO_MEMORY;
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = hg_or_empty(proto->output[i]->name);
        hg_value_id *id = &graph->output_values[i];
        HG_TRY(hg_onnx_look_up(in, scope, "output", name, id));
        if (is_output[*id]) return hg_fail(in->err, HG_INVALID, "output %.300s is listed twice", name);
        is_output[*id] = true;
        graph->outputs[i].name = graph->values[*id].name;
        hg_status status = read_port_type(in, proto->output[i]->type, &graph->outputs[i]);
        if (status != HG_OK) return hg_context(in->err, status, "output %s", name);
    }
    graph->output_count = proto->n_output;
    return HG_OK;
}

static hg_status read_graph(hg_importer *in, const Onnx__GraphProto *proto) {
    if (proto->n_output == 0) return hg_fail(in->err, HG_INVALID, "the graph has no outputs");
    hg_graph *graph = in->graph;
    graph->inputs = hg_onnx_items(in, proto->n_input, sizeof *graph->inputs);
    graph->outputs = hg_onnx_items(in, proto->n_output, sizeof *graph->outputs);
    graph->input_values = hg_onnx_items(in, proto->n_input, sizeof *graph->input_values);
    graph->output_values = hg_onnx_items(in, proto->n_output, sizeof *graph->output_values);
    if (!graph->inputs || !graph->outputs || !graph->input_values || !graph->output_values) return HG_NO_MEMORY;
    hg_onnx_scope scope = {.opsets = &in->opsets};
    HG_TRY(hg_onnx_define_graph(in, &scope, proto, graph->input_values, &graph->input_count, false));
    HG_TRY(read_inputs(in, &scope, proto));
    HG_TRY(hg_onnx_import_nodes(in, &scope, proto->node, proto->n_node));
    HG_TRY(read_outputs(in, &scope, proto));
    return hg_onnx_sort_nodes(graph, 0, 0, in->err);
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

static hg_status read_model(hg_importer *in) {
    const Onnx__ModelProto *model;
    HG_TRY(parse_model(in->source.file, &in->scratch, &model, in->err));
    if (model->n_opset_import == 0)
        return hg_fail(in->err, HG_INVALID, "the model has no opset_import; the file may be truncated");
    HG_TRY(hg_onnx_read_opsets(in, model->opset_import, model->n_opset_import, &in->opsets));
    HG_TRY(hg_onnx_index_functions(model, &in->functions, in->err));
    HG_TRY(hg_onnx_keep_branch(model->graph, !in->graph->omits_past, &in->scratch, &in->graph->was_merged, in->err));
    return read_graph(in, model->graph);
}

hg_status hg_onnx_read(const char *path, hg_graph *graph, hg_error *err) {
    hg_weight_file *file;
    HG_TRY(hg_weight_file_open(&graph->files, path, &file, err));
    hg_importer in = {.source = {.graph = graph, .path = path, .file = file},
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
    return status == HG_OK ? hg_onnx_list_external(model, arena, names, count, err) : status;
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
