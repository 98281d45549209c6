#include "policy/solve/branch.h"

#include <math.h>
#include <string.h>

#include "policy/solve/blend.h"
#include "policy/solve/lattice.h"

enum { MOST_NODES = 4096 };

static const double close_enough = 0.002;
/* Sums in another order may differ by this much. */
static const double rounding = 1e-12;

/* The plans of its parent whose option for one layer is, or is not, in a range. */
typedef struct node {
    const struct node *parent;
    size_t layer;
    hg_site_options range;
    bool keeps_range, is_open;
    double bound;
} node;

struct hg_brancher {
    const hg_problem *problem;
    hg_lattice lattice;
    double ceiling; /* above the objective of any plan */
    double search_effort, sum_effort;
    bool *is_barred;
    uint32_t *plans, *spliced, *best; /* the first has a plan for each of the blend's */
    node *nodes;

    /* Of one call: */
    const double *limits;
    int limited[HG_USE_COUNT]; /* the use that each of the blend's limits is */
    hg_blend blend;
    double objectives[HG_BLEND_PLANS];
    double best_objective, effort_left;
    size_t node_count;
};

static double objective_of(const hg_problem *problem, hg_cost cost) {
    return hg_objective_of(problem->objective, cost);
}

static double find_ceiling(const hg_problem *problem, const hg_lattice *lattice) {
    double sum = objective_of(problem, problem->fixed);
    for (size_t i = 0; i < problem->option_count; i++) sum += objective_of(problem, problem->options[i].cost);
    for (size_t layer = 0; layer < problem->layer_count; layer++) {
        double most = 0;
        for (size_t i = 0; i < lattice->levels[layer].edge_count; i++)
            most = fmax(most, objective_of(problem, lattice->levels[layer].edges[i].transfers));
        sum += most;
    }
    return sum > 0 ? 2 * sum : 1;
}

hg_status hg_brancher_create(const hg_problem *problem, hg_arena *arena, hg_brancher **out, hg_error *err) {
    hg_brancher *b = *out = hg_arena_array(arena, 1, sizeof *b, err);
    if (!b) return HG_NO_MEMORY;
    HG_TRY(hg_lattice_init(&b->lattice, problem, arena, err));
    b->problem = problem;
    b->is_barred = hg_arena_array(arena, problem->option_count, sizeof *b->is_barred, err);
    b->plans = hg_arena_array(arena, (HG_BLEND_PLANS + 2) * problem->layer_count, sizeof *b->plans, err);
    b->nodes = hg_arena_array(arena, MOST_NODES, sizeof *b->nodes, err);
    if (!b->is_barred || !b->plans || !b->nodes) return HG_NO_MEMORY;
    b->spliced = b->plans + HG_BLEND_PLANS * problem->layer_count;
    b->best = b->spliced + problem->layer_count;
    b->ceiling = find_ceiling(problem, &b->lattice);
    b->search_effort = 1000 + 3.0 * (double)(b->lattice.edge_count + problem->option_count);
    b->sum_effort = 10.0 * (double)(problem->layer_count + 2 * hg_costs_flows(problem->costs)->count);
    return HG_OK;
}

static uint32_t *plan_at(const hg_brancher *b, size_t index) { return b->plans + index * b->problem->layer_count; }

/* Keeps the plan if it is the best so far. Gives its objective, and the share by which it passes each limit. */
static double consider(hg_brancher *b, const uint32_t *choices, double *excesses) {
    double uses[HG_USE_COUNT];
    hg_problem_add_up(b->problem, choices, uses);
    b->effort_left -= b->sum_effort;
    bool is_better = uses[HG_USE_OBJECTIVE] < b->best_objective;
    for (size_t i = 0; i < b->blend.limit_count; i++) {
        excesses[i] = uses[b->limited[i]] / b->limits[b->limited[i]] - 1;
        is_better &= excesses[i] <= rounding;
    }
    if (is_better) {
        b->best_objective = uses[HG_USE_OBJECTIVE];
        memmove(b->best, choices, b->problem->layer_count * sizeof *choices);
    }
    return uses[HG_USE_OBJECTIVE];
}

static bool passes_a_limit(const hg_option *option, const double *limits) {
    bool passes = option->error > limits[HG_USE_ERROR] * (1 + rounding);
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        passes |= option->bytes[phase] > limits[HG_USE_BYTES + option->placements[phase].device];
    return passes;
}

static void bar_options(hg_brancher *b, const node *at) {
    const hg_problem *problem = b->problem;
    for (size_t i = 0; i < problem->option_count; i++)
        b->is_barred[i] = passes_a_limit(&problem->options[i], b->limits);
    for (; at->parent; at = at->parent) {
        const hg_layer_options *layer = &problem->layers[at->layer];
        for (size_t i = layer->sites[0].first; i < layer->sites[layer->site_count - 1].end; i++)
            b->is_barred[i] |= (i >= at->range.first && i < at->range.end) != at->keeps_range;
    }
}

static double objective_to_beat(const hg_brancher *b) { return b->best_objective * (1 - close_enough); }

/* Adds the cheapest plan at the blend's prices to the blend, until that finds better prices no more. It raises the
 * node's bound, and gives false if the node is then of no interest. */
static bool find_prices(hg_brancher *b, node *at) {
    hg_blend *blend = &b->blend;
    double unit = b->best_objective, prices[HG_USE_COUNT] = {[HG_USE_OBJECTIVE] = 1};
    memset(blend->prices, 0, sizeof blend->prices);
    for (blend->plan_count = 0; blend->plan_count < HG_BLEND_PLANS;) {
        const size_t added = blend->plan_count++;
        b->effort_left -= b->search_effort;
        if (!hg_lattice_search(&b->lattice, prices, b->is_barred, plan_at(b, added))) return false;
        double bound = b->objectives[added] = consider(b, plan_at(b, added), blend->excesses[added]);
        for (size_t i = 0; i < blend->limit_count; i++) bound += unit * blend->prices[i] * blend->excesses[added][i];
        at->bound = fmax(at->bound, bound);
        if (at->bound >= objective_to_beat(b)) return false;

        unit = b->best_objective;
        for (size_t i = 0; i < blend->plan_count; i++) blend->gains[i] = 1 - b->objectives[i] / unit;
        hg_blend_solve(blend);
        if (unit * (1 - blend->gain) <= at->bound * (1 + close_enough / 4)) break;
        for (size_t i = 0; i < blend->limit_count; i++)
            prices[b->limited[i]] = unit * blend->prices[i] / b->limits[b->limited[i]];
    }
    return true;
}

/* Bisects for the splice, with layers of `head` and then of `tail`, that just keeps one limit, which only one of them
 * does. */
static void splice(hg_brancher *b, size_t head, size_t tail, size_t limit) {
    const size_t count = b->problem->layer_count;
    const bool head_keeps = b->blend.excesses[head][limit] <= 0;
    for (size_t low = 0, high = count; high - low > 1;) {
        const size_t cut = (low + high) / 2;
        double excesses[HG_USE_COUNT];
        for (size_t i = 0; i < count; i++) b->spliced[i] = plan_at(b, i < cut ? head : tail)[i];
        consider(b, b->spliced, excesses);
        *((excesses[limit] <= rounding) == head_keeps ? &high : &low) = cut;
    }
}

static void add_children(hg_brancher *b, const node *parent, const uint32_t *first, const uint32_t *second) {
    const hg_problem *problem = b->problem;
    node child = {parent, .is_open = true, .bound = parent->bound};
    double widest = -1;
    for (size_t i = 0; i < problem->layer_count; i++) {
        const hg_option *one = &problem->options[first[i]], *other = &problem->options[second[i]];
        const double apart = fabs(objective_of(problem, one->cost) - objective_of(problem, other->cost));
        if (one == other || apart <= widest) continue;
        widest = apart;
        child.layer = i;
        child.range =
            one->site == other->site ? (hg_site_options){first[i], first[i] + 1} : problem->layers[i].sites[one->site];
    }
    for (int keeps = 0; keeps < 2 && widest >= 0 && b->node_count < MOST_NODES; keeps++) {
        child.keeps_range = keeps;
        b->nodes[b->node_count++] = child;
    }
}

/* The plan with the largest share, but for one. */
static size_t main_plan(const hg_blend *blend, size_t except) {
    size_t best = except == 0;
    for (size_t i = 0; i < blend->plan_count; i++)
        if (i != except && blend->shares[i] > blend->shares[best]) best = i;
    return best;
}

static void explore(hg_brancher *b, node *at) {
    const hg_blend *blend = &b->blend;
    at->is_open = false;
    bar_options(b, at);
    if (!find_prices(b, at) || blend->plan_count < 2) return;
    const size_t first = main_plan(blend, SIZE_MAX), second = main_plan(blend, first);
    for (size_t i = 0; i < blend->limit_count; i++) {
        if ((blend->excesses[first][i] <= 0) == (blend->excesses[second][i] <= 0)) continue;
        splice(b, first, second, i);
        splice(b, second, first, i);
    }
    add_children(b, at, plan_at(b, first), plan_at(b, second));
}

/* The open node with the lowest bound, and of those the latest. */
static node *next_node(hg_brancher *b) {
    node *best = NULL;
    for (node *each = b->nodes; each < b->nodes + b->node_count; each++)
        if (each->is_open && each->bound < objective_to_beat(b) && (!best || each->bound <= best->bound)) best = each;
    b->effort_left -= (double)b->node_count;
    return best;
}

const uint32_t *hg_brancher_solve(hg_brancher *b, const double limits[HG_USE_COUNT], const uint32_t *start,
                                  double effort) {
    b->limits = limits;
    b->best_objective = b->ceiling;
    b->effort_left = effort;
    /* A limit of zero is kept by barring options. */
    b->blend.limit_count = 0;
    for (int use = HG_USE_ERROR; use < (int)b->problem->use_count; use++)
        if (limits[use] > 0 && isfinite(limits[use])) b->limited[b->blend.limit_count++] = use;
    double excesses[HG_USE_COUNT];
    if (start) consider(b, start, excesses);
    b->nodes[0] = (node){.is_open = true};
    b->node_count = 1;
    for (node *at = b->nodes; at && (at == b->nodes || b->effort_left > 0); at = next_node(b)) explore(b, at);
    return b->best_objective < b->ceiling ? b->best : NULL;
}
