/* Builds the sequence form of a surveyed graph, node by node. Only what is shown to work on each token alone, or to be
 * part of an attention, gets a counterpart; anything else that the output needs is HG_UNSUPPORTED.
 *
 * A value of the first graph has its tokens along any one axis. Its counterpart is [B, S, ...], and holds each token's
 * elements in the same order. So a reshape or a transpose that keeps that order is no node at all. */
#pragma once

#include "models/passes/editor.h"
#include "models/passes/sequences/survey.h"
#include "models/text/forward.h"

typedef enum {
    HG_MEANS_NOTHING,
    HG_MEANS_TOKENS,
    HG_MEANS_PAST,    /* an input that holds earlier tokens */
    HG_MEANS_TURNING, /* linear in some tokens' values, by factors that vary with position. Not yet built */
    HG_MEANS_SCORES,
    HG_MEANS_WEIGHTS, /* the scores after their softmax */
} hg_meaning;

/* An attention, as far as it has been followed. */
typedef struct {
    hg_value_id q, k; /* the second graph's */
    int64_t heads, key_heads, depth;
    double scale;
    bool is_masked;
    hg_sight sight;
    const hg_node *layer;
} hg_scores;

typedef struct {
    hg_meaning meaning;
    hg_value_id id; /* in the second graph */
    hg_shape tail;  /* its axes after B and S */
    bool is_keys;   /* the first graph has joined it to a past or repeated its heads, so only an attention may use it */
    bool is_picked;
    hg_value_id unscaled; /* `id` is this times `scale` */
    double scale;
    hg_scores scores;
} hg_counterpart;

typedef struct {
    hg_survey *survey;
    const hg_graph *first;
    hg_sequence_kind kind;
    hg_editor editor;
    hg_counterpart *counterparts; /* for each value of the first graph */
    hg_value_id mask, positions;
    const hg_node *last_attention;
    bool picks_tokens; /* once that is behind us */
    size_t attention_count;
    struct hg_rotation *rotations;
    bool *is_open;          /* scratch, for each value of the first graph */
    const hg_node **region; /* and for each node */
    hg_error *err;
} hg_rewriter;

/* Fills `out`, which is zeroed but for its arena's budget. Finish it on failure too. */
HG_MUST_CHECK hg_status hg_rewrite_sequences(hg_survey *survey, hg_sequence_kind kind, hg_graph *out, hg_error *err);

/* The rest is for its parts. */

static inline hg_counterpart hg_counterpart_of(hg_value_id id, hg_shape tail) {
    return (hg_counterpart){HG_MEANS_TOKENS, id, tail, .unscaled = id, .scale = 1};
}

static inline bool hg_rewrite_has_tokens(const hg_rewriter *r, hg_value_id id) {
    return id != HG_NO_VALUE && r->survey->origins[id] == HG_FROM_TOKENS;
}

/* The counterpart of an operand, which must be tokens. A turning is built first. */
HG_MUST_CHECK hg_status hg_rewrite_tokens(hg_rewriter *r, hg_value_id id, hg_counterpart *out);
/* `id`, whose tail is `from`, with the tail `to`. */
hg_value_id hg_rewrite_reshape(hg_rewriter *r, hg_value_id id, const hg_shape *from, const hg_shape *to);
/* The same, with all of the tail in one axis. */
hg_value_id hg_rewrite_flatten(hg_rewriter *r, hg_value_id id, const hg_shape *from);
hg_value_id hg_rewrite_constant(hg_rewriter *r, hg_type type, double value);

/* Sets the counterparts of a node's outputs, if it works on each token alone. */
HG_MUST_CHECK hg_status hg_rewrite_tokenwise(hg_rewriter *r, const hg_node *node);
/* Likewise for a product of two operands with tokens, a FusedAttention, or any node that reads scores or weights. */
HG_MUST_CHECK hg_status hg_rewrite_attention(hg_rewriter *r, const hg_node *node);

/* Whether the node starts a turning or carries one on. */
bool hg_rewrite_turns(const hg_rewriter *r, const hg_node *node);
/* Makes a Rotary of a turning whose last axis but the tokens' is one head. */
HG_MUST_CHECK hg_status hg_rewrite_rotary(hg_rewriter *r, hg_value_id id);
