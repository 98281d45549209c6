/* What each architecture tells of its CPU, in its own way. */
#pragma once

#include "gemm/cpu/features.h"

/* Fills `features`, with those among `wanted` that the CPU and the system allow, and the caches' sizes, or 0. */
hg_cpu hg_cpu_probe(unsigned wanted);
