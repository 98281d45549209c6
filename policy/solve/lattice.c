#include "policy/solve/lattice.h"

#include <math.h>
#include <stdlib.h>

#include "base/mix.h"

/* A search takes about a millisecond with so many edges. */
enum { AMPLE_EDGES = 1 << 18, MOST_STATES = 4096, FEWEST_STATES_FOR_A_SITE = 4 };

/* One end of a flow, among those of its layer. */
typedef struct touch {
    uint32_t flow, end;
    struct touch *next;
} touch;

/* A way out of a state, to one that is known by its hash. */
typedef struct {
    uint64_t hash;
    uint32_t changes, devices;
    hg_lattice_edge edge;
} candidate;

/* The states between two layers. */
typedef struct {
    hg_arena arena;
    size_t state_count, live_count;
    uint32_t *live;      /* the flows that have ends on both sides */
    hg_holders *holders; /* [state][live] */
    candidate *origins;  /* of each state: the way to it with the fewest changes of device */
} border;

typedef struct {
    const hg_problem *problem;
    const hg_flows *flows;
    touch **touches;       /* for each layer */
    int32_t *first_layers; /* for each flow */
    int32_t *last_layers;
    hg_holders *holders; /* for each flow, in the state that is being followed */
    size_t most_states;
    border before, after;
    hg_error *err;
} builder;

static hg_status index_flows(builder *b, hg_arena *scratch) {
    const size_t count = b->flows->count;
    b->touches = hg_arena_array(scratch, b->problem->layer_count, sizeof *b->touches, b->err);
    b->first_layers = hg_arena_array(scratch, 2 * count, sizeof *b->first_layers, b->err);
    b->holders = hg_arena_array(scratch, count, sizeof *b->holders, b->err);
    if (!b->touches || !b->first_layers || !b->holders) return HG_NO_MEMORY;
    b->last_layers = b->first_layers + count;
    for (uint32_t f = 0; f < count; f++) {
        const hg_flow *flow = &b->flows->flows[f];
        touch *touches = hg_arena_array(scratch, flow->end_count, sizeof *touches, b->err);
        if (!touches) return HG_NO_MEMORY;
        b->first_layers[f] = INT32_MAX;
        for (uint32_t end = 0; end < flow->end_count; end++) {
            const int32_t layer = flow->ends[end].layer;
            touches[end] = (touch){f, end, b->touches[layer]};
            b->touches[layer] = &touches[end];
            b->first_layers[f] = (int32_t)hg_min(b->first_layers[f], layer);
            b->last_layers[f] = (int32_t)hg_max(b->last_layers[f], layer);
        }
    }
    return HG_OK;
}

static hg_status list_live(builder *b, int32_t layer) {
    border *after = &b->after;
    size_t most = b->before.live_count;
    for (const touch *t = b->touches[layer]; t; t = t->next) most++;
    after->live = hg_arena_array(&after->arena, most, sizeof *after->live, b->err);
    if (!after->live) return HG_NO_MEMORY;
    for (size_t i = 0; i < b->before.live_count; i++)
        if (b->last_layers[b->before.live[i]] > layer) after->live[after->live_count++] = b->before.live[i];
    for (const touch *t = b->touches[layer]; t; t = t->next) {
        const bool is_last_touch = !t->next || t->next->flow != t->flow;
        if (is_last_touch && b->first_layers[t->flow] == layer && b->last_layers[t->flow] > layer)
            after->live[after->live_count++] = t->flow;
    }
    return HG_OK;
}

/* Leaves the state that it comes to in the builder's `holders`. */
static candidate follow(const builder *b, int32_t layer, uint32_t from, uint32_t site) {
    const border *before = &b->before;
    const hg_placement *placements = b->problem->options[b->problem->layers[layer].sites[site].first].placements;
    candidate way = {.edge = {from, .site = site}};
    for (const touch *t = b->touches[layer]; t; t = t->next) b->holders[t->flow] = HG_UNWRITTEN;
    for (size_t i = 0; i < before->live_count; i++)
        b->holders[before->live[i]] = before->holders[from * before->live_count + i];
    for (const touch *t = b->touches[layer]; t; t = t->next) {
        const hg_flow *flow = &b->flows->flows[t->flow];
        b->holders[t->flow] =
            hg_flow_place(flow, t->end, placements[flow->phase].device, b->holders[t->flow], &way.edge.transfers);
    }
    for (size_t i = 0; i < b->after.live_count; i++)
        way.hash = hg_mix_bits(way.hash + HG_MIX_STEP + b->holders[b->after.live[i]]);
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        way.devices = way.devices * HG_MAX_DEVICES + placements[phase].device;
    if (layer > 0) way.changes = before->origins[from].changes + (before->origins[from].devices != way.devices);
    return way;
}

static int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int fewer_changes_first(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->changes != b->changes) return compare(a->changes, b->changes);
    return a->edge.from != b->edge.from ? compare(a->edge.from, b->edge.from) : compare(a->edge.site, b->edge.site);
}

/* Gives each way its state, for as long as there is room for new ones, and keeps the ways that have one. */
static hg_status keep_ways(builder *b, int32_t layer, const candidate *ways, size_t count, hg_lattice_level *level) {
    border *after = &b->after;
    const size_t most = hg_min(count, b->most_states), slot_count = 2 * most + 1;
    uint32_t *slots = hg_arena_array(&after->arena, slot_count, sizeof *slots, b->err); /* a state, counted from 1 */
    after->origins = hg_arena_array(&after->arena, most, sizeof *after->origins, b->err);
    after->holders = hg_arena_array(&after->arena, most * after->live_count, sizeof *after->holders, b->err);
    if (!slots || !after->origins || !after->holders) return HG_NO_MEMORY;
    for (const candidate *way = ways; way < ways + count; way++) {
        size_t at = way->hash % slot_count;
        while (slots[at] && after->origins[slots[at] - 1].hash != way->hash) at = (at + 1) % slot_count;
        if (!slots[at] && after->state_count == most) continue;
        if (!slots[at]) {
            after->origins[after->state_count] = follow(b, layer, way->edge.from, way->edge.site);
            for (size_t i = 0; i < after->live_count; i++)
                after->holders[after->state_count * after->live_count + i] = b->holders[after->live[i]];
            slots[at] = ++after->state_count;
        }
        level->edges[level->edge_count] = way->edge;
        level->edges[level->edge_count++].to = slots[at] - 1;
    }
    level->state_count = after->state_count;
    return HG_OK;
}

static hg_status add_level(builder *b, int32_t layer, hg_arena *arena, hg_lattice_level *level) {
    const size_t sites = b->problem->layers[layer].site_count, count = b->before.state_count * sites;
    HG_TRY(list_live(b, layer));
    candidate *ways = hg_arena_array(&b->after.arena, count, sizeof *ways, b->err);
    level->edges = hg_arena_array(arena, count, sizeof *level->edges, b->err);
    if (!ways || !level->edges) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) ways[i] = follow(b, layer, i / sites, i % sites);
    qsort(ways, count, sizeof *ways, fewer_changes_first);
    HG_TRY(keep_ways(b, layer, ways, count, level));
    level->best_edges = hg_arena_array(arena, level->state_count + sites, sizeof *level->best_edges, b->err);
    if (!level->best_edges) return HG_NO_MEMORY;
    level->best_options = level->best_edges + level->state_count;
    hg_arena_fini(&b->before.arena);
    b->before = b->after;
    b->after = (border){.arena.budget = arena->budget};
    return HG_OK;
}

hg_status hg_lattice_init(hg_lattice *lattice, const hg_problem *problem, hg_arena *arena, hg_error *err) {
    size_t all_sites = 1, most_sites = 1;
    for (size_t i = 0; i < problem->layer_count; i++) {
        all_sites += problem->layers[i].site_count;
        most_sites = hg_max(most_sites, problem->layers[i].site_count);
    }
    builder b = {problem,
                 hg_costs_flows(problem->costs),
                 .before.state_count = 1,
                 .after.arena.budget = arena->budget,
                 .most_states =
                     hg_max(hg_min(AMPLE_EDGES / all_sites, MOST_STATES), FEWEST_STATES_FOR_A_SITE * most_sites),
                 .err = err};
    *lattice =
        (hg_lattice){problem, .levels = hg_arena_array(arena, problem->layer_count, sizeof *lattice->levels, err),
                     .site_prices = hg_arena_array(arena, most_sites + 2 * b.most_states, sizeof(double), err)};
    if (!lattice->levels || !lattice->site_prices) return HG_NO_MEMORY;
    for (int i = 0; i < 2; i++) lattice->sums[i] = lattice->site_prices + most_sites + i * b.most_states;
    hg_arena scratch = {.budget = arena->budget};
    hg_status status = index_flows(&b, &scratch);
    for (size_t i = 0; i < problem->layer_count && status == HG_OK; i++) {
        status = add_level(&b, (int32_t)i, arena, &lattice->levels[i]);
        lattice->edge_count += lattice->levels[i].edge_count;
    }
    hg_arena_fini(&scratch);
    hg_arena_fini(&b.before.arena);
    hg_arena_fini(&b.after.arena);
    return status;
}

static void price_sites(hg_lattice *lattice, size_t layer, const double *prices, const bool *is_barred) {
    const hg_problem *problem = lattice->problem;
    const hg_layer_options *options = &problem->layers[layer];
    const hg_cost worth = hg_problem_worth(problem, prices);
    for (size_t site = 0; site < options->site_count; site++) {
        lattice->site_prices[site] = INFINITY;
        for (size_t i = options->sites[site].first; i < options->sites[site].end; i++) {
            const hg_option *option = &problem->options[i];
            double price =
                worth.ns * option->cost.ns + worth.joules * option->cost.joules + prices[HG_USE_ERROR] * option->error;
            for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
                price += prices[HG_USE_BYTES + option->placements[phase].device] * option->bytes[phase];
            if (is_barred[i] || price >= lattice->site_prices[site]) continue;
            lattice->site_prices[site] = price;
            lattice->levels[layer].best_options[site] = i;
        }
    }
}

bool hg_lattice_search(hg_lattice *lattice, const double prices[HG_USE_COUNT], const bool *is_barred,
                       uint32_t *choices) {
    const size_t layer_count = lattice->problem->layer_count;
    const hg_cost worth = hg_problem_worth(lattice->problem, prices);
    lattice->sums[0][0] = 0;
    for (size_t layer = 0; layer < layer_count; layer++) {
        const hg_lattice_level *level = &lattice->levels[layer];
        const double *before = lattice->sums[layer % 2];
        double *after = lattice->sums[(layer + 1) % 2];
        price_sites(lattice, layer, prices, is_barred);
        for (size_t i = 0; i < level->state_count; i++) after[i] = INFINITY;
        for (uint32_t i = 0; i < level->edge_count; i++) {
            const hg_lattice_edge *edge = &level->edges[i];
            const double sum = before[edge->from] + lattice->site_prices[edge->site] + worth.ns * edge->transfers.ns +
                               worth.joules * edge->transfers.joules;
            if (sum >= after[edge->to]) continue;
            after[edge->to] = sum;
            level->best_edges[edge->to] = i;
        }
    }
    /* Nothing is left to be read after the last layer, so there is one state. */
    if (isinf(lattice->sums[layer_count % 2][0])) return false;
    for (size_t layer = layer_count, state = 0; layer-- > 0;) {
        const hg_lattice_level *level = &lattice->levels[layer];
        const hg_lattice_edge *edge = &level->edges[level->best_edges[state]];
        choices[layer] = level->best_options[edge->site];
        state = edge->from;
    }
    return true;
}
