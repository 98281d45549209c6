/* All of a search's running of the model, between any two runs of which it can be paused or cancelled. */
#include <math.h>

#include "base/clock.h"
#include "policy/calibrate/calibration.h"
#include "policy/calibrate/calibrator.h"
#include "policy/search/parts.h"

enum { LEAST_GUIDES = 8, MOST_REFERENCE_MIB = 512 };
/* Whole plans will take about eight times as long as the references, and the layers have the rest. */
static const double reference_share = 0.07;

double hg_searcher_elapsed_seconds(const hg_searcher *self) {
    return (double)(hg_now_ns() - self->start_ns - self->paused_ns) / 1e9;
}

hg_status hg_searcher_tell(hg_searcher *self) {
    const uint64_t before_ns = hg_now_ns();
    const bool goes_on = self->request->on_progress(self->request->context, self->stage, self->share, self->busy_ns);
    self->paused_ns += hg_now_ns() - before_ns;
    memset(self->busy_ns, 0, sizeof self->busy_ns);
    return goes_on ? HG_OK : hg_fail(self->err, HG_BUSY, "planning was cancelled");
}

static hg_status record_one(hg_searcher *self, hg_tester *tester, const hg_sample *sample, hg_exam *exam) {
    const double start = hg_searcher_elapsed_seconds(self);
    const hg_status status = hg_tester_record(tester, sample, &self->arena, &exam->references[exam->count], self->err);
    hg_tester_take_busy(tester, self->busy_ns);
    if (status == HG_INVALID || status == HG_UNSUPPORTED) {
        self->request->on_skip(self->request->context, *sample->origin ? sample->origin : "a sample", self->err->text);
    } else {
        HG_TRY(status);
        exam->samples[exam->count++] = sample;
        const double count = (double)(self->guide.count + self->held_out.count);
        self->sample_seconds += (hg_searcher_elapsed_seconds(self) - start - self->sample_seconds) / count;
    }
    return hg_searcher_tell(self);
}

/* Two are held out for each that guides, so that stopping early keeps the proportion. */
static hg_status record_all(hg_searcher *self, hg_tester *tester) {
    const hg_sample_set *set = self->request->samples;
    const double start = hg_searcher_elapsed_seconds(self);
    size_t guide = set->count / 4;
    for (size_t held = set->count / 2; held < set->count; held++) {
        const double spent = (hg_searcher_elapsed_seconds(self) - start) / (reference_share * self->seconds);
        if (spent > 1 && self->guide.count >= LEAST_GUIDES && self->held_out.count >= (size_t)2 * LEAST_GUIDES) break;
        if (self->arena.held_bytes > (size_t)MOST_REFERENCE_MIB << 20) break;
        self->share = 2 * (double)held / (double)set->count - 1;
        self->share = fmax(self->share, 0);
        if (guide < set->count / 2 && self->held_out.count >= 2 * self->guide.count)
            HG_TRY(record_one(self, tester, set->items[guide++], &self->guide));
        HG_TRY(record_one(self, tester, set->items[held], &self->held_out));
    }
    return HG_OK;
}

hg_status hg_searcher_record(hg_searcher *self) {
    self->stage = "running f32";
    hg_tester *tester;
    HG_TRY(hg_tester_create(self->request->subject, self->request->exact, &tester, self->err));
    const hg_status status = record_all(self, tester);
    hg_tester_destroy(tester);
    return status;
}

static hg_status show_samples(hg_searcher *self, hg_tester *tester) {
    const size_t count = hg_min(self->request->samples->count / 4, self->guide.count);
    for (size_t i = 0; i < count; i++) {
        hg_arena scratch = {.budget = self->arena.budget};
        const hg_reference *unused;
        const hg_status status =
            hg_tester_record(tester, self->request->samples->items[i], &scratch, &unused, self->err);
        hg_arena_fini(&scratch);
        hg_tester_take_busy(tester, self->busy_ns);
        if (status != HG_INVALID && status != HG_UNSUPPORTED) HG_TRY(status);
        self->share = (double)(i + 1) / (double)count;
        HG_TRY(hg_searcher_tell(self));
    }
    return HG_OK;
}

hg_status hg_searcher_calibrate(hg_searcher *self) {
    const hg_subject *subject = self->request->subject;
    hg_book *book = self->book;
    self->stage = "calibrating";
    hg_calibrator *calibrator;
    HG_TRY(hg_calibrator_create(subject->model, self->request->devices, subject->memory, &calibrator, self->err));
    hg_tester *tester;
    hg_status status = hg_tester_create(subject, hg_calibrator_engine(calibrator), &tester, self->err);
    if (status == HG_OK) status = show_samples(self, tester);
    hg_tester_destroy(tester);
    if (status == HG_OK)
        status =
            hg_calibrator_write(calibrator, &book->arena, &book->calibration_data, &book->calibration_bytes, self->err);
    hg_calibrator_destroy(calibrator);
    HG_TRY(status);
    return hg_calibration_read(book->calibration_data, book->calibration_bytes, self->layers, self->layer_count,
                               &book->arena, &book->calibration, self->err);
}

hg_status hg_searcher_start_plan(hg_searcher *self, hg_arena *arena, hg_plan *out) {
    HG_TRY(hg_plan_copy(hg_engine_plan(self->request->exact), self->layer_count, arena, out, self->err));
    out->decode_layers = NULL;
    out->calibration = self->book->calibration;
    return HG_OK;
}

void hg_searcher_place(const hg_searcher *self, hg_plan *plan, size_t layer, hg_placement placement) {
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        if (!hg_costs_layer(self->costs, phase, layer, placement)->is_possible) return;
    plan->layers[layer] = placement;
}

static hg_status compare_all(hg_searcher *self, hg_tester *tester, const hg_exam *exam, size_t count,
                             hg_evidence *out) {
    for (size_t i = 0; i < count && isfinite(hg_evidence_mean(out)); i++) {
        hg_deviation deviation;
        const hg_status status =
            hg_tester_compare(tester, exam->samples[i], exam->references[i], &deviation, self->err);
        hg_tester_take_busy(tester, self->busy_ns);
        HG_TRY(status);
        hg_evidence_add(out, &deviation);
        HG_TRY(hg_searcher_tell(self));
    }
    return HG_OK;
}

static hg_status run_once(hg_searcher *self, const hg_plan *plan, const hg_exam *exam, size_t count, hg_evidence *out,
                          hg_engine **kept) {
    const hg_search_request *request = self->request;
    *out = (hg_evidence){0};
    hg_engine *engine;
    hg_tester *tester = NULL;
    hg_status status = hg_engine_create(request->subject->model, plan, request->devices, &engine, self->err);
    if (status == HG_OK) status = hg_tester_create(request->subject, engine, &tester, self->err);
    if (status == HG_OK) status = compare_all(self, tester, exam, count, out);
    hg_tester_destroy(tester);
    if (kept && status == HG_OK)
        *kept = engine;
    else
        hg_engine_destroy(engine);
    return status;
}

bool hg_searcher_release_holder(hg_searcher *self) {
    for (hg_format *each = self->formats; each < self->formats + self->format_count; each++) {
        if (!each->holder) continue;
        hg_engine_destroy(each->holder);
        each->holder = NULL;
        return true;
    }
    return false;
}

static uint64_t count_absences(const hg_searcher *self, const hg_plan *plan) {
    uint32_t used = 0;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        for (size_t i = 0; i < self->layer_count; i++)
            used |= 1u << hg_plan_placement(plan, phase, i).device | hg_plan_helpers(plan, phase, i);
    uint64_t count = 0;
    for (; used; used &= used - 1) count += hg_device_absences(self->request->devices->devices[__builtin_ctz(used)]);
    return count;
}

hg_status hg_searcher_run(hg_searcher *self, const hg_plan *plan, const hg_exam *exam, size_t count, hg_evidence *out,
                          hg_engine **kept) {
    const uint64_t absences = count_absences(self, plan);
    hg_status status = run_once(self, plan, exam, count, out, kept);
    while (status == HG_NO_MEMORY && hg_searcher_release_holder(self))
        status = run_once(self, plan, exam, count, out, kept);
    /* The CPU's answers say nothing of what the wire loses. */
    if (status == HG_OK && count_absences(self, plan) != absences) {
        self->book->has_missed_peer = true;
        status = hg_fail(self->err, HG_UNSUPPORTED, "a remote device was away");
    }
    if (status != HG_NO_MEMORY && status != HG_UNSUPPORTED) return status;
    self->refusal = *self->err;
    self->book->was_short_of_memory |= status == HG_NO_MEMORY;
    hg_evidence_add(out, &(hg_deviation){{true}, {INFINITY}});
    return hg_searcher_tell(self);
}
