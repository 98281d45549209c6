/* Compares two ways to run a short prompt, on the host and without the model's weights. Each layer with weights gives
 * the same noise in both, and each must get the same input in both. So the outputs agree whatever the weights are, and
 * no rounding builds up from layer to layer to hide a fault. */
#pragma once

#include "models/passes/sequences/survey.h"

enum { HG_CHECKED_TOKENS = 4 };

/* Runs the surveyed graph on the prompt's first `prefix` tokens, and with `steps` on the rest after their presents.
 * `whole` runs all of the prompt at once: it is that graph, or one that shares its layers and static values.
 * If they differ, `agrees` is false and `err` says where. */
HG_MUST_CHECK hg_status hg_check_prompt(const hg_survey *survey, int64_t prefix, bool steps, const hg_graph *whole,
                                        bool *agrees, hg_error *err);

/* Whether the node takes rows of a static table by the tokens' ids or types. */
bool hg_looks_up_tokens(const hg_survey *survey, const hg_node *node);
