/* `helmgemm explain`: loads a model as `serve` would, runs it on made-up inputs, and says where the time goes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "models/speech/whisper.h"
#include "server/cli/commands.h"
#include "server/cli/table.h"

enum { MAX_INPUTS_LISTED = 6, DEFAULT_TOKENS = 128 };

typedef struct {
    const hg_options *options;
    const hg_device_list *devices;
    const hg_lane *lane;
    hg_arena arena;
    hg_tensor *inputs;
    uint64_t first_run_ns, best_run_ns;
    hg_step_report *steps;
    size_t step_count;
    double peaks[HG_MAX_DEVICES][HG_PRECISION_COUNT]; /* operations a second; 0 where no layer runs */
} explanation;

/* Steps of one kind, taken together. */
typedef struct {
    const char *kind;
    size_t count;
    uint64_t time_ns;
    double operations, ns_at_peak;
} step_sum;

static void note_run(explanation *self, int run, uint64_t elapsed_ns) {
    if (run == 0) self->first_run_ns = elapsed_ns;
    if (run == 0 || elapsed_ns < self->best_run_ns) self->best_run_ns = elapsed_ns;
}

static hg_status time_whole_runs(explanation *self, hg_runner *runner, hg_error *err) {
    for (int run = 0; run <= self->options->repeats; run++) {
        hg_arena outputs = {.budget = self->arena.budget};
        hg_job job = {.inputs = self->inputs, .arena = &outputs};
        uint64_t start_ns = hg_now_ns();
        hg_runner_run(runner, &(hg_job *){&job}, 1);
        uint64_t elapsed_ns = hg_now_ns() - start_ns;
        hg_arena_fini(&outputs);
        if (job.status != HG_OK) return hg_fail(err, job.status, "%s", job.error.text);
        note_run(self, run, elapsed_ns);
    }
    return HG_OK;
}

static hg_status measure_peaks(explanation *self, hg_error *err) {
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        hg_device *device = self->devices->devices[step->placement.device];
        double *peak = &self->peaks[step->placement.device][step->placement.precision];
        if (step->is_layer && *peak == 0)
            HG_TRY(device->ops->measure_peak(device, step->placement.precision, peak, err));
    }
    return HG_OK;
}

static hg_status measure(explanation *self, hg_error *err) {
    hg_runner *runner;
    HG_TRY(hg_runner_create(self->lane->first.replicas[self->lane->first.home_device].engine, &runner, err));
    hg_status status = time_whole_runs(self, runner, err);
    if (status == HG_OK)
        status = hg_runner_profile(runner, self->inputs, self->options->repeats, &self->arena, &self->steps,
                                   &self->step_count, err);
    hg_runner_destroy(runner);
    if (status == HG_INVALID) hg_error_prefix(err, "on made-up inputs, whose sizes --shape and --dim set");
    return status;
}

static void add_to_sum(const explanation *self, step_sum *sum, const hg_step_report *step) {
    sum->count++;
    sum->time_ns += step->time_ns;
    if (!step->is_layer) return;
    sum->operations += step->operations;
    sum->ns_at_peak += 1e9 * step->operations / self->peaks[step->placement.device][step->placement.precision];
}

static void add_speed_cells(hg_table *table, const step_sum *sum) {
    if (sum->operations == 0 || sum->time_ns == 0) {
        hg_table_skip(table, 2);
        return;
    }
    hg_table_add(table, "%.1f", sum->operations / sum->time_ns);
    hg_table_add(table, "%.1f%%", 100 * sum->ns_at_peak / sum->time_ns);
}

static hg_status print_steps(explanation *self, hg_error *err) {
    static const char *const headings[] = {"kind",      "batch", "M",     "N",       "K",    "device",
                                           "precision", "ms",    "Gop/s", "of peak", "layer"};
    hg_table table;
    hg_table_init(&table, "lrrrrllrrrl", headings, &self->arena, err);
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        if (!step->is_layer && !self->options->lists_all_steps) continue;
        hg_table_add(&table, "%s", step->kind);
        const int64_t sizes[] = {step->batch, step->m, step->n, step->k};
        for (size_t i = 0; step->is_layer && i < HG_COUNT(sizes); i++) hg_table_add(&table, "%" PRId64, sizes[i]);
        hg_table_skip(&table, step->is_layer ? 0 : HG_COUNT(sizes));
        hg_table_add(&table, "%s", self->devices->devices[step->placement.device]->name);
        hg_table_add(&table, "%s", step->is_layer ? hg_precision_name(step->placement.precision) : "");
        hg_table_add(&table, "%.3f", step->time_ns / 1e6);
        step_sum alone = {0};
        add_to_sum(self, &alone, step);
        add_speed_cells(&table, &alone);
        hg_table_add(&table, "%s", step->name ? step->name : "");
    }
    return hg_table_print(&table);
}

static int slowest_first(const void *a, const void *b) {
    uint64_t a_ns = ((const step_sum *)a)->time_ns, b_ns = ((const step_sum *)b)->time_ns;
    return (a_ns < b_ns) - (a_ns > b_ns);
}

static hg_status print_kinds(explanation *self, hg_error *err) {
    static const char *const headings[] = {"kind", "steps", "ms", "share", "Gop/s", "of peak"};
    step_sum *sums = hg_arena_array(&self->arena, self->step_count + 1, sizeof *sums, err), all = {.kind = "all"};
    if (!sums) return HG_NO_MEMORY;
    size_t kind_count = 0;
    for (const hg_step_report *step = self->steps; step < self->steps + self->step_count; step++) {
        size_t kind = 0;
        while (kind < kind_count && strcmp(sums[kind].kind, step->kind) != 0) kind++;
        if (kind == kind_count) sums[kind_count++].kind = step->kind;
        add_to_sum(self, &sums[kind], step);
        add_to_sum(self, &all, step);
    }
    qsort(sums, kind_count, sizeof *sums, slowest_first);
    sums[kind_count++] = all;

    hg_table table;
    hg_table_init(&table, "lrrrrr", headings, &self->arena, err);
    for (const step_sum *sum = sums; sum < sums + kind_count; sum++) {
        hg_table_add(&table, "%s", sum->kind);
        hg_table_add(&table, "%zu", sum->count);
        hg_table_add(&table, "%.3f", sum->time_ns / 1e6);
        hg_table_add(&table, "%.1f%%", 100.0 * sum->time_ns / hg_max(all.time_ns, 1));
        add_speed_cells(&table, sum);
    }
    return hg_table_print(&table);
}

static hg_status print_inputs(explanation *self, hg_error *err) {
    static const char *const headings[] = {"input", "type", "shape"};
    size_t count;
    const hg_port *ports = hg_model_inputs(self->lane->model, &count);
    hg_table table;
    hg_table_init(&table, "lll", headings, &self->arena, err);
    for (size_t i = 0; i < count; i++) {
        if (count > MAX_INPUTS_LISTED && i == MAX_INPUTS_LISTED / 2) {
            hg_table_add(&table, "(%zu more)", count - MAX_INPUTS_LISTED);
            hg_table_skip(&table, 2);
            i += count - MAX_INPUTS_LISTED;
        }
        hg_table_add(&table, "%s", ports[i].name);
        hg_table_add(&table, "%s", hg_type_name(ports[i].type));
        hg_table_add(&table, "%s", hg_shape_format(&self->inputs[i].shape).text);
    }
    return hg_table_print(&table);
}

static void print_summary(const explanation *self) {
    for (size_t i = 0; i < self->devices->count; i++) {
        const hg_device *device = self->devices->devices[i];
        if (hg_draft_devices(&self->lane->draft) >> i & 1) printf("%s is %s\n", device->name, device->description);
        if (hg_draft_devices(&self->lane->draft) >> i & 1 && device->only_layers)
            printf("  its layers' times are cycles at that clock, without the host's part\n");
        for (hg_precision precision = 0; precision < HG_PRECISION_COUNT; precision++)
            if (self->peaks[i][precision] > 0)
                printf("  its %speak in %s is %.1f Gop/s\n", device->only_layers ? "" : "measured ",
                       hg_precision_name(precision), self->peaks[i][precision] / 1e9);
    }
    printf(
        "Under plan %s a whole run takes %.3f ms, the best of %d. The first, which binds the shapes, took %.3f ms.\n",
        self->lane->draft.plan.id, self->best_run_ns / 1e6, self->options->repeats, self->first_run_ns / 1e6);
}

static hg_status report(explanation *self, hg_error *err) {
    HG_TRY(measure_peaks(self, err));
    putchar('\n');
    HG_TRY(print_steps(self, err));
    putchar('\n');
    HG_TRY(print_kinds(self, err));
    putchar('\n');
    print_summary(self);
    return HG_OK;
}

static hg_status explain_pieces(explanation *self, hg_forward *forward, const hg_piece *pieces, size_t count,
                                hg_error *err) {
    for (int run = 0; run <= self->options->repeats; run++) {
        hg_forward_result result;
        uint64_t start_ns = hg_now_ns();
        HG_TRY(hg_forward_run(forward, pieces, count, &result, err));
        note_run(self, run, hg_now_ns() - start_ns);
    }
    HG_TRY(hg_forward_profile(forward, pieces, count, self->options->repeats, &self->arena, &self->steps,
                              &self->step_count, err));
    return report(self, err);
}

/* Each stream has pages of its own, filled from the same made-up prompt. */
static hg_status explain_phases(explanation *self, hg_forward *forward, int32_t length, size_t stream_pages,
                                hg_error *err) {
    size_t streams = self->options->streams;
    int32_t *tokens = hg_arena_array(&self->arena, length + 1, sizeof *tokens, err);
    int32_t *pages = hg_arena_array(&self->arena, streams * stream_pages, sizeof *pages, err);
    hg_piece *pieces = hg_arena_array(&self->arena, streams, sizeof *pieces, err);
    if (!tokens || !pages || !pieces) return HG_NO_MEMORY;
    HG_TRY(hg_forward_resize(forward, streams * stream_pages, err));
    for (int32_t i = 0; i <= length; i++) tokens[i] = (int32_t)(i % self->lane->text->token_count);
    for (size_t i = 0; i < streams * stream_pages; i++) pages[i] = (int32_t)i;
    printf("Prefill: a prompt of %d tokens\n", length);
    for (size_t i = 0; i < streams; i++) {
        hg_piece prompt = {tokens, .count = length, .pages = pages + i * stream_pages, .wanted_count = 1};
        hg_forward_result result;
        HG_TRY(i ? hg_forward_run(forward, &prompt, 1, &result, err) : explain_pieces(self, forward, &prompt, 1, err));
        pieces[i] = (hg_piece){tokens + length, NULL, 1, length, prompt.pages, 1, HG_PHASE_DECODE};
    }
    printf("\nDecode: the next token of %zu stream%s\n", streams, streams > 1 ? "s" : "");
    return explain_pieces(self, forward, pieces, streams, err);
}

static hg_status choose_length(const explanation *self, int64_t context, int32_t *out, hg_error *err) {
    int64_t length = self->options->tokens ? self->options->tokens : hg_max(hg_min(DEFAULT_TOKENS, context - 1), 1);
    if (length >= context)
        return hg_fail(err, HG_INVALID, "--tokens must be less than the model's context of %" PRId64, context);
    *out = (int32_t)length;
    return HG_OK;
}

static hg_status explain_decoder(explanation *self, hg_error *err) {
    int32_t length;
    HG_TRY(choose_length(self, (int64_t)self->lane->text->context_tokens, &length, err));
    size_t stream_pages = length / HG_PAGE_TOKENS + 1;
    hg_forward *forward;
    HG_TRY(hg_forward_create(self->lane->first.replicas[self->lane->first.home_device].engine,
                             stream_pages * self->options->streams, length + 1, &forward, err));
    hg_status status = explain_phases(self, forward, length, stream_pages, err);
    hg_forward_destroy(forward);
    return status;
}

/* With no pieces, of encoding a window of silence, which takes as long as any other. */
static hg_status explain_whisper_run(explanation *self, hg_whisper *whisper, const hg_whisper_piece *pieces,
                                     size_t count, hg_error *err) {
    for (int run = 0; run <= self->options->repeats; run++) {
        hg_forward_result result;
        uint64_t start_ns = hg_now_ns();
        HG_TRY(count ? hg_whisper_decode(whisper, pieces, count, &result, err)
                     : hg_whisper_encode(whisper, &(hg_whisper_window){0}, &result, err));
        note_run(self, run, hg_now_ns() - start_ns);
    }
    HG_TRY(hg_whisper_profile(whisper, pieces, count, self->options->repeats, &self->arena, &self->steps,
                              &self->step_count, err));
    return report(self, err);
}

static hg_status explain_whisper_phases(explanation *self, hg_whisper *whisper, int32_t length, hg_error *err) {
    size_t streams = self->options->streams;
    int32_t *tokens = hg_arena_array(&self->arena, length, sizeof *tokens, err);
    hg_whisper_piece *pieces = hg_arena_array(&self->arena, streams, sizeof *pieces, err);
    if (!tokens || !pieces) return HG_NO_MEMORY;
    HG_TRY(hg_whisper_resize(whisper, streams, err));
    printf("Encode: one window of audio\n");
    HG_TRY(explain_whisper_run(self, whisper, NULL, 0, err));
    for (size_t i = 0; i < streams; i++) {
        hg_forward_result result;
        if (i > 0) HG_TRY(hg_whisper_encode(whisper, &(hg_whisper_window){.slot = i}, &result, err));
        HG_TRY(hg_whisper_decode(whisper, &(hg_whisper_piece){i, tokens, .count = length}, 1, &result, err));
        pieces[i] = (hg_whisper_piece){i, tokens, 1, length, .wanted_count = 1};
    }
    printf("\nDecode: the next token of %zu stream%s\n", streams, streams > 1 ? "s" : "");
    return explain_whisper_run(self, whisper, pieces, streams, err);
}

static hg_status explain_whisper(explanation *self, hg_error *err) {
    int32_t length;
    HG_TRY(choose_length(self, hg_model_whisper_traits(self->lane->model)->max_positions, &length, err));
    hg_whisper *whisper;
    HG_TRY(hg_whisper_create(self->lane->first.replicas[self->lane->first.home_device].engine, self->options->streams,
                             NULL, 0, &whisper, err));
    hg_status status = explain_whisper_phases(self, whisper, length, err);
    hg_whisper_destroy(whisper);
    return status;
}

static hg_status explain(explanation *self, hg_error *err) {
    const hg_text_model *text = self->lane->text;
    if (text && text->kind == HG_SEQUENCES_DECODER && !self->options->size_count &&
        !hg_model_sequence_traits(self->lane->model)->slow_reason.text[0])
        return explain_decoder(self, err);
    if (hg_model_whisper_traits(self->lane->model) && !self->options->size_count) return explain_whisper(self, err);
    if (self->options->tokens || self->options->streams > 1)
        return hg_fail(err, HG_INVALID, "--tokens and --streams are for a language model, without --shape or --dim");
    size_t port_count;
    const hg_port *ports = hg_model_inputs(self->lane->model, &port_count);
    HG_TRY(hg_samples_make(ports, port_count, self->options->sizes, self->options->size_count, &self->arena,
                           &self->inputs, err));
    HG_TRY(hg_model_check_inputs(self->lane->model, self->inputs, err));
    HG_TRY(print_inputs(self, err));
    HG_TRY(measure(self, err));
    return report(self, err);
}

hg_status hg_command_explain(hg_options *options, hg_error *err) {
    hg_devices devices;
    HG_TRY(hg_command_open_devices(options, &devices, err));
    hg_registry registry;
    hg_status status = hg_registry_load(&registry, &options->service.registry, &devices.list, &options->budget, err);
    explanation self = {
        .options = options, .devices = &devices.list, .lane = registry.lanes, .arena.budget = &options->budget};
    if (status == HG_OK) status = explain(&self, err);
    hg_arena_fini(&self.arena);
    hg_registry_fini(&registry);
    hg_devices_close(&devices);
    return status;
}
