#include "policy/cost/flows.h"

enum { CPU = 0, ONLY_CPU = 1 << CPU };

typedef struct {
    const hg_cost_table *const *tables;
    size_t device_count;
    uint32_t runners[HG_WORK_KIND_COUNT]; /* the devices that have each kind */
    hg_arena *arena;
    hg_error *err;
} lister;

hg_cost hg_cost_with_host(hg_cost cost, const hg_cost_table *host) {
    return (hg_cost){cost.ns, cost.joules + cost.ns / 1e9 * host->watts / host->threads};
}

static hg_holders bring(const hg_flow *flow, size_t device, hg_holders holders, hg_cost *cost) {
    if (holders & (HG_UNWRITTEN | 1u << device)) return holders | 1u << device;
    if (!(holders & ONLY_CPU)) *cost = hg_cost_add(*cost, flow->downloads[__builtin_ctz(holders)], 1);
    if (device != CPU) *cost = hg_cost_add(*cost, flow->uploads[device], 1);
    return holders | ONLY_CPU | 1u << device;
}

hg_holders hg_flow_place(const hg_flow *flow, size_t end, size_t layer_device, hg_holders holders, hg_cost *cost) {
    const size_t device = flow->ends[end].devices >> layer_device & 1 ? layer_device : CPU;
    if (end > 0) return bring(flow, device, holders, cost);
    uint32_t waiting = holders & ~HG_UNWRITTEN;
    for (holders = 1u << device; waiting; waiting &= waiting - 1)
        holders = bring(flow, __builtin_ctz(waiting), holders, cost);
    return holders;
}

static hg_cost transfer_cost(const lister *l, size_t device, hg_work_kind kind, double bytes, double runs) {
    const hg_cost_table *table = l->tables[device];
    if (device == CPU || !table || !hg_cost_table_rates(table, kind, HG_PRECISION_F32)) return (hg_cost){0};
    const hg_work work = hg_work_of_transfer(kind, bytes);
    const hg_cost once = hg_cost_with_host(hg_cost_table_predict(table, &work, HG_PRECISION_F32), l->tables[CPU]);
    return hg_cost_add((hg_cost){0}, once, runs);
}

static hg_flow_end end_of(const lister *l, const hg_workload_step *step) {
    return (hg_flow_end){step->layer, l->runners[step->work.kind]};
}

static bool are_same(hg_flow_end a, hg_flow_end b) { return a.layer == b.layer && a.devices == b.devices; }

static void add_reader(hg_flow *flow, hg_flow_end end) {
    if (!are_same(end, flow->ends[0]) && !are_same(end, flow->ends[flow->end_count - 1]))
        flow->ends[flow->end_count++] = end;
}

/* A request's input is written, and its output read, by a step that only the CPU has. */
static hg_status describe(const lister *l, const hg_workload_phase *phase, const hg_workload_tensor *tensor,
                          hg_flow *flow) {
    flow->ends = hg_arena_array(l->arena, tensor->reader_count + 2, sizeof *flow->ends, l->err);
    flow->uploads = hg_arena_array(l->arena, 2 * l->device_count, sizeof *flow->uploads, l->err);
    if (!flow->ends || !flow->uploads) return HG_NO_MEMORY;
    flow->ends[flow->end_count++] = tensor->writer >= 0
                                        ? end_of(l, &phase->steps[tensor->writer])
                                        : (hg_flow_end){phase->steps[tensor->readers[0]].layer, ONLY_CPU};
    for (size_t i = 0; i < tensor->reader_count; i++) add_reader(flow, end_of(l, &phase->steps[tensor->readers[i]]));
    if (tensor->is_output) add_reader(flow, (hg_flow_end){flow->ends[0].layer, ONLY_CPU});
    const hg_workload_step *step = &phase->steps[tensor->writer >= 0 ? tensor->writer : tensor->readers[0]];
    const double runs = phase->runs * (double)(1 + step->more_runs);
    flow->downloads = flow->uploads + l->device_count;
    for (size_t i = 0; i < l->device_count; i++) {
        flow->uploads[i] = transfer_cost(l, i, HG_WORK_UPLOAD, tensor->bytes, runs);
        flow->downloads[i] = transfer_cost(l, i, HG_WORK_DOWNLOAD, tensor->bytes, runs);
    }
    return HG_OK;
}

hg_status hg_flows_list(const hg_workload *workload, const hg_cost_table *const *tables, size_t device_count,
                        hg_arena *arena, hg_flows *out, hg_error *err) {
    *out = (hg_flows){0};
    if (device_count == 1 || workload->layer_count == 0) return HG_OK;
    lister l = {tables, device_count, .arena = arena, .err = err};
    for (size_t device = 0; device < device_count; device++)
        for (hg_work_kind kind = 0; kind < HG_WORK_KIND_COUNT && tables[device]; kind++)
            for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
                if (hg_cost_table_rates(tables[device], kind, p)) l.runners[kind] |= 1u << device;
    size_t most = 0;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) most += workload->phases[phase].tensor_count;
    out->flows = hg_arena_array(arena, most, sizeof *out->flows, err);
    if (!out->flows) return HG_NO_MEMORY;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        for (size_t i = 0; i < workload->phases[phase].tensor_count; i++) {
            hg_flow flow = {.phase = phase};
            HG_TRY(describe(&l, &workload->phases[phase], &workload->phases[phase].tensors[i], &flow));
            if (flow.end_count > 1) out->flows[out->count++] = flow;
        }
    }
    return HG_OK;
}
