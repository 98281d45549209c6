/* What the executors of this folder share: dividing work among threads, and the slots that most leave empty. */
#pragma once

#include "gemm/cpu/executor.h"

typedef void hg_range_work(const void *context, int64_t first, int64_t end, int thread);

/* Covers the units below `count` with ranges, on several threads if that pays. `unit_cost` is roughly in the time of
 * copying one float within the cache. Where the ranges end must not affect the result. */
void hg_cpu_split(const hg_cpu *cpu, int64_t count, int64_t unit_cost, hg_range_work *work, const void *context);

/* Fails with HG_BUSY if a pause within this step has cancelled the run. */
HG_MUST_CHECK hg_status hg_cpu_check_wanted(const hg_cpu *cpu, hg_error *err);
/* A split for work that can far exceed its tensors. Once the run is cancelled it begins no range, and fails likewise.
 */
HG_MUST_CHECK hg_status hg_cpu_split_while_wanted(const hg_cpu *cpu, int64_t count, int64_t unit_cost,
                                                  hg_range_work *work, const void *context, hg_error *err);

bool hg_cpu_supports_any(const hg_cpu *cpu, const hg_step *step);
/* Whether every real operand is HG_F32. */
bool hg_cpu_supports_f32(const hg_cpu *cpu, const hg_step *step);
size_t hg_cpu_no_scratch(const hg_cpu *cpu, const hg_step *step);
hg_status hg_cpu_no_state(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err);
