/* Compares the cost model's time for whole plans with the clock's, and fails if any is off by more than a tenth.
 *
 *     bench_costs [--kinds] [--table FILE] MODEL [PLAN...]
 *
 * MODEL is a file or a folder. A PLAN is a precision, or a number that seeds a random mix of them. The cost table comes
 * from made-up steps alone. With --table it is read from FILE if that exists, and written there. --kinds also lists
 * each kind of step. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/mix.h"
#include "gemm/cpu/device.h"
#include "models/speech/whisper.h"
#include "policy/cost/costs.h"
#include "policy/cost/rehearsal.h"
#include "server/cli/samples.h"

enum { TOKENS = 128, WHISPER_PROMPT = 4, WHISPER_TOKENS = 64, ROUNDS = 7, TURN_NS = 30000000 };

typedef struct {
    hg_arena arena;
    hg_device_list devices;
    hg_model *model;
    hg_typical_request request;
    hg_workload workload;
    hg_cost_table table;
    hg_costs *costs;
    bool lists_kinds;
    hg_error err;
} bench;

static void check(const bench *b, hg_status status) {
    if (status == HG_OK) return;
    fprintf(stderr, "%s\n", b->err.text);
    exit(2);
}

static void describe(bench *b) {
    size_t count;
    const hg_port *ports = hg_model_inputs(b->model, &count);
    hg_tensor *inputs = NULL;
    if (hg_model_whisper_traits(b->model))
        b->request = (hg_typical_request){.prompt_tokens = WHISPER_PROMPT, .generated_tokens = WHISPER_TOKENS};
    else if (hg_model_sequence_traits(b->model)->kind != HG_SEQUENCES_NONE)
        b->request = (hg_typical_request){.prompt_tokens = TOKENS, .generated_tokens = TOKENS};
    else
        check(b, hg_samples_make(ports, count, NULL, 0, &b->arena, &inputs, &b->err));
    b->request.inputs = inputs;
    check(b, hg_workload_describe(b->model, &b->request, &b->arena, &b->workload, &b->err));
}

static void fill_table(bench *b, const char *path) {
    static char stored[1 << 20];
    hg_cost_table_init(&b->table, b->devices.devices[0]);
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (file) check(b, hg_cost_table_read(&b->table, stored, fread(stored, 1, sizeof stored, file), &b->err));
    if (file) fclose(file);
    const uint64_t start_ns = hg_now_ns();
    check(b, hg_cost_table_measure(&b->table, b->devices.devices[0], hg_workload_kinds(&b->workload), HG_COST_SECONDS,
                                   NULL, &b->err));
    printf("%s: measured in %.1f s, with %.0f%% of timings disturbed\n", b->table.key.text,
           (double)(hg_now_ns() - start_ns) / 1e9, 100 * b->table.disturbed);
    const char *json;
    size_t bytes;
    check(b, hg_cost_table_write(&b->table, &b->arena, &json, &bytes, &b->err));
    if (!path) return;
    hg_error_set(&b->err, "cannot write %s", path);
    file = fopen(path, "wb");
    check(b, file && fwrite(json, 1, bytes, file) == bytes && fclose(file) == 0 ? HG_OK : HG_IO);
}

static hg_plan make_plan(bench *b, const char *name) {
    static const hg_precision mixed[] = {HG_PRECISION_F32, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8,
                                         HG_PRECISION_W4};
    hg_plan plan = {.layers = hg_arena_array(&b->arena, b->workload.layer_count, sizeof *plan.layers, &b->err)};
    if (!plan.layers) exit(2);
    for (size_t i = 0; i < b->workload.layer_count; i++)
        if (!hg_precision_parse(name, &plan.layers[i].precision))
            plan.layers[i].precision = mixed[hg_mix_bits(strtoull(name, NULL, 10) + i * HG_MIX_STEP) % HG_COUNT(mixed)];
    return plan;
}

typedef struct {
    const char *name;
    hg_plan plan;
    hg_engine *engine;
    hg_rehearsal *rehearsal;
    double ns[HG_PHASE_COUNT][ROUNDS];
} contender;

/* The first run after another plan's finds the caches cold. */
static void time_round(bench *b, contender *each, int round) {
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT && b->workload.phases[phase].runs > 0; phase++) {
        uint64_t elapsed_ns, spent_ns = 0;
        do check(b, hg_rehearsal_run(each->rehearsal, phase, &elapsed_ns, &b->err));
        while ((spent_ns += elapsed_ns) < TURN_NS);
        each->ns[phase][round] = (double)elapsed_ns * b->workload.phases[phase].runs;
    }
}

/* As the model does, it leaves out the timings that met other work. */
static double calm_ns(const double *ns) {
    double best = INFINITY, sum = 0, count = 0;
    for (int i = 0; i < ROUNDS; i++) best = fmin(best, ns[i]);
    for (int i = 0; i < ROUNDS; i++)
        if (ns[i] <= HG_CALM_RATIO * best) sum += ns[i], count++;
    return sum / count;
}

/* Layers are told by their names. The other steps are taken together. */
static void list_kinds(bench *b, hg_rehearsal *rehearsal, const hg_plan *plan, hg_phase phase) {
    const hg_workload_phase *run = &b->workload.phases[phase];
    double predicted[HG_WORK_KIND_COUNT + 1] = {0}, measured[HG_WORK_KIND_COUNT + 1] = {0};
    hg_step_report *reports;
    size_t count, layer_count;
    const hg_layer *layers = hg_model_layers(b->model, &layer_count);
    uint64_t elapsed_ns;
    check(b, hg_rehearsal_run(rehearsal, phase, &elapsed_ns, &b->err));
    check(b, hg_rehearsal_profile(rehearsal, 3, &b->arena, &reports, &count, &b->err));
    predicted[HG_WORK_KIND_COUNT] = hg_costs_predict(b->costs, plan).phases[phase].ns / run->runs;
    for (size_t i = 0; i < count; i++) measured[HG_WORK_KIND_COUNT] += (double)reports[i].time_ns;
    for (const hg_workload_step *step = run->steps; step < run->steps + run->step_count; step++) {
        if (step->work.kind > HG_WORK_LAST_LAYER) continue;
        const double own_ns =
            hg_costs_layer(b->costs, phase, step->layer, plan->layers[step->layer])->own.ns / run->runs;
        double real_ns = 0;
        for (size_t i = 0; i < count; i++)
            if (reports[i].is_layer && strcmp(reports[i].name, layers[step->layer].name) == 0)
                real_ns += (double)reports[i].time_ns;
        predicted[step->work.kind] += own_ns, predicted[HG_WORK_KIND_COUNT] -= own_ns;
        measured[step->work.kind] += real_ns, measured[HG_WORK_KIND_COUNT] -= real_ns;
    }
    for (int kind = 0; kind <= HG_WORK_KIND_COUNT; kind++)
        if (measured[kind] > 0)
            printf("    %-8s %-18s %9.3f %9.3f\n", phase == HG_PHASE_DECODE ? "decode" : "prefill",
                   kind < HG_WORK_KIND_COUNT ? hg_work_kind_name(kind) : "other steps", predicted[kind] / 1e6,
                   measured[kind] / 1e6);
}

static bool report(bench *b, const contender *each) {
    const hg_prediction prediction = hg_costs_predict(b->costs, &each->plan);
    double measured[HG_PHASE_COUNT] = {0};
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT && b->workload.phases[phase].runs > 0; phase++) {
        measured[phase] = calm_ns(each->ns[phase]);
        if (b->lists_kinds) list_kinds(b, each->rehearsal, &each->plan, phase);
    }
    const double total = measured[HG_PHASE_PREFILL] + measured[HG_PHASE_DECODE], miss = prediction.total.ns / total - 1;
    printf("%-6s predicted %8.2f ms, measured %8.2f ms: %+5.1f%%", each->name, prediction.total.ns / 1e6, total / 1e6,
           100 * miss);
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT && measured[HG_PHASE_DECODE] > 0; phase++)
        printf("  %s %+5.1f%%", phase == HG_PHASE_DECODE ? "decode" : "prefill",
               100 * (prediction.phases[phase].ns / measured[phase] - 1));
    putchar('\n');
    return fabs(miss) <= 0.1;
}

/* The plans take turns, so that a slow spell falls on all alike. */
static bool compare(bench *b, char **names, int count) {
    contender *all = hg_arena_array(&b->arena, count, sizeof *all, &b->err);
    if (!all) exit(2);
    for (int i = 0; i < count; i++) {
        all[i] = (contender){names[i], .plan = make_plan(b, names[i])};
        check(b, hg_engine_create(b->model, &all[i].plan, &b->devices, &all[i].engine, &b->err));
        check(b, hg_rehearsal_create(all[i].engine, &b->request, NULL, &all[i].rehearsal, &b->err));
    }
    for (int turn = 0; turn < ROUNDS * count; turn++) time_round(b, &all[turn % count], turn / count);
    bool are_close = true;
    for (contender *each = all; each < all + count; each++) {
        are_close &= report(b, each);
        hg_rehearsal_destroy(each->rehearsal);
        hg_engine_destroy(each->engine);
    }
    return are_close;
}

int main(int argc, char **argv) {
    static bench b = {.devices.count = 1};
    const char *table_path = NULL;
    int at = 1;
    for (; at + 1 < argc && argv[at][0] == '-'; at++) {
        b.lists_kinds |= strcmp(argv[at], "--kinds") == 0;
        if (strcmp(argv[at], "--table") == 0) table_path = argv[++at];
    }
    hg_error_set(&b.err, "usage: bench_costs [--kinds] [--table FILE] MODEL [PLAN...]");
    check(&b, at < argc ? HG_OK : HG_INVALID);
    check(&b, hg_cpu_open(&(hg_cpu_options){0}, b.devices.devices, &b.err));
    check(&b, hg_model_load(argv[at], NULL, &b.model, &b.err));
    describe(&b);
    fill_table(&b, table_path);
    check(&b, hg_costs_create(&b.workload, &(const hg_cost_table *){&b.table}, 1, &b.arena, &b.costs, &b.err));
    const bool are_close = compare(&b, argv + at + 1, argc - at - 1);
    hg_model_destroy(b.model);
    b.devices.devices[0]->ops->destroy(b.devices.devices[0]);
    hg_arena_fini(&b.arena);
    return !are_close;
}
