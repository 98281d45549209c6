/* What a model's config.pbtxt says, before it is held against the model. */
#pragma once

#include "base/tensor.h"
#include "server/repository/findings.h"

enum { HG_MAX_CONFIG_BYTES = 1 << 20 };

typedef struct hg_config_port {
    struct hg_config_port *next;
    const char *name;
    bool has_type, has_reshape, is_optional;
    hg_type type;
    hg_shape dims, reshape; /* without the batch; no dims means the model's */
    const char *format;     /* "FORMAT_NCHW", "FORMAT_NHWC" or NULL */
    const char *label_filename;
} hg_config_port;

typedef struct {
    enum { HG_VERSIONS_LATEST, HG_VERSIONS_ALL, HG_VERSIONS_SPECIFIC } kind;
    size_t count;      /* of the latest, or of `versions` */
    int64_t *versions; /* the specific ones */
} hg_version_policy;

typedef struct {
    const char *folder;                        /* the model's, which has the label files */
    const char *name, *default_model_filename; /* or NULL */
    bool has_max_batch_size;
    int64_t max_batch_size;
    hg_version_policy version_policy;
    hg_config_port *inputs, *outputs;
    bool is_foreign;      /* it is an ensemble, or for another backend, so there is no ONNX file to look at */
    hg_findings refusals; /* with any, the model must not be served */
    hg_findings warnings;
} hg_model_config;

/* What a missing or empty file says. */
hg_model_config hg_model_config_default(const char *folder, hg_arena *arena);
/* Adds what the text says to a default config. Only HG_NO_MEMORY is a failure: other faults are `refusals`. */
HG_MUST_CHECK hg_status hg_model_config_parse(hg_model_config *config, const char *text, size_t bytes, bool is_json,
                                              hg_error *err);
