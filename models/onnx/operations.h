/* The operators that an ONNX file uses, which can be told even where its graph cannot be read. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name; /* with its domain, as a graph's node has it: "Conv", "com.microsoft.Gelu" */
    size_t node_count;
} hg_onnx_operation;

/* Sorted by name, in `arena`. The nodes of loops, branches and the model's functions count too, once each. */
HG_MUST_CHECK hg_status hg_onnx_list_operations(const char *path, hg_arena *arena, hg_onnx_operation **out,
                                                size_t *count, hg_error *err);
