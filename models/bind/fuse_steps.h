/* Fewer passes over memory, with the same bits. */
#pragma once

#include "models/bind/trace.h"

/* Widens 16-bit activations (models/bind/widen.h). Then marks as dead the steps that no output needs, moves residuals
 * and activations into the GEMM before them, and joins chains of maps. Leaves each buffer's `reader_count` right. */
void hg_trace_fuse(hg_trace *trace);

/* Where a map gates one half of a layer's outputs by the other, makes the two one step, if `accepts` takes that step.
 * Only a device can say, so this follows placing. */
typedef bool hg_step_judge(const void *context, hg_traced *fused);
void hg_trace_fuse_gates(hg_trace *trace, hg_step_judge *accepts, const void *context);
