/* The inputs of a language model's ONNX export, known by the names that exporters agree on. */
#pragma once

#include "models/graph/graph.h"

typedef enum { HG_PORT_TOKENS, HG_PORT_MASK, HG_PORT_TYPES, HG_PORT_POSITIONS, HG_PORT_PAST } hg_port_role;

typedef struct {
    hg_port_role role;
    /* A past's: */
    int token_axis; /* or -1 if its size is fixed */
    int present;    /* the output that continues it, or -1 */
} hg_token_port;

typedef struct {
    hg_token_port *inputs; /* one for each of the graph's */
    bool has_past;
    bool continues;       /* a run can start from the presents of the one before */
    bool takes_one_token; /* in each run */
    /* A past may leave one more size free, such as that of a head. Then this is above zero, and is to be found. */
    int64_t hidden_size;
} hg_token_ports;

/* Leaves `out->inputs` NULL unless the graph takes token ids, and nothing that does not follow from them. */
HG_MUST_CHECK hg_status hg_token_ports_find(const hg_graph *graph, hg_arena *arena, hg_token_ports *out, hg_error *err);

/* Tokens of one sequence, after `past` others. */
typedef struct {
    const int32_t *tokens;
    const uint8_t *type_ids; /* or NULL for zeros */
    int64_t past, count;
} hg_token_run;

/* The graph's inputs for that run, in `arena`. A past that holds tokens is left without `data`. */
HG_MUST_CHECK hg_status hg_token_inputs(const hg_graph *graph, const hg_token_ports *ports, const hg_token_run *run,
                                        hg_arena *arena, hg_tensor **out, hg_error *err);
/* Of input number `index`, which is a past, when it holds `tokens`. */
hg_shape hg_past_shape(const hg_graph *graph, const hg_token_ports *ports, size_t index, int64_t tokens);
