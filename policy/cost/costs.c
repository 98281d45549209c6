#include "policy/cost/costs.h"

#include <math.h>

#include "models/split/shares.h"

enum { CPU = 0, MOST_SHAPES_LEARNT = 128 };

struct hg_costs {
    const hg_workload *workload;
    const hg_cost_table *tables[HG_MAX_DEVICES];
    size_t device_count;
    hg_layer_cost *layers;         /* [phase][layer][device][precision] */
    hg_cost unled[HG_PHASE_COUNT]; /* the steps of a model that has no layers */
    hg_flows flows;
};

static bool is_layer(const hg_workload_step *step) { return step->work.kind <= HG_WORK_LAST_LAYER; }

static hg_precision precision_of(const hg_workload *workload, const hg_workload_step *step, hg_placement asked) {
    if (step->layer < 0) return asked.precision;
    const hg_workload_layer *layer = &workload->layers[step->layer];
    if (layer->keeps_integers && asked.device == CPU) return layer->costs_like[asked.precision >= HG_PRECISION_INT8];
    return layer->stays_f32 ? HG_PRECISION_F32 : asked.precision;
}

/* The share of a run's weights that have left the caches when it comes round again, were all in this precision. */
static double fetched_share(const hg_cost_table *table, const hg_workload_phase *phase, hg_precision precision) {
    double bytes = 0, activation_bytes = 0;
    for (const hg_workload_step *step = phase->steps; step < phase->steps + phase->step_count; step++) {
        const hg_rates *rates = hg_cost_table_rates(table, step->work.kind, precision);
        const double *amounts = step->work.amounts;
        if (rates) bytes += rates->weight_bytes * amounts[HG_AMOUNT_FETCHED];
        activation_bytes =
            fmax(activation_bytes, sizeof(float) * (amounts[HG_AMOUNT_INPUTS] + amounts[HG_AMOUNT_OUTPUTS]));
    }
    return 1 / (1 + pow(table->cache_bytes / (1 + bytes + activation_bytes), 3));
}

static hg_work work_with_share(const hg_workload_step *step, double share) {
    hg_work work = step->work;
    work.amounts[HG_AMOUNT_FETCHED] *= share;
    return work;
}

static hg_layer_cost *layer_at(const hg_costs *costs, hg_phase phase, size_t layer, hg_placement placement) {
    const size_t row = (phase * costs->workload->layer_count + layer) * costs->device_count + placement.device;
    return &costs->layers[row * HG_PRECISION_COUNT + placement.precision];
}

static hg_cost predict_on(const hg_costs *costs, const hg_cost_table *table, const hg_work *work,
                          hg_precision precision) {
    const hg_cost once = hg_cost_table_predict(table, work, precision);
    return table == costs->tables[CPU] ? once : hg_cost_with_host(once, costs->tables[CPU]);
}

static void add_sharing(const hg_costs *costs, const hg_work *work, hg_placement placement, double runs,
                        hg_layer_cost *to) {
    const hg_cost_table *table = costs->tables[placement.device];
    hg_work no_rows = {work->kind, {[HG_AMOUNT_STEPS] = 1, [HG_AMOUNT_WEIGHTS] = work->amounts[HG_AMOUNT_WEIGHTS]}};
    to->is_divisible = true;
    to->start = hg_cost_add(to->start, predict_on(costs, table, &no_rows, placement.precision), runs);
    const hg_work moves[] = {hg_work_of_transfer(HG_WORK_UPLOAD, work->amounts[HG_AMOUNT_INPUTS] * sizeof(float)),
                             hg_work_of_transfer(HG_WORK_DOWNLOAD, work->amounts[HG_AMOUNT_OUTPUTS] * sizeof(float))};
    for (const hg_work *move = moves; move < moves + HG_COUNT(moves); move++)
        if (placement.device != CPU && hg_cost_table_rates(table, move->kind, HG_PRECISION_F32))
            to->carrying = hg_cost_add(to->carrying, predict_on(costs, table, move, HG_PRECISION_F32), runs);
}

/* A step that is no layer falls back on the CPU. */
static void add_step(const hg_costs *costs, const hg_work *work, hg_placement placement, double runs,
                     hg_layer_cost *to) {
    const bool is_own = work->kind <= HG_WORK_LAST_LAYER;
    const hg_cost_table *host = costs->tables[CPU], *table = costs->tables[placement.device];
    if (!is_own && !hg_cost_table_rates(table, work->kind, placement.precision)) table = host;
    const hg_rates *rates = hg_cost_table_rates(table, work->kind, placement.precision);
    to->is_used |= is_own;
    to->is_possible &= rates != NULL;
    if (!rates) return;
    const hg_cost once = predict_on(costs, table, work, placement.precision);
    to->cost = hg_cost_add(to->cost, once, runs);
    if (!is_own) return;
    if (once.ns * runs >= to->own.ns) {
        to->runs_in = rates->runs_in;
        to->is_memory_bound = hg_cost_table_is_memory_bound(table, work, placement.precision);
    }
    to->own = hg_cost_add(to->own, once, runs);
    if (work->kind <= HG_WORK_LAST_PACKED) add_sharing(costs, work, placement, runs, to);
    if (work->kind != HG_WORK_PRODUCT) to->bytes += rates->weight_bytes * work->amounts[HG_AMOUNT_WEIGHTS];
}

static void price_phase(hg_costs *costs, hg_phase phase, hg_placement placement) {
    const hg_workload *workload = costs->workload;
    const hg_workload_phase *run = &workload->phases[phase];
    const hg_cost_table *table = costs->tables[placement.device];
    const bool holds_tables = hg_cost_table_rates(table, HG_WORK_GATHER, HG_PRECISION_F32);
    hg_layer_cost unled = {0};
    for (size_t i = 0; i < workload->layer_count; i++)
        *layer_at(costs, phase, i, placement) =
            (hg_layer_cost){.is_possible = true,
                            .runs_in = placement.precision,
                            .bytes = holds_tables ? workload->layers[i].table_bytes : 0};
    const double share = fetched_share(table, run, placement.precision);
    for (const hg_workload_step *step = run->steps; step < run->steps + run->step_count; step++) {
        const hg_work work = work_with_share(step, share);
        const size_t device = step->layer >= 0 && workload->layers[step->layer].stays_on_cpu ? CPU : placement.device;
        add_step(costs, &work, (hg_placement){device, precision_of(workload, step, placement)},
                 run->runs * (double)(1 + step->more_runs),
                 step->layer >= 0 ? layer_at(costs, phase, step->layer, placement) : &unled);
    }
    if (placement.device == CPU) costs->unled[phase] = unled.cost;
}

hg_status hg_costs_create(const hg_workload *workload, const hg_cost_table *const *tables, size_t device_count,
                          hg_arena *arena, hg_costs **out, hg_error *err) {
    *out = NULL;
    const uint32_t lacking = hg_workload_kinds(workload) & ~tables[CPU]->kinds & ((1u << HG_WORK_UPLOAD) - 1);
    if (lacking)
        return hg_fail(err, HG_INVALID, "the CPU's cost table has no %s", hg_work_kind_name(__builtin_ctz(lacking)));
    hg_costs *costs = hg_arena_array(arena, 1, sizeof *costs, err);
    if (!costs) return HG_NO_MEMORY;
    *costs = (hg_costs){workload, .device_count = device_count};
    costs->layers = hg_arena_array(arena, HG_PHASE_COUNT * workload->layer_count * device_count,
                                   HG_PRECISION_COUNT * sizeof *costs->layers, err);
    if (!costs->layers) return HG_NO_MEMORY;
    for (size_t device = 0; device < device_count; device++) {
        costs->tables[device] = tables[device];
        for (hg_phase phase = 0; phase < HG_PHASE_COUNT && tables[device]; phase++)
            for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++) price_phase(costs, phase, (hg_placement){device, p});
    }
    HG_TRY(hg_flows_list(workload, tables, device_count, arena, &costs->flows, err));
    *out = costs;
    return HG_OK;
}

const hg_workload *hg_costs_workload(const hg_costs *costs) { return costs->workload; }
size_t hg_costs_device_count(const hg_costs *costs) { return costs->device_count; }
const hg_flows *hg_costs_flows(const hg_costs *costs) { return &costs->flows; }

const hg_layer_cost *hg_costs_layer(const hg_costs *costs, hg_phase phase, size_t layer, hg_placement placement) {
    return layer_at(costs, phase, layer, placement);
}

void hg_costs_layer_bytes(const hg_costs *costs, size_t layer, const hg_placement placements[HG_PHASE_COUNT],
                          double bytes[HG_PHASE_COUNT]) {
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        bytes[phase] = layer_at(costs, phase, layer, placements[phase])->bytes;
    if (!hg_placements_equal(placements[HG_PHASE_PREFILL], placements[HG_PHASE_DECODE])) return;
    bytes[HG_PHASE_PREFILL] = fmax(bytes[HG_PHASE_PREFILL], bytes[HG_PHASE_DECODE]);
    bytes[HG_PHASE_DECODE] = 0;
}

static hg_placement placement_of(const hg_workload *workload, const hg_plan *plan, hg_phase phase, size_t layer) {
    return hg_plan_placement(plan, workload->layers[layer].has_cache ? HG_PHASE_PREFILL : phase, layer);
}

static hg_cost flow_cost(const hg_costs *costs, const hg_flow *flow, const hg_plan *plan) {
    hg_cost cost = {0};
    hg_holders holders = HG_UNWRITTEN;
    for (size_t end = 0; end < flow->end_count; end++)
        holders = hg_flow_place(
            flow, end, placement_of(costs->workload, plan, flow->phase, flow->ends[end].layer).device, holders, &cost);
    return cost;
}

/* The whole layer counts as one row. */
hg_cost hg_costs_split(const hg_costs *costs, hg_phase phase, size_t layer, hg_precision precision, uint32_t helpers,
                       uint32_t *used) {
    const hg_layer_cost *alone = layer_at(costs, phase, layer, (hg_placement){CPU, precision});
    const double runs = costs->workload->phases[phase].runs;
    hg_pace paces[HG_MAX_DEVICES] = {0};
    hg_cost rows[HG_MAX_DEVICES] = {0};
    *used = 0;
    for (size_t i = 0; i < costs->device_count; i++) {
        const hg_layer_cost *each = layer_at(costs, phase, layer, (hg_placement){i, precision});
        if ((i != CPU && !(helpers >> i & 1)) || !each->is_possible || !each->is_divisible) continue;
        rows[i] = hg_cost_add(hg_cost_add(each->own, each->start, -1), each->carrying, 1);
        paces[i] = (hg_pace){each->start.ns / runs, fmax(rows[i].ns / runs, 0), 0};
    }
    if (paces[CPU].row_ns == 0) return alone->cost;
    double shares[HG_MAX_DEVICES];
    hg_cost cost = hg_cost_add(alone->cost, alone->own, -1);
    cost.ns += runs * hg_share_rows(paces, 1, shares);
    for (size_t i = 0; i < costs->device_count; i++) {
        if (shares[i] == 0) continue;
        cost.joules += layer_at(costs, phase, layer, (hg_placement){i, precision})->start.joules;
        cost.joules += shares[i] * rows[i].joules;
        if (i != CPU) *used |= 1u << i;
    }
    return cost;
}

static hg_cost predict_split(const hg_costs *costs, const hg_plan *plan, hg_phase phase, size_t layer, double *bytes) {
    const hg_precision precision = plan->layers[layer].precision;
    const uint32_t helpers = plan->helpers[layer];
    for (size_t i = CPU + 1; phase == HG_PHASE_PREFILL && i < costs->device_count; i++)
        if (helpers >> i & 1) bytes[i] += layer_at(costs, phase, layer, (hg_placement){i, precision})->bytes;
    return hg_costs_split(costs, phase, layer, precision, helpers, &(uint32_t){0});
}

hg_prediction hg_costs_predict(const hg_costs *costs, const hg_plan *plan) {
    hg_prediction out = {.is_possible = true};
    for (size_t layer = 0; layer < costs->workload->layer_count; layer++) {
        hg_placement placements[HG_PHASE_COUNT];
        double bytes[HG_PHASE_COUNT];
        for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
            placements[phase] = placement_of(costs->workload, plan, phase, layer);
        hg_costs_layer_bytes(costs, layer, placements, bytes);
        for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
            const hg_layer_cost *cost = layer_at(costs, phase, layer, placements[phase]);
            out.is_possible &= cost->is_possible;
            const bool is_split = hg_plan_helpers(plan, phase, layer);
            out.phases[phase] = hg_cost_add(
                out.phases[phase], is_split ? predict_split(costs, plan, phase, layer, out.bytes) : cost->cost, 1);
            out.bytes[placements[phase].device] += bytes[phase];
        }
    }
    for (const hg_flow *flow = costs->flows.flows; flow && flow < costs->flows.flows + costs->flows.count; flow++) {
        const hg_cost cost = flow_cost(costs, flow, plan);
        out.transfers = hg_cost_add(out.transfers, cost, 1);
        out.phases[flow->phase] = hg_cost_add(out.phases[flow->phase], cost, 1);
    }
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        out.phases[phase] = hg_cost_add(out.phases[phase], costs->unled[phase], 1);
        out.total = hg_cost_add(out.total, out.phases[phase], 1);
    }
    return out;
}

/* The layers of one shape and precision. */
typedef struct {
    const hg_workload_step *first;
    hg_precision precision;
    double count, sum_ns;
} likeness;

static bool is_like(const likeness *known, const hg_workload_step *step, hg_precision precision) {
    bool is_same = known->precision == precision && known->first->work.kind == step->work.kind;
    for (int i = 0; i < HG_AMOUNT_COUNT; i++) is_same &= known->first->work.amounts[i] == step->work.amounts[i];
    return is_same;
}

void hg_costs_correct(hg_cost_table *host, const hg_workload *workload, hg_phase phase, const hg_plan *plan,
                      const hg_step_report *reports, size_t count) {
    const hg_workload_phase *run = &workload->phases[phase];
    likeness seen[MOST_SHAPES_LEARNT];
    size_t seen_count = 0, at = 0;
    for (const hg_workload_step *step = run->steps; step < run->steps + run->step_count; step++) {
        if (!is_layer(step)) continue;
        while (at < count && !reports[at].is_layer) at++;
        const hg_step_report *report = at < count ? &reports[at++] : NULL;
        if (!report || (step->work.kind <= HG_WORK_PRODUCT && report->operations / (double)(1 + report->more_runs) !=
                                                                  step->work.amounts[HG_AMOUNT_OPERATIONS]))
            break;
        const hg_precision precision = precision_of(workload, step, placement_of(workload, plan, phase, step->layer));
        size_t i = 0;
        while (i < seen_count && !is_like(&seen[i], step, precision)) i++;
        if (report->placement.device != CPU || report->predicted_ns || i == MOST_SHAPES_LEARNT) continue;
        if (i == seen_count) seen[seen_count++] = (likeness){step, .precision = precision};
        seen[i].count++, seen[i].sum_ns += (double)report->time_ns / (double)(1 + report->more_runs);
    }
    for (const likeness *each = seen; each < seen + seen_count; each++) {
        const hg_work work = work_with_share(each->first, fetched_share(host, run, each->precision));
        hg_cost_table_correct(host, &work, each->precision, each->sum_ns / each->count);
    }
}
