/* The operands of attention's products are 32-bit words. Here a word is a float; the other *_words.h define the same
 * names. Include a vec header first. */
#pragma once

#include "gemm/cpu/steps/attention/task.h"

/* A panel has so many vectors of queries, and a weight comes from a polynomial of that degree. */
enum { WORD_ELEMENTS = 1, PANEL_VECTORS = 3, WEIGHT_DEGREE = 5 };

/* In fixed point, the size of the largest whole number in a sum of `terms` products; otherwise zero. */
static HG_INLINE float fixed_reach(int64_t terms) {
    (void)terms;
    return 0;
}

/* Adds to each lane the products of its two words' elements. In fixed point, keys and weights are never negative. */
static HG_INLINE vf add_word_products(vf keys_or_weights, vf others, vf sums) {
    return vf_fma(keys_or_weights, others, sums);
}

/* Each lane as an element, in its lowest bits. */
static HG_INLINE vbits as_elements(vf x) { return (vbits)x; }

/* Words of the elements in the same lane of WORD_ELEMENTS vectors. */
static HG_INLINE vf words_across(const vf *parts, const bool are_signed) {
    (void)are_signed;
    return parts[0];
}
