/* The one IR that every reader produces: nodes in running order, over values that are each written once.
 * Operators have ONNX's names and meaning. The bodies of branches and loops lie among the other nodes, as
 * models/graph/bodies.h says. Everything lives in the graph's arena. */
#pragma once

#include "base/arena.h"
#include "base/small_types.h"
#include "models/port.h"
#include "models/weight_file.h"

/* An index into the graph's values. */
typedef int32_t hg_value_id;
enum { HG_NO_VALUE = -1 };

/* A dense tensor with a valid shape: in memory, or else whole inside `file`. */
typedef struct {
    hg_tensor tensor; /* `data` is NULL while the bytes are in the file */
    const hg_weight_file *file;
    uint64_t file_offset;
} hg_constant;

/* From its file, into hg_tensor_bytes at `to`. */
HG_MUST_CHECK static inline hg_status hg_constant_read(const hg_constant *constant, void *to, hg_error *err) {
    const hg_tensor tensor = {constant->tensor.type, constant->tensor.shape, to};
    HG_TRY(hg_weight_file_read(constant->file, constant->file_offset, hg_tensor_packed_bytes(&tensor), to, err));
    hg_tensor_unpack(&tensor);
    return HG_OK;
}

typedef struct {
    const char *name;
    const hg_constant *constant; /* NULL for a graph's input or a node's output */

    /* Readers leave the rest zeroed; the passes fill it in. */
    bool is_static;    /* a constant, or made from constants alone */
    bool feeds_shapes; /* some shape depends on its elements */
    hg_type type;      /* of a static value */
    hg_shape shape;    /* likewise */
    int32_t producer;  /* an index into the nodes, or -1 */
    int32_t use_count;
} hg_value;

typedef enum {
    HG_ATTRIBUTE_INT,
    HG_ATTRIBUTE_FLOAT,
    HG_ATTRIBUTE_TEXT,
    HG_ATTRIBUTE_INTS,
    HG_ATTRIBUTE_FLOATS,
    HG_ATTRIBUTE_TENSOR,
    HG_ATTRIBUTE_TEXTS,
    HG_ATTRIBUTE_OTHER, /* a type, or anything else that no operator of ours reads */
} hg_attribute_kind;

typedef struct {
    const char *name;
    hg_attribute_kind kind;
    size_t count; /* of `ints`, `floats` or `texts`; 1 for a single number */
    const int64_t *ints;
    const float *floats;
    const char *text;
    const hg_constant *tensor; /* always in memory */
    const char *const *texts;
} hg_attribute;

typedef struct {
    const char *name;      /* never empty: an unnamed node takes its first output's name */
    const char *operation; /* "Conv", or "com.microsoft.Attention" outside ONNX's own domain */
    int opset;             /* of its domain */
    size_t input_count, output_count, attribute_count;
    hg_value_id *inputs, *outputs; /* HG_NO_VALUE where an optional one is left out */
    hg_attribute *attributes;
    bool stays_f32; /* as a layer, whatever a plan says */

    /* Readers leave the rest zeroed; the passes fill it in. */
    const struct hg_op *op;
    bool is_static; /* it makes weights, so it runs when they are packed and never for a request */
    bool is_packed; /* its second and third inputs are weights that a device packs */
    int32_t layer;  /* an index into the model's layers, or -1 */
    int32_t jump;   /* of a node that opens a body: how far on the one that closes it is */
} hg_node;

typedef struct {
    hg_arena arena;
    hg_weight_file *files;
    size_t value_count, node_count, input_count, output_count;
    hg_value *values;
    hg_node *nodes;
    hg_port *inputs, *outputs;
    hg_value_id *input_values, *output_values;
    bool is_sequence_form; /* built by us, with the operators of models/ops/sequence.h */
    int64_t max_positions; /* of such a graph's sequences, or 0 if it is not known */
    /* A merged decoder's file has two graphs. This is the one with a past, unless its reader was told to omit that. */
    bool was_merged, omits_past;

    /* Readers leave the rest zeroed; the passes fill it in. */
    bool has_control;               /* some node's operator is HG_OP_CONTROL */
    const struct hg_course *course; /* NULL if the inputs' shapes settle all that a run does */
} hg_graph;

/* Accepts a zeroed or half-built graph. */
static inline void hg_graph_fini(hg_graph *graph) {
    hg_weight_files_close(graph->files);
    hg_arena_fini(&graph->arena);
}
