/* ONNX's numbers for element types, which tensors and Cast's `to` share. */
#pragma once

#include "base/status.h"
#include "base/tensor.h"

HG_MUST_CHECK hg_status hg_onnx_type(int64_t data_type, hg_type *out, hg_error *err);
