/* From ONNX's tensors, in all their encodings, to constants. */
#pragma once

#include "models/graph/graph.h"
#include "models/onnx/outline.h"
#include "models/onnx/types.h"

/* Where tensors come from, and where they go. */
typedef struct {
    hg_graph *graph; /* owns the constants and the files */
    const char *path;
    const hg_weight_file *file;
    size_t expanded_bytes; /* memory taken by sparse tensors and large attributes, which is limited */
} hg_onnx_source;

/* A large tensor stays in its file. */
HG_MUST_CHECK hg_status hg_onnx_tensor(hg_onnx_source *source, const Onnx__TensorProto *proto, hg_constant *out,
                                       hg_error *err);
HG_MUST_CHECK hg_status hg_onnx_tensor_in_memory(hg_onnx_source *source, const Onnx__TensorProto *proto,
                                                 hg_constant *out, hg_error *err);
/* Makes it dense. */
HG_MUST_CHECK hg_status hg_onnx_sparse_tensor(hg_onnx_source *source, const Onnx__SparseTensorProto *proto,
                                              hg_constant *out, hg_error *err);
