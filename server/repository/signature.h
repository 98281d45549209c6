/* A model's tensors as its callers see them: its own, as narrowed, reshaped and labelled by a config. */
#pragma once

#include "models/model.h"
#include "models/port_check.h"
#include "models/vision/labels.h"
#include "server/repository/config.h"

#define HG_PLATFORM "onnx_onnxv1" /* the protocol's name for an ONNX model */

typedef struct {
    hg_port port; /* with the batch, if there is one */
    size_t index; /* among the model's inputs or outputs */
    bool is_reshaped;
    hg_shape reshaped;  /* what the model sees. Its free sizes are the port's, in order */
    const char *format; /* or NULL */
    const char *label_filename;
    hg_labels labels;
} hg_signature_port;

typedef struct {
    const char *role; /* "input" or "output" */
    hg_signature_port *ports;
    size_t count;
} hg_signature_ports;

typedef struct {
    hg_signature_ports inputs, outputs; /* the inputs are in the model's order */
    int64_t max_batch_size;             /* if not 0, every tensor's first axis is the batch */
    bool limits_batch;                  /* false if no config gave that size, which is then only advice */
    bool is_unbatched;                  /* a config says that no axis is a batch */
    hg_version_policy version_policy;
    const char *default_model_filename; /* or NULL */
    const char *warning;                /* for the log, or NULL */
} hg_signature;

/* `config` may be NULL, and need not outlive the call; the model must. HG_INVALID lists what does not fit. */
HG_MUST_CHECK hg_status hg_signature_create(const hg_model_config *config, const hg_model *model, hg_arena *arena,
                                            const hg_signature **out, hg_error *err);
/* The same checks, with each finding apart. Only HG_NO_MEMORY is a failure. */
HG_MUST_CHECK hg_status hg_signature_fill(hg_signature *signature, const hg_model_config *config, const hg_model *model,
                                          hg_findings *refusals, hg_findings *warnings, hg_error *err);

/* NULL if there is none of that name. */
const hg_signature_port *hg_signature_find(const hg_signature_ports *list, const char *name);
/* Gives a shape that fits `from` the form of `to`, which has as many free sizes. */
hg_shape hg_shape_recast(const hg_shape *shape, const hg_shape *from, const hg_shape *to);
