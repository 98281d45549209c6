#include "models/checkpoint/exported.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "models/checkpoint/reader.h"
#include "models/graph/node.h"
#include "models/onnx/reader.h"

enum { NAME_BYTES = 200 };

typedef struct {
    hg_graph *graph; /* that is being built */
    hg_safetensors *tensors;
    size_t count;
    const char *scope; /* that the names of the file in hand may lack */
    hg_error *err;
} collector;

static const char *without(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

/* The first of a name stays. */
static hg_status add(collector *c, const char *given, const hg_constant *constant, bool is_transposed) {
    if (!constant || constant->tensor.shape.rank == 0 || constant->tensor.type > HG_BF16) return HG_OK;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", c->scope, without(without(given, "model."), c->scope));
    if (hg_safetensors_has(c->tensors, name)) return HG_OK;
    hg_exported_weight *weight = &c->tensors->exported[c->count];
    *weight = (hg_exported_weight){*constant, is_transposed};
    if (constant->tensor.data) {
        const size_t bytes = hg_tensor_bytes(&constant->tensor);
        void *copy = hg_arena_bytes(&c->graph->arena, bytes, c->err);
        if (!copy) return HG_NO_MEMORY;
        weight->constant.tensor.data = memcpy(copy, constant->tensor.data, bytes);
    }
    if (json_object_set_new_nocheck(c->tensors->entries, name, json_integer((json_int_t)c->count++)) == 0) return HG_OK;
    return hg_fail(c->err, HG_NO_MEMORY, "out of memory");
}

/* The exporter transposes a matrix and so loses its name, and stores equal weights under one. But the node that uses
 * them is named after their module: "/layers.0/fc1/MatMul". */
static hg_status add_by_use(collector *c, const hg_graph *file, const hg_node *node) {
    static const struct {
        const char *operation, *parts[3];
    } uses[] = {{"MatMul", {NULL, "weight"}},       {"Gather", {"weight"}},
                {"Conv", {NULL, "weight", "bias"}}, {"LayerNormalization", {NULL, "weight", "bias"}},
                {"Mul", {"weight", "weight"}},      {"Add", {"bias", "bias"}}};
    const char *path = without(node->name, "/"), *end = strrchr(path, '/');
    for (size_t u = 0; u < HG_COUNT(uses); u++) {
        for (size_t i = 0; i < HG_COUNT(uses[u].parts) && strcmp(node->operation, uses[u].operation) == 0; i++) {
            if (!uses[u].parts[i] || hg_node_input(node, i) == HG_NO_VALUE) continue;
            const hg_constant *constant = file->values[node->inputs[i]].constant;
            char name[NAME_BYTES] = "embed_positions.weight"; /* the one table that is added outside any module */
            if (!end && !(constant && constant->tensor.shape.rank == 2)) continue;
            if (end) snprintf(name, sizeof name, "%.*s.%s", (int)(end - path), path, uses[u].parts[i]);
            for (char *slash = name; (slash = strchr(slash, '/'));) *slash = '.';
            HG_TRY(add(c, name, constant, u == 0 && constant && constant->tensor.shape.rank == 2));
        }
    }
    return HG_OK;
}

static hg_status collect(collector *c, const hg_graph *file) {
    for (const hg_value *value = file->values; value < file->values + file->value_count; value++)
        if (strstr(value->name, ".weight") || strstr(value->name, ".bias"))
            HG_TRY(add(c, value->name, value->constant, false));
    for (const hg_node *node = file->nodes; node < file->nodes + file->node_count; node++) {
        if (strcmp(node->operation, "Identity") == 0 && hg_node_input(node, 0) != HG_NO_VALUE &&
            hg_node_has_output(node, 0))
            file->values[node->outputs[0]].constant = file->values[node->inputs[0]].constant;
        HG_TRY(add_by_use(c, file, node));
    }
    return HG_OK;
}

/* The file joins those of the graph that is being built. */
static hg_status read_file(collector *c, const char *folder, const char *name, hg_graph *file) {
    char path[PATH_MAX + NAME_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    file->files = c->graph->files;
    hg_status status = hg_onnx_read(path, file, c->err);
    c->graph->files = file->files;
    return status == HG_OK ? HG_OK : hg_context(c->err, status, "%s", name);
}

static hg_status read_both(collector *c, const char *folder, hg_graph *encoder, hg_graph *decoder) {
    char path[PATH_MAX + NAME_BYTES];
    snprintf(path, sizeof path, "%s/" HG_EXPORTED_DECODER, folder);
    HG_TRY(read_file(c, folder, HG_EXPORTED_ENCODER, encoder));
    HG_TRY(read_file(c, folder, access(path, F_OK) == 0 ? HG_EXPORTED_DECODER : HG_EXPORTED_MERGED_DECODER, decoder));
    const size_t most = encoder->value_count + decoder->value_count + 2 * (encoder->node_count + decoder->node_count);
    c->tensors->exported = hg_arena_array(&c->tensors->arena, most, sizeof *c->tensors->exported, c->err);
    if (!c->tensors->exported) return HG_NO_MEMORY;
    if (!c->tensors->entries) return hg_fail(c->err, HG_NO_MEMORY, "out of memory");
    c->scope = "encoder.";
    HG_TRY(collect(c, encoder));
    c->scope = "";
    return collect(c, decoder);
}

hg_status hg_exported_open(const char *folder, hg_graph *graph, hg_safetensors *out, hg_error *err) {
    *out = (hg_safetensors){.entries = json_object(), .arena.budget = graph->arena.budget};
    /* The branch with a past lacks the weights that make the encoder's keys and values. */
    hg_graph encoder = {.arena.budget = graph->arena.budget, .omits_past = true}, decoder = encoder;
    hg_status status = read_both(&(collector){graph, out, .err = err}, folder, &encoder, &decoder);
    hg_arena_fini(&encoder.arena);
    hg_arena_fini(&decoder.arena);
    return status;
}
