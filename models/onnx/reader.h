/* Reads an ONNX file into the graph IR. No other folder sees protobuf's types. */
#pragma once

#include "models/graph/graph.h"

/* Fills a graph that is zeroed but for its arena's budget and `omits_past`; the caller finishes it, on failure too.
 * Nodes come out sorted, with every input defined. `Constant` nodes become constant values, and an input that has an
 * initializer is a constant. Raw tensors above 4 KiB stay in their file and never pass through memory here.
 * Calls of the model's functions become their nodes, and subgraphs lie as models/graph/bodies.h says.
 * Whether we have each operator is not this function's concern. */
HG_MUST_CHECK hg_status hg_onnx_read(const char *path, hg_graph *graph, hg_error *err);

/* The files that a model keeps external data in, as it names them, each once. The list lives in `arena`. */
HG_MUST_CHECK hg_status hg_onnx_external_files(const char *path, hg_arena *arena, const char ***names, size_t *count,
                                               hg_error *err);

/* Reads a file that is one TensorProto, such as the .pb files of ONNX's test data. A type that we lack is
 * HG_UNSUPPORTED. */
HG_MUST_CHECK hg_status hg_onnx_read_tensor(const char *path, hg_arena *arena, hg_tensor *out, hg_error *err);
