#include "server/repository/inspect.h"

#include "models/checkpoint/reader.h"
#include "models/hub/locate.h"
#include "models/onnx/operations.h"
#include "models/onnx/reader.h"
#include "models/ops/op.h"
#include "models/speech/speech_model.h"
#include "models/text/text_model.h"
#include "server/repository/signature.h"

static const hg_op *find_onnx_operator(const char *name) {
    const hg_op *op = hg_op_find(name);
    return op && !(op->flags & HG_OP_INTERNAL) ? op : NULL;
}

static void list_missing_operators(const char *path, hg_findings *refusals) {
    hg_arena arena = {0};
    hg_onnx_operation *operations;
    size_t count;
    hg_error ignored; /* reading the graph meets the same fault */
    if (hg_onnx_list_operations(path, &arena, &operations, &count, &ignored) != HG_OK) count = 0;
    for (size_t i = 0; i < count; i++)
        if (!find_onnx_operator(operations[i].name) && strcmp(operations[i].name, "Constant") != 0)
            hg_findings_add(refusals, "operator %s is not supported (%zu node%s)", operations[i].name,
                            operations[i].node_count, operations[i].node_count > 1 ? "s" : "");
    hg_arena_fini(&arena);
}

static void list_bad_nodes(const char *path, hg_findings *refusals) {
    hg_graph graph = {0};
    hg_error err;
    const hg_status status = hg_onnx_read(path, &graph, &err);
    if (status != HG_OK) hg_findings_add(refusals, "%s", err.text);
    for (size_t n = 0; status == HG_OK && n < graph.node_count; n++) {
        hg_node *node = &graph.nodes[n];
        node->op = find_onnx_operator(node->operation);
        if (node->op && hg_op_check_node(node, &err) != HG_OK)
            hg_findings_add(refusals, "operator %s: %s", node->operation, err.text);
    }
    hg_graph_fini(&graph);
}

/* An ONNX file is served without the files beside it, but a checkpoint is not. */
static void inspect_companions(const hg_model_location *location, const hg_model *model, hg_findings *refusals,
                               hg_findings *warnings) {
    hg_text_model *text = NULL;
    hg_speech_model *speech = NULL;
    hg_error err;
    hg_status status = hg_text_model_load(location->folder, model, NULL, &text, &err);
    if (status == HG_OK && !text) status = hg_speech_model_load(location->folder, model, NULL, &speech, &err);
    if (status != HG_OK && hg_checkpoint_is(location->path))
        hg_findings_add(refusals, "%s", err.text);
    else if (status != HG_OK)
        hg_findings_add(warnings, "it serves tensors but no text: %s", err.text);
    hg_speech_model_destroy(speech);
    hg_text_model_destroy(text);
}

static void inspect_model(const hg_source *source, hg_findings *refusals, hg_findings *warnings) {
    hg_model_location location;
    hg_model *model;
    hg_error err;
    const size_t count_before = refusals->count;
    if (hg_model_locate(source->location, NULL, NULL, &location, &err) != HG_OK) {
        hg_findings_add(refusals, "%s", err.text);
    } else if (hg_model_load(location.path, NULL, &model, &err) != HG_OK) {
        if (!hg_checkpoint_is(location.path)) {
            list_missing_operators(location.path, refusals);
            list_bad_nodes(location.path, refusals);
        }
        if (refusals->count == count_before) hg_findings_add(refusals, "%s", err.text);
    } else {
        if (hg_signature_fill(&(hg_signature){0}, source->config, model, refusals, warnings, &err) != HG_OK)
            hg_findings_add(refusals, "%s", err.text);
        inspect_companions(&location, model, refusals, warnings);
        hg_model_destroy(model);
    }
}

void hg_source_inspect(const hg_source *source, hg_findings *refusals, hg_findings *warnings) {
    const hg_model_config *config = source->config;
    hg_findings_add_all(refusals, &config->refusals);
    hg_findings_add_all(warnings, &config->warnings);
    if (source->refusal && !refusals->count)
        hg_findings_add(refusals, "%s", source->refusal);
    else if (!config->is_foreign)
        inspect_model(source, refusals, warnings);
}
