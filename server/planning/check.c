/* The drift guard's check: one live request, run again both in f32 and under its plan. */
#include <math.h>

#include "base/clock.h"
#include "policy/error/tester.h"
#include "server/events.h"
#include "server/planning/parts.h"

static hg_status measure(hg_planning *planning, const hg_check *check, hg_deviation *out, uint64_t *busy_ns,
                         hg_error *err) {
    const hg_subject *subject = &check->portfolio->subject;
    hg_engine *exact = hg_scheduler_first_engine(planning->setting.scheduler, check->portfolio->lane);
    hg_arena arena = {.budget = subject->memory};
    hg_tester *exact_tester = NULL, *plan_tester = NULL;
    const hg_reference *reference;
    hg_status status = hg_tester_create(subject, exact, &exact_tester, err);
    if (status == HG_OK) status = hg_tester_record(exact_tester, check->sample, &arena, &reference, err);
    if (exact_tester) hg_tester_take_busy(exact_tester, busy_ns);
    hg_tester_destroy(exact_tester);
    if (status == HG_OK)
        status = hg_tester_create(subject, hg_track_home(check->offer->track)->engine, &plan_tester, err);
    if (status == HG_OK) status = hg_tester_compare(plan_tester, check->sample, reference, out, err);
    if (plan_tester) hg_tester_take_busy(plan_tester, busy_ns);
    hg_tester_destroy(plan_tester);
    hg_arena_fini(&arena);
    return status;
}

static void judge(hg_planning *planning, const hg_check *check, const hg_deviation *deviation) {
    hg_evidence evidence = {0};
    hg_evidence_add(&evidence, deviation);
    const hg_measure measure = check->portfolio->subject.measure;
    double error = hg_evidence_mean(&evidence), limit = hg_budget_limit(check->budget, measure);
    hg_offer *offer = check->offer;
    uint64_t now_ns = hg_now_ns();

    pthread_mutex_lock(&planning->mutex);
    bool has_drifted = hg_drift_note(planning->drift, offer, check->tenant, error, limit, now_ns);
    double drifted_error = hg_drift_error(planning->drift, offer, check->tenant, now_ns);
    offer->drift.check_count++;
    offer->drift.step_up_count += has_drifted;
    offer->drift.failure_count += !isfinite(error);
    if (isfinite(error)) offer->drift.error_sum += error;
    pthread_mutex_unlock(&planning->mutex);

    const char *name = check->portfolio->lane->served.name;
    if (has_drifted)
        hg_announce(planning->setting.ledger, HG_LOG_WARNING,
                    (hg_event){.kind = "drift", .tenant = check->tenant, .model = name},
                    "%s: under the plan %s, the %s of tenant %s is %.3g, past its budget of %.3g; for an hour its "
                    "requests get a safer plan",
                    name, offer->verified->plan.id, hg_measure_words(measure), check->tenant, drifted_error, limit);
}

/* A request that f32 itself answers with NaN, or that lacks memory now, says nothing of the plan. */
void hg_planning_check(hg_planning *planning, const hg_check *check) {
    uint64_t busy_ns[HG_MAX_DEVICES] = {0};
    hg_deviation deviation;
    hg_error ignored;
    hg_planning_begin_work(planning);
    bool is_usable = !(check->offer->devices & hg_planning_barred_devices(planning));
    if (is_usable && measure(planning, check, &deviation, busy_ns, &ignored) == HG_OK) {
        judge(planning, check, &deviation);
        hg_planning_correct_costs(planning, check);
    }
    hg_sample_destroy(check->sample);
    hg_planning_rest(planning, check->portfolio, busy_ns);
}
