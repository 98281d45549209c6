#include "models/passes/sequences/recognise.h"

#include <string.h>

#include "models/passes/sequences/check.h"
#include "models/passes/sequences/rewrite.h"
#include "models/text/forward/parts.h"

static bool is_fatal(hg_status status) { return status == HG_NO_MEMORY || status == HG_IO; }

static bool comes_from_ids(const hg_survey *survey, hg_value_id id) {
    enum { MOST_NODES = 8 };
    const hg_graph *graph = survey->graph;
    for (int i = 0; i < MOST_NODES && graph->values[id].producer >= 0; i++)
        id = graph->nodes[graph->values[id].producer].inputs[0];
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->input_values[i] == id) return survey->ports->inputs[i].role == HG_PORT_TOKENS;
    return false;
}

/* The rows of the first table that the ids are looked up in, or 0. */
static int64_t count_tokens(const hg_survey *survey) {
    const hg_graph *graph = survey->graph;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (hg_looks_up_tokens(survey, node) && comes_from_ids(survey, node->inputs[1]))
            return graph->values[node->inputs[0]].shape.dims[0];
    return 0;
}

/* By the first output. Labels for each token, as for named entities, are served only as tensors. */
static hg_sequence_traits guess_traits(const hg_survey *survey) {
    const hg_graph *graph = survey->graph;
    const hg_value_id output = graph->output_values[0];
    const hg_shape *shape = hg_survey_shape(survey, output);
    hg_sequence_traits traits = {.token_count = count_tokens(survey), .max_positions = survey->max_positions};
    const bool takes_one = survey->ports->takes_one_token, is_logits = strstr(graph->outputs[0].name, "logits");
    if (traits.token_count == 0 || !hg_type_is_float(graph->outputs[0].type) || hg_shape_elements(shape) == 0 ||
        shape->dims[0] != 1 || (takes_one && !survey->ports->continues))
        return traits;
    const int axis = hg_survey_token_axis(survey, output);
    if (shape->rank == 2 && axis == HG_NO_AXIS && is_logits && !takes_one) traits.kind = HG_SEQUENCES_CLASSIFIER;
    if (shape->rank == 3 && shape->dims[1] == survey->probes[0].count && (axis == 1 || takes_one)) {
        if (!is_logits && !takes_one) traits.kind = HG_SEQUENCES_ENCODER;
        if (is_logits ? shape->dims[2] >= traits.token_count : shape->dims[2] == traits.token_count)
            traits.kind = HG_SEQUENCES_DECODER;
    }
    if (traits.kind != HG_SEQUENCES_NONE) traits.row_width = shape->dims[shape->rank - 1];
    return traits;
}

/* A cache that drops old keys would be a window that no mask shows. */
static hg_status check_presents(const hg_survey *survey, hg_error *err) {
    const hg_graph *graph = survey->graph;
    const hg_probe *last = &survey->probes[survey->probe_count - 1];
    for (size_t i = 0; i < graph->input_count; i++) {
        if (survey->ports->inputs[i].role != HG_PORT_PAST) continue;
        const int present = survey->ports->inputs[i].present;
        const hg_shape expected = hg_past_shape(graph, survey->ports, i, last->past + last->count);
        if (!hg_shape_equal(&last->trace.outputs[present].shape, &expected))
            return hg_fail(err, HG_UNSUPPORTED, "%s does not keep every token", graph->outputs[present].name);
    }
    return HG_OK;
}

static hg_status build_sequence_form(hg_model *model, hg_survey *survey, hg_error *err) {
    const hg_token_ports *ports = survey->ports;
    const bool is_decoder = model->traits.kind == HG_SEQUENCES_DECODER;
    if (ports->takes_one_token) return hg_fail(err, HG_UNSUPPORTED, "it takes one token at a time");
    if (ports->has_past && !ports->continues)
        return hg_fail(err, HG_UNSUPPORTED, "it has a past that is not the keys or values of each token");
    HG_TRY(hg_survey_extend(survey, err));
    HG_TRY(check_presents(survey, err));
    HG_TRY(hg_rewrite_sequences(survey, model->traits.kind, &model->recognised, err));
    bool agrees;
    HG_TRY(hg_check_prompt(survey, HG_CHECKED_TOKENS - is_decoder, is_decoder && ports->continues, &model->recognised,
                           &agrees, err));
    if (!agrees) return hg_context(err, HG_UNSUPPORTED, "the fused graph failed its check");
    model->recognised.is_sequence_form = true;
    model->traits.max_positions = survey->max_positions;
    return hg_model_measure_sequences(model, err);
}

/* A graph that cannot run that way does not agree. */
static hg_status agrees_with_itself(const hg_survey *survey, int64_t prefix, bool steps, bool *out, hg_error *err) {
    hg_status status = hg_check_prompt(survey, prefix, steps, survey->graph, out, err);
    *out &= status == HG_OK;
    return status == HG_INVALID ? HG_OK : status;
}

/* A decoder's earlier tokens do not see later ones, and its past must give what running them again would. */
static hg_status settle_own_inputs(hg_model *model, const hg_survey *survey, hg_error *err) {
    hg_token_ports *ports = &model->token_ports;
    if (model->traits.kind != HG_SEQUENCES_DECODER) ports->continues = false;
    if (model->traits.kind != HG_SEQUENCES_DECODER || ports->takes_one_token) return HG_OK;
    bool is_causal, takes_chunks, takes_steps;
    HG_TRY(agrees_with_itself(survey, HG_CHECKED_TOKENS - 1, false, &is_causal, err));
    if (!is_causal && !ports->continues) model->traits = (hg_sequence_traits){.kind = HG_SEQUENCES_NONE};
    /* One that was traced with a single token has no mask. */
    ports->takes_one_token = !is_causal;
    if (!is_causal || !ports->continues) return HG_OK;
    HG_TRY(agrees_with_itself(survey, HG_CHECKED_TOKENS / 2, true, &takes_chunks, err));
    if (takes_chunks) return HG_OK;
    HG_TRY(agrees_with_itself(survey, HG_CHECKED_TOKENS - 1, true, &takes_steps, err));
    ports->continues = ports->takes_one_token = takes_steps;
    return HG_OK;
}

/* With any hidden size but the right one, the trace fails at the first past. */
static hg_status start_survey(hg_model *model, hg_survey *survey, hg_error *err) {
    enum { LARGEST_HIDDEN_SIZE = 256 };
    for (hg_token_ports *ports = &model->token_ports;; ports->hidden_size++) {
        hg_status status = hg_survey_init(survey, &model->graph, ports, err);
        if (status != HG_INVALID || ports->hidden_size == 0 || ports->hidden_size == LARGEST_HIDDEN_SIZE) return status;
        hg_survey_fini(survey);
    }
}

static hg_status recognise(hg_model *model, hg_survey *survey, hg_error *err) {
    HG_TRY(start_survey(model, survey, err));
    const hg_sequence_traits guessed = guess_traits(survey);
    if (guessed.kind == HG_SEQUENCES_NONE) return HG_OK;
    model->traits = guessed;
    hg_status status = build_sequence_form(model, survey, err);
    if (status == HG_OK || is_fatal(status)) return status;
    hg_graph_fini(&model->recognised);
    model->recognised = (hg_graph){.arena.budget = model->graph.arena.budget};
    model->attentions = NULL;
    model->traits = guessed;
    model->traits.slow_reason = *err;
    return settle_own_inputs(model, survey, err);
}

/* The survey knows no bodies, and takes each value to follow from a node's inputs. */
static hg_status check_can_survey(const hg_graph *graph, hg_error *err) {
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->op->flags & (HG_OP_CONTROL | HG_OP_RANDOM))
            return hg_fail(err, HG_UNSUPPORTED, "node %.200s (%s) %s", node->name, node->operation,
                           node->op->flags & HG_OP_RANDOM ? "draws random numbers" : "is control flow");
    return HG_OK;
}

hg_status hg_model_recognise(hg_model *model, hg_error *err) {
    HG_TRY(hg_token_ports_find(&model->graph, &model->graph.arena, &model->token_ports, err));
    if (!model->token_ports.inputs || check_can_survey(&model->graph, &model->traits.tensors_reason) != HG_OK)
        return HG_OK;
    hg_survey survey;
    hg_status status = recognise(model, &survey, err);
    hg_survey_fini(&survey);
    if (status != HG_OK && model->traits.kind == HG_SEQUENCES_NONE) model->traits.tensors_reason = *err;
    return is_fatal(status) ? status : HG_OK;
}
