/* A trace is the graph lowered for one set of input shapes: a list of steps over views, with no device or address yet.
 * The shape arithmetic is done on the way. Each buffer is written by one node only. */
#pragma once

#include "gemm/step.h"
#include "models/bind/packing.h"

/* Static values and results up to this size are worked out on the host. */
enum { HG_SMALL_ELEMENTS = 1024 };

/* A map's views all have the output's shape. The other kinds' views have the strides that gemm/step.h asks for. */
typedef struct hg_traced {
    hg_step step; /* but for its operands, and a map's shape */
    hg_view in[HG_STEP_INPUTS], out;
    const hg_node *node;
    bool is_packed, is_dead;
    int slice_steps;         /* if above zero, it does for more images what the step so many before it did */
    size_t device;           /* the schedule's */
    struct hg_site *scratch; /* likewise */
    struct hg_traced *previous, *next;
} hg_traced;

/* The cache that the step uses, or NULL. */
static inline hg_buffer *hg_traced_state(const hg_traced *traced) {
    return traced->step.kind == HG_STEP_SELF_ATTENTION ? traced->in[HG_SELF_CACHE].buffer : NULL;
}

/* Which nodes are computed at once, if their inputs are known. */
typedef enum {
    /* Small ones that give the same bits on any device: whether a result is small depends on the batch. */
    HG_FOLD_EXACT,
    HG_FOLD_SMALL,
    HG_FOLD_ALL,
} hg_folding;

/* What one node made for all others like it, such as an attention's mask. */
typedef struct hg_shared_view {
    const hg_node *node;
    hg_view view;
    struct hg_shared_view *next;
} hg_shared_view;

/* Ready when zeroed but for the graph and the arena's budget. Finishing the arena frees it all. */
typedef struct {
    const hg_graph *graph;
    const hg_packing *packing;    /* or NULL */
    const hg_packed *const *tied; /* NULL, or for each value: the packed layer that stands in for that table */
    hg_arena arena;
    const hg_packed *const *layers; /* NULL, or for each layer: its weights, as the engine packed them */
    struct hg_pulse *pulse;         /* or NULL: for operators that work long while they are lowered */
    hg_traced *first, *last, *spare;
    hg_shared_view *shared;

    /* From hg_trace_graph: */
    hg_view *values;
    uint32_t *kept_rows; /* for each node: see hg_lowering */
    hg_view *outputs;    /* each is dense and row-major, in a buffer of its own that steps write */
    size_t output_count; /* with a `packing`: its taps, [rows, depth] each, and then the first output if it is wanted */
    hg_view packed[HG_PACKED_INPUTS];
} hg_trace;

static inline size_t hg_input_count(const hg_graph *graph, const hg_packing *packing) {
    return graph->input_count + (packing ? HG_PACKED_INPUTS : 0);
}

/* Takes hg_input_count inputs, and reads the elements of only those that feed shapes. What only a walk can do is
 * HG_UNSUPPORTED. */
HG_MUST_CHECK hg_status hg_trace_graph(hg_trace *trace, const hg_tensor *inputs, hg_error *err);

/* Lowers one node. `values` has a view for each value of the graph: it reads the inputs' and sets the outputs'. */
HG_MUST_CHECK hg_status hg_trace_node(hg_trace *trace, const hg_node *node, hg_folding folding, hg_view *values,
                                      uint32_t *kept_rows, hg_error *err);

/* Lowers node `*index` with the trace's own `values`, and moves on to the next that is to be traced, past any branch
 * that is not taken. */
HG_MUST_CHECK hg_status hg_trace_advance(hg_trace *trace, size_t *index, hg_folding folding, hg_error *err);
/* Makes the view one that can be among the `outputs`, by a copy of that name if need be. */
HG_MUST_CHECK hg_status hg_trace_fetch(hg_trace *trace, const char *name, hg_view *view, hg_error *err);

/* Computes one step whose inputs are known, and takes it off the list. */
HG_MUST_CHECK hg_status hg_trace_compute(hg_trace *trace, hg_traced *traced, hg_error *err);
/* Computes the steps that follow `before`, all or none, and takes them off the list. NULL stands before the first. */
HG_MUST_CHECK hg_status hg_trace_fold(hg_trace *trace, hg_traced *before, hg_folding folding, hg_error *err);

/* Whether binding sees a static value's elements. If not, the engine holds them. */
bool hg_static_is_known(const hg_value *value);
HG_MUST_CHECK hg_status hg_trace_static(hg_trace *trace, hg_value_id id, hg_view *out, hg_error *err);

/* A dense view of a new buffer that is like `buffer`, and holds as many elements as the shape. */
HG_MUST_CHECK hg_status hg_trace_buffer(hg_trace *trace, hg_buffer buffer, const hg_shape *shape, hg_order order,
                                        hg_view *out, hg_error *err);

/* The step for a device, given where each buffer starts: the inputs' and then the output's. With NULL `starts` it has
 * no real addresses. */
hg_step hg_traced_resolve(const hg_traced *traced, void *const *starts);
