/* What each architecture tells of its CPU, in its own way. */
#pragma once

#include "gemm/cpu/features.h"

/* Fills `features`, and `l2_bytes` if it is known. An extension's bit counts only beside that of the set it extends. */
hg_cpu hg_cpu_probe(void);
