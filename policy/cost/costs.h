/* What a workload costs under any plan, from the devices' tables. All is for one typical request. */
#pragma once

#include "models/runner.h"
#include "policy/cost/flows.h"

typedef struct hg_costs hg_costs;

static inline bool hg_placements_equal(hg_placement a, hg_placement b) {
    return a.device == b.device && a.precision == b.precision;
}

/* A layer in one phase and placement, with the steps that follow it but with no transfers. */
typedef struct {
    bool is_possible;
    bool is_used; /* the phase runs the layer itself */
    bool is_memory_bound;
    hg_precision runs_in; /* placements on a device that run in the same precision are the same */
    hg_cost cost;
    hg_cost own;       /* without the steps that follow */
    double bytes;      /* that it keeps on the device */
    bool is_divisible; /* its rows can be shared out. Only then are the next two set */
    hg_cost start;     /* the part of `own` that does not grow with them */
    hg_cost carrying;  /* of its input from the host, and of its output back */
} hg_layer_cost;

typedef struct {
    bool is_possible; /* each device can run the layers that it is given */
    hg_cost total, phases[HG_PHASE_COUNT];
    hg_cost transfers; /* their part of the total */
    double bytes[HG_MAX_DEVICES];
} hg_prediction;

/* `tables` has one for each device of the list, with the workload's kinds measured. A card's may be NULL, and then it
 * gets no layer. The result lives in `arena`, borrows the workload and the tables, and is safe from any thread. It does
 * not follow later corrections. */
HG_MUST_CHECK hg_status hg_costs_create(const hg_workload *workload, const hg_cost_table *const *tables,
                                        size_t device_count, hg_arena *arena, hg_costs **out, hg_error *err);

const hg_layer_cost *hg_costs_layer(const hg_costs *costs, hg_phase phase, size_t layer, hg_placement placement);
hg_prediction hg_costs_predict(const hg_costs *costs, const hg_plan *plan);

/* What a layer on the CPU, with the steps that follow it, costs when it has these helpers. `used` gets those of them
 * that would have any rows. */
hg_cost hg_costs_split(const hg_costs *costs, hg_phase phase, size_t layer, hg_precision precision, uint32_t helpers,
                       uint32_t *used);

const hg_workload *hg_costs_workload(const hg_costs *costs);
size_t hg_costs_device_count(const hg_costs *costs);
const hg_flows *hg_costs_flows(const hg_costs *costs);
/* What a layer keeps on the device of each phase. Phases that are placed alike share their weights. */
void hg_costs_layer_bytes(const hg_costs *costs, size_t layer, const hg_placement placements[HG_PHASE_COUNT],
                          double bytes[HG_PHASE_COUNT]);

/* Corrects the host's table from a profile of one of the phase's runs. Layers of one shape and precision count as one
 * timing. It stops where the profile's layers are not the workload's. */
void hg_costs_correct(hg_cost_table *host, const hg_workload *workload, hg_phase phase, const hg_plan *plan,
                      const hg_step_report *reports, size_t count);
