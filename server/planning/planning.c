/* The requests' side of the planning. */
#include <stdio.h>

#include "base/clock.h"
#include "server/planning/live.h"
#include "server/planning/parts.h"
#include "server/tenants/budget_range.h"

static hg_wish wish_for(const hg_planning *planning, const hg_lane *lane, hg_budget budget, const char *tenant) {
    return (hg_wish){budget,
                     tenant,
                     hg_planning_barred_devices(planning),
                     lane->unfinished_count,
                     planning->drift,
                     .now_ns = hg_now_ns()};
}

static bool is_collecting(const hg_portfolio *portfolio) {
    for (int use = 0; use < HG_USE_COUNT; use++)
        if (portfolio->quests[use] == HG_QUEST_COLLECTING) return !portfolio->has_live_samples;
    return false;
}

static void take_sample(hg_request *request) {
    hg_planning *planning = request->planning;
    hg_portfolio *portfolio = request->lane->portfolio;
    hg_sample *sample = request->job.status == HG_OK ? hg_live_sample(request, &portfolio->subject) : NULL;
    if (!sample) return;
    pthread_mutex_lock(&planning->mutex);
    if (request->checked_offer && !portfolio->is_retired && planning->check_count < HG_MAX_WAITING_CHECKS) {
        hg_check *check = &planning->checks[planning->check_count++];
        *check = (hg_check){portfolio, request->checked_offer, sample, .budget = request->budget};
        snprintf(check->tenant, sizeof check->tenant, "%s", request->row.tenant);
    } else if (!is_collecting(portfolio)) {
        hg_sample_destroy(sample);
    } else if (hg_sample_set_add(portfolio->live_samples, sample)) {
        portfolio->last_sample_ns = hg_now_ns();
    }
    pthread_mutex_unlock(&planning->mutex);
    pthread_cond_signal(&planning->has_work);
}

hg_status hg_planning_check_unpinned(const hg_lane *lane, hg_error *err) {
    if (!lane->is_lowered) return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "%s is pinned to the plan %s by --precision or --place, so it can keep to no budget",
                   lane->served.name, lane->draft.plan.id);
}

static hg_status read_budget(hg_planning *planning, const hg_portfolio *portfolio, hg_request *request, hg_error *err) {
    const hg_budget_range *range = request->budgets;
    const bool is_asked = request->budget_text && *request->budget_text;
    request->budget = portfolio->budget;
    if (is_asked && hg_budget_parse(request->budget_text, &request->budget, err) != HG_OK)
        return hg_context(err, HG_INVALID, HG_BUDGET_HEADER);
    if (is_asked || (range && (range->has_usual || range->has_most)))
        HG_TRY(hg_planning_check_unpinned(portfolio->lane, err));
    if (!range || portfolio->lane->is_lowered) return HG_OK;
    pthread_mutex_lock(&planning->mutex);
    const hg_measure measure = portfolio->subject.measure;
    pthread_mutex_unlock(&planning->mutex);
    return hg_budget_range_apply(range, measure, is_asked, &request->budget, err);
}

hg_status hg_planning_choose(hg_planning *planning, hg_lane *lane, hg_request *request, hg_error *err) {
    hg_portfolio *portfolio = lane->portfolio;
    HG_TRY(read_budget(planning, portfolio, request, err));
    request->track = &lane->first;
    if (request->budget.level == HG_BUDGET_EXACT) return HG_OK;

    hg_wish wish = wish_for(planning, lane, request->budget, request->row.tenant);
    bool wants_work = false;
    pthread_mutex_lock(&planning->mutex);
    hg_offer *offer = hg_portfolio_choose(portfolio, &wish, &wants_work);
    if (offer) request->track = offer->track;
    if (offer && planning->check_count < HG_MAX_WAITING_CHECKS &&
        hg_drift_wants_check(planning->drift, offer, wish.tenant, planning->setting.options.drift_share, wish.now_ns))
        request->checked_offer = offer;
    bool wants_sample = request->checked_offer || is_collecting(portfolio);
    pthread_mutex_unlock(&planning->mutex);
    if (wants_work) pthread_cond_signal(&planning->has_work);

    request->planning = planning;
    if (wants_sample && hg_live_prepare(request, &portfolio->subject)) request->on_ran = take_sample;
    return HG_OK;
}

void hg_planning_want_own_budget(hg_planning *planning, hg_portfolio *portfolio) {
    hg_wish wish = wish_for(planning, portfolio->lane, portfolio->budget, "");
    pthread_mutex_lock(&planning->mutex);
    hg_portfolio_choose(portfolio, &wish, &(bool){false});
    pthread_mutex_unlock(&planning->mutex);
}

/* Several books may hold the same plan. */
static void add_plan_in_use(hg_plan_view *view, const hg_offer *offer) {
    size_t at = hg_plan_view_find(view, offer->verified->plan.id);
    if (at == HG_COUNT(view->in_use)) return;
    if (at == view->in_use_count) view->in_use[view->in_use_count++].verified = offer->verified;
    hg_drift_counts *sum = &view->in_use[at].drift;
    sum->check_count += offer->drift.check_count;
    sum->step_up_count += offer->drift.step_up_count;
    sum->failure_count += offer->drift.failure_count;
    sum->error_sum += offer->drift.error_sum;
}

static void view_portfolio(const hg_portfolio *portfolio, hg_plan_view *view) {
    view->news = portfolio->news;
    view->search_share = portfolio->search_share;
    for (int use = 0; use < HG_USE_COUNT; use++) {
        const hg_edition *edition = portfolio->editions[use];
        view->is_searching |=
            portfolio->quests[use] == HG_QUEST_WANTED || portfolio->quests[use] == HG_QUEST_COLLECTING;
        if (edition && use == HG_USE_USUAL) view->book = &edition->book;
        for (size_t i = 0; edition && i < edition->book.plan_count; i++)
            if (edition->offers[i].state == HG_OFFER_READY) add_plan_in_use(view, &edition->offers[i]);
    }
}

static void explain_exactness(hg_plan_view *view, bool has_unbuilt_plan) {
    const hg_verdict *verdict = view->book ? hg_book_verdict(view->book, view->budget) : NULL;
    if (has_unbuilt_plan)
        hg_error_set(&view->exact_reason, "its plan is not built yet");
    else if (verdict && verdict->reason.text[0])
        view->exact_reason = verdict->reason;
    else if (view->is_searching)
        hg_error_set(&view->exact_reason, "the search for its plan is not over");
    else if (view->news.text[0])
        view->exact_reason = view->news;
    else if (view->book)
        hg_error_set(&view->exact_reason, "no verified plan that can be used now is inside it");
    else
        hg_error_set(&view->exact_reason, "no plans have been searched for");
}

void hg_planning_view(hg_planning *planning, const hg_lane *lane, const hg_budget *budget, hg_plan_view *out) {
    hg_portfolio *portfolio = lane->portfolio;
    hg_wish wish = wish_for(planning, lane, budget ? *budget : portfolio->budget, "");
    *out = (hg_plan_view){wish.budget, .plan = &lane->draft.plan, .is_pinned = lane->is_lowered};
    pthread_mutex_lock(&planning->mutex);
    out->measure = portfolio->subject.measure;
    if (lane->is_lowered) {
        pthread_mutex_unlock(&planning->mutex);
        return;
    }
    const hg_offer *ready = hg_portfolio_choose(portfolio, &wish, NULL);
    wish.takes_unbuilt = true;
    const hg_offer *best = hg_portfolio_choose(portfolio, &wish, NULL), *offer = budget ? best : ready;
    view_portfolio(portfolio, out);
    pthread_mutex_unlock(&planning->mutex);
    if (offer) {
        out->verified = offer->verified;
        out->plan = &offer->verified->plan;
    } else if (wish.budget.level != HG_BUDGET_EXACT) {
        explain_exactness(out, best != NULL);
    }
}

void hg_planning_note_window(hg_planning *planning, const hg_meter_window *window) {
    if (window->meter == HG_CPU_DEVICE) return;
    const hg_meter *meter = planning->setting.devices->devices[window->meter]->meter;
    pthread_mutex_lock(&planning->mutex);
    if (hg_sharing_note(&planning->sharing[window->meter], window, meter->busy_watts))
        pthread_cond_signal(&planning->has_work);
    pthread_mutex_unlock(&planning->mutex);
}
