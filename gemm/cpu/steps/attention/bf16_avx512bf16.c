#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/steps/attention/bf16_words.h"

#include "gemm/cpu/steps/attention/panels.h"

void hg_attend_bf16_avx512bf16(const hg_attention_task *task) { attend_in_panels(task); }
