#include "tests/policy/solve/sketch.h"

#include <math.h>

#include "base/mix.h"
#include "policy/cost/probes.h"
#include "tests/policy/frozen.h"

enum { STEPS_FOR_A_LAYER = 3, MOST_READERS = 32, PAST_TOKENS = 128 };

static void *array(sketch *s, size_t count, size_t item_bytes) {
    hg_error err;
    void *items = hg_arena_array(&s->arena, count, item_bytes, &err);
    expect_ok(items ? HG_OK : HG_NO_MEMORY, &err);
    return items;
}

double sketch_chance(sketch *s) { return (double)(hg_mix_bits(s->state += HG_MIX_STEP) >> 11) / 0x1p53; }

static int phase_count(const sketch *s) { return s->workload.has_phases ? HG_PHASE_COUNT : 1; }

static int32_t add_tensor(sketch *s, int64_t width, int32_t writer) {
    const size_t id = s->workload.phases[0].tensor_count;
    s->widths[id] = width;
    for (int phase = 0; phase < phase_count(s); phase++) {
        hg_workload_phase *run = &s->workload.phases[phase];
        run->tensors[run->tensor_count++] = (hg_workload_tensor){4.0 * (double)(s->rows[phase] * width), writer,
                                                                 .readers = array(s, MOST_READERS, sizeof(int32_t))};
    }
    return (int32_t)id;
}

void sketch_init(sketch *s, size_t most_layers, int64_t rows, int64_t width, double decode_runs, uint64_t seed) {
    const size_t most = STEPS_FOR_A_LAYER * most_layers + 1;
    *s = (sketch){.workload.has_phases = decode_runs > 0, .rows = {rows, 1}, .state = hg_mix_bits(seed)};
    s->widths = array(s, most, sizeof *s->widths);
    s->errors = array(s, most_layers, sizeof *s->errors);
    s->workload.layers = array(s, most_layers, sizeof *s->workload.layers);
    for (int phase = 0; phase < HG_PHASE_COUNT; phase++)
        s->workload.phases[phase] =
            (hg_workload_phase){phase ? decode_runs : 1, .steps = array(s, most, sizeof(hg_workload_step)),
                                .tensors = array(s, most, sizeof(hg_workload_tensor))};
    add_tensor(s, width, -1);
}

void sketch_fini(sketch *s) { hg_arena_fini(&s->arena); }

static int32_t add_step(sketch *s, const hg_work *works, int32_t first, int32_t second, int64_t width) {
    const int32_t step = (int32_t)s->workload.phases[0].step_count, inputs[] = {first, second == first ? -1 : second};
    for (int phase = 0; phase < phase_count(s); phase++) {
        hg_workload_phase *run = &s->workload.phases[phase];
        run->steps[run->step_count++] = (hg_workload_step){works[phase], (int32_t)s->workload.layer_count - 1, 0};
        for (int i = 0; i < 2 && inputs[i] >= 0; i++) {
            hg_workload_tensor *read = &run->tensors[inputs[i]];
            assert_true(read->reader_count < MOST_READERS);
            read->readers[read->reader_count++] = step;
        }
    }
    return add_tensor(s, width, step);
}

/* Layers differ a hundredfold in how much they feel rounding. */
static void add_layer(sketch *s, hg_workload_layer layer) {
    static const double usual[HG_PRECISION_COUNT] = {
        [HG_PRECISION_TF32] = 1e-7,    [HG_PRECISION_F16] = INFINITY, [HG_PRECISION_BF16] = 1e-5,
        [HG_PRECISION_FP8] = INFINITY, [HG_PRECISION_INT8] = 1e-3,    [HG_PRECISION_W8] = 2e-4,
        [HG_PRECISION_W4] = 1e-2};
    const double touchiness = pow(100, sketch_chance(s) - 0.5);
    for (int phase = 0; phase < HG_PHASE_COUNT; phase++)
        for (int p = 0; p < HG_PRECISION_COUNT; p++)
            s->errors[s->workload.layer_count][phase][p] = usual[p] * touchiness * (0.5 + sketch_chance(s));
    s->workload.layers[s->workload.layer_count++] = layer;
}

int32_t sketch_dense(sketch *s, int32_t input, int64_t outputs, int32_t residual) {
    hg_work works[HG_PHASE_COUNT];
    for (int phase = 0; phase < HG_PHASE_COUNT; phase++) {
        const hg_probe probe = hg_probe_dense(s->rows[phase], outputs, s->widths[input]);
        works[phase] = hg_work_of_step(&probe.step, probe.setting);
    }
    add_layer(s, (hg_workload_layer){.weight_count = outputs * s->widths[input]});
    return add_step(s, works, input, residual, outputs);
}

int32_t sketch_attention(sketch *s, int32_t input) {
    static char present;
    hg_work works[HG_PHASE_COUNT];
    for (int phase = 0; phase < HG_PHASE_COUNT; phase++) {
        const hg_step step = {HG_STEP_SELF_ATTENTION,
                              .in = {[HG_SELF_K].data = &present, [HG_SELF_CACHE].data = &present},
                              .self = {s->rows[phase], 1, 1, .depth = s->widths[input]}};
        works[phase] = hg_work_of_step(&step, (hg_step_setting){false, s->rows[phase], phase ? PAST_TOKENS : 0});
    }
    add_layer(s, (hg_workload_layer){.has_cache = true});
    return add_step(s, works, input, -1, s->widths[input]);
}

int32_t sketch_add(sketch *s, int32_t first, int32_t second) {
    hg_work works[HG_PHASE_COUNT];
    for (int phase = 0; phase < HG_PHASE_COUNT; phase++) {
        const hg_probe probe = hg_probe_copy(s->rows[phase] * s->widths[first]);
        works[phase] = hg_work_of_step(&probe.step, probe.setting);
    }
    return add_step(s, works, first, second, s->widths[first]);
}

const hg_costs *sketch_costs(sketch *s, size_t device_count) {
    for (int phase = 0; phase < phase_count(s); phase++)
        s->workload.phases[phase].tensors[s->workload.phases[phase].tensor_count - 1].is_output = true;
    hg_costs *costs;
    hg_error err;
    expect_ok(hg_costs_create(&s->workload, frozen_tables(), device_count, &s->arena, &costs, &err), &err);
    return costs;
}

double sketch_error(const void *context, hg_phase phase, size_t layer, hg_placement placement) {
    return ((const sketch *)context)->errors[layer][phase][placement.precision];
}
