/* What a running block offers to the warp-level operations. */
#pragma once

#include <vector>

#include "tests/gemm/cuda/standin/kernel.h"

namespace standin {

enum { LANES = 32 };

/* Waits for the lanes of `mask` that have not exited. The last to come calls `combine` once, with the `operands` of
 * each, and NULL for those that take no part. */
using warp_operation = void (*)(void *const operands[LANES]);
void meet_warp(unsigned mask, warp_operation combine, void *operands);

/* A copy to shared memory that has begun. Without a destination it closes a group. */
struct async_copy {
    void *to;
    const void *from;
    int bytes;
};
std::vector<async_copy> &copies_of_thread();

} // namespace standin
