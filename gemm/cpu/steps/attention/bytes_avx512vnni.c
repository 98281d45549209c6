#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"

enum { WORD_ELEMENTS = 4, PANEL_VECTORS = 3 };

static HG_INLINE vf add_word_products(vf a, vf b, vf sums) { return multiply_add_bytes(a, b, sums); }

#include "gemm/cpu/steps/attention/fixed_words.h"

#include "gemm/cpu/steps/attention/short_scores.h"

#include "gemm/cpu/steps/attention/panels.h"

void hg_attend_bytes_avx512vnni(const hg_attention_task *task) { attend_in_panels(task); }
