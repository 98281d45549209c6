#include "policy/solve/splits.h"

#include <math.h>
#include <stdlib.h>

enum { CPU = 0, QUICK_SHARE = 4 };

/* Of the time that the layer took where it was. The transfers that a move to the host brings count against it. */
static const double least_gain = 0.05;

typedef struct {
    size_t layer;
    uint32_t helpers;
    double before_ns, gain_ns;
} candidate;

/* A device may help in a precision only if the goal would let it have the whole layer. */
static bool is_allowed(const hg_costs *costs, const hg_goal *goal, size_t layer, hg_placement placement) {
    const hg_layer_cost *cost = hg_costs_layer(costs, HG_PHASE_PREFILL, layer, placement);
    if (!cost->is_possible || !cost->is_used) return false;
    if (!goal->error) return placement.precision == HG_PRECISION_F32;
    return isfinite(goal->error(goal->context, HG_PHASE_PREFILL, layer, placement));
}

static candidate consider(const hg_costs *costs, const hg_goal *goal, size_t layer, hg_placement placed) {
    candidate found = {layer, .before_ns = hg_costs_layer(costs, HG_PHASE_PREFILL, layer, placed)->cost.ns};
    uint32_t allowed = 0;
    for (size_t device = 0; device < hg_costs_device_count(costs); device++)
        if (is_allowed(costs, goal, layer, (hg_placement){device, placed.precision})) allowed |= 1u << device;
    if (!(allowed & 1u << CPU)) return found;
    const hg_cost split = hg_costs_split(costs, HG_PHASE_PREFILL, layer, placed.precision, allowed, &found.helpers);
    found.gain_ns = found.helpers ? found.before_ns - split.ns : 0;
    return found;
}

static int most_gain_first(const void *a, const void *b) {
    const candidate *first = a, *second = b;
    if (first->gain_ns != second->gain_ns) return first->gain_ns < second->gain_ns ? 1 : -1;
    return first->layer < second->layer ? -1 : 1;
}

static bool fits_memory(const hg_costs *costs, const hg_goal *goal, const hg_prediction *prediction) {
    for (size_t device = 0; goal->free_bytes && device < hg_costs_device_count(costs); device++)
        if (prediction->bytes[device] > (double)goal->free_bytes[device]) return false;
    return true;
}

static bool try_split(const hg_costs *costs, const hg_goal *goal, const candidate *tried, hg_solution *solution) {
    hg_plan *plan = &solution->plan;
    const hg_placement before = plan->layers[tried->layer];
    plan->layers[tried->layer].device = CPU;
    plan->helpers[tried->layer] = tried->helpers;
    const hg_prediction after = hg_costs_predict(costs, plan);
    if (after.is_possible && fits_memory(costs, goal, &after) &&
        after.total.ns < solution->cost.ns - least_gain * tried->before_ns) {
        solution->cost = after.total;
        return true;
    }
    plan->layers[tried->layer] = before;
    plan->helpers[tried->layer] = 0;
    return false;
}

static bool wants_speed(const hg_goal *goal, const hg_solution *solution) {
    return goal->objective == HG_LEAST_LATENCY || (goal->max_ns && solution->cost.ns > goal->max_ns);
}

static hg_status split_layers(const hg_costs *costs, const hg_goal *goal, hg_solution *solution, hg_arena *arena,
                              hg_error *err) {
    const size_t count = hg_costs_workload(costs)->layer_count;
    if (!wants_speed(goal, solution) || hg_costs_device_count(costs) == 1) return HG_OK;
    hg_plan *plan = &solution->plan;
    candidate *candidates = hg_arena_array(arena, count, sizeof *candidates, err);
    plan->helpers = hg_arena_array(arena, count, sizeof *plan->helpers, err);
    if (!candidates || !plan->helpers) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) candidates[i] = consider(costs, goal, i, plan->layers[i]);
    qsort(candidates, count, sizeof *candidates, most_gain_first);
    bool has_any = false;
    for (size_t i = 0; i < count && candidates[i].gain_ns > 0 && wants_speed(goal, solution); i++)
        has_any |= try_split(costs, goal, &candidates[i], solution);
    if (!has_any) plan->helpers = NULL;
    return HG_OK;
}

hg_status hg_solve_with_splits(const hg_costs *costs, const hg_goal *goal, size_t most, hg_arena *arena,
                               hg_solution **out, size_t *count, hg_error *err) {
    const size_t most_quick = goal->max_ns && hg_costs_device_count(costs) > 1 ? most / QUICK_SHARE : 0;
    hg_solution *whole = NULL, *quick = NULL;
    size_t whole_count = 0, quick_count = 0;
    hg_status status = hg_solve_frontier(costs, goal, most - most_quick, arena, &whole, &whole_count, err);
    if (status != HG_NOT_FOUND) HG_TRY(status);
    /* The limit may have shut out the plans of least error, which splits could let in. */
    if (most_quick && (!whole_count || whole->error > 0)) {
        hg_goal unlimited = *goal;
        unlimited.objective = HG_LEAST_LATENCY;
        unlimited.max_ns = 0;
        status = hg_solve_frontier(costs, &unlimited, most_quick, arena, &quick, &quick_count, err);
        if (status != HG_NOT_FOUND) HG_TRY(status);
    }
    *count = 0;
    *out = hg_arena_array(arena, quick_count + whole_count, sizeof **out, err);
    if (!*out) return HG_NO_MEMORY;
    for (size_t i = 0; i < quick_count && (!whole_count || quick[i].error < whole->error); i++) {
        HG_TRY(split_layers(costs, goal, &quick[i], arena, err));
        if (quick[i].cost.ns <= goal->max_ns) (*out)[(*count)++] = quick[i];
    }
    for (size_t i = 0; i < whole_count; i++) {
        HG_TRY(split_layers(costs, goal, &whole[i], arena, err));
        (*out)[(*count)++] = whole[i];
    }
    return *count ? HG_OK : hg_fail(err, HG_NOT_FOUND, "no plan keeps the limits on error, time and memory");
}
