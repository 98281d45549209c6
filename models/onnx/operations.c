#include "models/onnx/operations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/onnx/branch.h"
#include "models/onnx/functions.h"
#include "models/onnx/outline.h"

/* With no `items`, it only counts. */
typedef struct {
    hg_onnx_operation *items;
    size_t count;
    hg_arena *arena;
    hg_onnx_functions functions;
} node_list;

static hg_status note_node(node_list *list, const Onnx__NodeProto *node, hg_error *err) {
    if (!node->op_type || hg_onnx_find_function(&list->functions, node)) return HG_OK;
    if (list->items) {
        const char *domain = hg_onnx_plain_domain(node->domain);
        const size_t bytes = strlen(domain) + strlen(node->op_type) + 2;
        char *name = hg_arena_bytes(list->arena, bytes, err);
        if (!name) return HG_NO_MEMORY;
        snprintf(name, bytes, "%s%s%s", domain, *domain ? "." : "", node->op_type);
        list->items[list->count].name = name;
    }
    list->count++;
    return HG_OK;
}

static hg_status note_nodes(node_list *list, Onnx__NodeProto *const *nodes, size_t count, hg_error *err) {
    for (size_t n = 0; n < count; n++) {
        HG_TRY(note_node(list, nodes[n], err));
        for (size_t i = 0; i < nodes[n]->n_attribute; i++) {
            const Onnx__GraphProto *inner = nodes[n]->attribute[i]->g;
            if (inner) HG_TRY(note_nodes(list, inner->node, inner->n_node, err));
        }
    }
    return HG_OK;
}

static hg_status note_model(node_list *list, const Onnx__GraphProto *graph, hg_error *err) {
    for (size_t i = 0; i < list->functions.count; i++)
        HG_TRY(note_nodes(list, list->functions.sorted[i]->node, list->functions.sorted[i]->n_node, err));
    return graph ? note_nodes(list, graph->node, graph->n_node, err) : HG_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const hg_onnx_operation *)a)->name, ((const hg_onnx_operation *)b)->name);
}

hg_status hg_onnx_list_operations(const char *path, hg_arena *arena, hg_onnx_operation **out, size_t *count,
                                  hg_error *err) {
    hg_weight_file *files = NULL, *file;
    HG_TRY(hg_weight_file_open(&files, path, &file, err));
    ProtobufCMessage *message;
    const hg_status status = hg_onnx_parse(file, &onnx__model_proto__descriptor, arena, &message, err);
    hg_weight_files_close(files);
    HG_TRY(status);
    Onnx__GraphProto *graph = ((Onnx__ModelProto *)message)->graph;
    if (graph) HG_TRY(hg_onnx_keep_branch(graph, true, arena, &(bool){false}, err));
    node_list list = {0};
    HG_TRY(hg_onnx_index_functions((Onnx__ModelProto *)message, &list.functions, err));
    HG_TRY(note_model(&list, graph, err));
    list = (node_list){hg_arena_array(arena, list.count, sizeof *list.items, err), 0, arena, list.functions};
    if (!list.items) return HG_NO_MEMORY;
    HG_TRY(note_model(&list, graph, err));
    qsort(list.items, list.count, sizeof *list.items, by_name);
    *out = list.items;
    *count = 0;
    for (size_t i = 0; i < list.count; i++) {
        if (!*count || by_name(&list.items[*count - 1], &list.items[i]) != 0)
            list.items[(*count)++].name = list.items[i].name;
        list.items[*count - 1].node_count++;
    }
    return HG_OK;
}
