#include "policy/search/search.h"

#include <math.h>

#include "base/clock.h"
#include "models/speech/trial.h"
#include "policy/search/parts.h"

enum { TYPICAL_TOKENS = 128 };

static hg_typical_request typical_request(const hg_searcher *self) {
    const hg_subject *subject = self->request->subject;
    const hg_exam *exam = &self->held_out;
    size_t tokens = 0;
    for (size_t i = 0; i < exam->count; i++)
        tokens += exam->samples[i]->token_count + hg_reference_token_count(exam->references[i]);
    const int64_t mean = hg_divide_up(tokens, exam->count);
    switch (hg_subject_kind_of(subject)) {
    case HG_SUBJECT_TENSORS: return (hg_typical_request){.inputs = exam->samples[0]->inputs};
    case HG_SUBJECT_ENCODER: return (hg_typical_request){.prompt_tokens = mean};
    case HG_SUBJECT_WHISPER:
        return (hg_typical_request){.prompt_tokens = HG_WHISPER_TASK_TOKENS,
                                    .generated_tokens = hg_max(mean - HG_WHISPER_TASK_TOKENS, 1)};
    default: {
        const int64_t each = hg_max(hg_min(subject->text->context_tokens / 2, TYPICAL_TOKENS), 1);
        return (hg_typical_request){.prompt_tokens = each, .generated_tokens = each};
    }
    }
}

/* Tensor requests are joined along a free first axis. A model with none runs them in turn, and is costed for one. */
static hg_status join_inputs(hg_searcher *self, hg_typical_request *typical) {
    const hg_model *model = self->request->subject->model;
    if (!typical->inputs || typical->streams < 2 || !hg_model_can_join(model, typical->inputs, typical->inputs))
        return HG_OK;
    size_t count;
    hg_model_inputs(model, &count);
    hg_tensor *joined = hg_arena_array(&self->arena, count, sizeof *joined, self->err);
    if (!joined) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const size_t bytes = hg_tensor_bytes(&typical->inputs[i]);
        joined[i] = typical->inputs[i];
        joined[i].shape.dims[0] *= typical->streams;
        joined[i].data = hg_arena_array(&self->arena, typical->streams, bytes, self->err);
        if (!joined[i].data) return HG_NO_MEMORY;
        for (int64_t copy = 0; copy < typical->streams; copy++)
            memcpy((char *)joined[i].data + copy * bytes, typical->inputs[i].data, bytes);
    }
    typical->inputs = joined;
    return HG_OK;
}

static hg_status predict_costs(hg_searcher *self) {
    const hg_search_request *request = self->request;
    const hg_device_list *devices = request->devices;
    hg_typical_request typical = typical_request(self);
    typical.streams = (int64_t)self->book->key.batch;
    typical.engine = request->exact;
    HG_TRY(join_inputs(self, &typical));
    hg_workload *workload = hg_arena_array(&self->arena, 1, sizeof *workload, self->err);
    if (!workload) return HG_NO_MEMORY;
    HG_TRY(hg_workload_describe(request->subject->model, &typical, &self->arena, workload, self->err));
    self->stage = "timing the devices";
    for (size_t device = 0; device < devices->count; device++) {
        if (!request->tables[device]) continue;
        self->share = (double)device / (double)devices->count;
        HG_TRY(hg_searcher_tell(self));
        const hg_status status = hg_cost_table_measure(
            request->tables[device], devices->devices[device], hg_workload_kinds(workload),
            request->cost_seconds > 0 ? request->cost_seconds : HG_COST_SECONDS, request->subject->memory, self->err);
        if (status == HG_DEVICE && devices->devices[device]->is_remote)
            self->book->has_missed_peer = true;
        else
            HG_TRY(status);
    }
    hg_costs *costs;
    HG_TRY(hg_costs_create(workload, (const hg_cost_table *const *)request->tables, devices->count, &self->arena,
                           &costs, self->err));
    self->costs = costs;
    const hg_prediction exact = hg_costs_predict(costs, hg_engine_plan(request->exact));
    if (!exact.is_possible)
        return hg_fail(self->err, HG_INVALID, "the exact plan uses a device that has no cost table");
    self->book->exact_cost = exact.total;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        self->phase_costs[phase] = hg_objective_of(self->book->key.objective, exact.phases[phase]);
    return HG_OK;
}

/* Runs the samples in f32 and finds the costs, or else gives every verdict its reason. */
static hg_status begin(hg_searcher *self, bool *can_go_on) {
    const size_t count = self->request->samples->count;
    hg_error reason;
    if (!self->layer_count) {
        hg_error_set(&reason, "the model has no layers whose precision could be lowered");
    } else if (count < HG_LEAST_SAMPLES) {
        hg_error_set(&reason, "there are %zu usable samples, and a bound needs %d", count, HG_LEAST_SAMPLES);
    } else {
        HG_TRY(hg_searcher_record(self));
        *can_go_on = self->guide.count >= HG_LEAST_SAMPLES / 4 && self->held_out.count >= HG_LEAST_SAMPLES / 2;
        if (*can_go_on) return predict_costs(self);
        hg_error_set(&reason, "too few samples are left: the model refuses them, or its answers are NaN or too large");
    }
    for (size_t i = 0; i < self->book->verdict_count; i++) self->book->verdicts[i].reason = reason;
    return HG_OK;
}

static hg_status search(hg_searcher *self) {
    bool can_go_on = false;
    if (self->book->verdict_count) HG_TRY(begin(self, &can_go_on));
    if (!can_go_on) return HG_OK;
    HG_TRY(hg_searcher_list_formats(self));
    if (self->format_count) HG_TRY(hg_searcher_calibrate(self));
    HG_TRY(hg_searcher_choose(self));
    return hg_searcher_list_alternatives(self);
}

static hg_status verify(hg_searcher *self) {
    hg_book *book = self->book;
    for (size_t i = 0; i < book->plan_count; i++) book->plans[i].bound = INFINITY;
    bool can_go_on = false;
    HG_TRY(begin(self, &can_go_on));
    if (!can_go_on) return HG_OK;
    self->stage = "verifying plans";
    for (size_t i = 0; i < book->plan_count; i++) {
        hg_verified_plan *each = &book->plans[i];
        const hg_prediction prediction = hg_costs_predict(self->costs, &each->plan);
        if (!prediction.is_possible) continue;
        self->share = (double)i / (double)book->plan_count;
        hg_evidence evidence;
        HG_TRY(hg_searcher_run(self, &each->plan, &self->held_out, self->held_out.count, &evidence, NULL));
        *each = (hg_verified_plan){each->plan, prediction.total, hg_evidence_mean(&evidence),
                                   hg_searcher_bound(self, &evidence, 1), self->held_out.count};
    }
    for (hg_verdict *each = book->verdicts; each < book->verdicts + book->verdict_count; each++)
        hg_error_set(&each->reason, "%s",
                     hg_book_choose(book, each->budget) ? "" : "no imported plan meets it here at less cost");
    return HG_OK;
}

static hg_status with_searcher(hg_status (*work)(hg_searcher *), const hg_search_request *request, hg_book *book,
                               hg_error *err) {
    hg_searcher self = {request,
                        book,
                        {.budget = request->subject->memory},
                        err,
                        .seconds = request->seconds > 0 ? request->seconds : HG_SEARCH_SECONDS,
                        .start_ns = hg_now_ns()};
    self.layers = hg_model_layers(request->subject->model, &self.layer_count);
    book->key.measure = request->subject->measure;
    const hg_status status = work(&self);
    while (hg_searcher_release_holder(&self)) continue;
    hg_arena_fini(&self.arena);
    return status;
}

hg_status hg_search(const hg_search_request *request, hg_book *book, hg_error *err) {
    const hg_measure measure = book->key.measure = request->subject->measure;
    book->arena.budget = request->subject->memory;
    for (const hg_budget *each = request->budgets; each < request->budgets + request->budget_count; each++) {
        if (each->level == HG_BUDGET_EXACT || hg_book_verdict(book, *each)) continue;
        if (book->verdict_count == HG_MAX_BUDGETS)
            return hg_fail(err, HG_INVALID, "one search serves %d budgets at most", HG_MAX_BUDGETS);
        size_t at = book->verdict_count++;
        for (; at && hg_budget_limit(book->verdicts[at - 1].budget, measure) > hg_budget_limit(*each, measure); at--)
            book->verdicts[at] = book->verdicts[at - 1];
        book->verdicts[at] = (hg_verdict){.budget = *each};
    }
    return with_searcher(search, request, book, err);
}

hg_status hg_search_verify(const hg_search_request *request, hg_book *book, hg_error *err) {
    return with_searcher(verify, request, book, err);
}
