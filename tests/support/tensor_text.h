/* Tensors for tests, from a short text:
 *
 *     3   0.5   [0,-1]   [1.0,2]     a scalar or a vector: FP32 if any number has a point, and otherwise INT64
 *     INT32[2,2]{1,2,3,4}            any type and shape; one value fills it, and `nan` and `inf` are numbers
 *     FP32[8,4]~0.5                  uniform in -0.5 to 0.5
 *     INT64[1,7]~(0,100)             uniform in 0 to 100; integers stay below the upper end
 */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"

/* Random values follow from `seed` alone. A mistake in the text aborts. */
hg_tensor test_tensor(hg_arena *arena, uint64_t seed, const char *format, ...) HG_PRINTF(3, 4);

static inline double test_tensor_value(const hg_tensor *tensor, int64_t index) {
    return hg_tensor_value(tensor, index);
}
/* The L2 norm of the difference over that of `expected`; infinite if types or shapes differ, or only one has a NaN. */
double test_tensor_error(const hg_tensor *actual, const hg_tensor *expected);
