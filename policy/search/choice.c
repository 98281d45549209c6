/* From layers' errors to verified plans. Errors add only roughly, so the solver's frontier gives the order of the
 * plans, and runs of the whole model say how far along it a budget reaches. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "policy/planner.h"
#include "policy/search/parts.h"
#include "policy/solve/splits.h"

enum { FRONTIER_PLANS = 128, MOST_TRIALS = FRONTIER_PLANS + HG_MAX_DEVICES * HG_PRECISION_COUNT };
static const double least_saving = 0.01; /* that is worth a run, as a share of the cost */
static const double least_step =
    0.025; /* that is worth more error, and one more engine, than a tighter budget's plan */
/* How much of a budget each try aims at while none has passed. On the held-out samples, each is one more chance of a
 * false pass. */
static const double aims[] = {1, 0.95, 0.75, 0.4};

typedef struct {
    hg_plan plan;
    hg_cost cost;
    double added_error; /* of its layers */
    bool is_uniform, is_guided, is_judged;
    hg_evidence guide, held_out;
} trial;

typedef struct {
    hg_searcher *searcher;
    trial *trials;
    trial *frontier[FRONTIER_PLANS];
    const trial *entered; /* in the book, last */
    size_t trial_count;
    int frontier_count;
} chooser;

static double cost_of(const chooser *self, const trial *each) {
    return hg_objective_of(self->searcher->book->key.objective, each->cost);
}

/* Whether it is worth having beside `other`, which is NULL for the exact plan. */
static bool improves_on(const chooser *self, const trial *each, const trial *other, double by_share) {
    const hg_book *book = self->searcher->book;
    if (!hg_book_allows(book, each->cost)) return false;
    if (other) return cost_of(self, each) < (1 - by_share) * cost_of(self, other);
    return !hg_book_allows(book, book->exact_cost) ||
           cost_of(self, each) < (1 - least_saving) * hg_objective_of(book->key.objective, book->exact_cost);
}

/* Takes the plan, unless there is one like it. */
static trial *trial_of(chooser *self, hg_plan plan, hg_cost cost) {
    hg_plan_name(&plan, self->searcher->layer_count, self->searcher->request->devices);
    for (trial *each = self->trials; each < self->trials + self->trial_count; each++)
        if (strcmp(each->plan.id, plan.id) == 0) return each;
    self->trials[self->trial_count] = (trial){plan, cost, .added_error = 0};
    return &self->trials[self->trial_count++];
}

static hg_status guide(chooser *self, trial *each, hg_engine **kept) {
    hg_searcher *searcher = self->searcher;
    if (each->is_guided) return HG_OK;
    each->is_guided = true;
    return hg_searcher_run(searcher, &each->plan, &searcher->guide, searcher->guide.count, &each->guide, kept);
}

static hg_status judge(chooser *self, trial *each) {
    hg_searcher *searcher = self->searcher;
    if (each->is_judged) return HG_OK;
    each->is_judged = true;
    return hg_searcher_run(searcher, &each->plan, &searcher->held_out, searcher->held_out.count, &each->held_out, NULL);
}

static bool fits_memory(const hg_search_request *request, const hg_prediction *prediction) {
    for (size_t device = 0; request->free_bytes && device < request->devices->count; device++)
        if (prediction->bytes[device] > (double)request->free_bytes[device]) return false;
    return true;
}

static hg_status try_uniform_plans(chooser *self) {
    hg_searcher *searcher = self->searcher;
    searcher->stage = "trying uniform plans";
    for (size_t i = 0; i < searcher->format_count; i++) {
        hg_format *format = &searcher->formats[i];
        hg_plan plan;
        HG_TRY(hg_searcher_start_plan(searcher, &searcher->arena, &plan));
        for (size_t layer = 0; layer < searcher->layer_count; layer++)
            hg_searcher_place(searcher, &plan, layer, format->placement);
        const hg_prediction prediction = hg_costs_predict(searcher->costs, &plan);
        format->uniform_error = INFINITY;
        const bool fits = fits_memory(searcher->request, &prediction);
        searcher->book->was_short_of_memory |= prediction.is_possible && !fits;
        if (!prediction.is_possible || !fits) continue;
        trial *uniform = trial_of(self, plan, prediction.total);
        uniform->is_uniform = true;
        searcher->share = (double)i / (double)searcher->format_count;
        HG_TRY(guide(self, uniform, &format->holder));
        format->uniform_error = hg_evidence_mean(&uniform->guide);
    }
    return HG_OK;
}

static hg_status solve(chooser *self) {
    hg_searcher *searcher = self->searcher;
    const hg_goal goal = {searcher->book->key.objective,
                          hg_searcher_layer_error,
                          searcher,
                          searcher->book->key.max_ns,
                          searcher->request->free_bytes,
                          .splits_phases = hg_model_has_phases(searcher->request->subject->model)};
    hg_solution *solutions;
    size_t count;
    const hg_status status = hg_solve_with_splits(searcher->costs, &goal, FRONTIER_PLANS, &searcher->arena, &solutions,
                                                  &count, searcher->err);
    if (status != HG_OK) return status == HG_NOT_FOUND ? HG_OK : status;
    for (hg_solution *each = solutions; each < solutions + count; each++) {
        if (!improves_on(self, &(trial){.cost = each->cost}, NULL, 0)) continue;
        each->plan.calibration = searcher->book->calibration;
        hg_searcher_name_precisions(searcher, &each->plan);
        trial *added = self->frontier[self->frontier_count++] = trial_of(self, each->plan, each->cost);
        added->added_error = each->error;
        /* What is left to save is not worth the error that it would add. */
        if (!improves_on(self, &(trial){.cost = solutions[count - 1].cost}, added, least_saving)) break;
    }
    return HG_OK;
}

/* The last plan between two, neither included, whose layers' errors add up to no more than `aim`; or else the first. */
static int last_within(const chooser *self, int after, int before, double aim) {
    int at = before - 1;
    while (at > after + 1 && self->frontier[at]->added_error > aim) at--;
    return at;
}

/* On the guiding samples, it is the bound that the held-out ones are foreseen to give. */
static hg_status find_bound(chooser *self, trial *each, bool is_held_out, double *out) {
    const hg_searcher *searcher = self->searcher;
    HG_TRY(is_held_out ? judge(self, each) : guide(self, each, NULL));
    const double times = (double)searcher->held_out.count / (double)searcher->guide.count;
    *out = hg_searcher_bound(searcher, is_held_out ? &each->held_out : &each->guide, is_held_out ? 1 : times);
    return HG_OK;
}

/* Bisects the frontier from `*at`, and leaves that at the last plan that passed, or else the next to try. A bound's
 * distance from the limit says where to cut, so it takes few runs. */
static hg_status bisect(chooser *self, double limit, bool is_held_out, int *at) {
    int passed = -1, failed = self->frontier_count;
    for (size_t next = 1;; next++) {
        trial *each = self->frontier[*at];
        double bound;
        HG_TRY(find_bound(self, each, is_held_out, &bound));
        *(bound <= limit ? &passed : &failed) = *at;
        if (next == HG_COUNT(aims) || failed - passed < 2) break;
        const double share = passed < 0 ? aims[next] : aims[1];
        const double aim = each->added_error * hg_as_errors_add(self->searcher, share * limit / bound);
        const bool has_aim = isfinite(aim) && aim > 0;
        *at = has_aim ? last_within(self, passed, failed, aim) : (passed + failed) / 2;
        if (passed >= 0 && ((has_aim && self->frontier[*at]->added_error > aim) ||
                            !improves_on(self, self->frontier[*at], self->frontier[passed], least_saving)))
            break;
    }
    *at = passed >= 0 ? passed : (int)hg_max(failed - 1, 0);
    return HG_OK;
}

static hg_status judge_frontier(chooser *self, double limit, const trial *passed) {
    if (!self->frontier_count || !improves_on(self, self->frontier[self->frontier_count - 1], passed, least_step))
        return HG_OK;
    int at = last_within(self, -1, self->frontier_count, hg_as_errors_add(self->searcher, limit));
    HG_TRY(bisect(self, limit, false, &at));
    return bisect(self, limit, true, &at);
}

static const trial *cheapest_inside(const chooser *self, double limit) {
    const trial *best = NULL;
    for (const trial *each = self->trials; each < self->trials + self->trial_count; each++)
        if (each->is_judged && hg_searcher_bound(self->searcher, &each->held_out, 1) <= limit &&
            improves_on(self, each, best, 0))
            best = each;
    return best;
}

/* A uniform plan that would be cheaper gets its own chance, unless its mean is far out. */
static hg_status judge_uniform_plans(chooser *self, double limit) {
    for (trial *each = self->trials; each < self->trials + self->trial_count; each++)
        if (each->is_uniform && hg_evidence_mean(&each->guide) <= 2 * limit &&
            improves_on(self, each, cheapest_inside(self, limit), 0))
            HG_TRY(judge(self, each));
    return HG_OK;
}

static void explain_exact(const chooser *self, hg_error *reason) {
    const hg_searcher *searcher = self->searcher;
    double least = INFINITY;
    bool has_broken = false;
    for (const trial *each = self->trials; each < self->trials + self->trial_count; each++) {
        if (each->is_judged) least = fmin(least, hg_searcher_bound(self->searcher, &each->held_out, 1));
        has_broken |= isinf(hg_evidence_mean(&each->guide) + hg_evidence_mean(&each->held_out));
    }
    if (isfinite(least))
        hg_error_set(reason, "no cheaper plan meets it: the least bound on any was %.2g", least);
    else if (searcher->refusal.text[0])
        hg_error_set(reason, "no cheaper plan could be run: %.400s", searcher->refusal.text);
    else if (has_broken)
        hg_error_set(reason, "cheaper plans give NaN, or outputs of other shapes");
    else if (searcher->book->key.max_ns)
        hg_error_set(reason, "no plan is both cheaper and inside the latency limit");
    else
        hg_error_set(reason, "no plan that fits in memory is cheaper than f32 on this hardware");
}

static bool is_beaten_by_a_uniform_plan(const chooser *self, const trial *chosen, double limit) {
    for (const trial *each = self->trials; each < self->trials + self->trial_count; each++)
        if (each->is_uniform && each->is_judged && hg_evidence_mean(&each->held_out) <= limit &&
            improves_on(self, each, chosen, 0))
            return true;
    return false;
}

static hg_status enter_choice(chooser *self, hg_verdict *verdict) {
    hg_searcher *searcher = self->searcher;
    hg_book *book = searcher->book;
    const double limit = hg_budget_limit(verdict->budget, book->key.measure);
    const trial *best = cheapest_inside(self, limit), *tighter = self->entered;
    if (!best) {
        explain_exact(self, &verdict->reason);
        return HG_OK;
    }
    if (best == tighter ||
        (!improves_on(self, best, tighter, least_step) && !is_beaten_by_a_uniform_plan(self, tighter, limit)))
        return HG_OK;
    self->entered = best;
    hg_verified_plan *entry = &book->plans[book->plan_count];
    *entry = (hg_verified_plan){.cost = best->cost,
                                hg_evidence_mean(&best->held_out),
                                hg_searcher_bound(self->searcher, &best->held_out, 1),
                                searcher->held_out.count};
    HG_TRY(hg_plan_copy(&best->plan, searcher->layer_count, &book->arena, &entry->plan, searcher->err));
    book->plan_count++;
    return HG_OK;
}

static int by_error(const void *a, const void *b) {
    const hg_curve_point *first = a, *second = b;
    return (first->error > second->error) - (first->error < second->error);
}

static hg_status enter_curve(const chooser *self) {
    hg_book *book = self->searcher->book;
    book->curve = hg_arena_array(&book->arena, self->trial_count, sizeof *book->curve, self->searcher->err);
    if (!book->curve) return HG_NO_MEMORY;
    for (const trial *each = self->trials; each < self->trials + self->trial_count; each++) {
        const double error = hg_evidence_mean(each->is_judged ? &each->held_out : &each->guide);
        if (!(each->is_guided || each->is_judged) || !isfinite(error)) continue;
        hg_curve_point *point = &book->curve[book->curve_count++];
        const double bound = each->is_judged ? hg_searcher_bound(self->searcher, &each->held_out, 1) : INFINITY;
        *point = (hg_curve_point){.cost = each->cost, error, bound};
        memcpy(point->id, each->plan.id, sizeof point->id);
    }
    qsort(book->curve, book->curve_count, sizeof *book->curve, by_error);
    return HG_OK;
}

hg_status hg_searcher_choose(hg_searcher *searcher) {
    hg_book *book = searcher->book;
    chooser self = {searcher, .trials = hg_arena_array(&searcher->arena, MOST_TRIALS, sizeof(trial), searcher->err)};
    if (!self.trials) return HG_NO_MEMORY;
    HG_TRY(try_uniform_plans(&self));
    HG_TRY(hg_searcher_probe(searcher, hg_budget_limit(book->verdicts[0].budget, book->key.measure),
                             hg_budget_limit(book->verdicts[book->verdict_count - 1].budget, book->key.measure)));
    HG_TRY(solve(&self));
    searcher->stage = "verifying plans";
    for (size_t i = 0; i < book->verdict_count; i++) {
        searcher->share = (double)i / (double)book->verdict_count;
        const double limit = hg_budget_limit(book->verdicts[i].budget, book->key.measure);
        HG_TRY(judge_frontier(&self, limit, cheapest_inside(&self, limit)));
        HG_TRY(judge_uniform_plans(&self, limit));
    }
    for (size_t i = 0; i < book->verdict_count; i++) HG_TRY(enter_choice(&self, &book->verdicts[i]));
    return enter_curve(&self);
}
