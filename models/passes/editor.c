#include "models/passes/editor.h"

#include <string.h>

#include "models/graph/bodies.h"
#include "models/passes/branches.h"
#include "models/passes/statics.h"

/* Nodes that the passes add take the newest forms of their operators. */
enum { DRAFT_OPSET = 21 };

bool hg_node_is(const hg_node *node, const char *op) { return strcmp(node->op->name, op) == 0; }

const hg_node *hg_edit_producer(const hg_editor *editor, hg_value_id id, const char *op) {
    if (id == HG_NO_VALUE || hg_edit_is_static(editor, id) || hg_edit_value(editor, id)->producer < 0) return NULL;
    const hg_node *node = &editor->graph->nodes[hg_edit_value(editor, id)->producer];
    return node->outputs[0] == id && (!op || hg_node_is(node, op)) ? node : NULL;
}

const hg_node *hg_edit_sole_producer(const hg_editor *editor, hg_value_id id, const char *op) {
    return id != HG_NO_VALUE && hg_edit_value(editor, id)->use_count == 1 ? hg_edit_producer(editor, id, op) : NULL;
}

bool hg_edit_scalar(const hg_editor *editor, hg_value_id id, double *out) {
    if (!hg_edit_is_static(editor, id)) return false;
    const hg_value *value = hg_edit_value(editor, id);
    if (!hg_static_is_known(value) || value->shape.rank != 0 || !hg_type_is_float(value->type) || value->type == HG_F64)
        return false;
    *out =
        hg_view_real(&(hg_view){.buffer = &(hg_buffer){.type = value->type, .data = value->constant->tensor.data}}, 0);
    return true;
}

static void *allocate(hg_editor *editor, hg_arena *arena, size_t count, size_t item_bytes) {
    void *items = editor->status == HG_OK ? hg_arena_array(arena, count, item_bytes, editor->err) : NULL;
    if (!items && editor->status == HG_OK) editor->status = HG_NO_MEMORY;
    return items;
}

void *hg_edit_array(hg_editor *editor, size_t count, size_t item_bytes) {
    return allocate(editor, &editor->graph->arena, count, item_bytes);
}

/* The old items stay where they are, so pointers to them can still be read. */
static void *copy_of(hg_editor *editor, const void *items, size_t count, size_t capacity, size_t item_bytes) {
    void *copy = hg_edit_array(editor, capacity, item_bytes);
    return copy && count ? memcpy(copy, items, count * item_bytes) : copy;
}

hg_value_id hg_edit_new_value(hg_editor *editor, const char *name) {
    hg_graph *graph = editor->graph;
    if (graph->value_count == editor->value_capacity) {
        size_t capacity = graph->value_count + graph->value_count / 2 + 8;
        hg_value *values = copy_of(editor, graph->values, graph->value_count, capacity, sizeof *values);
        hg_view *views = allocate(editor, &editor->scratch, capacity, sizeof *views);
        if (!values || !views) return HG_NO_VALUE;
        graph->values = values;
        editor->views = views;
        editor->value_capacity = capacity;
    }
    graph->values[graph->value_count] = (hg_value){.name = name, .producer = -1, .use_count = 1};
    return (hg_value_id)graph->value_count++;
}

static hg_status keep_constant(hg_graph *graph, hg_value_id id, const hg_tensor *tensor, hg_error *err) {
    hg_constant *constant = hg_arena_array(&graph->arena, 1, sizeof *constant, err);
    void *data = hg_arena_bytes(&graph->arena, hg_tensor_bytes(tensor), err);
    if (!constant || !data) return HG_NO_MEMORY;
    constant->tensor = (hg_tensor){tensor->type, tensor->shape, memcpy(data, tensor->data, hg_tensor_bytes(tensor))};
    hg_value *value = &graph->values[id];
    value->constant = constant;
    value->is_static = true;
    value->type = tensor->type;
    value->shape = tensor->shape;
    return HG_OK;
}

static const char *name_in_hand(const hg_editor *editor) { return editor->old_nodes[editor->old_index].name; }

hg_value_id hg_edit_constant(hg_editor *editor, hg_tensor tensor) {
    hg_value_id id = hg_edit_new_value(editor, name_in_hand(editor));
    if (editor->status == HG_OK) editor->status = keep_constant(editor->graph, id, &tensor, editor->err);
    return editor->status == HG_OK ? id : HG_NO_VALUE;
}

hg_value_id hg_edit_real(hg_editor *editor, float value) {
    return hg_edit_constant(editor, (hg_tensor){.type = HG_F32, .data = &value});
}

hg_value_id hg_edit_ints(hg_editor *editor, const int64_t *items, int count) {
    return hg_edit_constant(editor, (hg_tensor){HG_I64, {1, {count}}, (void *)items});
}

void hg_edit_become(hg_editor *editor, hg_node *node, const char *op, const hg_value_id *inputs, size_t count) {
    hg_value_id *copy = copy_of(editor, inputs, count, count, sizeof *inputs);
    if (!copy) return;
    node->op = hg_op_find(op);
    node->inputs = copy;
    node->input_count = count;
}

/* A new one goes first, so it hides any of the same name. */
static void set_attribute(hg_editor *editor, hg_node *node, hg_attribute attribute) {
    hg_attribute *all = copy_of(editor, &attribute, 1, node->attribute_count + 1, sizeof *all);
    if (!all) return;
    for (size_t i = 0; i < node->attribute_count; i++) all[i + 1] = node->attributes[i];
    node->attributes = all;
    node->attribute_count++;
}

void hg_edit_set_ints(hg_editor *editor, hg_node *node, const char *name, const int64_t *items, size_t count) {
    const int64_t *copy = copy_of(editor, items, count, count, sizeof *items);
    set_attribute(editor, node, (hg_attribute){name, HG_ATTRIBUTE_INTS, count, .ints = copy});
}

void hg_edit_set_int(hg_editor *editor, hg_node *node, const char *name, int64_t value) {
    const int64_t *copy = copy_of(editor, &value, 1, 1, sizeof value);
    set_attribute(editor, node, (hg_attribute){name, HG_ATTRIBUTE_INT, 1, .ints = copy});
}

void hg_edit_set_float(hg_editor *editor, hg_node *node, const char *name, float value) {
    const float *copy = copy_of(editor, &value, 1, 1, sizeof value);
    set_attribute(editor, node, (hg_attribute){name, HG_ATTRIBUTE_FLOAT, 1, .floats = copy});
}

void hg_edit_set_text(hg_editor *editor, hg_node *node, const char *name, const char *text) {
    set_attribute(editor, node, (hg_attribute){name, HG_ATTRIBUTE_TEXT, .text = text});
}

hg_node hg_edit_draft(hg_editor *editor, const char *op, const hg_value_id *inputs, size_t count) {
    hg_node node = {
        .name = name_in_hand(editor), .operation = op, .opset = DRAFT_OPSET, .output_count = 1, .layer = -1};
    hg_value_id output = hg_edit_new_value(editor, node.name);
    node.outputs = copy_of(editor, &output, 1, 1, sizeof output);
    hg_edit_become(editor, &node, op, inputs, count);
    return node;
}

hg_status hg_graph_settle(hg_graph *graph, hg_value_id id, hg_error *err) {
    graph->values[id].feeds_shapes = true;
    if (hg_static_is_known(&graph->values[id])) return HG_OK;
    hg_statics statics;
    hg_tensor tensor;
    hg_status status = hg_statics_init(&statics, graph, err);
    if (status == HG_OK) status = hg_statics_tensor(&statics, id, graph->values[id].type, &tensor, err);
    if (status == HG_OK) status = keep_constant(graph, id, &tensor, err);
    hg_statics_fini(&statics);
    return status;
}

/* Large inputs stand in as run-time values, so only shapes are worked out for them. */
static hg_status fold(hg_editor *editor, const hg_node *node, hg_trace *trace) {
    hg_graph *graph = editor->graph;
    for (size_t i = 0; i < node->input_count; i++) {
        hg_value_id id = node->inputs[i];
        if (id == HG_NO_VALUE) continue;
        if (hg_input_is_in(node->op->bind_inputs, i)) HG_TRY(hg_graph_settle(graph, id, editor->err));
        HG_TRY(hg_trace_static(trace, id, &editor->views[id], editor->err));
    }
    HG_TRY(hg_trace_node(trace, node, HG_FOLD_SMALL, editor->views, NULL, editor->err));
    for (size_t i = 0; i < node->output_count; i++) {
        if (!hg_node_has_output(node, i)) continue;
        const hg_view *view = &editor->views[node->outputs[i]];
        hg_value *value = &graph->values[node->outputs[i]];
        value->is_static = true;
        value->type = hg_view_type(view);
        value->shape = view->shape;
        if (!hg_view_is_known(view) || hg_view_elements(view) > HG_SMALL_ELEMENTS) continue;
        hg_tensor tensor;
        HG_TRY(hg_known_tensor(trace, view, value->type, &tensor, editor->err));
        HG_TRY(keep_constant(graph, node->outputs[i], &tensor, editor->err));
    }
    return HG_OK;
}

hg_value_id hg_edit_add(hg_editor *editor, const hg_node *node) {
    hg_graph *graph = editor->graph;
    if (graph->node_count == editor->node_capacity) {
        editor->node_capacity += editor->old_count + graph->node_count / 2;
        hg_node *nodes = copy_of(editor, graph->nodes, graph->node_count, editor->node_capacity, sizeof *nodes);
        if (nodes) graph->nodes = nodes;
    }
    if (editor->status != HG_OK) return HG_NO_VALUE;
    hg_node *added = &graph->nodes[graph->node_count];
    *added = *node;
    added->is_static = !(node->op->flags & (HG_OP_RANDOM | HG_OP_CONTROL));
    for (size_t i = 0; i < node->input_count; i++)
        added->is_static &= node->inputs[i] == HG_NO_VALUE || hg_edit_is_static(editor, node->inputs[i]);
    for (size_t i = 0; i < node->output_count; i++)
        if (hg_node_has_output(node, i)) graph->values[node->outputs[i]].producer = (int32_t)graph->node_count;
    graph->node_count++;
    if (added->is_static && !node->is_static) {
        hg_trace trace = {.graph = graph, .arena.budget = graph->arena.budget};
        editor->status = fold(editor, added, &trace);
        hg_arena_fini(&trace.arena);
    }
    return editor->status == HG_OK ? node->outputs[0] : HG_NO_VALUE;
}

hg_value_id hg_edit_apply(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b) {
    hg_node node = hg_edit_draft(editor, op, (hg_value_id[]){a, b}, b == HG_NO_VALUE ? 1 : 2);
    return hg_edit_add(editor, &node);
}

static bool is_needed(const hg_graph *graph, const hg_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        const hg_value *output = hg_node_has_output(node, i) ? &graph->values[node->outputs[i]] : NULL;
        if (output && output->use_count > 0 && !output->constant) return true;
    }
    return false;
}

static void count_uses(hg_graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++) {
        graph->values[i].use_count = 0;
        graph->values[i].producer = -1;
    }
    for (size_t i = 0; i < graph->output_count; i++) graph->values[graph->output_values[i]].use_count++;
    for (size_t n = graph->node_count; n-- > 0;) {
        const hg_node *node = &graph->nodes[n];
        for (size_t i = is_needed(graph, node) ? node->input_count : 0; i-- > 0;)
            if (node->inputs[i] != HG_NO_VALUE) graph->values[node->inputs[i]].use_count++;
    }
}

hg_status hg_graph_tidy(hg_graph *graph, hg_error *err) {
    count_uses(graph);
    hg_arena scratch = {.budget = graph->arena.budget};
    size_t count = graph->node_count;
    hg_node *old = hg_arena_array(&scratch, count, sizeof *old, err);
    if (!old) return HG_NO_MEMORY;
    for (size_t n = 0; n < count; n++) old[n] = graph->nodes[n];
    graph->node_count = 0;
    for (int is_static = 1; is_static >= 0; is_static--) {
        for (const hg_node *node = old; node < old + count; node++) {
            if (node->is_static != is_static || !is_needed(graph, node)) continue;
            for (size_t i = 0; i < node->output_count; i++)
                if (hg_node_has_output(node, i)) graph->values[node->outputs[i]].producer = (int32_t)graph->node_count;
            if (hg_node_ends_body(node)) {
                const int32_t opener = graph->values[node->inputs[0]].producer;
                graph->nodes[opener].jump = (int32_t)graph->node_count - opener;
            }
            graph->nodes[graph->node_count++] = *node;
        }
    }
    hg_arena_fini(&scratch);
    return HG_OK;
}

void hg_edit_begin(hg_editor *editor, hg_graph *graph, hg_error *err) {
    *editor = (hg_editor){.graph = graph,
                          .value_capacity = graph->value_count,
                          .old_nodes = graph->nodes,
                          .old_count = graph->node_count,
                          .scratch.budget = graph->arena.budget,
                          .err = err};
    editor->views = allocate(editor, &editor->scratch, graph->value_count, sizeof *editor->views);
    graph->node_count = 0;
}

hg_status hg_edit_finish(hg_editor *editor) {
    hg_arena_fini(&editor->scratch);
    return editor->status == HG_OK ? hg_graph_tidy(editor->graph, editor->err) : editor->status;
}

hg_status hg_graph_rewrite(hg_graph *graph, hg_rule *rule, hg_error *err) {
    hg_editor editor;
    hg_branch_sweep branches;
    hg_edit_begin(&editor, graph, err);
    hg_branch_sweep_begin(&branches, &editor);
    for (; editor.old_index < editor.old_count && editor.status == HG_OK; editor.old_index++) {
        hg_node node = editor.old_nodes[editor.old_index];
        if (hg_branch_sweep_takes(&branches, &editor, &node)) continue;
        if (!node.is_static) rule(&editor, &node);
        hg_edit_add(&editor, &node);
    }
    return hg_edit_finish(&editor);
}
