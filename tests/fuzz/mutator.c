/* Mutates models as models, since almost no change of bytes gets past the reader: operators and their attributes come
 * from the production table, and tensors change shape together with their data. */
#include <math.h>
#include <onnx.pb-c.h>
#include <string.h>

#include "models/ops/op.h"
#include "tests/fuzz/model_file.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t capacity);

enum { FLOAT_TYPE = 1, INT64_TYPE = 7, LAST_TYPE = 16, MAX_ELEMENTS = 1024 };

typedef struct {
    hg_arena arena;
    unsigned seed;
    Onnx__ModelProto *model;
    Onnx__GraphProto *graph;
    Onnx__NodeProto *node; /* the one that the next change concerns */
} mutation;

static size_t below(mutation *m, size_t limit) { return rand_r(&m->seed) % limit; }

static void *allocate(void *context, size_t bytes) {
    hg_error err;
    void *memory = hg_arena_array(&((mutation *)context)->arena, bytes, 1, &err);
    fuzz_require(memory != NULL, "there is memory");
    return memory;
}

static void leave_to_arena(void *context, void *memory) { (void)context, (void)memory; }

/* A copy with room for `added` more bytes. */
static void *grown(mutation *m, const void *items, size_t bytes, size_t added) {
    void *copy = allocate(m, bytes + added);
    return bytes ? memcpy(copy, items, bytes) : copy;
}

static void *new_message(mutation *m, const ProtobufCMessageDescriptor *type) {
    void *message = allocate(m, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* `list` is the address of an array of pointers. */
static void *append(mutation *m, void *list, size_t *count, void *item) {
    void **items;
    memcpy(&items, list, sizeof items);
    items = grown(m, items, *count * sizeof *items, sizeof *items);
    memcpy(list, &items, sizeof items);
    return items[(*count)++] = item;
}

static char *new_name(mutation *m) {
    char *name = allocate(m, 16);
    snprintf(name, 16, "v%zx", below(m, 1 << 20));
    return name;
}

static int64_t some_integer(mutation *m, int64_t now) {
    static const int64_t edges[] = {8,
                                    17,
                                    33,
                                    65,
                                    1 << 20,
                                    INT32_MAX,
                                    INT32_MIN,
                                    INT64_C(1) << 32,
                                    INT64_C(1) << 47,
                                    INT64_C(1) << 62,
                                    INT64_MAX,
                                    INT64_MIN};
    switch (below(m, 4)) {
    case 0: return edges[below(m, HG_COUNT(edges))];
    case 1: return (int64_t)((uint64_t)now + 2 * below(m, 2) - 1);
    default: return (int64_t)below(m, 7) - 2;
    }
}

static float some_float(mutation *m) {
    static const float values[] = {0, 1, -1, 0.5f, 2, 3, 1e-30f, 1e30f, -1e30f, INFINITY, -INFINITY, NAN};
    return values[below(m, HG_COUNT(values))];
}

static void change_integers(mutation *m, int64_t **items, size_t *count) {
    size_t choice = below(m, 6);
    if (choice == 0 && *count) {
        --*count;
        return;
    }
    if (choice == 1 || !*count) *items = grown(m, *items, (*count)++ * sizeof **items, sizeof **items);
    int64_t *item = &(*items)[below(m, *count)];
    *item = some_integer(m, *item);
}

static const hg_op *some_operator(mutation *m) {
    size_t families = 1;
    while (hg_op_families[families]) families++;
    const hg_op_family *family = hg_op_families[below(m, families)];
    return &family->ops[below(m, family->count)];
}

static char *some_value(mutation *m) {
    const Onnx__GraphProto *graph = m->graph;
    const Onnx__NodeProto *node = graph->node[below(m, graph->n_node)];
    if (graph->n_initializer && !below(m, 3)) return graph->initializer[below(m, graph->n_initializer)]->name;
    if (node->n_output && node != m->node && below(m, 2)) return node->output[0];
    return graph->n_input ? graph->input[below(m, graph->n_input)]->name : NULL;
}

/* Gives the tensor data to fit its type and shape, if that is little. */
static void refill(mutation *m, Onnx__TensorProto *tensor) {
    static const uint8_t type_bytes[LAST_TYPE + 1] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2};
    uint64_t count = 1;
    for (size_t axis = 0; axis < tensor->n_dims; axis++) count *= tensor->dims[axis];
    if (count > MAX_ELEMENTS || tensor->data_type < 0 || tensor->data_type > LAST_TYPE) return;
    size_t bytes = type_bytes[tensor->data_type];
    tensor->has_raw_data = tensor->has_data_type = true;
    tensor->raw_data = (ProtobufCBinaryData){count * bytes, allocate(m, count * bytes)};
    for (size_t i = 0; tensor->raw_data.data && i < count; i++) {
        int64_t whole = (int64_t)below(m, 4);
        float real = (float)below(m, 9) / 4 - 1;
        memcpy(tensor->raw_data.data + i * bytes, tensor->data_type == FLOAT_TYPE ? (void *)&real : &whole, bytes);
    }
}

static Onnx__TensorProto *new_constant(mutation *m) {
    Onnx__TensorProto *tensor = new_message(m, &onnx__tensor_proto__descriptor);
    tensor->name = new_name(m);
    tensor->data_type = below(m, 2) ? FLOAT_TYPE : INT64_TYPE;
    tensor->n_dims = below(m, 3);
    tensor->dims = grown(m, (int64_t[]){1 + (int64_t)below(m, 4), 1}, 2 * sizeof(int64_t), 0);
    refill(m, tensor);
    return append(m, &m->graph->initializer, &m->graph->n_initializer, tensor);
}

static char *some_input(mutation *m) {
    char *name = below(m, 3) ? some_value(m) : NULL;
    return name ? name : new_constant(m)->name;
}

static void change_constant(mutation *m) {
    if (!m->graph->n_initializer) return;
    Onnx__TensorProto *tensor = m->graph->initializer[below(m, m->graph->n_initializer)];
    size_t bytes = tensor->data_type == INT64_TYPE ? sizeof(int64_t) : sizeof(float);
    if (tensor->raw_data.len >= bytes && below(m, 3)) {
        uint8_t *element = tensor->raw_data.data + below(m, tensor->raw_data.len / bytes) * bytes;
        int64_t whole = 0;
        memcpy(&whole, element, bytes);
        whole = some_integer(m, whole);
        memcpy(element, tensor->data_type == FLOAT_TYPE ? (void *)&(float){some_float(m)} : &whole, bytes);
        return;
    }
    if (below(m, 4)) {
        change_integers(m, &tensor->dims, &tensor->n_dims);
    } else {
        tensor->data_type = (int32_t)below(m, LAST_TYPE + 1);
    }
    refill(m, tensor);
}

static Onnx__TypeProto__Tensor *port_type(const Onnx__ValueInfoProto *port) {
    return port->type && port->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ? port->type->tensor_type : NULL;
}

static void change_input(mutation *m) {
    Onnx__TypeProto__Tensor *type = m->graph->n_input ? port_type(m->graph->input[below(m, m->graph->n_input)]) : NULL;
    if (!type || !type->shape) return;
    Onnx__TensorShapeProto *shape = type->shape;
    size_t choice = below(m, 6);
    if (choice == 0 && shape->n_dim) {
        shape->n_dim--;
        return;
    }
    if (choice == 1 || !shape->n_dim)
        append(m, &shape->dim, &shape->n_dim, new_message(m, &onnx__tensor_shape_proto__dimension__descriptor));
    Onnx__TensorShapeProto__Dimension *dim = shape->dim[choice == 2 ? 0 : below(m, shape->n_dim)];
    dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    dim->dim_value = choice == 2 ? -1 : some_integer(m, 4);
}

/* Shapes and axes that come at run time take other paths than those known at load. */
static void make_input_constant(mutation *m) {
    if (!m->graph->n_input) return;
    Onnx__ValueInfoProto **input = &m->graph->input[below(m, m->graph->n_input)];
    const Onnx__TypeProto__Tensor *type = port_type(*input);
    if (!type || !type->shape) return;
    Onnx__TensorProto *tensor = new_constant(m);
    tensor->name = (*input)->name;
    tensor->data_type = type->elem_type;
    tensor->n_dims = type->shape->n_dim;
    tensor->dims = allocate(m, tensor->n_dims * sizeof *tensor->dims);
    for (size_t axis = 0; axis < tensor->n_dims; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[axis];
        bool is_number = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        tensor->dims[axis] = is_number ? dim->dim_value : 1;
    }
    refill(m, tensor);
    *input = m->graph->input[--m->graph->n_input];
}

/* Every input and output of one type takes another. */
static void change_types(mutation *m) {
    const Onnx__TypeProto__Tensor *first = port_type(m->graph->output[0]);
    int32_t from = first && below(m, 2) ? first->elem_type : FLOAT_TYPE, to = (int32_t)below(m, LAST_TYPE + 1);
    for (size_t i = below(m, 3) ? 0 : m->graph->n_input; i < m->graph->n_input + m->graph->n_output; i++) {
        bool is_input = i < m->graph->n_input;
        Onnx__TypeProto__Tensor *type =
            port_type(is_input ? m->graph->input[i] : m->graph->output[i - m->graph->n_input]);
        if (type && type->elem_type == from) type->elem_type = to;
    }
}

static void set_attribute(mutation *m, Onnx__AttributeProto *attribute) {
    static char *const words[] = {"SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET", "reflect",
                                  "edge",       "wrap",       "tanh",  "CRD"};
    char *word = words[below(m, HG_COUNT(words))];
    switch (attribute->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS: change_integers(m, &attribute->ints, &attribute->n_ints); break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        attribute->has_f = true;
        attribute->f = some_float(m);
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
        break;
    default: attribute->has_i = true; attribute->i = some_integer(m, attribute->i);
    }
}

static void change_attribute(mutation *m) {
    Onnx__NodeProto *node = m->node;
    if (!node->n_attribute) return;
    Onnx__AttributeProto **attribute = &node->attribute[below(m, node->n_attribute)];
    set_attribute(m, *attribute);
    if (!below(m, 8)) *attribute = node->attribute[--node->n_attribute];
}

static void add_attribute(mutation *m) {
    /* By AttributeProto.AttributeType. */
    static const char letters[] = " fist FIS    o";
    const hg_op *op = m->node->op_type ? hg_op_find(m->node->op_type) : NULL;
    if (!op || !op->attributes || !*op->attributes) return;
    const char *name = op->attributes + below(m, strlen(op->attributes));
    while (name > op->attributes && name[-1] != ' ') name--;
    size_t length = strcspn(name, ":");
    Onnx__AttributeProto *attribute = new_message(m, &onnx__attribute_proto__descriptor);
    attribute->name = grown(m, name, length, 1);
    attribute->has_type = true;
    attribute->type = strchr(letters, name[length + 1]) - letters;
    attribute->n_ints = name[length + 1] == 'I' ? 1 + below(m, 4) : 0;
    attribute->ints = grown(m, (int64_t[]){1, 1, 1, 1}, 4 * sizeof(int64_t), 0);
    set_attribute(m, attribute);
    append(m, &m->node->attribute, &m->node->n_attribute, attribute);
}

static void change_operator(mutation *m) {
    const hg_op *op = some_operator(m);
    Onnx__NodeProto *node = m->node;
    node->op_type = (char *)op->name;
    node->n_attribute = 0;
    node->n_input = hg_min(node->n_input, op->inputs[1]);
    while (node->n_input < (size_t)op->inputs[0]) append(m, &node->input, &node->n_input, some_input(m));
    if (below(m, 2)) add_attribute(m);
}

static void rewire(mutation *m) {
    Onnx__NodeProto *node = m->node;
    switch (node->n_input ? below(m, 8) : 0) {
    case 0: append(m, &node->input, &node->n_input, some_input(m)); break;
    case 1: append(m, &node->output, &node->n_output, new_name(m)); break;
    case 2: node->n_input--; break;
    case 3: node->input[below(m, node->n_input)] = ""; break;
    default: node->input[below(m, node->n_input)] = some_input(m);
    }
}

/* The new node takes over the output of the one before it. */
static void insert_node(mutation *m) {
    Onnx__NodeProto *before = m->node;
    if (!before->n_output) return;
    m->node = append(m, &m->graph->node, &m->graph->n_node, new_message(m, &onnx__node_proto__descriptor));
    append(m, &m->node->output, &m->node->n_output, before->output[0]);
    before->output[0] = append(m, &m->node->input, &m->node->n_input, new_name(m));
    change_operator(m);
}

/* A value that is also an output cannot be fused away. */
static void expose_value(mutation *m) {
    if (!m->node->n_output) return;
    Onnx__ValueInfoProto *output = grown(m, m->graph->output[0], sizeof *output, 0);
    output->name = m->node->output[below(m, m->node->n_output)];
    append(m, &m->graph->output, &m->graph->n_output, output);
}

static void change_opset(mutation *m) {
    if (m->model->n_opset_import) m->model->opset_import[0]->version = 1 + (int64_t)below(m, 28);
}

static void mutate_graph(mutation *m) {
    static void (*const changes[])(mutation *) = {
        change_constant, change_constant,  change_constant,  change_input,  change_input,    make_input_constant,
        change_types,    change_attribute, change_attribute, add_attribute, change_operator, rewire,
        insert_node,     insert_node,      expose_value,     change_opset,
    };
    /* Declared shapes would turn most changes into the same refusal. */
    for (size_t i = 0; i < m->graph->n_output; i++)
        if (port_type(m->graph->output[i])) port_type(m->graph->output[i])->shape = NULL;
    do {
        m->node = m->graph->node[below(m, m->graph->n_node)];
        changes[below(m, HG_COUNT(changes))](m);
    } while (!below(m, 3));
}

/* Half the time, one of the bodies in the graph, and so on. */
static void enter_a_body(mutation *m) {
    Onnx__GraphProto *body = NULL;
    for (size_t n = 0, seen = 0; n < m->graph->n_node; n++)
        for (size_t i = 0; i < m->graph->node[n]->n_attribute; i++) {
            Onnx__GraphProto *each = m->graph->node[n]->attribute[i]->g;
            if (each && each->n_node && each->n_output && below(m, ++seen) == 0) body = each;
        }
    if (!body || below(m, 2)) return;
    m->graph = body;
    enter_a_body(m);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed) {
    mutation m = {.seed = seed};
    ProtobufCAllocator allocator = {.alloc = allocate, .free = leave_to_arena, .allocator_data = &m};
    m.model = below(&m, 50) ? onnx__model_proto__unpack(&allocator, bytes, data) : NULL;
    m.graph = m.model ? m.model->graph : NULL;
    if (m.graph && m.graph->n_node && m.graph->n_output) {
        enter_a_body(&m);
        mutate_graph(&m);
        if (onnx__model_proto__get_packed_size(m.model) <= capacity) bytes = onnx__model_proto__pack(m.model, data);
    } else {
        bytes = LLVMFuzzerMutate(data, bytes, capacity);
    }
    hg_arena_fini(&m.arena);
    return bytes;
}
