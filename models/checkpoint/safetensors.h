/* The tensors of one safetensors file or several, by name. Only headers are read. */
#pragma once

#include <jansson.h>

#include "models/graph/graph.h"

typedef struct {
    hg_constant constant;
    bool is_transposed;
} hg_exported_weight;

typedef struct {
    json_t *entries; /* every header's, each with the number of its shard added */
    const char **shard_names;
    struct hg_shard *shards;
    hg_exported_weight *exported; /* if they come from ONNX files instead; then each entry is an index into these */
    hg_arena arena;
} hg_safetensors;

/* `name` is a file of `folder`: safetensors, or their index. The files join the graph's. Finish `out` on failure too.
 */
HG_MUST_CHECK hg_status hg_safetensors_open(const char *folder, const char *name, hg_graph *graph, hg_safetensors *out,
                                            hg_error *err);
void hg_safetensors_fini(hg_safetensors *tensors);

bool hg_safetensors_has(const hg_safetensors *tensors, const char *name);
/* Whether a matrix that it has is stored with its two axes swapped. */
bool hg_safetensors_is_transposed(const hg_safetensors *tensors, const char *name);
/* A tensor that it has, which must be of f32, f16 or bf16 and lie whole in its file. */
HG_MUST_CHECK hg_status hg_safetensors_get(const hg_safetensors *tensors, const char *name, hg_constant *out,
                                           hg_error *err);
