/* Applies a plan to a trace. */
#pragma once

#include "models/bind/trace.h"
#include "models/engine.h"

/* Gives each live step its device, precision and packed weights, and each computed buffer its device. Where a device
 * gains by it, buffers between 16-bit layers become 16-bit too. */
HG_MUST_CHECK hg_status hg_trace_place(hg_trace *trace, const hg_engine *engine, hg_error *err);
