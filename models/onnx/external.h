/* Tensors whose bytes are in another file. A model may name only files in its own folder. */
#pragma once

#include <onnx.pb-c.h>

#include "models/graph/graph.h"

/* Sets the file and the offset of a constant whose type and shape are known. The file joins `*files`. */
HG_MUST_CHECK hg_status hg_onnx_place_external(const char *model_path, hg_weight_file **files,
                                               const Onnx__TensorProto *proto, hg_constant *constant, hg_error *err);

/* The distinct locations, sorted, in `arena`. */
HG_MUST_CHECK hg_status hg_onnx_list_external(const Onnx__ModelProto *model, hg_arena *arena, const char ***names,
                                              size_t *count, hg_error *err);
