/* Works out static values on the host, reading their constants from the model's files. */
#pragma once

#include "models/bind/trace.h"

typedef struct {
    hg_trace trace; /* holds the elements */
    hg_arena tables;
    hg_view *views;
    hg_value_id *stack, *done;
    size_t done_count;
} hg_statics;

/* Finish it on failure too. */
HG_MUST_CHECK hg_status hg_statics_init(hg_statics *statics, const hg_graph *graph, hg_error *err);
void hg_statics_fini(hg_statics *statics);

/* A known view of a static value, in whatever layout comes for free. It lasts until the next `clear`. */
HG_MUST_CHECK hg_status hg_statics_view(hg_statics *statics, hg_value_id id, hg_view *out, hg_error *err);
/* The same, but dense, row-major and of `type`. */
HG_MUST_CHECK hg_status hg_statics_tensor(hg_statics *statics, hg_value_id id, hg_type type, hg_tensor *out,
                                          hg_error *err);
void hg_statics_clear(hg_statics *statics);

/* A known view as a dense row-major tensor of `type`, which may share its memory. */
HG_MUST_CHECK hg_status hg_known_tensor(hg_trace *trace, const hg_view *view, hg_type type, hg_tensor *out,
                                        hg_error *err);
