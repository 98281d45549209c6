#include "models/passes/sequences/check.h"

#include <math.h>

#include "gemm/reference.h"
#include "models/passes/editor.h"

/* Of the static values that are read as they are: enough for tables of positions, and too few for a model's weights. */
enum { MOST_STATIC_ELEMENTS = 1 << 26 };
enum { WHOLE, PREFIX, STEP, PROBE_COUNT };

typedef struct {
    const hg_survey *survey;
    hg_arena arena;
    bool *is_token_table;   /* for each value of the surveyed graph */
    const hg_node **layers; /* the whole run's, by their numbers */
    hg_token_ports whole_ports;
    hg_probe probes[PROBE_COUNT];
    bool agrees;
    hg_error *err;
} checker;

bool hg_looks_up_tokens(const hg_survey *survey, const hg_node *node) {
    if (!hg_node_is(node, "Gather") || hg_node_int(node, "axis", 0) != 0) return false;
    const hg_value *table = &survey->graph->values[node->inputs[0]];
    return table->is_static && table->shape.rank == 2 && hg_type_is_float(table->type) &&
           survey->origins[node->inputs[1]] == HG_FROM_TOKENS;
}

/* A value has a row for each token, or else one for the sequence. */
static int64_t row_width(const hg_probe *probe, const hg_view *view) {
    const int64_t elements = hg_view_elements(view),
                  last = view->shape.rank ? view->shape.dims[view->shape.rank - 1] : 1;
    return last > 0 && elements / last % probe->count == 0 ? elements / probe->count : elements;
}

typedef struct {
    int64_t source, first, width;
    hg_view rows; /* of a table; no buffer for a layer */
} stand_in;

static float fill_stand_in(const void *context, int64_t index) {
    const stand_in *s = context;
    if (!s->rows.buffer) return hg_probe_noise(s->source, s->first + index);
    return hg_probe_noise(s->source,
                          (int32_t)hg_view_integer(&s->rows, index / s->width) * s->width + index % s->width);
}

static hg_status stand_in_for_weights(checker *c, hg_probe *probe) {
    const hg_graph *graph = probe->graph;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_static || !hg_node_has_output(node, 0)) continue;
        const hg_value_id table = node->inputs[0];
        stand_in s = {.source = node->layer};
        if (hg_node_is(node, "Gather") && (size_t)table < c->survey->graph->value_count && c->is_token_table[table]) {
            s = (stand_in){.source = -1 - table, .width = graph->values[table].shape.dims[1]};
            HG_TRY(hg_probe_view(probe, node->inputs[1], &s.rows, c->err));
        } else if (node->is_packed) {
            s.first = probe->past * row_width(probe, hg_probe_traced(probe, node->outputs[0]));
        } else {
            continue;
        }
        HG_TRY(hg_probe_fill(probe, node->outputs[0], fill_stand_in, &s, c->err));
    }
    return HG_OK;
}

/* Over the rows that both have. */
static hg_status compare(checker *c, hg_probe *part, hg_value_id part_id, hg_value_id whole_id, const char *name) {
    hg_view ours, theirs;
    HG_TRY(hg_probe_view(part, part_id, &ours, c->err));
    HG_TRY(hg_probe_view(&c->probes[WHOLE], whole_id, &theirs, c->err));
    const int64_t width = row_width(part, &ours), first = part->past * width;
    const int64_t count = hg_min(hg_view_elements(&ours), hg_view_elements(&theirs) - first);
    const hg_type type = hg_view_type(&ours);
    double largest = 0, error = width == row_width(&c->probes[WHOLE], &theirs) && count > 0 ? 0 : INFINITY;
    for (int64_t i = 0; i < count && isfinite(error); i++) {
        const double item = hg_view_real(&ours, i), difference = fabs(item - hg_view_real(&theirs, first + i));
        largest = fmax(largest, fabs(item));
        if (!(difference <= error)) error = difference;
    }
    c->agrees = error <= largest * (type == HG_BF16 ? 5e-2 : type == HG_F16 ? 1e-2 : 2e-5);
    if (!c->agrees)
        hg_error_set(c->err, "%s differs by %.2g in %s", name, error, part->past ? "a cached step" : "a short prompt");
    return HG_OK;
}

static hg_status compare_layers(checker *c, hg_probe *part) {
    const hg_graph *graph = part->graph;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count && c->agrees; node++)
        if (node->is_packed && c->layers[node->layer])
            HG_TRY(compare(c, part, node->inputs[0], c->layers[node->layer]->inputs[0], node->name));
    if (!c->agrees) return HG_OK;
    return compare(c, part, graph->output_values[0], c->probes[WHOLE].graph->output_values[0], graph->outputs[0].name);
}

static hg_status hand_over_presents(checker *c) {
    const hg_graph *graph = c->survey->graph;
    for (size_t i = 0; i < graph->input_count && c->agrees; i++) {
        const hg_token_port *port = &c->survey->ports->inputs[i];
        if (port->role != HG_PORT_PAST) continue;
        hg_view *past = &c->probes[STEP].elements.views[graph->input_values[i]];
        HG_TRY(hg_probe_view(&c->probes[PREFIX], graph->output_values[port->present], past, c->err));
        c->agrees = hg_shape_equal(&past->shape, &c->probes[STEP].inputs[i].shape);
        if (!c->agrees) hg_error_set(c->err, "%s does not fit its past", graph->outputs[port->present].name);
    }
    return HG_OK;
}

static hg_status find_weights(checker *c, const hg_graph *whole) {
    const hg_graph *graph = c->survey->graph;
    bool *is_counted = hg_arena_array(&c->arena, graph->value_count, sizeof *is_counted, c->err);
    c->is_token_table = hg_arena_array(&c->arena, graph->value_count, sizeof *c->is_token_table, c->err);
    c->layers = hg_arena_array(&c->arena, graph->node_count, sizeof *c->layers, c->err);
    if (!is_counted || !c->is_token_table || !c->layers) return HG_NO_MEMORY;
    for (const hg_node *node = whole->nodes; node < whole->nodes + whole->node_count; node++)
        if (node->is_packed) c->layers[node->layer] = node;
    int64_t elements = 0;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_static) continue;
        if (hg_looks_up_tokens(c->survey, node))
            is_counted[node->inputs[0]] = c->is_token_table[node->inputs[0]] = true;
        for (size_t i = 0; i < node->input_count; i++) {
            const hg_value_id id = node->inputs[i];
            if (!hg_op_reads_input(node, i) || !graph->values[id].is_static || is_counted[id]) continue;
            is_counted[id] = true;
            elements += hg_shape_elements(&graph->values[id].shape);
            if (elements > MOST_STATIC_ELEMENTS)
                return hg_fail(c->err, HG_UNSUPPORTED, "it has too many weights outside its layers to be checked");
        }
    }
    return HG_OK;
}

static hg_status run_and_compare(checker *c, int64_t prefix, bool steps, const hg_graph *whole) {
    const hg_survey *survey = c->survey;
    HG_TRY(find_weights(c, whole));
    HG_TRY(hg_token_ports_find(whole, &c->arena, &c->whole_ports, c->err));
    c->whole_ports.hidden_size = survey->ports->hidden_size;
    HG_TRY(hg_probe_init(&c->probes[WHOLE], whole, &c->whole_ports, 0, HG_CHECKED_TOKENS, c->err));
    HG_TRY(stand_in_for_weights(c, &c->probes[WHOLE]));
    HG_TRY(hg_probe_init(&c->probes[PREFIX], survey->graph, survey->ports, 0, prefix, c->err));
    HG_TRY(stand_in_for_weights(c, &c->probes[PREFIX]));
    HG_TRY(compare_layers(c, &c->probes[PREFIX]));
    if (!steps || !c->agrees) return HG_OK;
    HG_TRY(hg_probe_init(&c->probes[STEP], survey->graph, survey->ports, prefix, HG_CHECKED_TOKENS - prefix, c->err));
    HG_TRY(hand_over_presents(c));
    if (!c->agrees) return HG_OK;
    HG_TRY(stand_in_for_weights(c, &c->probes[STEP]));
    return compare_layers(c, &c->probes[STEP]);
}

hg_status hg_check_prompt(const hg_survey *survey, int64_t prefix, bool steps, const hg_graph *whole, bool *agrees,
                          hg_error *err) {
    checker c = {survey, .arena.budget = survey->arena.budget, .agrees = true, .err = err};
    hg_status status = run_and_compare(&c, prefix, steps, whole);
    *agrees = c.agrees;
    for (int i = 0; i < PROBE_COUNT; i++) hg_probe_fini(&c.probes[i]);
    hg_arena_fini(&c.arena);
    return status;
}
