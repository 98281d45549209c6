/* One made-up run of a language model's graph: the shapes of all its values, and on demand their elements, which the
 * reference works out on the host. No layer's weights are ever read. */
#pragma once

#include "models/passes/sequences/ports.h"
#include "models/passes/statics.h"

typedef struct {
    const hg_graph *graph;
    const hg_token_ports *ports;
    int64_t past, count; /* tokens before the run, and in it */
    hg_tensor *inputs;
    hg_trace trace;      /* as a binding's */
    hg_statics elements; /* a view that is set here stands for its value, whatever the graph says */
} hg_probe;

/* A token's id follows from its position, so that probes agree where they overlap. Finish it on failure too. */
HG_MUST_CHECK hg_status hg_probe_init(hg_probe *probe, const hg_graph *graph, const hg_token_ports *ports, int64_t past,
                                      int64_t count, hg_error *err);
/* Accepts a zeroed one. */
void hg_probe_fini(hg_probe *probe);

/* Of a value that is not static. */
static inline const hg_view *hg_probe_traced(const hg_probe *probe, hg_value_id id) { return &probe->trace.values[id]; }

/* A known view of the value. HG_UNSUPPORTED if it depends on one that has no elements. */
HG_MUST_CHECK hg_status hg_probe_view(hg_probe *probe, hg_value_id id, hg_view *out, hg_error *err);
/* Gives the value the elements that `fill` makes up for each row-major index. */
typedef float hg_probe_filler(const void *context, int64_t index);
HG_MUST_CHECK hg_status hg_probe_fill(hg_probe *probe, hg_value_id id, hg_probe_filler *fill, const void *context,
                                      hg_error *err);
/* Stands for weights' work: between -1 and 1, and exact in f16. */
float hg_probe_noise(int64_t source, int64_t index);
