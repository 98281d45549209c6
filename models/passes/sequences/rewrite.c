#include "models/passes/sequences/rewrite.h"

#include <string.h>

#include "gemm/reference.h"
#include "models/ops/sequence.h"
#include "models/passes/rules.h"

hg_value_id hg_rewrite_reshape(hg_rewriter *r, hg_value_id id, const hg_shape *from, const hg_shape *to) {
    if (hg_shape_equal(from, to)) return id;
    int64_t dims[HG_MAX_RANK + 2] = {0};
    memcpy(dims + 2, to->dims, sizeof to->dims);
    return hg_edit_apply(&r->editor, "Reshape", id, hg_edit_ints(&r->editor, dims, to->rank + 2));
}

hg_value_id hg_rewrite_flatten(hg_rewriter *r, hg_value_id id, const hg_shape *from) {
    return hg_rewrite_reshape(r, id, from, &(hg_shape){1, {hg_shape_elements(from)}});
}

hg_value_id hg_rewrite_constant(hg_rewriter *r, hg_type type, double value) {
    int64_t room;
    hg_reference_set_real(&(hg_operand){.data = &room, .type = type}, 0, value);
    return hg_edit_constant(&r->editor, (hg_tensor){.type = type, .data = &room});
}

hg_status hg_rewrite_tokens(hg_rewriter *r, hg_value_id id, hg_counterpart *out) {
    hg_counterpart *known = &r->counterparts[id];
    if (known->meaning == HG_MEANS_TURNING) HG_TRY(hg_rewrite_rotary(r, id));
    if (known->meaning != HG_MEANS_TOKENS)
        return hg_fail(r->err, HG_UNSUPPORTED, "%s is not a value of each token", r->first->values[id].name);
    if (r->picks_tokens && !known->is_picked && !known->is_keys) {
        hg_value_id flat = hg_rewrite_flatten(r, known->id, &known->tail);
        hg_node pick = hg_edit_draft(&r->editor, HG_OP_PICK_TOKENS, &flat, 1);
        hg_edit_set_int(&r->editor, &pick, "first", r->kind == HG_SEQUENCES_CLASSIFIER);
        *known = hg_counterpart_of(hg_edit_add(&r->editor, &pick), (hg_shape){1, {hg_shape_elements(&known->tail)}});
        known->is_picked = true;
    }
    *out = *known;
    return HG_OK;
}

static hg_value_id add_input(hg_rewriter *r, const char *name) {
    hg_graph *graph = r->editor.graph;
    graph->inputs[graph->input_count] = (hg_port){name, HG_I64, .has_shape = true, .shape = {2, {-1, -1}}};
    return graph->input_values[graph->input_count++] = hg_edit_new_value(&r->editor, name);
}

static void add_inputs(hg_rewriter *r) {
    r->mask = add_input(r, HG_INPUT_MASK);
    for (size_t i = 0; i < r->first->input_count; i++) {
        hg_port_role role = r->survey->ports->inputs[i].role;
        hg_counterpart *input = &r->counterparts[r->first->input_values[i]];
        if (role == HG_PORT_PAST) input->meaning = HG_MEANS_PAST;
        if (role == HG_PORT_TOKENS || role == HG_PORT_TYPES)
            *input = hg_counterpart_of(add_input(r, r->first->inputs[i].name), (hg_shape){0});
    }
    r->positions = hg_edit_apply(&r->editor, HG_OP_TOKEN_POSITIONS, r->mask, HG_NO_VALUE);
}

static bool makes_one_of(const hg_node *node, const bool *values) {
    for (size_t i = 0; i < node->output_count; i++)
        if (hg_node_has_output(node, i) && values[node->outputs[i]]) return true;
    return false;
}

/* The values with tokens that the first output needs. It needs no empty one, such as the unturned part of a head. */
static void mark_needed(hg_rewriter *r, bool *is_needed) {
    const hg_graph *first = r->first;
    is_needed[first->output_values[0]] = hg_rewrite_has_tokens(r, first->output_values[0]);
    for (const hg_node *node = first->nodes + first->node_count; node-- > first->nodes;) {
        if (!makes_one_of(node, is_needed)) continue;
        if (!r->last_attention && node->layer >= 0 && !node->is_packed) r->last_attention = node;
        for (size_t i = 0; i < node->input_count; i++)
            if (hg_op_reads_input(node, i) && hg_rewrite_has_tokens(r, node->inputs[i]) &&
                hg_shape_elements(hg_survey_shape(r->survey, node->inputs[i])) > 0)
                is_needed[node->inputs[i]] = true;
    }
}

/* Whether binding gives the node's first input back as it is, as for a cast to the same type. */
static bool does_nothing(const hg_rewriter *r, const hg_node *node) {
    if (node->output_count > 1 && hg_node_has_output(node, 1)) return false;
    for (const hg_probe *probe = r->survey->probes; probe < r->survey->probes + r->survey->probe_count; probe++) {
        const hg_view *in = hg_probe_traced(probe, node->inputs[0]), *out = hg_probe_traced(probe, node->outputs[0]);
        if (in->buffer != out->buffer || in->offset != out->offset || !hg_view_same_layout(in, out)) return false;
    }
    return true;
}

static bool belongs_to_attention(const hg_rewriter *r, const hg_node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (hg_op_reads_input(node, i) && r->counterparts[node->inputs[i]].meaning >= HG_MEANS_SCORES) return true;
    return node->layer >= 0 && !node->is_packed;
}

static hg_status rewrite_node(hg_rewriter *r, const hg_node *node) {
    if (!hg_node_has_output(node, 0)) return hg_fail(r->err, HG_UNSUPPORTED, "its first output is left out");
    if (does_nothing(r, node)) {
        r->counterparts[node->outputs[0]] = r->counterparts[node->inputs[0]];
        return HG_OK;
    }
    if (belongs_to_attention(r, node)) return hg_rewrite_attention(r, node);
    if (!hg_rewrite_turns(r, node)) return hg_rewrite_tokenwise(r, node);
    for (size_t i = 0; i < node->output_count; i++)
        if (hg_node_has_output(node, i)) r->counterparts[node->outputs[i]].meaning = HG_MEANS_TURNING;
    return HG_OK;
}

static hg_status add_output(hg_rewriter *r) {
    hg_graph *graph = r->editor.graph;
    hg_counterpart last;
    if (r->attention_count == 0) return hg_fail(r->err, HG_UNSUPPORTED, "it has no attention");
    HG_TRY(hg_rewrite_tokens(r, r->first->output_values[0], &last));
    hg_value_id id = hg_rewrite_flatten(r, last.id, &last.tail);
    if (r->first->outputs[0].type != HG_F32)
        id = hg_edit_apply(&r->editor, "CastLike", id, hg_edit_real(&r->editor, 0));
    graph->outputs[0] = (hg_port){.name = r->first->outputs[0].name, .type = HG_F32};
    graph->output_values[graph->output_count++] = id;
    return HG_OK;
}

static hg_status rewrite_nodes(hg_rewriter *r) {
    const hg_graph *first = r->first;
    hg_editor *editor = &r->editor;
    r->counterparts = hg_arena_array(&editor->scratch, first->value_count, sizeof *r->counterparts, r->err);
    r->is_open = hg_arena_array(&editor->scratch, first->value_count, sizeof *r->is_open, r->err);
    r->region = hg_arena_array(&editor->scratch, first->node_count, sizeof *r->region, r->err);
    bool *is_needed = hg_arena_array(&editor->scratch, first->value_count, sizeof *is_needed, r->err);
    if (editor->status != HG_OK || !r->counterparts || !r->is_open || !r->region || !is_needed) return HG_NO_MEMORY;
    mark_needed(r, is_needed);
    add_inputs(r);
    for (size_t n = 0; n < first->node_count && editor->status == HG_OK; n++) {
        const hg_node *node = &first->nodes[editor->old_index = n];
        if (node->is_static) hg_edit_add(editor, node);
        hg_status status = makes_one_of(node, is_needed) ? rewrite_node(r, node) : HG_OK;
        if (status != HG_OK) return hg_context(r->err, status, "node %s (%s)", node->name, node->operation);
        r->picks_tokens |= node == r->last_attention && r->kind != HG_SEQUENCES_ENCODER;
    }
    return editor->status == HG_OK ? add_output(r) : HG_OK;
}

static hg_status copy_values(const hg_graph *first, hg_graph *out, hg_error *err) {
    enum { MOST_INPUTS = 3 };
    out->values = hg_arena_array(&out->arena, first->value_count, sizeof *out->values, err);
    out->inputs = hg_arena_array(&out->arena, MOST_INPUTS + 1, sizeof *out->inputs, err);
    out->input_values = hg_arena_array(&out->arena, MOST_INPUTS + 1, sizeof *out->input_values, err);
    if (!out->values || !out->inputs || !out->input_values) return HG_NO_MEMORY;
    out->outputs = out->inputs + MOST_INPUTS;
    out->output_values = out->input_values + MOST_INPUTS;
    memcpy(out->values, first->values, first->value_count * sizeof *out->values);
    out->value_count = first->value_count;
    out->nodes = first->nodes;
    out->node_count = first->node_count;
    return HG_OK;
}

hg_status hg_rewrite_sequences(hg_survey *survey, hg_sequence_kind kind, hg_graph *out, hg_error *err) {
    if (survey->graph->node_count == 0) return hg_fail(err, HG_UNSUPPORTED, "it has no attention");
    HG_TRY(copy_values(survey->graph, out, err));
    hg_rewriter r = {survey, survey->graph, kind, .err = err};
    /* The editor's failure comes first, since what follows from it may look like a fault of the graph. */
    hg_error editing;
    hg_edit_begin(&r.editor, out, &editing);
    const hg_status status = rewrite_nodes(&r), edited = hg_edit_finish(&r.editor);
    if (edited != HG_OK) *err = editing;
    HG_TRY(edited);
    HG_TRY(status);
    /* The casts that stood between a norm and its scale are gone now. */
    return hg_graph_rewrite(out, hg_fuse_norm, err);
}
