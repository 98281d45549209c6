#include "models/checkpoint/builder.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum { OPSET = 23, MAX_ATTRIBUTES = 5, MAX_PORTS = 3, NAME_BYTES = 160 };

void hg_build_fail(hg_builder *b, hg_status status, const char *format, ...) {
    if (!hg_build_ok(b)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(b->err->text, sizeof b->err->text, format, arguments);
    va_end(arguments);
    b->status = status;
}

void *hg_build_array(hg_builder *b, size_t count, size_t item_bytes) {
    if (!hg_build_ok(b)) return NULL;
    void *items = hg_arena_array(&b->graph->arena, count, item_bytes, b->err);
    if (!items) b->status = HG_NO_MEMORY;
    return items;
}

static void *copy_of(hg_builder *b, const void *items, size_t count, size_t capacity, size_t item_bytes) {
    void *copy = hg_build_array(b, capacity, item_bytes);
    return copy && count ? memcpy(copy, items, count * item_bytes) : copy;
}

/* The array, with room for one more. NULL after a failure. */
static void *with_room(hg_builder *b, void *items, size_t count, size_t *capacity, size_t item_bytes) {
    if (count < *capacity) return hg_build_ok(b) ? items : NULL;
    *capacity = 2 * count + 64;
    return copy_of(b, items, count, *capacity, item_bytes);
}

void hg_build_scope(hg_builder *b, const char *list, int64_t index) {
    b->scope[0] = 0;
    if (list) snprintf(b->scope, sizeof b->scope, "%s.%" PRId64 ".", list, index);
}

static const char *scoped_name(hg_builder *b, const char *name) {
    size_t bytes = strlen(b->scope) + strlen(name) + 1;
    char *text = hg_build_array(b, bytes, 1);
    if (text) snprintf(text, bytes, "%s%s", b->scope, name);
    return text;
}

static hg_value_id add_value(hg_builder *b, const char *name, const hg_constant *constant) {
    hg_graph *graph = b->graph;
    if (constant) constant = copy_of(b, constant, 1, 1, sizeof *constant);
    hg_value *values = with_room(b, graph->values, graph->value_count, &b->value_capacity, sizeof *values);
    if (!values) return HG_NO_VALUE;
    graph->values = values;
    values[graph->value_count] = (hg_value){.name = name, .constant = constant};
    return (hg_value_id)graph->value_count++;
}

static void add_port(hg_builder *b, hg_port **ports, hg_value_id **values, size_t *count, hg_port port,
                     hg_value_id value) {
    if (*count == 0) {
        *ports = hg_build_array(b, MAX_PORTS, sizeof **ports);
        *values = hg_build_array(b, MAX_PORTS, sizeof **values);
    }
    if (!hg_build_ok(b)) return;
    b->graph->values[value].name = port.name;
    (*ports)[*count] = port;
    (*values)[(*count)++] = value;
}

hg_value_id hg_build_input(hg_builder *b, const char *name) {
    return hg_build_port(b, (hg_port){name, HG_I64, true, {2, {-1, -1}}, {"batch_size", "sequence_length"}});
}

hg_value_id hg_build_port(hg_builder *b, hg_port port) {
    hg_value_id value = add_value(b, port.name, NULL);
    add_port(b, &b->graph->inputs, &b->graph->input_values, &b->graph->input_count, port, value);
    return value;
}

void hg_build_output(hg_builder *b, const char *name, hg_value_id value, bool is_per_token, int64_t width) {
    hg_port port = {name, HG_F32, true, {1 + is_per_token, {-1, -is_per_token}}, {"batch_size"}};
    if (is_per_token) port.dim_names[1] = "sequence_length";
    if (width) port.shape.dims[port.shape.rank++] = width;
    hg_build_output_port(b, port, value);
}

void hg_build_output_port(hg_builder *b, hg_port port, hg_value_id value) {
    add_port(b, &b->graph->outputs, &b->graph->output_values, &b->graph->output_count, port, value);
}

hg_value_id hg_build_constant(hg_builder *b, hg_tensor tensor) {
    tensor.data = copy_of(b, tensor.data, 1, 1, hg_tensor_bytes(&tensor));
    return add_value(b, "a constant", &(hg_constant){.tensor = tensor});
}

hg_value_id hg_build_real(hg_builder *b, float value) {
    return hg_build_constant(b, (hg_tensor){.type = HG_F32, .data = &value});
}

hg_value_id hg_build_integer(hg_builder *b, int64_t value) {
    return hg_build_constant(b, (hg_tensor){.type = HG_I64, .data = &value});
}

hg_value_id hg_build_integers(hg_builder *b, const int64_t *items, int count) {
    return hg_build_constant(b, (hg_tensor){HG_I64, {1, {count}}, (void *)items});
}

/* Leaves the plainest spelling in `name` if the checkpoint has none of them. */
static bool find_weight(const hg_builder *b, const char *module, const char *part, char name[NAME_BYTES]) {
    /* TensorFlow's names for a norm's parts live on in early checkpoints. */
    const char *old = strcmp(part, "weight") == 0 ? "gamma" : strcmp(part, "bias") == 0 ? "beta" : part;
    const char *parts[] = {old, part}, *prefixes[] = {b->prefix, ""};
    for (size_t i = 0; i < 4; i++) {
        snprintf(name, NAME_BYTES, "%s%s%s.%s", prefixes[i % 2], b->scope, module, parts[i / 2]);
        if (b->tensors && hg_safetensors_has(b->tensors, name)) return true;
    }
    return false;
}

bool hg_build_has_weight(const hg_builder *b, const char *module, const char *part) {
    char name[NAME_BYTES];
    return find_weight(b, module, part, name);
}

int64_t hg_build_weight_rows(hg_builder *b, const char *module) {
    char name[NAME_BYTES];
    hg_constant weight = {0};
    if (hg_build_ok(b) && find_weight(b, module, "weight", name))
        b->status = hg_safetensors_get(b->tensors, name, &weight, b->err);
    return hg_build_ok(b) ? hg_max(weight.tensor.shape.dims[0], 1) : 1;
}

hg_value_id hg_build_weight(hg_builder *b, const char *module, const char *part, hg_shape shape) {
    char name[NAME_BYTES];
    hg_constant weight = {.tensor.shape = shape};
    if (!find_weight(b, module, part, name) && b->tensors)
        hg_build_fail(b, HG_INVALID, "the checkpoint has no tensor %s, which config.json calls for", name);
    if (hg_build_ok(b) && b->tensors) b->status = hg_safetensors_get(b->tensors, name, &weight, b->err);
    const bool is_transposed = hg_build_ok(b) && b->tensors && hg_safetensors_is_transposed(b->tensors, name);
    if (is_transposed) shape = (hg_shape){shape.rank, {shape.dims[1], shape.dims[0]}};
    if (hg_build_ok(b) && !hg_shape_equal(&weight.tensor.shape, &shape))
        hg_build_fail(b, HG_INVALID, "tensor %s has shape %s, but config.json calls for %s", name,
                      hg_shape_format(&weight.tensor.shape).text, hg_shape_format(&shape).text);
    const hg_value_id value = add_value(b, copy_of(b, name, strlen(name), strlen(name) + 1, 1), &weight);
    return is_transposed ? hg_build_apply(b, "Transpose", value, HG_NO_VALUE) : value;
}

hg_value_id hg_build_node(hg_builder *b, const char *name, const char *operation, const hg_value_id *inputs,
                          size_t input_count, size_t output_count) {
    hg_graph *graph = b->graph;
    hg_node node = {.name = scoped_name(b, name),
                    .operation = operation,
                    .opset = OPSET,
                    .input_count = input_count,
                    .output_count = output_count,
                    .inputs = copy_of(b, inputs, input_count, input_count, sizeof *inputs),
                    .outputs = hg_build_array(b, output_count, sizeof *node.outputs)};
    for (size_t i = 0; node.outputs && i < output_count; i++) node.outputs[i] = add_value(b, node.name, NULL);
    hg_node *nodes = with_room(b, graph->nodes, graph->node_count, &b->node_capacity, sizeof *nodes);
    if (!nodes || !node.outputs) return HG_NO_VALUE;
    graph->nodes = nodes;
    nodes[graph->node_count++] = node;
    return node.outputs[0];
}

hg_value_id hg_build_apply(hg_builder *b, const char *operation, hg_value_id x, hg_value_id y) {
    return hg_build_node(b, operation, operation, (hg_value_id[]){x, y}, y == HG_NO_VALUE ? 1 : 2, 1);
}

static void set_attribute(hg_builder *b, hg_attribute attribute) {
    if (!hg_build_ok(b)) return;
    hg_node *node = &b->graph->nodes[b->graph->node_count - 1];
    if (!node->attributes) node->attributes = hg_build_array(b, MAX_ATTRIBUTES, sizeof *node->attributes);
    if (node->attributes) node->attributes[node->attribute_count++] = attribute;
}

void hg_build_set_int(hg_builder *b, const char *name, int64_t value) {
    set_attribute(b, (hg_attribute){name, HG_ATTRIBUTE_INT, 1, .ints = copy_of(b, &value, 1, 1, sizeof value)});
}

void hg_build_set_ints(hg_builder *b, const char *name, const int64_t *items, size_t count) {
    set_attribute(
        b, (hg_attribute){name, HG_ATTRIBUTE_INTS, count, .ints = copy_of(b, items, count, count, sizeof *items)});
}

void hg_build_set_float(hg_builder *b, const char *name, float value) {
    set_attribute(b, (hg_attribute){name, HG_ATTRIBUTE_FLOAT, 1, .floats = copy_of(b, &value, 1, 1, sizeof value)});
}

void hg_build_set_text(hg_builder *b, const char *name, const char *text) {
    set_attribute(b, (hg_attribute){name, HG_ATTRIBUTE_TEXT, .text = text});
}
