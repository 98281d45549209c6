/* Putting elements of any type in order. */
#pragma once

#include <math.h>
#include <string.h>

#include "base/pulse.h"
#include "gemm/reference.h"

typedef struct {
    uint64_t key;
    int64_t index;
} hg_ranked;

/* Keys rise as the numbers do. The two zeros have one key, and every NaN has the highest. */
static inline uint64_t hg_real_key(double x) {
    const double plain = x + 0.0;
    int64_t bits;
    memcpy(&bits, &plain, sizeof bits);
    return isnan(x) ? UINT64_MAX : (uint64_t)(bits ^ (bits >> 63 | INT64_MIN));
}

static inline uint64_t hg_element_key(const hg_operand *x, int64_t at) {
    if (hg_type_is_float(x->type)) return hg_real_key(hg_reference_real(x, at));
    return (uint64_t)(hg_reference_integer(x, at) ^ (x->type == HG_U64 ? 0 : INT64_MIN));
}

/* By rising key, and stable. `items` has room for twice the count. If the pulse stops, they stay in some order. */
void hg_ranked_sort(hg_ranked *items, int64_t count, hg_pulse *pulse);

/* Elements at even distances. With `wants_largest` their keys are complemented, so the best have the lowest. */
typedef struct {
    const hg_operand *x;
    int64_t start, stride, length;
    bool wants_largest;
    uint64_t bar; /* higher keys take no part */
    hg_pulse *pulse;
} hg_contest;

/* Sorts the best k, at least one, into `out`, and returns how many there are. It needs room for four times k, or for
 * twice the length if that is less. Of equal elements the first wins. */
int64_t hg_rank_best(const hg_contest *contest, int64_t k, hg_ranked *out);

/* How many of the sorted items have a lower key. */
int64_t hg_ranked_search(const hg_ranked *items, int64_t count, uint64_t key);
