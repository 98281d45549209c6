/* A trial trace of a packed run gives the sizes that no attribute states. */
#include <string.h>

#include "models/bind/trace.h"
#include "models/ops/op.h"
#include "models/ops/sequence.h"
#include "models/text/forward/packed.h"

static hg_status check_inputs(const hg_graph *graph, hg_error *err) {
    if (graph->input_count > HG_MAX_SEQUENCE_INPUTS)
        return hg_fail(err, HG_UNSUPPORTED, "its inputs are not those of a transformer");
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->inputs[i].type != (hg_is_source(&graph->inputs[i]) ? HG_F32 : HG_I64) ||
            graph->values[graph->input_values[i]].feeds_shapes)
            return hg_fail(err, HG_UNSUPPORTED, "input %s cannot be packed", graph->inputs[i].name);
    return HG_OK;
}

static bool looks_up_tokens(const hg_graph *graph, const hg_traced *traced) {
    const hg_buffer *indices = traced->in[HG_GATHER_INDICES].buffer;
    return traced->step.kind == HG_STEP_GATHER && indices->role == HG_BUFFER_INPUT &&
           (size_t)indices->source < graph->input_count &&
           strcmp(graph->inputs[indices->source].name, HG_INPUT_TOKENS) == 0;
}

static void note_attention(hg_model *model, const hg_traced *traced) {
    const hg_self_attention_step *step = &traced->step.self;
    const bool is_cross = !traced->in[HG_SELF_K].buffer;
    model->attentions[traced->node->layer] = (hg_attention_size){step->heads, step->key_heads, step->depth, is_cross};
    if (!is_cross) return;
    model->whisper.frames = step->max_positions;
    model->whisper.heads = step->heads;
    model->whisper.layers++;
}

static hg_status measure(hg_model *model, hg_sequence_traits *traits, hg_trace *trace, hg_packing *packing,
                         hg_error *err) {
    enum { TOKENS = 5, PICKS = 3 };
    const hg_graph *graph = trace->graph;
    HG_TRY(check_inputs(graph, err));
    *packing = (hg_packing){TOKENS, hg_arena_array(&trace->arena, model->layer_count, sizeof *packing->caches, err),
                            .source_pages = 1};
    model->attentions = hg_arena_array(&model->graph.arena, model->layer_count, sizeof *model->attentions, err);
    if (!packing->caches || !model->attentions) return HG_NO_MEMORY;
    hg_tensor inputs[HG_MAX_PACKED_INPUTS];
    hg_packed_shapes(graph, (hg_packed_size){TOKENS, 1, PICKS, TOKENS}, inputs);
    HG_TRY(hg_trace_graph(trace, inputs, err));
    for (const hg_traced *traced = trace->first; traced; traced = traced->next) {
        if (hg_traced_state(traced)) note_attention(model, traced);
        if (traits->token_count == 0 && looks_up_tokens(graph, traced))
            traits->token_count = traced->step.gather.lanes.length;
    }
    const hg_view *out = &trace->outputs[0];
    traits->row_width = out->shape.rank > 0 ? out->shape.dims[out->shape.rank - 1] : 0;
    const int64_t rows = traits->row_width > 0 ? hg_view_elements(out) / traits->row_width : 0;
    if (hg_view_type(out) != HG_F32 || (rows != PICKS && (rows != TOKENS || traits->kind == HG_SEQUENCES_CLASSIFIER)))
        return hg_fail(err, HG_UNSUPPORTED, "output %s is not a row of FP32 for each token that is wanted",
                       graph->outputs[0].name);
    return traits->token_count > 0 ? HG_OK : hg_fail(err, HG_UNSUPPORTED, "it has no table of token embeddings");
}

/* A head that labels each token, as for named entities, is served only as tensors. */
static hg_sequence_kind kind_of(const hg_graph *graph) {
    bool takes_tokens = false;
    for (size_t i = 0; i < graph->input_count; i++) takes_tokens |= strcmp(graph->inputs[i].name, HG_INPUT_TOKENS) == 0;
    if (!takes_tokens) return HG_SEQUENCES_NONE;
    const hg_port *output = &graph->outputs[0];
    if (strcmp(output->name, HG_OUTPUT_STATES) == 0) return HG_SEQUENCES_ENCODER;
    bool is_causal = false;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (strcmp(node->op->name, HG_OP_PICK_TOKENS) == 0 && hg_node_int(node, "first", 0) && output->shape.rank == 2)
            return HG_SEQUENCES_CLASSIFIER;
        is_causal |= strcmp(node->op->name, HG_OP_SELF_ATTENTION) == 0 && hg_node_int(node, "causal", 0);
    }
    return is_causal ? HG_SEQUENCES_DECODER : HG_SEQUENCES_NONE;
}

hg_status hg_model_measure_sequences(hg_model *model, hg_error *err) {
    const hg_graph *graph = model->graph.is_sequence_form ? &model->graph : &model->recognised;
    if (!graph->is_sequence_form) return HG_OK;
    hg_sequence_traits traits = model->traits;
    if (traits.kind == HG_SEQUENCES_NONE) traits.kind = kind_of(graph);
    if (traits.kind == HG_SEQUENCES_NONE) return HG_OK;
    if (traits.max_positions == 0) traits.max_positions = graph->max_positions;
    hg_packing packing;
    hg_trace trace = {graph, &packing, .arena.budget = model->graph.arena.budget};
    hg_status status = measure(model, &traits, &trace, &packing, err);
    hg_arena_fini(&trace.arena);
    if (model->whisper.frames) {
        model->whisper.max_positions = traits.max_positions;
        model->whisper.token_count = traits.row_width;
    } else {
        model->traits = traits;
    }
    return status;
}
