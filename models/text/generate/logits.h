/* Passes over one row of logits. */
#pragma once

#include "models/text/generate/sequence.h"

/* Stands for a probability of zero, as JSON has no infinity. */
#define HG_LEAST_LOGPROB (-9999.0f)

/* NaN if any is. */
float hg_logits_largest(const float *logits, size_t count);
/* The first index from `first` on whose value is at least `floor`, or `count`. */
size_t hg_logits_find(const float *logits, size_t first, size_t count, float floor);
/* Writes exp((logit - largest) * factor) for each, and returns the sum. */
double hg_logits_weigh(const float *logits, size_t count, float largest, float factor, float *weights);
/* The `wanted` largest, best first, and of equal ones the lowest id first. There are at least so many. */
void hg_logits_top(const float *logits, size_t count, int wanted, hg_token_value *out);
