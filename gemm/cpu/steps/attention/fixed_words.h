/* Words of four bytes, or of two 16-bit whole numbers. f32_words.h says what each function does. Define WORD_ELEMENTS,
 * PANEL_VECTORS and add_word_products first. */
#pragma once

#include <math.h>

#include "gemm/cpu/gemm/words.h"
#include "gemm/cpu/steps/attention/task.h"

enum { WEIGHT_DEGREE = WORD_ELEMENTS == 4 ? 2 : 3, ELEMENT_BITS = 32 / WORD_ELEMENTS };

/* Keys and weights reach twice as far as that, since they have no sign. */
static HG_INLINE float fixed_reach(int64_t terms) {
    return fminf(floorf(sqrtf(0x1p30f / (float)terms)) - 1, WORD_ELEMENTS == 4 ? INT8_MAX : INT16_MAX / 2);
}

static HG_INLINE vbits as_elements(vf x) { return (vbits)(x + HG_ROUNDER); }

static HG_INLINE vf words_across(const vf *parts, const bool are_signed) {
    const uint32_t mask = (1u << ELEMENT_BITS) - 1;
    vbits words = as_elements(parts[0]) & mask;
    /* Adding 2^23 leaves only bits that the shift removes. */
    HG_UNROLL for (int i = 1; i < WORD_ELEMENTS; i++) {
        words |= (are_signed ? as_elements(parts[i]) & mask : (vbits)(parts[i] + 0x1p23f)) << i * ELEMENT_BITS;
    }
    return (vf)words;
}
