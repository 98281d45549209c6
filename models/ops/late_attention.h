/* Finds an attention among the traced steps. The rule at load knows no shapes, so it misses those whose scores are
 * reshaped or measured on their way. Whether one is found does not depend on the size of the batch. */
#pragma once

#include "models/bind/lowering.h"

/* For a MatMul. If its first input is a softmax of scores, gives its output by one step, and leaves the steps that made
 * the scores to any other reader. Otherwise it gives no output. */
HG_MUST_CHECK hg_status hg_emit_late_attention(hg_lowering *at);
