/* Operators that no steps can stand for. A trace follows a branch whose condition it knows; loops, sequences and
 * optionals are left to models/control/walk.h. */
#pragma once

#include "models/graph/bodies.h"
#include "models/ops/op.h"

/* The `variant` of an operator that is HG_OP_CONTROL. */
typedef enum {
    HG_CONTROL_NONE,
    HG_CONTROL_IF,
    HG_CONTROL_CAPTURE,
    HG_CONTROL_END,
    HG_CONTROL_LOOP,
    HG_CONTROL_SCAN,
    HG_CONTROL_MAP,
    HG_CONTROL_EMPTY,
    HG_CONTROL_CONSTRUCT,
    HG_CONTROL_INSERT,
    HG_CONTROL_ERASE,
    HG_CONTROL_AT,
    HG_CONTROL_LENGTH,
    HG_CONTROL_SPLIT,
    HG_CONTROL_CONCAT,
    HG_CONTROL_OPTIONAL,
    HG_CONTROL_HAS_ELEMENT,
    HG_CONTROL_GET_ELEMENT,
    HG_CONTROL_COUNT
} hg_control;

static inline hg_control hg_node_control(const hg_node *node) {
    return node->op->flags & HG_OP_CONTROL ? (hg_control)node->op->variant : HG_CONTROL_NONE;
}

static inline bool hg_node_opens_loop(const hg_node *node) {
    return hg_node_control(node) >= HG_CONTROL_LOOP && hg_node_control(node) <= HG_CONTROL_MAP;
}

static inline bool hg_input_is_token(const hg_node *node, size_t index) {
    return hg_node_control(node) == (index ? HG_CONTROL_CAPTURE : HG_CONTROL_END);
}

/* The node that opens the body which an EndBody or a Capture belongs to. */
static inline const hg_node *hg_node_opener(const hg_graph *graph, const hg_node *node) {
    return &graph->nodes[graph->values[node->inputs[hg_node_control(node) == HG_CONTROL_CAPTURE]].producer];
}

/* Whether a trace must stop before the node. */
static inline bool hg_node_is_walked(const hg_graph *graph, const hg_node *node) {
    if (hg_node_control(node) == HG_CONTROL_END) return hg_node_opens_loop(hg_node_opener(graph, node));
    return hg_node_control(node) >= HG_CONTROL_LOOP;
}

/* A condition is one boolean. */
HG_MUST_CHECK hg_status hg_read_condition(const hg_tensor *tensor, bool *out, hg_error *err);
