/* A graph of 16-bit reals computes in f32 anyway, so rounding between its operators would only cost time. */
#pragma once

#include "models/bind/trace.h"

/* Whether the file itself asks for this step's change of type. */
bool hg_traced_is_cast(const hg_traced *traced);

/* Keeps in f32 what passes between steps, and leaves the copies that widened or narrowed it with no reader. Outputs,
 * and what a Cast gives, are still rounded. */
void hg_trace_widen(hg_trace *trace);
