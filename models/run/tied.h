/* Tables of embeddings that are also a layer's weights, and so need not be held twice. */
#pragma once

#include "models/run/parts.h"

/* The packed layer whose outputs are the rows of this static value, if nothing else reads it but to look rows up.
 * Otherwise -1. */
int32_t hg_tied_layer(const hg_model *model, hg_value_id table);
/* The Scaled that makes a table which is only looked up, or NULL. */
const hg_node *hg_given_table_source(const hg_model *model, hg_value_id table);
