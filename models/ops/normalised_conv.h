/* The operator NormalisedConv, which only the passes make. */
#pragma once

#include "models/bind/lowering.h"

/* All but x are static. The weights are [outputs][channels][taps], with at most HG_DEEPEST_NORMALISED to an output.
 * The scale and the shift stand where a Conv has its weights and its bias, and have their ranks. */
enum { HG_NORMALISED_X, HG_NORMALISED_SCALE, HG_NORMALISED_SHIFT, HG_NORMALISED_WEIGHTS, HG_NORMALISED_INPUTS };
enum { HG_DEEPEST_NORMALISED = 32 };

HG_MUST_CHECK hg_status hg_lower_normalised_conv(hg_lowering *at);
