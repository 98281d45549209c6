#include "models/onnx/importer.h"

#include <inttypes.h>

/* Nodes that the reader adds take the newest forms of their operators. */
enum { ADDED_OPSET = 21 };

hg_status hg_onnx_nest(hg_importer *in) {
    if (++in->nesting <= HG_ONNX_MAX_NESTING) return HG_OK;
    return hg_fail(in->err, HG_UNSUPPORTED, "functions and subgraphs are nested more than %d deep",
                   HG_ONNX_MAX_NESTING);
}

void *hg_onnx_items(hg_importer *in, size_t count, size_t item_bytes) {
    return hg_arena_array(&in->graph->arena, count, item_bytes, in->err);
}

hg_status hg_onnx_keep_text(hg_importer *in, const char *text, const char **out) {
    *out = hg_arena_text(&in->graph->arena, text, strlen(text), in->err);
    return *out ? HG_OK : HG_NO_MEMORY;
}

static void *regrown(hg_importer *in, hg_arena *arena, const void *items, size_t count, size_t capacity,
                     size_t item_bytes) {
    void *grown = hg_arena_array(arena, capacity, item_bytes, in->err);
    return grown && items ? memcpy(grown, items, count * item_bytes) : grown;
}

hg_status hg_onnx_reserve(hg_importer *in, size_t values, size_t nodes) {
    hg_graph *graph = in->graph;
    if (graph->value_count + values > INT32_MAX) return hg_fail(in->err, HG_UNSUPPORTED, "it has too many values");
    if (!graph->values || graph->value_count + values > in->value_capacity) {
        const size_t capacity = in->value_capacity = hg_max(graph->value_count + values, 2 * in->value_capacity);
        graph->values = regrown(in, &graph->arena, graph->values, graph->value_count, capacity, sizeof(hg_value));
        if (!graph->values) return HG_NO_MEMORY;
        if (in->captures) {
            in->captures = regrown(in, &in->scratch, in->captures, graph->value_count, capacity, sizeof(void *));
            if (!in->captures) return HG_NO_MEMORY;
        }
    }
    if (graph->nodes && graph->node_count + nodes <= in->node_capacity) return HG_OK;
    in->node_capacity = hg_max(graph->node_count + nodes, 2 * in->node_capacity);
    graph->nodes = regrown(in, &graph->arena, graph->nodes, graph->node_count, in->node_capacity, sizeof(hg_node));
    return graph->nodes ? HG_OK : HG_NO_MEMORY;
}

/* Keeps the pointer to the name. */
hg_status hg_onnx_new_value(hg_importer *in, const char *name, hg_value_id *out) {
    HG_TRY(hg_onnx_reserve(in, 1, 0));
    *out = (hg_value_id)in->graph->value_count++;
    in->graph->values[*out].name = name;
    return HG_OK;
}

hg_status hg_onnx_add_node(hg_importer *in, const hg_node *node) {
    HG_TRY(hg_onnx_reserve(in, 0, 1));
    in->graph->nodes[in->graph->node_count++] = *node;
    return HG_OK;
}

hg_status hg_onnx_add_simple(hg_importer *in, const char *operation, const hg_value_id *inputs, size_t count,
                             hg_value_id output) {
    hg_value_id *ids = regrown(in, &in->graph->arena, inputs, count, count + 1, sizeof *ids);
    if (!ids) return HG_NO_MEMORY;
    ids[count] = output;
    const hg_node node = {in->graph->values[output].name, operation,         ADDED_OPSET,
                          .input_count = count,           .output_count = 1, .inputs = ids,
                          .outputs = ids + count};
    return hg_onnx_add_node(in, &node);
}

hg_status hg_onnx_read_opsets(hg_importer *in, Onnx__OperatorSetIdProto *const *imports, size_t count,
                              hg_name_table *out) {
    HG_TRY(hg_name_table_init(out, count, &in->scratch, in->err));
    hg_name_entry *entries = out->entries;
    for (size_t i = 0; i < count; i++) {
        const char *domain = hg_onnx_plain_domain(imports[i]->domain);
        int64_t version = imports[i]->version;
        if (version < !*domain || version > INT32_MAX)
            return hg_fail(in->err, HG_INVALID, "opset_import has the version %" PRId64, version);
        entries[out->count++] = (hg_name_entry){domain, (int32_t)version};
    }
    /* Some tools repeat an import, which is harmless while the versions agree. */
    hg_name_table_sort(out);
    for (size_t i = 1; i < count; i++)
        if (strcmp(entries[i - 1].name, entries[i].name) == 0 && entries[i - 1].number != entries[i].number)
            return hg_fail(in->err, HG_INVALID, "opset_import has two versions of domain \"%s\"", entries[i].name);
    return HG_OK;
}
