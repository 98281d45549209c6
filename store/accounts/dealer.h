/* Deals a whole number out by weights, one part at a time. Each part is within one of its true value, and once the
 * weights add up to `whole`, the parts add up to `amount` exactly. */
#pragma once

#include "base/compiler.h"

/* Start with the first two fields. With a `whole` of 0 every part is 0. */
typedef struct {
    uint64_t amount, whole;
    uint64_t weight_so_far, dealt;
} hg_dealer;

static inline int64_t hg_deal(hg_dealer *dealer, uint64_t weight) {
    if (!dealer->whole) return 0;
    uint64_t before = dealer->dealt;
    dealer->weight_so_far += weight;
    dealer->dealt = ((unsigned __int128)dealer->amount * dealer->weight_so_far + dealer->whole / 2) / dealer->whole;
    return (int64_t)(dealer->dealt - before);
}
