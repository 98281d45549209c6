#pragma once

#include "base/tensor.h"

/* The least and the greatest of an integer type that QuantizeLinear can give. False for any other. */
bool hg_quantised_range(hg_type type, int *low, int *high);
