/* Leaves out the rows that nothing reads, as when a classifier takes one token of an encoder's last block. */
#pragma once

#include "models/bind/trace.h"

/* For a fused trace. No buffer changes its size or layout. */
HG_MUST_CHECK hg_status hg_trace_skip_unread_rows(hg_trace *trace, hg_error *err);
