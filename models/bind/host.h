/* Rare operators run as plain functions on the CPU: see hg_host_step in gemm/step.h. */
#pragma once

#include "base/pulse.h"
#include "models/bind/lowering.h"

/* A unit that costs more would keep others waiting. */
enum { HG_LONG_UNIT_COST = 1 << 28 };

/* `parameters` is copied, so it may hold no address of the trace's. A table goes in as a known input. */
typedef struct {
    hg_host_function *function;
    const void *parameters;
    size_t parameter_bytes;
    int64_t units, unit_cost; /* both count as 1 if they are 0 */
    size_t thread_bytes;
    bool varies; /* from run to run, so it is never folded */
    hg_view in[HG_STEP_INPUTS];
    bool takes_pulse; /* the function spends on one, if its units are long enough to get it */
} hg_host_call;

/* The inputs are made dense and row-major first. `target` is so already, and may have been written by this node. */
HG_MUST_CHECK hg_status hg_emit_host_into(hg_lowering *at, const hg_host_call *call, const hg_view *target);
/* Into a new view. */
HG_MUST_CHECK hg_status hg_emit_host(hg_lowering *at, const hg_host_call *call, hg_type type, const hg_shape *shape,
                                     hg_view *out);
