/* The bodies of If, Loop, Scan and SequenceMap lie in line among a graph's nodes, so passes, plans and engines need not
 * know of them:
 *
 *     token, parameters... = Loop(inputs...)            token = If(condition)
 *         the body                                          the first branch
 *     outputs... = EndBody(token, results...)           other = EndBody(token, results...)
 *                                                           the second branch
 *                                                       outputs... = EndBody(other, results...)
 *
 * A token has no elements. It ties a body's two ends, so that neither is static and both go when no output is needed.
 * A body reads an outer value only through Capture(value, token), which no fusion sees through, unless that value is
 * static. So a layer never moves into a loop, and two branches share no work. */
#pragma once

#include <string.h>

#include "models/graph/graph.h"

#define HG_OP_END_BODY "EndBody"
#define HG_OP_CAPTURE "Capture"

enum { HG_MAX_BODY_DEPTH = 32 };

/* EndBody's attribute "declared" has so many integers for each result: its hg_type or -1, its rank, and its sizes,
 * with 0 for a free one. A loop that makes no trip has nothing else to shape its outputs by. */
enum { HG_DECLARED_INTS = 2 + HG_MAX_RANK };

static inline bool hg_node_ends_body(const hg_node *node) { return strcmp(node->operation, HG_OP_END_BODY) == 0; }

/* The node that has the outputs of the one which opens a body. */
static inline const hg_node *hg_node_last_end(const hg_node *node) {
    while (node->jump) node += node->jump;
    return node;
}
