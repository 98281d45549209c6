/* What an architecture's file builds its graph with. The first failure sticks, and makes every later call do nothing,
 * so callers need not check each one. */
#pragma once

#include "models/checkpoint/safetensors.h"

/* What stands on the base model. */
typedef enum {
    HG_HEAD_NONE,
    HG_HEAD_NEXT_TOKEN,
    HG_HEAD_SEQUENCE_LABELS,
    HG_HEAD_TOKEN_LABELS,
    HG_HEAD_ANSWER_SPAN,
} hg_head;

typedef struct {
    hg_graph *graph;
    const json_t *config;
    const hg_safetensors *tensors; /* or NULL, to take every weight as given */
    const char *prefix;            /* of the base model's weights, which may also come without it */
    hg_head head;
    char scope[64];           /* goes before the names of weights and nodes */
    hg_value_id tokens, mask; /* HG_NO_VALUE if it takes no text */
    size_t value_capacity, node_capacity;
    hg_status status;
    hg_error *err;
} hg_builder;

static inline bool hg_build_ok(const hg_builder *b) { return b->status == HG_OK; }
void hg_build_fail(hg_builder *b, hg_status status, const char *format, ...) HG_PRINTF(3, 4);
/* In the graph's arena, zeroed. NULL after a failure. */
void *hg_build_array(hg_builder *b, size_t count, size_t item_bytes);

/* Sets the scope to "`list`.`index`.", or with no `list` empties it. */
void hg_build_scope(hg_builder *b, const char *list, int64_t index);

/* Integers of shape [batch, sequence]. */
hg_value_id hg_build_input(hg_builder *b, const char *name);
/* Any other input. */
hg_value_id hg_build_port(hg_builder *b, hg_port port);
/* Reals of shape [batch], then [sequence] if `is_per_token`, then [`width`] unless that is 0. */
void hg_build_output(hg_builder *b, const char *name, hg_value_id value, bool is_per_token, int64_t width);
/* Any other output. */
void hg_build_output_port(hg_builder *b, hg_port port, hg_value_id value);

hg_value_id hg_build_constant(hg_builder *b, hg_tensor tensor);
hg_value_id hg_build_real(hg_builder *b, float value);
hg_value_id hg_build_integer(hg_builder *b, int64_t value);
hg_value_id hg_build_integers(hg_builder *b, const int64_t *items, int count);

/* A module's "weight", "bias" or other part, in its file's type. It must have this shape. */
hg_value_id hg_build_weight(hg_builder *b, const char *module, const char *part, hg_shape shape);
bool hg_build_has_weight(const hg_builder *b, const char *module, const char *part);
/* How many rows a module's weight has, or 1 if it has none to tell by. */
int64_t hg_build_weight_rows(hg_builder *b, const char *module);

/* Adds a node and gives its first output; any others follow it. The node is called `name` within the scope. */
hg_value_id hg_build_node(hg_builder *b, const char *name, const char *operation, const hg_value_id *inputs,
                          size_t input_count, size_t output_count);
/* The same, for one output and one input or two. */
hg_value_id hg_build_apply(hg_builder *b, const char *operation, hg_value_id x, hg_value_id y);
/* Attributes of the node that was added last. Their texts must outlive the graph. */
void hg_build_set_int(hg_builder *b, const char *name, int64_t value);
void hg_build_set_ints(hg_builder *b, const char *name, const int64_t *items, size_t count);
void hg_build_set_float(hg_builder *b, const char *name, float value);
void hg_build_set_text(hg_builder *b, const char *name, const char *text);
