/* Rewrites a graph in one sweep. A rule sees each node in turn, with all earlier ones already rewritten; it may change
 * the node and add others before it. A node that has only static inputs is folded as it is added: a small result
 * becomes a constant, and a large one waits as a static node until weights are packed.
 *
 * The first failure sticks, and makes every later call do nothing, so rules need not check each one. */
#pragma once

#include "models/ops/op.h"

typedef struct {
    hg_graph *graph;
    size_t node_capacity, value_capacity;
    const hg_node *old_nodes; /* as they stood before the sweep */
    size_t old_count, old_index;
    hg_arena scratch; /* lasts for the sweep */
    hg_view *views;
    void *rule_state; /* NULL at first */
    hg_status status;
    hg_error *err;
} hg_editor;

typedef void hg_rule(hg_editor *editor, hg_node *node);

/* Every node has its `op`. Afterwards nodes that no output needs are gone, static ones come first, and the values'
 * `producer` and `use_count` are right. */
HG_MUST_CHECK hg_status hg_graph_rewrite(hg_graph *graph, hg_rule *rule, hg_error *err);
/* A sweep in the caller's own loop, which moves `old_index` on and adds the nodes that are to stay. */
void hg_edit_begin(hg_editor *editor, hg_graph *graph, hg_error *err);
HG_MUST_CHECK hg_status hg_edit_finish(hg_editor *editor);
/* The same tidying, without the sweep. */
HG_MUST_CHECK hg_status hg_graph_tidy(hg_graph *graph, hg_error *err);
/* Makes a static value a constant in memory. */
HG_MUST_CHECK hg_status hg_graph_settle(hg_graph *graph, hg_value_id id, hg_error *err);

static inline const hg_value *hg_edit_value(const hg_editor *editor, hg_value_id id) {
    return &editor->graph->values[id];
}

static inline bool hg_edit_is_static(const hg_editor *editor, hg_value_id id) {
    return id != HG_NO_VALUE && hg_edit_value(editor, id)->is_static;
}

bool hg_node_is(const hg_node *node, const char *op);
/* The node of operator `op` that computes the value for each request, or NULL. With a NULL `op`, any. */
const hg_node *hg_edit_producer(const hg_editor *editor, hg_value_id id, const char *op);
/* The same, if the value has just one use. */
const hg_node *hg_edit_sole_producer(const hg_editor *editor, hg_value_id id, const char *op);
/* Whether the value is a real constant of rank 0. */
bool hg_edit_scalar(const hg_editor *editor, hg_value_id id, double *out);

/* In the graph's arena, zeroed. NULL after a failure. */
void *hg_edit_array(hg_editor *editor, size_t count, size_t item_bytes);
hg_value_id hg_edit_new_value(hg_editor *editor, const char *name);
/* Copies the tensor. */
hg_value_id hg_edit_constant(hg_editor *editor, hg_tensor tensor);
hg_value_id hg_edit_real(hg_editor *editor, float value);
hg_value_id hg_edit_ints(hg_editor *editor, const int64_t *items, int count);

/* Gives the node another operator and inputs. Its name, outputs and attributes stay. */
void hg_edit_become(hg_editor *editor, hg_node *node, const char *op, const hg_value_id *inputs, size_t count);
void hg_edit_set_ints(hg_editor *editor, hg_node *node, const char *name, const int64_t *items, size_t count);
void hg_edit_set_int(hg_editor *editor, hg_node *node, const char *name, int64_t value);
void hg_edit_set_float(hg_editor *editor, hg_node *node, const char *name, float value);
void hg_edit_set_text(hg_editor *editor, hg_node *node, const char *name, const char *text);

/* A node with no attributes and one new output, named after the one in hand. It is not added yet. */
hg_node hg_edit_draft(hg_editor *editor, const char *op, const hg_value_id *inputs, size_t count);
/* Adds the node and gives its first output. */
hg_value_id hg_edit_add(hg_editor *editor, const hg_node *node);
/* Both of those, for one input or two. */
hg_value_id hg_edit_apply(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b);
