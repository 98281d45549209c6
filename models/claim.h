/* How a job stands among others that want the same cache or slots. Zeroed, all have one owner and take every step. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const void *owner; /* what is scarce is shared out among owners */
    double weight;     /* the owner's; 0 stands for 1 */
    bool sits_out;     /* of the steps that begin from now on; a job of a paused step must */
} hg_claim;

/* What it means for the owner to hold so much. Room is taken only from an owner whose load would stay the higher. */
static inline double hg_claim_load(const hg_claim *claim, size_t held) {
    return (double)held / (claim->weight > 0 ? claim->weight : 1);
}
