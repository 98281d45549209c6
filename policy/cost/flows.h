/* Tensors that a plan may have to move. As in a schedule, a tensor goes from card to card through the host, and to each
 * device once, however many steps read it there. */
#pragma once

#include "policy/cost/table.h"
#include "policy/cost/workload.h"

/* A step that writes or reads the tensor. It runs on its layer's device if that is in the set, or else on the CPU. */
typedef struct {
    int32_t layer;
    uint32_t devices;
} hg_flow_end;

typedef struct {
    hg_phase phase;
    size_t end_count;
    hg_flow_end *ends;            /* the writer, and then the readers */
    hg_cost *uploads, *downloads; /* for each device, and for all runs of a request */
} hg_flow;

typedef struct {
    size_t count;
    hg_flow *flows;
} hg_flows;

/* The devices that hold a tensor; or while its writer is not placed, HG_UNWRITTEN and those that will need it. */
typedef uint32_t hg_holders;
enum { HG_UNWRITTEN = 1 << HG_MAX_DEVICES };

/* `tables` are as for hg_costs_create. */
HG_MUST_CHECK hg_status hg_flows_list(const hg_workload *workload, const hg_cost_table *const *tables,
                                      size_t device_count, hg_arena *arena, hg_flows *out, hg_error *err);

/* Places the layer of one end, in any order of ends, and adds what that moves to `cost`. */
hg_holders hg_flow_place(const hg_flow *flow, size_t end, size_t layer_device, hg_holders holders, hg_cost *cost);

/* Of a card's step or transfer, with the thread that waits for it. */
hg_cost hg_cost_with_host(hg_cost cost, const hg_cost_table *host);
