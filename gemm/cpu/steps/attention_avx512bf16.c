#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/steps/bf16_words.h"

#include "gemm/cpu/steps/attention_kernel.h"

void hg_attend_bf16(const hg_attention_task *task) { attend(task); }
