/* The inner loop of host functions that sum weighted rows. */
#pragma once

#include <stdint.h>

static inline void hg_row_add(float *restrict to, const float *restrict from, float factor, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] += from[i] * factor;
}
