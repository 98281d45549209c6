/* A loaded model: its graph, folded and fused, with large weights still in their files. Read-only, so safe from any
 * thread. */
#pragma once

#include "base/memory_budget.h"
#include "models/port.h"

typedef struct hg_model hg_model;

/* A GEMM-bearing node: the unit of placement. */
typedef struct {
    const char *name;
    const char *operation;
    int64_t weight_count;  /* 0 when both operands come at run time */
    int64_t value_outputs; /* so many of its last outputs are an attention's values */
    int32_t packed_as;     /* itself, or an earlier layer with the same weights */
} hg_layer;

/* `budget`, which may be NULL, is charged for all host memory of the model and of what is made from it. */
HG_MUST_CHECK hg_status hg_model_load(const char *path, hg_memory_budget *budget, hg_model **out, hg_error *err);
void hg_model_destroy(hg_model *model);

const hg_port *hg_model_inputs(const hg_model *model, size_t *count);
const hg_port *hg_model_outputs(const hg_model *model, size_t *count);
/* That of the node which makes an output, such as "Softmax"; or "" if none does. */
const char *hg_model_output_operation(const hg_model *model, size_t output);
/* The files that its graph and weights were read from. */
const struct hg_weight_file *hg_model_files(const hg_model *model);
/* In running order. */
const hg_layer *hg_model_layers(const hg_model *model, size_t *count);

/* Whether a plan may place its decoding apart: it is a text decoder that runs packed. */
bool hg_model_has_phases(const hg_model *model);

/* Checks one request's tensors, given in the order of the model's inputs, against the declared types and shapes. */
HG_MUST_CHECK hg_status hg_model_check_inputs(const hg_model *model, const hg_tensor *inputs, hg_error *err);

/* Whether two checked requests are worth giving to one run: they differ at most in a free first dimension, and
 * their shapes settle all that the model does. */
bool hg_model_can_join(const hg_model *model, const hg_tensor *inputs, const hg_tensor *other_inputs);
