#include "models/passes/sequences/survey.h"

#include <inttypes.h>
#include <math.h>

#include "gemm/reference.h"
#include "models/ops/rotary.h"
#include "models/passes/editor.h"

enum {
    FIRST_COUNT = 5,  /* tokens in the first probe */
    SECOND_COUNT = 2, /* or else one after a past, since some graphs take no more there */
    SECOND_PAST = 6,
    MARGIN = 64,           /* how far past the largest constant the last probe goes */
    MOST_TOKENS = 1 << 20, /* in a probe */
    CHEAP_ELEMENTS = 1 << 12,
    MOST_ELEMENTS = 1 << 22,
};

static const hg_shape *shape_in(const hg_probe *probe, hg_value_id id) {
    const hg_value *value = &probe->graph->values[id];
    return value->is_static ? &value->shape : &hg_probe_traced(probe, id)->shape;
}

const hg_shape *hg_survey_shape(const hg_survey *survey, hg_value_id id) { return shape_in(&survey->probes[0], id); }

int hg_survey_token_axis(const hg_survey *survey, hg_value_id id) {
    const hg_shape *first = shape_in(&survey->probes[0], id), *second = shape_in(&survey->probes[1], id);
    int found = first->rank == second->rank ? HG_NO_AXIS : HG_SEVERAL_AXES;
    for (int axis = 0; axis < first->rank; axis++)
        if (first->dims[axis] != second->dims[axis]) found = found == HG_NO_AXIS ? axis : HG_SEVERAL_AXES;
    return found;
}

static bool compares_ids(const hg_survey *survey, const hg_node *node) {
    if (!hg_node_is(node, "Equal")) return false;
    const hg_value *other = &survey->graph->values[node->inputs[1]];
    return other->is_static && hg_shape_elements(&other->shape) == 1 && !hg_type_is_float(other->type) &&
           survey->graph->values[node->inputs[0]].producer < 0;
}

static void find_origins(hg_survey *survey) {
    const hg_graph *graph = survey->graph;
    for (size_t i = 0; i < graph->input_count; i++) {
        hg_port_role role = survey->ports->inputs[i].role;
        if (role != HG_PORT_MASK && role != HG_PORT_POSITIONS) survey->origins[graph->input_values[i]] = HG_FROM_TOKENS;
    }
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_static) continue;
        hg_origin origin = node->is_packed ? HG_FROM_TOKENS : HG_FROM_LENGTHS;
        for (size_t i = 0; i < node->input_count; i++)
            if (hg_op_reads_input(node, i)) origin = hg_max(origin, survey->origins[node->inputs[i]]);
        if (origin == HG_FROM_TOKENS && compares_ids(survey, node)) origin = HG_FROM_PADDING;
        for (size_t i = 0; i < node->output_count; i++)
            if (hg_node_has_output(node, i)) survey->origins[node->outputs[i]] = origin;
    }
}

static hg_status add_probe(hg_survey *survey, int64_t past, int64_t count, hg_error *err) {
    hg_probe *probe = &survey->probes[survey->probe_count++];
    hg_status status = hg_probe_init(probe, survey->graph, survey->ports, past, count, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "with %" PRId64 " tokens after %" PRId64, count, past);
}

/* Values that depend on tokens keep their traced views, so that nothing behind them is ever worked out. */
static void hide_tokens(const hg_survey *survey, hg_probe *probe) {
    for (size_t id = 0; id < survey->graph->value_count; id++)
        if (survey->origins[id] == HG_FROM_TOKENS && !probe->elements.views[id].buffer)
            probe->elements.views[id] = probe->trace.values[id];
}

static int64_t constant_reach(const hg_value *value) {
    if (!hg_static_is_known(value) || hg_shape_elements(&value->shape) > HG_MAX_RANK) return 0;
    const hg_operand items = {.data = value->constant->tensor.data, .type = value->type};
    int64_t reach = 0;
    for (int64_t i = 0; i < hg_shape_elements(&value->shape); i++) {
        double number = hg_reference_real(&items, i);
        bool hides = hg_type_is_float(value->type) && number <= HG_HIDDEN_SCORE;
        if (fabs(number) < INT32_MAX && !hides) reach = hg_max(reach, (int64_t)fabs(number));
    }
    return reach;
}

static hg_status largest_index(hg_probe *probe, hg_value_id id, int64_t *out, hg_error *err) {
    hg_view view;
    HG_TRY(hg_probe_view(probe, id, &view, err));
    *out = 0;
    for (int64_t i = 0; i < hg_view_elements(&view); i++) *out = hg_max(*out, hg_view_integer(&view, i));
    return HG_OK;
}

/* How many positions fit in a table that the node reads by position, or 0. */
static hg_status table_positions(hg_survey *survey, const hg_node *node, int64_t *out, hg_error *err) {
    *out = 0;
    if (hg_node_is(node, HG_OP_TABLE_ROTARY)) *out = hg_survey_shape(survey, node->inputs[HG_TABLE_COSINES])->dims[0];
    hg_value_id table = node->inputs[0];
    if (survey->origins[table] != HG_FROM_LENGTHS || hg_survey_token_axis(survey, table) != HG_NO_AXIS ||
        !hg_node_has_output(node, 0))
        return HG_OK;
    const hg_shape *shape = hg_survey_shape(survey, table);
    int axis = hg_survey_token_axis(survey, node->outputs[0]);
    if (hg_node_is(node, "Slice") && axis >= 0) *out = shape->dims[axis];
    if ((!hg_node_is(node, "Gather") && !hg_node_is(node, "GatherElements")) || axis < 0 ||
        survey->origins[node->inputs[1]] == HG_FROM_TOKENS)
        return HG_OK;
    int64_t highest[2];
    for (int i = 0; i < 2; i++) HG_TRY(largest_index(&survey->probes[i], node->inputs[1], &highest[i], err));
    const hg_probe *first = &survey->probes[0], *second = &survey->probes[1];
    int64_t rows = shape->dims[(hg_node_int(node, "axis", 0) + shape->rank) % shape->rank];
    if (highest[1] - highest[0] == second->past + second->count - first->count && highest[0] < rows)
        *out = rows - (highest[0] + 1 - first->count);
    return HG_OK;
}

/* A size that is only asked for decides no element, and a layer's sizes are no lengths. */
static bool passes_reach(const hg_node *node, size_t index) {
    return hg_op_reads_input(node, index) && !hg_node_is(node, "Split") &&
           (hg_node_is(node, "Slice") || !hg_input_is_in(node->op->size_inputs, index));
}

static hg_status find_reaches(hg_survey *survey, hg_error *err) {
    const hg_graph *graph = survey->graph;
    for (size_t id = 0; id < graph->value_count; id++) survey->reaches[id] = constant_reach(&graph->values[id]);
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_static) continue;
        int64_t reach;
        HG_TRY(table_positions(survey, node, &reach, err));
        if (reach > 0) survey->max_positions = survey->max_positions ? hg_min(survey->max_positions, reach) : reach;
        for (size_t i = 0; i < node->input_count; i++)
            if (passes_reach(node, i) && survey->origins[node->inputs[i]] != HG_FROM_TOKENS)
                reach = hg_max(reach, survey->reaches[node->inputs[i]]);
        for (size_t i = 0; i < node->output_count; i++)
            if (hg_node_has_output(node, i)) survey->reaches[node->outputs[i]] = reach;
    }
    return HG_OK;
}

hg_status hg_survey_init(hg_survey *survey, const hg_graph *graph, const hg_token_ports *ports, hg_error *err) {
    *survey = (hg_survey){graph, ports, .arena.budget = graph->arena.budget};
    survey->origins = hg_arena_array(&survey->arena, graph->value_count, sizeof *survey->origins, err);
    survey->reaches = hg_arena_array(&survey->arena, graph->value_count, sizeof *survey->reaches, err);
    survey->largests = hg_arena_array(&survey->arena, graph->value_count, sizeof *survey->largests, err);
    if (!survey->origins || !survey->reaches || !survey->largests) return HG_NO_MEMORY;
    HG_TRY(add_probe(survey, 0, ports->takes_one_token ? 1 : FIRST_COUNT, err));
    HG_TRY(ports->continues ? add_probe(survey, SECOND_PAST, 1, err)
                            : add_probe(survey, 0, ports->takes_one_token ? 1 : SECOND_COUNT, err));
    find_origins(survey);
    for (size_t i = 0; i < survey->probe_count; i++) hide_tokens(survey, &survey->probes[i]);
    return find_reaches(survey, err);
}

static void find_largests(hg_survey *survey) {
    const hg_graph *graph = survey->graph;
    const hg_probe *last = &survey->probes[survey->probe_count - 1];
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        int64_t largest = 0;
        for (size_t i = 0; i < node->input_count && !node->is_static; i++)
            if (hg_op_reads_input(node, i)) largest = hg_max(largest, survey->largests[node->inputs[i]]);
        for (size_t i = 0; i < node->output_count && !node->is_static; i++) {
            if (!hg_node_has_output(node, i)) continue;
            const hg_buffer *buffer = hg_probe_traced(last, node->outputs[i])->buffer;
            int64_t own = buffer->role == HG_BUFFER_COMPUTED ? buffer->elements : 0;
            survey->largests[node->outputs[i]] = buffer->role == HG_BUFFER_KNOWN ? 0 : hg_max(largest, own);
        }
    }
}

static hg_status is_too_large(const hg_survey *survey, hg_value_id id, int64_t length, hg_error *err) {
    return hg_fail(err, HG_UNSUPPORTED, "%s is too large to check at %" PRId64 " tokens",
                   survey->graph->values[id].name, length);
}

hg_status hg_survey_extend(hg_survey *survey, hg_error *err) {
    /* A rotary frequency that is measured at one length tells the whole turns at up to so many times that length. */
    enum { LADDER_STEP = 128 };
    int64_t length = survey->max_positions;
    for (size_t id = 0; id < survey->graph->value_count && !survey->max_positions; id++)
        if (!survey->graph->values[id].is_static) length = hg_max(length, survey->reaches[id] + MARGIN);
    if (length > MOST_TOKENS) length = survey->max_positions = MOST_TOKENS;
    if (length <= SECOND_PAST + 1) return hg_fail(err, HG_UNSUPPORTED, "it has too few positions");
    const bool continues = survey->ports->continues;
    for (size_t id = 0; id < survey->graph->value_count && !continues && length * length > MOST_ELEMENTS / 16; id++) {
        /* Even the trace would work this one out. */
        const hg_value *value = &survey->graph->values[id];
        if (value->feeds_shapes && hg_survey_token_axis(survey, (hg_value_id)id) == HG_SEVERAL_AXES)
            return is_too_large(survey, (hg_value_id)id, length, err);
    }
    if (continues && length > LADDER_STEP * FIRST_COUNT) HG_TRY(add_probe(survey, length / LADDER_STEP, 1, err));
    HG_TRY(add_probe(survey, continues ? length - 1 : 0, continues ? 1 : length, err));
    for (size_t i = 2; i < survey->probe_count; i++) hide_tokens(survey, &survey->probes[i]);
    find_largests(survey);
    return HG_OK;
}

void hg_survey_fini(hg_survey *survey) {
    for (size_t i = 0; i < survey->probe_count; i++) hg_probe_fini(&survey->probes[i]);
    hg_arena_fini(&survey->arena);
}

hg_status hg_survey_probes_for(const hg_survey *survey, hg_value_id id, int64_t elements, size_t *out, hg_error *err) {
    elements = hg_max(elements, survey->largests[id]);
    bool short_ones_do = survey->reaches[id] < FIRST_COUNT - 1 && elements > CHEAP_ELEMENTS;
    *out = short_ones_do ? 2 : survey->probe_count;
    if (short_ones_do || elements <= MOST_ELEMENTS) return HG_OK;
    const hg_probe *last = &survey->probes[survey->probe_count - 1];
    return is_too_large(survey, id, last->past + last->count, err);
}

hg_status hg_survey_scalar(hg_survey *survey, hg_value_id id, double *out, hg_error *err) {
    *out = NAN;
    for (size_t i = 0; i < survey->probe_count; i++)
        if (survey->origins[id] != HG_FROM_LENGTHS || hg_shape_elements(shape_in(&survey->probes[i], id)) != 1)
            return HG_OK;
    size_t probe_count;
    HG_TRY(hg_survey_probes_for(survey, id, 0, &probe_count, err));
    for (size_t i = 0; i < probe_count; i++) {
        hg_view view;
        HG_TRY(hg_probe_view(&survey->probes[i], id, &view, err));
        *out = i == 0 || hg_view_real(&view, 0) == *out ? hg_view_real(&view, 0) : NAN;
    }
    return HG_OK;
}

hg_status hg_survey_positions(hg_survey *survey, hg_value_id id, int64_t *slope, int64_t *offset, hg_error *err) {
    size_t probe_count;
    HG_TRY(hg_survey_probes_for(survey, id, 0, &probe_count, err));
    bool fits = true;
    for (hg_probe *probe = survey->probes; probe < survey->probes + probe_count && fits; probe++) {
        hg_view view;
        HG_TRY(hg_probe_view(probe, id, &view, err));
        if (hg_view_elements(&view) != probe->count) fits = false;
        if (fits && probe == survey->probes) {
            *offset = hg_view_integer(&view, 0);
            *slope = hg_view_integer(&view, 1) != *offset;
            fits = *offset >= 0 && *offset < MOST_TOKENS && (*slope || survey->origins[id] == HG_FROM_LENGTHS);
        }
        for (int64_t i = 0; i < probe->count && fits; i++)
            fits = hg_view_integer(&view, i) == *slope * (probe->past + i) + *offset;
    }
    return fits ? HG_OK
                : hg_fail(err, HG_UNSUPPORTED, "%s is not the tokens' positions", survey->graph->values[id].name);
}

typedef struct {
    hg_mask_form form;
    /* By how far a key may lie behind its query: */
    int64_t nearest_hidden, farthest_seen;
    bool sees_future, hides_future, has_bias;
} mask_notes;

static void note_row(mask_notes *notes, const hg_view *mask, int64_t row, int64_t position) {
    const int last = mask->shape.rank - 1;
    const hg_operand items = {.data = (void *)hg_view_address(mask, row * mask->shape.dims[last]),
                              .type = hg_view_type(mask)};
    for (int64_t key = 0; key < mask->shape.dims[last]; key++) {
        double item = hg_reference_real(&items, key * mask->strides[last]);
        bool is_seen = (item != 0) == (notes->form == HG_MASK_KEEPS);
        notes->has_bias |= notes->form == HG_MASK_ADDED && !is_seen && !(item <= HG_HIDDEN_SCORE);
        if (key > position) *(is_seen ? &notes->sees_future : &notes->hides_future) = true;
        if (key <= position && is_seen) notes->farthest_seen = hg_max(notes->farthest_seen, position - key);
        if (key <= position && !is_seen) notes->nearest_hidden = hg_min(notes->nearest_hidden, position - key);
    }
}

static hg_status note_mask(mask_notes *notes, hg_probe *probe, hg_value_id id, hg_error *err) {
    hg_view mask;
    HG_TRY(hg_probe_view(probe, id, &mask, err));
    hg_shape shape = {2, {probe->count, probe->past + probe->count}};
    if (!hg_shape_broadcast(&shape, &mask.shape) || !hg_view_try_broadcast(&mask, &shape, &mask) ||
        shape.dims[shape.rank - 2] != probe->count)
        return hg_fail(err, HG_UNSUPPORTED, "%s is not a mask of queries by keys", probe->graph->values[id].name);
    for (int axis = 0; axis < shape.rank - 2; axis++)
        if (mask.strides[axis] == 0) mask.shape.dims[axis] = 1;
    for (int64_t row = 0; row < hg_shape_product(&mask.shape, 0, shape.rank - 1); row++)
        note_row(notes, &mask, row, probe->past + row % probe->count);
    return HG_OK;
}

hg_status hg_survey_mask(hg_survey *survey, hg_value_id id, hg_mask_form form, hg_sight *sight, hg_error *err) {
    const char *name = survey->graph->values[id].name;
    if (survey->origins[id] != HG_FROM_LENGTHS)
        return hg_fail(err, HG_UNSUPPORTED, "its mask, %s, depends on the tokens", name);
    const hg_probe *last = &survey->probes[survey->probe_count - 1];
    size_t probe_count;
    HG_TRY(hg_survey_probes_for(survey, id, last->count * (last->past + last->count), &probe_count, err));
    mask_notes notes = {form, .nearest_hidden = INT64_MAX};
    for (size_t i = 0; i < probe_count && !notes.has_bias; i++) HG_TRY(note_mask(&notes, &survey->probes[i], id, err));
    if (notes.has_bias) return hg_fail(err, HG_UNSUPPORTED, "%s adds a bias to its scores", name);
    if ((notes.sees_future && notes.hides_future) || notes.nearest_hidden <= notes.farthest_seen)
        return hg_fail(err, HG_UNSUPPORTED, "its mask, %s, is neither full, causal nor a sliding window", name);
    sight->is_causal |= notes.hides_future;
    if (notes.nearest_hidden < INT64_MAX)
        sight->window = sight->window ? hg_min(sight->window, notes.nearest_hidden) : notes.nearest_hidden;
    return HG_OK;
}
