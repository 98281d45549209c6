/* The functions that a model defines for itself. */
#pragma once

#include <onnx.pb-c.h>

#include "base/arena.h"

typedef struct {
    size_t count;
    Onnx__FunctionProto **sorted;
} hg_onnx_functions;

/* ONNX's own domain has two spellings; this gives the empty one. */
const char *hg_onnx_plain_domain(const char *domain);

/* Sorts the model's own list. */
HG_MUST_CHECK hg_status hg_onnx_index_functions(const Onnx__ModelProto *model, hg_onnx_functions *out, hg_error *err);
/* The one that the node calls, or NULL. */
const Onnx__FunctionProto *hg_onnx_find_function(const hg_onnx_functions *functions, const Onnx__NodeProto *node);
