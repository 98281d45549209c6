/* Checks, times or profiles one model on the first card of a CUDA module. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tests/models/cuda/rig.h"
#include "tests/support/module.h"
#include "tests/support/tensor_text.h"

static const char usage[] = "usage: gpu_model MODULE MODEL.onnx check|time|profile PRECISIONS TENSOR...\n"
                            "       gpu_model MODULE CHECKPOINT check PRECISIONS\n"
                            "PRECISIONS has commas. Each of the model's inputs is a TENSOR such as "
                            "'INT64[1,128]~(0,1000)' or 'INT64[1,8]{1}'.\n";

enum { FIRST_TENSOR = 5, WARM_UP_RUNS = 5, TIMED_RUNS = 41, PROFILED_RUNS = 10, LONGEST_SEQUENCE = 300 };

typedef struct {
    hg_device_list devices;
    hg_model *model;
    const hg_tensor *inputs, *expected; /* with no inputs, it runs sequences of tokens */
    hg_arena arena;
} session;

static double error_of(session *s, rig_layout layout) {
    rig_placed placed = rig_place(s->model, &s->devices, layout);
    const hg_tensor *outputs =
        (s->inputs ? rig_run(&placed, s->inputs, &s->arena) : rig_run_sequences(&placed, LONGEST_SEQUENCE, &s->arena))
            .outputs;
    rig_release(&placed);
    if (!s->expected) s->expected = outputs;
    return s->inputs ? rig_error(s->model, outputs, s->expected) : test_tensor_error(outputs, s->expected);
}

static bool check(session *s, hg_precision precision) {
    if (!s->expected) error_of(s, rig_whole(RIG_CPU, HG_PRECISION_F32));
    double whole = error_of(s, rig_whole(RIG_CARD, precision));
    double split = error_of(s, (rig_layout){{RIG_CARD, RIG_CPU}, 5, precision});
    bool passes = fmax(whole, split) < rig_error_limit(precision);
    printf("%-5s error against the CPU %.1e whole, %.1e split: %s\n", hg_precision_name(precision), whole, split,
           passes ? "ok" : "FAILED");
    return passes;
}

static int compare_times(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static double median_ms(uint64_t *times_ns) {
    qsort(times_ns, TIMED_RUNS, sizeof *times_ns, compare_times);
    const uint64_t median_ns = times_ns[TIMED_RUNS / 2];
    return (double)median_ns / 1e6;
}

/* From f32 inputs in ordinary host memory to f32 outputs there. */
static bool time_runs(session *s, hg_precision precision) {
    rig_placed placed = rig_place(s->model, &s->devices, rig_whole(RIG_CARD, precision));
    uint64_t wall_ns[TIMED_RUNS], card_ns[TIMED_RUNS];
    for (int run = -WARM_UP_RUNS; run < TIMED_RUNS; run++) {
        hg_arena outputs = {0};
        uint64_t start_ns = hg_now_ns();
        hg_job job = rig_run(&placed, s->inputs, &outputs);
        hg_arena_fini(&outputs);
        wall_ns[hg_max(run, 0)] = hg_now_ns() - start_ns;
        card_ns[hg_max(run, 0)] = job.busy_ns[RIG_CARD];
    }
    rig_release(&placed);
    printf("helmgemm %-5s %8.3f ms from host to host, %8.3f ms without copies\n", hg_precision_name(precision),
           median_ms(wall_ns), median_ms(card_ns));
    return true;
}

static void print_totals(const hg_step_report *steps, size_t count) {
    for (size_t first = 0; first < count; first++) {
        size_t alike = 0;
        uint64_t total_ns = 0;
        for (size_t i = 0; i < count; i++) {
            if (strcmp(steps[i].kind, steps[first].kind) != 0) continue;
            if (i < first) break;
            alike++;
            total_ns += steps[i].time_ns;
        }
        if (alike) printf("total %-10s %4zu steps %9.1f us\n", steps[first].kind, alike, (double)total_ns / 1e3);
    }
}

static bool profile(session *s, hg_precision precision) {
    rig_placed placed = rig_place(s->model, &s->devices, rig_whole(RIG_CARD, precision));
    hg_step_report *steps;
    size_t count;
    hg_error err;
    test_require(hg_runner_profile(placed.runner, s->inputs, PROFILED_RUNS, &s->arena, &steps, &count, &err), &err);
    for (const hg_step_report *step = steps; step < steps + count; step++) {
        printf("%9.1f us %-7s %-5s %-10s %s", (double)step->time_ns / 1e3,
               s->devices.devices[step->placement.device]->name, hg_precision_name(step->placement.precision),
               step->kind, step->name);
        if (step->is_layer)
            printf(" [%" PRId64 " x %" PRId64 " x %" PRId64 " x %" PRId64 "] %.1f Top/s", step->batch, step->m, step->n,
                   step->k, step->operations / (double)step->time_ns / 1e3);
        putchar('\n');
    }
    print_totals(steps, count);
    rig_release(&placed);
    return true;
}

typedef bool action(session *s, hg_precision precision);

static action *action_named(const char *name) {
    if (strcmp(name, "check") == 0) return check;
    if (strcmp(name, "time") == 0) return time_runs;
    return strcmp(name, "profile") == 0 ? profile : NULL;
}

static hg_status make_inputs(session *s, char **texts, size_t count, hg_error *err) {
    size_t wanted;
    hg_model_inputs(s->model, &wanted);
    if (count != wanted) return hg_fail(err, HG_INVALID, "the model has %zu inputs, not %zu", wanted, count);
    hg_tensor *inputs = hg_arena_array(&s->arena, count, sizeof *inputs, err);
    if (!inputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) inputs[i] = test_tensor(&s->arena, i, "%s", texts[i]);
    s->inputs = inputs;
    return HG_OK;
}

int main(int count, char **words) {
    action *act = count >= FIRST_TENSOR ? action_named(words[3]) : NULL;
    if (!act || (count == FIRST_TENSOR && act != check)) {
        fputs(usage, stderr);
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    session s = {0};
    hg_error err;
    rig_open(words[1], &s.devices);
    test_require(hg_model_load(words[2], NULL, &s.model, &err), &err);
    if (count > FIRST_TENSOR) test_require(make_inputs(&s, words + FIRST_TENSOR, count - FIRST_TENSOR, &err), &err);
    bool passes = true;
    for (char *rest = words[4], *name; (name = strsep(&rest, ","));) {
        hg_precision precision;
        if (!hg_precision_parse(name, &precision))
            test_require(hg_fail(&err, HG_INVALID, "no precision %s", name), &err);
        if (hg_device_has(s.devices.devices[RIG_CARD], precision))
            passes &= act(&s, precision);
        else
            printf("the card lacks %s\n", name);
    }
    hg_arena_fini(&s.arena);
    hg_model_destroy(s.model);
    rig_close(&s.devices);
    return passes ? EXIT_SUCCESS : EXIT_FAILURE;
}
