#include "policy/solve/problem.h"

#include <math.h>
#include <string.h>

enum { CPU = 0, SITE_OPTIONS = HG_PRECISION_COUNT * HG_PRECISION_COUNT };

/* Lists one layer's options. It only counts them while the problem has no room for any. */
typedef struct {
    hg_problem *problem;
    const hg_goal *goal;
    size_t layer;
    bool is_used[HG_PHASE_COUNT];
    double errors[HG_PHASE_COUNT][HG_MAX_DEVICES][HG_PRECISION_COUNT]; /* infinite where it may not be placed */
    size_t count;                                                      /* of the site that is being listed */
    hg_option options[SITE_OPTIONS];
} lister;

static double error_of(const lister *l, hg_phase phase, hg_placement placement) {
    const bool is_exact = placement.precision == HG_PRECISION_F32;
    if (!hg_costs_layer(l->problem->costs, phase, l->layer, placement)->is_possible) return INFINITY;
    /* Nothing is known of a layer that the typical request does not run. */
    if (!l->is_used[HG_PHASE_PREFILL] && !l->is_used[HG_PHASE_DECODE])
        return is_exact && placement.device == CPU ? 0 : INFINITY;
    if (!l->is_used[phase]) return 0;
    if (!l->goal->error) return is_exact ? 0 : INFINITY;
    const double error = l->goal->error(l->goal->context, phase, l->layer, placement);
    return isnan(error) ? INFINITY : fmax(error, 0);
}

static void start_layer(lister *l, size_t layer) {
    l->layer = layer;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        l->is_used[phase] =
            hg_costs_layer(l->problem->costs, phase, layer, (hg_placement){CPU, HG_PRECISION_F32})->is_used;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        for (size_t device = 0; device < hg_costs_device_count(l->problem->costs); device++)
            for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
                l->errors[phase][device][p] = error_of(l, phase, (hg_placement){device, p});
}

/* Both are of one site. */
static bool is_as_good(const lister *l, const hg_option *a, const hg_option *b) {
    const bool shares_device = a->placements[0].device == a->placements[1].device;
    const bool is_as_small = shares_device ? a->bytes[0] + a->bytes[1] <= b->bytes[0] + b->bytes[1]
                                           : a->bytes[0] <= b->bytes[0] && a->bytes[1] <= b->bytes[1];
    return a->cost.ns <= b->cost.ns && a->cost.joules <= b->cost.joules && a->error <= b->error &&
           (is_as_small || !l->goal->free_bytes);
}

/* Of equals, the first is kept. */
static void offer(lister *l, hg_placement first, hg_placement second) {
    hg_option option = {.placements = {first, second}};
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        const hg_placement placement = option.placements[phase];
        option.error += l->errors[phase][placement.device][placement.precision];
        option.cost = hg_cost_add(option.cost, hg_costs_layer(l->problem->costs, phase, l->layer, placement)->cost, 1);
    }
    if (isinf(option.error)) return;
    hg_costs_layer_bytes(l->problem->costs, l->layer, option.placements, option.bytes);
    size_t kept = 0;
    for (size_t i = 0; i < l->count; i++)
        if (is_as_good(l, &l->options[i], &option)) return;
    for (size_t i = 0; i < l->count; i++)
        if (!is_as_good(l, &option, &l->options[i])) l->options[kept++] = l->options[i];
    l->options[kept] = option;
    l->count = kept + 1;
}

static bool is_stand_in(const lister *l, hg_placement placement) {
    const hg_phase phase = l->is_used[HG_PHASE_PREFILL] ? HG_PHASE_PREFILL : HG_PHASE_DECODE;
    return hg_costs_layer(l->problem->costs, phase, l->layer, placement)->runs_in != placement.precision;
}

/* Plain options come first: the same in both phases, and under the name of the precision that they run in. */
static void list_site(lister *l, size_t first, size_t second, bool may_split) {
    l->count = 0;
    for (int stands_in = 0; stands_in < 2 && first == second; stands_in++)
        for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
            if (is_stand_in(l, (hg_placement){first, p}) == stands_in)
                offer(l, (hg_placement){first, p}, (hg_placement){first, p});
    for (int pair = 0; pair < SITE_OPTIONS && may_split; pair++)
        offer(l, (hg_placement){first, pair / HG_PRECISION_COUNT}, (hg_placement){second, pair % HG_PRECISION_COUNT});
}

static hg_status list_layer(lister *l, hg_site_options *sites, size_t *site_count, hg_error *err) {
    hg_problem *problem = l->problem;
    const size_t devices = hg_costs_device_count(problem->costs);
    const hg_workload *workload = hg_costs_workload(problem->costs);
    /* Both phases of an attention use one cache. */
    const bool may_split = l->goal->splits_phases && workload->has_phases && l->is_used[HG_PHASE_PREFILL] &&
                           l->is_used[HG_PHASE_DECODE] && !workload->layers[l->layer].has_cache;
    *site_count = 0;
    for (size_t pair = 0; pair < devices * devices; pair++) {
        const size_t first = pair % devices;
        list_site(l, first, (first + pair / devices) % devices, may_split);
        if (l->count == 0) continue;
        for (size_t i = 0; i < l->count && sites; i++) {
            problem->options[problem->option_count + i] = l->options[i];
            problem->options[problem->option_count + i].site = *site_count;
        }
        if (sites) sites[*site_count] = (hg_site_options){problem->option_count, problem->option_count + l->count};
        problem->option_count += l->count;
        ++*site_count;
    }
    return *site_count ? HG_OK
                       : hg_fail(err, HG_NOT_FOUND, "layer %zu is allowed on no device that can run it", l->layer);
}

hg_status hg_problem_init(hg_problem *problem, const hg_costs *costs, const hg_goal *goal, hg_arena *arena,
                          hg_error *err) {
    const size_t count = hg_costs_workload(costs)->layer_count;
    *problem = (hg_problem){costs, goal->objective, count, .use_count = HG_USE_BYTES + hg_costs_device_count(costs),
                            .layers = hg_arena_array(arena, count, sizeof *problem->layers, err)};
    if (!problem->layers) return HG_NO_MEMORY;
    if (count == 0) problem->fixed = hg_costs_predict(costs, &(hg_plan){0}).total;
    lister l = {problem, .goal = goal};
    for (size_t i = 0; i < count; i++) {
        start_layer(&l, i);
        HG_TRY(list_layer(&l, NULL, &problem->layers[i].site_count, err));
    }
    problem->options = hg_arena_array(arena, problem->option_count, sizeof *problem->options, err);
    problem->option_count = 0;
    for (size_t i = 0; i < count; i++) {
        hg_layer_options *layer = &problem->layers[i];
        layer->sites = hg_arena_array(arena, layer->site_count, sizeof *layer->sites, err);
        if (!problem->options || !layer->sites) return HG_NO_MEMORY;
        start_layer(&l, i);
        HG_TRY(list_layer(&l, layer->sites, &layer->site_count, err));
    }
    return HG_OK;
}

hg_cost hg_problem_add_up(const hg_problem *problem, const uint32_t *choices, double uses[HG_USE_COUNT]) {
    const hg_flows *flows = hg_costs_flows(problem->costs);
    hg_cost cost = problem->fixed;
    memset(uses, 0, HG_USE_COUNT * sizeof *uses);
    for (size_t layer = 0; layer < problem->layer_count; layer++) {
        const hg_option *option = &problem->options[choices[layer]];
        cost = hg_cost_add(cost, option->cost, 1);
        uses[HG_USE_ERROR] += option->error;
        for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
            uses[HG_USE_BYTES + option->placements[phase].device] += option->bytes[phase];
    }
    for (size_t i = 0; i < flows->count; i++) {
        const hg_flow *flow = &flows->flows[i];
        hg_holders holders = HG_UNWRITTEN;
        for (size_t end = 0; end < flow->end_count; end++) {
            const hg_option *option = &problem->options[choices[flow->ends[end].layer]];
            holders = hg_flow_place(flow, end, option->placements[flow->phase].device, holders, &cost);
        }
    }
    uses[HG_USE_NS] = cost.ns;
    uses[HG_USE_OBJECTIVE] = hg_objective_of(problem->objective, cost);
    return cost;
}
