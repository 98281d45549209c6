#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"

enum { WORD_ELEMENTS = 2, PANEL_VECTORS = 3 };

static HG_INLINE vf add_word_products(vf a, vf b, vf sums) {
    return add_integers(sums, (vf)_mm512_madd_epi16((__m512i)a, (__m512i)b));
}

#include "gemm/cpu/steps/attention/fixed_words.h"

#include "gemm/cpu/steps/attention/panels.h"

void hg_attend_pairs_avx512(const hg_attention_task *task) { attend_in_panels(task); }
