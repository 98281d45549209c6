#include "tests/support/onnx_writer.h"

#include <ctype.h>
#include <limits.h>
#include <onnx.pb-c.h>
#include <string.h>

#include "tests/support/files.h"
#include "tests/support/format.h"
#include "tests/support/scanner.h"

enum { DEFAULT_OPSET = 17 };

struct test_onnx {
    hg_arena arena;
    test_scanner scan;
    Onnx__ModelProto *proto;
    Onnx__GraphProto *graph;
    size_t unnamed_count;
};

static const int32_t data_types[HG_TYPE_COUNT] = {
    [HG_F32] = 1,  [HG_U8] = 2,   [HG_I8] = 3,   [HG_U16] = 4,  [HG_I16] = 5,  [HG_I32] = 6,   [HG_I64] = 7,
    [HG_BOOL] = 9, [HG_F16] = 10, [HG_F64] = 11, [HG_U32] = 12, [HG_U64] = 13, [HG_BF16] = 16,
};

static void *new_message(test_onnx *model, const ProtobufCMessageDescriptor *type) {
    void *message = test_scan_allocate(&model->scan, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static void *keep(test_onnx *model, const void *data, size_t bytes) {
    void *copy = test_scan_allocate(&model->scan, bytes + 1, 1);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

static char *number_text(test_onnx *model, const char *prefix, size_t number) {
    char text[48];
    return keep(model, text, snprintf(text, sizeof text, "%s%zu", prefix, number));
}

/* `list` is the address of an array of pointers, which doubles whenever its count reaches a power of two. */
static void *append(test_onnx *model, void *list, size_t *count, void *item) {
    void **items;
    memcpy(&items, list, sizeof items);
    if ((*count & (*count - 1)) == 0) {
        void **grown = test_scan_allocate(&model->scan, 2 * *count + 1, sizeof *grown);
        items = *count ? memcpy(grown, items, *count * sizeof *items) : grown;
        memcpy(list, &items, sizeof items);
    }
    return items[(*count)++] = item;
}

static void *append_new(test_onnx *model, void *list, size_t *count, const ProtobufCMessageDescriptor *type) {
    return append(model, list, count, new_message(model, type));
}

/* The data is not copied. */
static Onnx__TensorProto *tensor_proto(test_onnx *model, const hg_tensor *tensor) {
    Onnx__TensorProto *proto = new_message(model, &onnx__tensor_proto__descriptor);
    proto->n_dims = tensor->shape.rank;
    proto->dims = keep(model, tensor->shape.dims, sizeof tensor->shape.dims);
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = data_types[tensor->type];
    proto->raw_data = (ProtobufCBinaryData){hg_tensor_bytes(tensor), tensor->data};
    return proto;
}

static void add_initializer(test_onnx *model, char *name, hg_tensor tensor) {
    Onnx__TensorProto *proto = tensor_proto(model, &tensor);
    proto->name = name;
    append(model, &model->graph->initializer, &model->graph->n_initializer, proto);
}

static void set_opset(test_onnx *model, char *domain, int64_t version) {
    Onnx__ModelProto *proto = model->proto;
    if (*domain || proto->n_opset_import == 0)
        append_new(model, &proto->opset_import, &proto->n_opset_import, &onnx__operator_set_id_proto__descriptor);
    Onnx__OperatorSetIdProto *opset = proto->opset_import[*domain ? proto->n_opset_import - 1 : 0];
    opset->domain = domain;
    opset->has_version = true;
    opset->version = version;
}

static void scan_dimension(test_onnx *model, Onnx__TensorShapeProto *shape) {
    Onnx__TensorShapeProto__Dimension *dim =
        append_new(model, &shape->dim, &shape->n_dim, &onnx__tensor_shape_proto__dimension__descriptor);
    if (test_scan_accept(&model->scan, '?')) return;
    if (test_scan_has_tensor(&model->scan)) {
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dim->dim_value = test_scan_integer(&model->scan);
    } else {
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        dim->dim_param = test_scan_name(&model->scan);
    }
}

static void scan_port(test_onnx *model, Onnx__ValueInfoProto ***ports, size_t *count) {
    test_scanner *scan = &model->scan;
    Onnx__ValueInfoProto *port = append_new(model, ports, count, &onnx__value_info_proto__descriptor);
    port->name = test_scan_name(scan);
    hg_type type;
    if (!test_scan_type(scan, &type)) return;
    port->type = new_message(model, &onnx__type_proto__descriptor);
    port->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    Onnx__TypeProto__Tensor *tensor = new_message(model, &onnx__type_proto__tensor__descriptor);
    port->type->tensor_type = tensor;
    tensor->has_elem_type = true;
    tensor->elem_type = data_types[type];
    if (!test_scan_accept(scan, '[')) return;
    tensor->shape = new_message(model, &onnx__tensor_shape_proto__descriptor);
    while (!test_scan_accept(scan, ']')) {
        if (tensor->shape->n_dim) test_scan_expect(scan, ',');
        scan_dimension(model, tensor->shape);
    }
}

static void set_numbers(Onnx__AttributeProto *attribute, const hg_tensor *numbers) {
    bool is_list = numbers->shape.rank > 0;
    if (numbers->type == HG_I64 && is_list) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        attribute->n_ints = numbers->shape.dims[0];
        attribute->ints = numbers->data;
    } else if (is_list) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS;
        attribute->n_floats = numbers->shape.dims[0];
        attribute->floats = numbers->data;
    } else if (numbers->type == HG_I64) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        attribute->has_i = true;
        attribute->i = *(const int64_t *)numbers->data;
    } else {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        attribute->has_f = true;
        attribute->f = *(const float *)numbers->data;
    }
}

static void scan_statements(test_onnx *model, char end);

static Onnx__GraphProto *scan_graph(test_onnx *model) {
    Onnx__GraphProto *outer = model->graph, *graph = new_message(model, &onnx__graph_proto__descriptor);
    model->graph = graph;
    scan_statements(model, '}');
    test_scan_expect(&model->scan, '}');
    model->graph = outer;
    return graph;
}

static void scan_attribute(test_onnx *model, Onnx__NodeProto *node) {
    test_scanner *scan = &model->scan;
    Onnx__AttributeProto *attribute =
        append_new(model, &node->attribute, &node->n_attribute, &onnx__attribute_proto__descriptor);
    attribute->name = test_scan_name(scan);
    attribute->has_type = true;
    test_scan_expect(scan, '=');
    if (test_scan_accept(scan, '@')) {
        attribute->ref_attr_name = test_scan_name(scan);
        return;
    }
    if (test_scan_accept(scan, '{')) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
        attribute->g = scan_graph(model);
        return;
    }
    if (test_scan_accept(scan, '\'')) {
        size_t length = strcspn(scan->at, "'");
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){length, keep(model, scan->at, length)};
        scan->at += length;
        test_scan_expect(scan, '\'');
        return;
    }
    bool has_type = isupper(test_scan_peek(scan));
    hg_tensor value = test_scan_tensor(scan);
    if (has_type) {
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
        attribute->t = tensor_proto(model, &value);
    } else {
        set_numbers(attribute, &value);
    }
}

static char *unless_left_out(char *name) { return strcmp(name, "_") == 0 ? "" : name; }

static void scan_call(test_onnx *model, Onnx__NodeProto *node, char *operation);

static char *scan_argument(test_onnx *model) {
    test_scanner *scan = &model->scan;
    if (test_scan_has_tensor(scan)) {
        char *name = number_text(model, "constant_", model->unnamed_count++);
        add_initializer(model, name, test_scan_tensor(scan));
        return name;
    }
    char *name = test_scan_name(scan);
    if (test_scan_peek(scan) != '(' && test_scan_peek(scan) != '<') return unless_left_out(name);
    Onnx__NodeProto *node = new_message(model, &onnx__node_proto__descriptor);
    scan_call(model, node, name);
    return append(model, &node->output, &node->n_output, number_text(model, "value_", model->unnamed_count++));
}

static void scan_call(test_onnx *model, Onnx__NodeProto *node, char *operation) {
    test_scanner *scan = &model->scan;
    char *dot = strrchr(operation, '.');
    node->op_type = dot ? dot + 1 : operation;
    if (dot) node->domain = keep(model, operation, dot - operation);
    if (test_scan_accept(scan, '<')) {
        while (!test_scan_accept(scan, '>')) {
            if (node->n_attribute) test_scan_expect(scan, ',');
            scan_attribute(model, node);
        }
    }
    test_scan_expect(scan, '(');
    while (!test_scan_accept(scan, ')')) {
        if (node->n_input) test_scan_expect(scan, ',');
        append(model, &node->input, &node->n_input, scan_argument(model));
    }
    append(model, &model->graph->node, &model->graph->n_node, node);
}

static void scan_assignment(test_onnx *model, char *name) {
    test_scanner *scan = &model->scan;
    Onnx__NodeProto *node = new_message(model, &onnx__node_proto__descriptor);
    if (test_scan_accept(scan, ':')) {
        node->name = name;
        name = test_scan_name(scan);
    }
    append(model, &node->output, &node->n_output, unless_left_out(name));
    while (test_scan_accept(scan, ','))
        append(model, &node->output, &node->n_output, unless_left_out(test_scan_name(scan)));
    test_scan_expect(scan, '=');
    if (test_scan_has_tensor(scan)) {
        add_initializer(model, name, test_scan_tensor(scan));
    } else {
        scan_call(model, node, test_scan_name(scan));
    }
}

/* Its head reads like a call, whose attributes are the defaults. */
static void scan_function(test_onnx *model) {
    Onnx__ModelProto *proto = model->proto;
    Onnx__FunctionProto *function =
        append_new(model, &proto->functions, &proto->n_functions, &onnx__function_proto__descriptor);
    Onnx__NodeProto *head = new_message(model, &onnx__node_proto__descriptor);
    scan_call(model, head, test_scan_name(&model->scan));
    model->graph->n_node--;
    test_scan_expect(&model->scan, '{');
    const Onnx__GraphProto *body = scan_graph(model);
    function->name = head->op_type;
    function->domain = head->domain;
    function->input = head->input;
    function->n_input = head->n_input;
    function->attribute_proto = head->attribute;
    function->n_attribute_proto = head->n_attribute;
    function->node = body->node;
    function->n_node = body->n_node;
    for (size_t i = 0; i < body->n_output; i++)
        append(model, &function->output, &function->n_output, body->output[i]->name);
}

static void scan_statement(test_onnx *model) {
    test_scanner *scan = &model->scan;
    char *word = test_scan_name(scan);
    if (strchr("=,:", test_scan_peek(scan))) {
        scan_assignment(model, word);
    } else if (strcmp(word, "input") == 0) {
        scan_port(model, &model->graph->input, &model->graph->n_input);
    } else if (strcmp(word, "output") == 0) {
        scan_port(model, &model->graph->output, &model->graph->n_output);
    } else if (strcmp(word, "function") == 0) {
        scan_function(model);
    } else if (strcmp(word, "opset") == 0) {
        char *domain = test_scan_has_tensor(scan) ? "" : test_scan_name(scan);
        set_opset(model, domain, test_scan_integer(scan));
    } else {
        test_scan_fail(scan, "=");
    }
}

static void scan_statements(test_onnx *model, char end) {
    test_scanner *scan = &model->scan;
    while (test_scan_peek(scan) != end)
        if (!test_scan_accept(scan, ';') && !test_scan_accept(scan, '\n')) scan_statement(model);
}

static void add_text(test_onnx *model, const char *format, va_list arguments) {
    char *text = test_format(format, arguments);
    test_scanner *scan = &model->scan;
    scan->at = text;
    scan_statements(model, '\0');
    scan->at = "";
    free(text);
}

test_onnx *test_onnx_create(void) {
    test_onnx *model = calloc(1, sizeof *model);
    if (!model) abort();
    model->scan = (test_scanner){.at = "", .arena = &model->arena};
    model->proto = new_message(model, &onnx__model_proto__descriptor);
    model->proto->has_ir_version = true;
    model->proto->ir_version = 8;
    model->proto->graph = model->graph = new_message(model, &onnx__graph_proto__descriptor);
    model->graph->name = "test";
    set_opset(model, "", DEFAULT_OPSET);
    return model;
}

void test_onnx_destroy(test_onnx *model) {
    hg_arena_fini(&model->arena);
    free(model);
}

void test_onnx_add(test_onnx *model, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_text(model, format, arguments);
    va_end(arguments);
}

void test_onnx_add_initializer(test_onnx *model, const char *name, const hg_tensor *tensor) {
    hg_tensor copy = *tensor;
    copy.data = keep(model, tensor->data, hg_tensor_bytes(tensor));
    add_initializer(model, keep(model, name, strlen(name)), copy);
}

static void add_entry(test_onnx *model, Onnx__TensorProto *tensor, char *key, char *value) {
    Onnx__StringStringEntryProto *entry = append_new(model, &tensor->external_data, &tensor->n_external_data,
                                                     &onnx__string_string_entry_proto__descriptor);
    entry->key = key;
    entry->value = value;
}

void test_onnx_externalize(test_onnx *model, const char *folder, const char *location) {
    size_t bytes = 0, offset = 0;
    for (size_t i = 0; i < model->graph->n_initializer; i++) bytes += model->graph->initializer[i]->raw_data.len;
    char *data = test_scan_allocate(&model->scan, bytes, 1);
    for (size_t i = 0; i < model->graph->n_initializer; i++) {
        Onnx__TensorProto *tensor = model->graph->initializer[i];
        if (!tensor->has_raw_data) continue;
        memcpy(data + offset, tensor->raw_data.data, tensor->raw_data.len);
        add_entry(model, tensor, "location", keep(model, location, strlen(location)));
        add_entry(model, tensor, "offset", number_text(model, "", offset));
        add_entry(model, tensor, "length", number_text(model, "", tensor->raw_data.len));
        offset += tensor->raw_data.len;
        tensor->has_raw_data = false;
        tensor->has_data_location = true;
        tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, location);
    test_file_write(path, data, offset);
}

void test_onnx_save(const test_onnx *model, const char *path) {
    uint8_t *bytes = malloc(onnx__model_proto__get_packed_size(model->proto) + 1);
    if (!bytes) abort();
    test_file_write(path, bytes, onnx__model_proto__pack(model->proto, bytes));
    free(bytes);
}

void test_onnx_write(const char *path, const char *format, ...) {
    test_onnx *model = test_onnx_create();
    va_list arguments;
    va_start(arguments, format);
    add_text(model, format, arguments);
    va_end(arguments);
    test_onnx_save(model, path);
    test_onnx_destroy(model);
}

Onnx__ModelProto *test_onnx_proto(test_onnx *model) { return model->proto; }
