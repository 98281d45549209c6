/* The ceiling that a kernel is judged against. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

/* Operations a second, a multiply-add being two, with every thread doing the kernel's arithmetic on registers alone:
 * the best of many short trials. It takes about a tenth of a second. */
double hg_kernel_measure_peak(const hg_kernel *kernel, hg_pool *pool);
