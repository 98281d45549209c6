/* How far one output is from the exact one. Each gives infinity if the other output has a NaN. */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"
#include "policy/budget.h"

/* Of two tensors of one type, along their last axis where the measure has one. One score alone is the log-odds of two
 * classes, and gets the most that so large a change could diverge. For tensors that are not floats, it is the share of
 * elements that differ. Infinity if the shapes differ. */
double hg_measure_tensors(hg_measure measure, bool are_probabilities, const hg_tensor *exact, const hg_tensor *other);

typedef struct {
    int32_t id;
    float logit;
} hg_kept_logit;

/* A row of logits in a few kilobytes, however wide it is: its likely tokens, the mass of the rest, and draws from the
 * rest by their probability. The KL divergence from it is exact but for the part within the rest, which the draws
 * estimate. */
typedef struct {
    size_t likely_count, drawn_count;
    const hg_kept_logit *kept; /* the likely ones, and then the draws */
    double log_total, log_rest;
} hg_score_row;

/* Both overwrite `logits`, and the `count` floats of `spare`. Keeping is HG_INVALID if the row is no distribution. */
HG_MUST_CHECK hg_status hg_score_row_keep(float *logits, size_t count, float *spare, hg_arena *arena, hg_score_row *out,
                                          hg_error *err);
double hg_score_row_divergence(const hg_score_row *exact, float *logits, size_t count, float *spare);
