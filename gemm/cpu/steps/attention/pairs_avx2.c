#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/assembly.h"

/* A third vector of queries would leave no register for the products. */
enum { WORD_ELEMENTS = 2, PANEL_VECTORS = 2 };

static HG_INLINE vf add_word_products(vf a, vf b, vf sums) {
    return add_integers(sums, (vf)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}

#include "gemm/cpu/steps/attention/fixed_words.h"

#include "gemm/cpu/steps/attention/panels.h"

void hg_attend_pairs_avx2(const hg_attention_task *task) { attend_in_panels(task); }
