/* What the parts of the ONNX reader share while they turn nested graphs and functions into one list of nodes. */
#pragma once

#include "models/graph/bodies.h"
#include "models/onnx/functions.h"
#include "models/onnx/names.h"
#include "models/onnx/tensors.h"

enum { HG_ONNX_MAX_NESTING = 64, HG_ONNX_ITEM_BYTES = 256 };

typedef struct hg_onnx_scope hg_onnx_scope;

/* A node of the file, with the attributes that it takes by reference filled in. */
typedef struct {
    Onnx__NodeProto proto;
    const hg_onnx_scope *scope;
    const hg_onnx_scope **owners; /* for each attribute, where it was written; or NULL if all were in `scope` */
    hg_node node;                 /* as it is read */
} hg_onnx_node;

/* The names of one graph, or of one call of a function. */
struct hg_onnx_scope {
    const hg_onnx_scope *outer; /* whose names show through, or NULL */
    hg_name_table values;
    const hg_name_table *opsets;
    int depth; /* how many bodies are open around its values */

    /* Within a function: */
    const Onnx__FunctionProto *function;
    const hg_onnx_node *call;
};

/* A body's own name for an outer value. */
typedef struct hg_onnx_capture {
    hg_value_id outer, inner, token;
    struct hg_onnx_capture *next;
} hg_onnx_capture;

typedef struct {
    hg_value_id token;
    hg_onnx_capture *captures;
} hg_onnx_body;

typedef struct {
    hg_onnx_source source;
    hg_graph *graph;
    hg_arena scratch;
    size_t node_capacity, value_capacity;
    const hg_onnx_capture **captures; /* for each value, its latest; NULL before the first body */
    hg_name_table opsets;
    hg_onnx_functions functions;
    int depth, call_depth, nesting; /* of the open bodies, of the calls, and of all graphs and calls */
    hg_onnx_body bodies[HG_MAX_BODY_DEPTH];
    size_t expanded_items; /* see hg_onnx_spend */
    hg_error *err;
} hg_importer;

static inline const char *hg_or_empty(const char *text) { return text ? text : ""; }

static inline const hg_onnx_scope *hg_onnx_owner(const hg_onnx_node *node, size_t attribute) {
    return node->owners ? node->owners[attribute] : node->scope;
}

/* importer.c: the graph as it grows. */
HG_MUST_CHECK hg_status hg_onnx_nest(hg_importer *in);
void *hg_onnx_items(hg_importer *in, size_t count, size_t item_bytes);
HG_MUST_CHECK hg_status hg_onnx_keep_text(hg_importer *in, const char *text, const char **out);
HG_MUST_CHECK hg_status hg_onnx_reserve(hg_importer *in, size_t values, size_t nodes);
HG_MUST_CHECK hg_status hg_onnx_new_value(hg_importer *in, const char *name, hg_value_id *out);
HG_MUST_CHECK hg_status hg_onnx_add_node(hg_importer *in, const hg_node *node);
/* A node of ONNX's own domain, with no attributes and one output. */
HG_MUST_CHECK hg_status hg_onnx_add_simple(hg_importer *in, const char *operation, const hg_value_id *inputs,
                                           size_t count, hg_value_id output);
HG_MUST_CHECK hg_status hg_onnx_read_opsets(hg_importer *in, Onnx__OperatorSetIdProto *const *imports, size_t count,
                                            hg_name_table *out);

/* scopes.c */
/* Defines a graph's initializers and its nodes' outputs, and its inputs, but for those that have an initializer. With
 * `is_bound` those are the `*input_count` values of `inputs`, and otherwise new ones, which are listed there. */
HG_MUST_CHECK hg_status hg_onnx_define_graph(hg_importer *in, hg_onnx_scope *scope, const Onnx__GraphProto *graph,
                                             hg_value_id *inputs, size_t *input_count, bool is_bound);
/* The table has room for them. It is sorted afterwards. */
HG_MUST_CHECK hg_status hg_onnx_define_outputs(hg_importer *in, hg_onnx_scope *scope, Onnx__NodeProto *const *nodes,
                                               size_t count);
/* The value as the innermost open body sees it. `what` is "input" or "output". */
HG_MUST_CHECK hg_status hg_onnx_look_up(hg_importer *in, const hg_onnx_scope *scope, const char *what, const char *name,
                                        hg_value_id *out);
HG_MUST_CHECK hg_status hg_onnx_import_nodes(hg_importer *in, const hg_onnx_scope *scope, Onnx__NodeProto *const *nodes,
                                             size_t count);

/* subgraphs.c: a node of any operator, with the graphs that it holds. */
HG_MUST_CHECK hg_status hg_onnx_import_operator(hg_importer *in, hg_onnx_node *node);

/* calls.c */
/* Counts work that a function causes, which a small file could otherwise make as large as it likes. */
HG_MUST_CHECK hg_status hg_onnx_spend(hg_importer *in, const hg_onnx_scope *scope, size_t items);
HG_MUST_CHECK hg_status hg_onnx_fill_references(hg_importer *in, hg_onnx_node *node);
HG_MUST_CHECK hg_status hg_onnx_import_call(hg_importer *in, const hg_onnx_node *call,
                                            const Onnx__FunctionProto *function);
