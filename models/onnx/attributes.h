/* Nodes' attributes, and the value that a Constant node holds in its only one. */
#pragma once

#include "models/onnx/tensors.h"

HG_MUST_CHECK hg_status hg_onnx_attribute(hg_onnx_source *source, const Onnx__AttributeProto *proto, hg_attribute *out,
                                          hg_error *err);
HG_MUST_CHECK hg_status hg_onnx_constant_node(hg_onnx_source *source, const Onnx__NodeProto *proto, hg_constant *out,
                                              hg_error *err);
