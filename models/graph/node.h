/* A node's inputs and attributes. Loading has checked each attribute's kind, so reading one cannot fail. */
#pragma once

#include "models/graph/graph.h"

/* HG_NO_VALUE if it is left out. */
static inline hg_value_id hg_node_input(const hg_node *node, size_t index) {
    return index < node->input_count ? node->inputs[index] : HG_NO_VALUE;
}

static inline bool hg_node_has_output(const hg_node *node, size_t index) {
    return index < node->output_count && node->outputs[index] != HG_NO_VALUE;
}

/* Whether it is of ONNX's own domain, in an opset before 7. */
bool hg_node_is_old(const hg_node *node);

/* NULL if the node has none of that name. */
const hg_attribute *hg_node_attribute(const hg_node *node, const char *name);
int64_t hg_node_int(const hg_node *node, const char *name, int64_t fallback);
float hg_node_float(const hg_node *node, const char *name, float fallback);
const char *hg_node_text(const hg_node *node, const char *name, const char *fallback);
