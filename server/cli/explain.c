/* `helmgemm explain`: loads a model as `serve` would, runs it on made-up inputs, and says where the time goes. */
#include "server/cli/explain.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "models/speech/whisper.h"
#include "policy/cost/rehearsal.h"
#include "server/cli/commands.h"
#include "server/log.h"
#include "server/planning/archive.h"
#include "server/registry/opening.h"
#include "store/place.h"

enum { MAX_INPUTS_LISTED = 6, DEFAULT_TOKENS = 128 };

static hg_status print_inputs(hg_explanation *self, hg_error *err) {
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
        hg_table_add(&table, "%s", hg_shape_format(&self->request.inputs[i].shape).text);
    }
    return hg_table_print(&table);
}

static hg_status make_inputs(hg_explanation *self, hg_error *err) {
    if (self->options->tokens || self->options->streams > 1)
        return hg_fail(err, HG_INVALID, "--tokens and --streams are for a language model, without --shape or --dim");
    size_t port_count;
    const hg_port *ports = hg_model_inputs(self->lane->model, &port_count);
    hg_tensor *inputs;
    HG_TRY(hg_samples_make(ports, port_count, self->options->sizes, self->options->size_count, &self->arena, &inputs,
                           err));
    HG_TRY(hg_model_check_inputs(self->lane->model, inputs, err));
    self->request.inputs = inputs;
    return print_inputs(self, err);
}

/* One that decodes does so for one step. */
static hg_status make_request(hg_explanation *self, hg_error *err) {
    const hg_options *options = self->options;
    const hg_whisper_traits *whisper = hg_model_whisper_traits(self->lane->model);
    const bool decodes = whisper || (self->lane->text && hg_model_has_phases(self->lane->model));
    if (!decodes || options->size_count) return make_inputs(self, err);
    const int64_t context = whisper ? whisper->max_positions : (int64_t)self->lane->text->context_tokens;
    const int64_t length = options->tokens ? options->tokens : hg_max(hg_min(DEFAULT_TOKENS, context - 1), 1);
    if (length >= context)
        return hg_fail(err, HG_INVALID, "--tokens must be less than the model's context of %" PRId64, context);
    self->request = (hg_typical_request){NULL, length, whisper ? 1 : 2, .streams = options->streams};
    return HG_OK;
}

static void print_heading(const hg_explanation *self) {
    const int streams = self->options->streams;
    if (self->phase == HG_PHASE_DECODE)
        printf("\nDecode: the next token of %d stream%s\n", streams, streams > 1 ? "s" : "");
    else if (hg_model_whisper_traits(self->lane->model))
        printf("Encode: one window of audio\n");
    else
        printf("Prefill: a prompt of %" PRId64 " tokens\n", self->request.prompt_tokens);
}

static hg_status time_phase(hg_explanation *self, hg_rehearsal *rehearsal, hg_error *err) {
    HG_TRY(hg_rehearsal_run(rehearsal, self->phase, &self->first_run_ns, err));
    self->best_run_ns = self->first_run_ns;
    for (int run = 0; run < self->options->repeats; run++) {
        uint64_t elapsed_ns;
        HG_TRY(hg_rehearsal_run(rehearsal, self->phase, &elapsed_ns, err));
        if (elapsed_ns < self->best_run_ns) self->best_run_ns = elapsed_ns;
    }
    return hg_rehearsal_profile(rehearsal, self->options->repeats, &self->arena, &self->steps, &self->step_count, err);
}

static hg_status explain_phase(hg_explanation *self, hg_rehearsal *rehearsal, hg_error *err) {
    if (!self->request.inputs) print_heading(self);
    const hg_status status = time_phase(self, rehearsal, err);
    if (status == HG_INVALID && self->request.inputs)
        hg_error_prefix(err, "on made-up inputs, whose sizes --shape and --dim set");
    HG_TRY(status);
    HG_TRY(hg_explain_steps(self, err));
    return hg_explain_choices(self, err);
}

static hg_status explain_engine(hg_explanation *self, hg_engine *engine, hg_error *err) {
    self->plan = hg_engine_plan(engine);
    HG_TRY(make_request(self, err));
    self->request.engine = engine;
    hg_rehearsal *rehearsal;
    hg_status status = hg_rehearsal_create(engine, &self->request, self->arena.budget, &rehearsal, err);
    for (; self->phase < (self->request.inputs ? 1 : HG_PHASE_COUNT) && status == HG_OK; self->phase++)
        status = explain_phase(self, rehearsal, err);
    hg_rehearsal_destroy(rehearsal);
    return status;
}

static hg_status read_shelf(hg_explanation *self, hg_shelf *shelf, hg_error *err) {
    const hg_model *model = self->lane->model;
    HG_TRY(hg_archive_load_tables(shelf, self->devices, &self->arena, self->tables, err));
    if (!shelf || !hg_archive_may_hold(shelf, model)) return HG_OK;
    HG_TRY(hg_book_key_fill(&self->book.key, model, self->lane->location.folder, self->devices, err));
    const hg_status status = hg_archive_load_latest(shelf, model, self->devices, &self->book, err);
    return status == HG_NOT_FOUND ? HG_OK : status;
}

/* Unless a ledger is named, it does without one that is not there or cannot be opened. */
static hg_status recall(hg_explanation *self, hg_error *err) {
    const char *named = self->options->service.ledger_path;
    hg_ledger_path usual;
    hg_shelf *shelf = NULL;
    if (named && access(named, F_OK) != 0) return hg_fail(err, HG_NOT_FOUND, "there is no ledger at %s", named);
    if (named)
        HG_TRY(hg_shelf_open(named, &shelf, err));
    else if (hg_ledger_default_path(&usual, err) == HG_OK && access(usual.text, F_OK) == 0 &&
             hg_shelf_open(usual.text, &shelf, err) != HG_OK)
        hg_log(HG_LOG_WARNING, "stored plans and costs are left out: %s", err->text);
    const hg_status status = read_shelf(self, shelf, err);
    if (shelf) hg_shelf_close(shelf);
    return status;
}

/* Leaves `*out` NULL for the plan that the model was loaded with. */
static hg_status choose_plan(const hg_explanation *self, const hg_verified_plan **out, hg_error *err) {
    const char *text = self->options->explained_budget;
    hg_budget budget;
    *out = NULL;
    if (!text) return HG_OK;
    const hg_pins *pins = &self->options->service.registry.pins;
    if (pins->pin_count || pins->precision != HG_PRECISION_F32)
        return hg_fail(err, HG_INVALID, "--budget chooses the plan, so it does not go with --precision or --place");
    HG_TRY(hg_budget_parse(text, &budget, err));
    *out = hg_book_choose(&self->book, budget);
    if (*out)
        printf("Plan %s has a %s of %.3g on held-out samples, and a bound of %.3g.\n", (*out)->plan.id,
               hg_measure_words(self->book.key.measure), (*out)->error, (*out)->bound);
    else if (hg_budget_limit(budget, self->book.key.measure) > 0)
        hg_log(HG_LOG_WARNING, "no stored plan meets %s, so the model stays exact; `helmgemm plan` looks for one",
               text);
    return HG_OK;
}

static hg_status explain(hg_explanation *self, hg_error *err) {
    const hg_track *loaded = &self->lane->first;
    const hg_verified_plan *stored;
    HG_TRY(recall(self, err));
    HG_TRY(choose_plan(self, &stored, err));
    if (!stored) return explain_engine(self, loaded->replicas[loaded->home_device].engine, err);
    hg_engine *engine;
    HG_TRY(hg_engine_create(self->lane->model, &stored->plan, self->devices, &engine, err));
    const hg_status status = explain_engine(self, engine, err);
    hg_engine_destroy(engine);
    return status;
}

hg_status hg_command_explain(hg_options *options, hg_error *err) {
    hg_devices devices;
    HG_TRY(hg_command_open_devices(options, &devices, err));
    hg_lane lane;
    hg_status status = hg_lane_load_alone(&lane, &options->service.registry, &devices.list, &options->budget, err);
    hg_explanation self = {options, &devices.list, &lane, .arena.budget = &options->budget,
                           .book.arena.budget = &options->budget};
    if (status == HG_OK) status = explain(&self, err);
    hg_book_fini(&self.book);
    hg_arena_fini(&self.arena);
    hg_lane_unload(&lane);
    hg_devices_close(&devices);
    return status;
}
