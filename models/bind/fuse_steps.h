/* Fewer passes over memory, with the same bits. */
#pragma once

#include "models/bind/trace.h"

/* Marks as dead the steps that no output needs, moves residuals and activations into the GEMM before them, and joins
 * chains of maps. Leaves each buffer's `reader_count` right. */
void hg_trace_fuse(hg_trace *trace);
