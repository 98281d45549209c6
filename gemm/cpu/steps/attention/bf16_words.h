/* Words of two bf16 elements, on AVX-512 BF16. f32_words.h says what each function does. */
#pragma once

#include "gemm/cpu/gemm/words.h"
#include "gemm/cpu/steps/attention/task.h"

enum { WORD_ELEMENTS = 2, PANEL_VECTORS = 3, WEIGHT_DEGREE = 3 };

static HG_INLINE float fixed_reach(int64_t terms) {
    (void)terms;
    return 0;
}

static HG_INLINE vf add_word_products(vf a, vf b, vf sums) { return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b); }
static HG_INLINE vbits as_elements(vf x) { return round_to_bf16(x); }

static HG_INLINE vf words_across(const vf *parts, const bool are_signed) {
    (void)are_signed;
    const vbits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vf)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + VF_LANES) << 16),
                                        (__m512i)_mm512_cvtne2ps_pbh(parts[1], parts[0]));
}
